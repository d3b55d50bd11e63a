//! `demo`: the real scaler and agents on loopback, over a simulated cluster.

pub mod workloads;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::RwLock;
use tokio::time::sleep;

use self::workloads::{GOAL_SPEED_UP, GPU_WORKLOADS, NAMESPACE, PREVIEW, Row, Scenario};
use super::{
    lifecycle::Lifecycle,
    options::{Ports, bind},
};
use crate::{
    agent::{discovery, journal::Journal, uplink::Uplink},
    collect::{
        Sources,
        agents::{AgentSource, store::SharedSnapshots},
    },
    kube::cluster::index::Index,
    model::{
        error::ScalerError,
        gpu::snapshot::Snapshot,
        time::{Moment, STEP},
    },
    net::{address::Address, token::Token},
    policy::Decision,
    runtime::clock::{self, SystemClock},
    scaler::Scaler,
    server::{auth::Auth, grpc::Port, health::Checks, http::StatusProvider, ingest::Ingest, keda::KedaService},
    simulation::cluster::{NODES, SimulatedCluster},
    status::{preview::Figures, tracker::StatusTracker, trigger::TriggerStatus},
    wire::{VERSION, agent::Hello},
};

pub enum Event {
    Listening {
        grpc: SocketAddr,
        http: SocketAddr,
    },
    Synced {
        gpus: Vec<(Row, Result<Decision, ScalerError>)>,
        goal: Option<Box<(Row, TriggerStatus)>>,
        preview: Option<Box<(Row, Figures)>>,
    },
}

/// Ends on a signal, or when `show` fails.
pub async fn run(ports: Ports, mut show: impl FnMut(Event) -> std::io::Result<()>) -> anyhow::Result<()> {
    let gpu_scenarios = GPU_WORKLOADS.into_iter().map(Scenario::on_gpus).collect::<Result<Vec<_>, _>>()?;
    let (goal_scenario, fixed_scenario) = (Scenario::with_a_goal()?, Scenario::on_a_fixed_fleet()?);
    let mut lifecycle = Lifecycle::new()?;
    let keda = bind("--listen", &ports.listen).await?;
    let agents = bind("--agent-listen", &ports.agent_listen).await?;
    let http = bind("--http-listen", &ports.http.http_listen).await?;

    let token = Token::Given(format!("{:032x}", fastrand::u128(..)));
    let receiver = Address::from(reachable(agents.local_addr()?));
    let journals = NODES.map(|node| {
        let (journal, hello) =
            (Journal::default(), Hello { reporter: node.into(), version: VERSION.into(), ..Hello::default() });
        discovery::start(
            vec![receiver.clone()],
            Uplink { journal: journal.clone(), hello, token: Some(token.clone()), tls: None },
        );
        journal
    });

    let (index, snapshots) = (Arc::new(RwLock::new(Index::default())), SharedSnapshots::default());
    let refusal = |unsupported| {
        ScalerError::NotSetUp(format!("the demo cannot follow {unsupported}; it has GPU metrics, from source: nvml"))
    };
    let sources = Sources::new(refusal).with(AgentSource(snapshots.clone()));
    let scaler = Scaler::new(index.clone(), sources, Arc::new(SystemClock)).start();
    let mut workloads = Vec::new();
    for scenario @ Scenario { manifest, model, .. } in &gpu_scenarios {
        let cluster = SimulatedCluster::sharing(manifest, model, NAMESPACE, index.clone(), scaler.clone());
        workloads.push(scenario.start(|fleet| cluster.started(fleet)));
    }
    let mut goal =
        goal_scenario.start(|fleet| SimulatedCluster::new(&goal_scenario.manifest, &goal_scenario.model, fleet));
    let mut fixed =
        fixed_scenario.start(|fleet| SimulatedCluster::new(&fixed_scenario.manifest, &fixed_scenario.model, fleet));
    let previewed = fixed.keda.cluster.annotate(PREVIEW).map_err(anyhow::Error::msg)?;
    show(Event::Listening { grpc: reachable(keda.local_addr()?), http: reachable(http.local_addr()?) })?;
    let status_provider = StatusProvider {
        command: "demo",
        grpc_port: keda.local_addr()?.port(),
        tracker: StatusTracker::new(scaler.clone(), snapshots.clone()).start(),
        workload_metrics: false,
        simulated: Some(goal.keda.scaler()),
        snapshots: snapshots.clone(),
        prometheus: None,
    };
    lifecycle.serve_health(http, Checks::default(), Checks::default(), Some(status_provider));
    lifecycle.serve_keda(Port { listener: keda, tls: None }, KedaService::new(scaler, None, lifecycle.stop.clone()));
    let ingest = Ingest {
        snapshots,
        auth: Auth::Shared(token),
        id: String::new(),
        workload: String::new(),
        stop: lifecycle.stop.clone(),
    };
    lifecycle.serve_ingest(Port { listener: agents, tls: None }, ingest);

    // The GPU workloads keep to the scaler's clock. The two LLM servers slow down if the machine is busy.
    let mut goal_now = Moment(0);
    loop {
        let now = clock::now();
        index.write().expire(now);
        let mut devices = NODES.map(|_| Vec::new());
        let mut rows = Vec::new();
        for workload in &mut workloads {
            if workload.play_until(now) {
                rows.push((workload.row(), workload.keda.cluster.ask(&workload.manifest.triggers[0])));
            }
            workload.gpus().for_each(|(number, gpu)| devices[number % NODES.len()].push(gpu));
        }
        for (journal, devices) in journals.iter().zip(devices) {
            journal.publish(&Snapshot { devices: Ok(devices), pod: None, page: None });
        }
        goal_now = goal_now + STEP * GOAL_SPEED_UP;
        goal.play_until(goal_now);
        fixed.play_until(goal_now);
        if !rows.is_empty() {
            let totals = fixed.keda.scaler().subscription(&previewed).and_then(|own| own.preview_totals());
            let preview = totals.map(|totals| Box::new((fixed.row(), Figures::of(&totals, 1, 0.0))));
            show(Event::Synced {
                preview,
                gpus: rows,
                goal: goal.keda.status().map(|status| Box::new((goal.row(), status))),
            })?;
        }
        let next_second = Moment((now.0 / 1000 + 1) * 1000);
        tokio::select! {
            () = sleep(next_second.since(clock::now())) => {}
            ended = lifecycle.run() => break ended?,
        }
    }
    lifecycle.shut_down(Duration::ZERO).await;
    Ok(())
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    address
}

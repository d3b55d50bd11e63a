//! `demo`: the real scaler and agents on loopback, over a simulated cluster.

mod cluster;
pub mod goal;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::RwLock;
use tokio::time::interval;

pub use self::cluster::{NAMESPACE, Row, STABILIZATION, START_UP, SYNC, WORKLOADS, metadata};
use self::{
    cluster::{DemoCluster, NODES},
    goal::{GoalRow, GoalScenario},
};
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
    model::{error::ScalerError, time::STEP},
    net::{address::Address, token::Token},
    runtime::clock::SystemClock,
    scaler::Scaler,
    server::{auth::Auth, grpc::Port, health::Checks, http::StatusProvider, ingest::Ingest, keda::KedaService},
    status::assessor::Assessor,
    wire::{VERSION, agent::Hello},
};

pub enum Event {
    Listening { grpc: SocketAddr, http: SocketAddr },
    Synced(Vec<Row>, Option<Box<GoalRow>>),
}

/// Ends on a signal, or when `show` fails.
pub async fn run(ports: Ports, mut show: impl FnMut(Event) -> std::io::Result<()>) -> anyhow::Result<()> {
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
    let mut cluster = DemoCluster::new(index, scaler.clone())?;
    let scenario = GoalScenario::new()?;
    let mut goal = scenario.start();
    show(Event::Listening { grpc: reachable(keda.local_addr()?), http: reachable(http.local_addr()?) })?;
    let status_provider = StatusProvider {
        command: "demo",
        grpc_port: keda.local_addr()?.port(),
        assessor: Assessor::new(scaler.clone(), snapshots.clone()).start(),
        workload_metrics: false,
        simulated: Some(goal.scaler()),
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

    let mut ticks = interval(STEP);
    let mut second = 0;
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            ended = lifecycle.run() => break ended?,
        }
        if second % SYNC.as_secs() == 1 {
            show(Event::Synced(cluster.sync(second), goal.row().map(Box::new)))?;
        }
        journals.iter().zip(cluster.step(second)).for_each(|(journal, snapshot)| journal.publish(&snapshot));
        goal.step();
        second += 1;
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

//! `demo`: the real scaler and agents on loopback, over a simulated cluster.

mod cluster;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::RwLock;
use tokio::time::interval;

use self::cluster::{Cluster, NODES};
pub use self::cluster::{NAMESPACE, Row, STABILIZATION, START_UP, SYNC, WORKLOADS, metadata};
use super::{
    life::Life,
    options::{Ports, bind},
};
use crate::{
    agent::{discovery, journal::Journal, uplink::Uplink},
    core::{index::Index, time::STEP, trigger::Source},
    engine::{Engine, SharedReports, demo::DemoView},
    net::{address::Address, token::Token},
    server::{auth::Auth, grpc::Port, health::Checks, http::Subject, ingest::Ingest, keda::Scaler},
    wire::{VERSION, agent::Hello},
};

pub enum Event {
    Listening { grpc: SocketAddr, http: SocketAddr },
    Synced(Vec<Row>),
}

/// Ends on a signal, or when `show` fails.
pub async fn run(ports: Ports, mut show: impl FnMut(Event) -> std::io::Result<()>) -> anyhow::Result<()> {
    let mut life = Life::new()?;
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

    let (index, reports) = (Arc::new(RwLock::new(Index::default())), SharedReports::default());
    let engine = Engine::new(Arc::new(DemoView { index: index.clone(), reports: reports.clone() }), Source::Nvml);
    let mut cluster = Cluster::new(index, engine.clone())?;
    show(Event::Listening { grpc: reachable(keda.local_addr()?), http: reachable(http.local_addr()?) })?;
    let subject =
        Subject { command: "demo", grpc_port: keda.local_addr()?.port(), engine: engine.clone(), prometheus: None };
    life.serve_health(http, Checks::default(), Checks::default(), Some(subject));
    life.serve_keda(Port { listener: keda, tls: None }, Scaler::new(engine, None, life.stop.clone()));
    let ingest = Ingest {
        reports,
        auth: Auth::Shared(token),
        id: String::new(),
        workload: String::new(),
        stop: life.stop.clone(),
    };
    life.serve_ingest(Port { listener: agents, tls: None }, ingest);

    let mut ticks = interval(STEP);
    let mut second = 0;
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            ended = life.run() => break ended?,
        }
        if second % SYNC.as_secs() == 1 {
            show(Event::Synced(cluster.sync(second)))?;
        }
        journals.iter().zip(cluster.step(second)).for_each(|(journal, snapshot)| journal.publish(&snapshot));
        second += 1;
    }
    life.shut_down(Duration::ZERO).await;
    Ok(())
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    address
}

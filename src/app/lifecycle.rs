//! A process's servers, and its shutdown: turn unready, go on serving for a while, then end the streams.

use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::{
    collect::agents::follow_senders,
    runtime::{batching, supervisor},
    server::{grpc, grpc::Port, health::Checks, http, http::StatusProvider, ingest::Ingest, keda::KedaService},
};

/// Long enough for a call at the gate. A client that keeps its connection open is not waited for.
const LAST_CALLS: Duration = Duration::from_secs(3);

pub struct Lifecycle {
    draining: CancellationToken,
    pub stop: CancellationToken,
    servers: JoinSet<anyhow::Result<()>>,
    signals: [Signal; 2],
}

impl Lifecycle {
    pub fn new() -> anyhow::Result<Self> {
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        Ok(Self {
            draining: CancellationToken::new(),
            stop: CancellationToken::new(),
            servers: JoinSet::new(),
            signals,
        })
    }

    pub fn serve_keda(&mut self, port: Port, scaler: KedaService) {
        self.servers.spawn(grpc::serve_keda(port, scaler, self.draining.clone(), self.stop.clone()));
    }

    pub fn serve_ingest(&mut self, port: Port, ingest: Ingest) {
        let is_sidecar = !ingest.id.is_empty();
        supervisor::spawn_essential("forgets departed senders", follow_senders(ingest.snapshots.clone(), !is_sidecar));
        let stop = self.stop.clone();
        self.servers.spawn(batching::run("ingest", async move {
            let listener = TcpListener::from_std(port.listener.into_std()?)?;
            grpc::serve_ingest(Port { listener, ..port }, ingest, stop).await
        }));
    }

    pub fn serve_health(
        &self,
        listener: TcpListener,
        live: Checks,
        ready: Checks,
        status_provider: Option<StatusProvider>,
    ) {
        self.serve_pages(listener, live, vec![("/readyz", ready)], status_provider);
    }

    /// Each page of `readiness` fails from the start of the shutdown.
    pub fn serve_pages(
        &self,
        listener: TcpListener,
        live: Checks,
        readiness: Vec<(&'static str, Checks)>,
        status_provider: Option<StatusProvider>,
    ) {
        let readiness = readiness.into_iter().map(|(path, checks)| (path, self.until_draining(checks)));
        let serving = http::serve(listener, readiness.chain([("/healthz", live)]).collect(), status_provider);
        // axum retries a failed accept, so this returns only by a panic.
        supervisor::spawn_essential("serves HTTP", serving.map(drop));
    }

    fn until_draining(&self, checks: Checks) -> Checks {
        let draining = self.draining.clone();
        checks.with("running", move || if draining.is_cancelled() { Err("shutting down".into()) } else { Ok(()) })
    }

    /// Returns at the first signal, or when a server or an essential task fails.
    pub async fn run(&mut self) -> anyhow::Result<()> {
        let Self { signals, servers, .. } = self;
        tokio::select! {
            () = next(signals) => Ok(()),
            failure = supervisor::essential_task_failed() => Err(failure),
            Some(ended) = servers.join_next() => ended?.context("a server has stopped"),
        }
    }

    /// A second signal cuts it short.
    pub async fn shut_down(mut self, delay: Duration) {
        info!("shutting down");
        self.draining.cancel();
        let drain = async {
            sleep(delay).await;
            self.stop.cancel();
            let _ = timeout(LAST_CALLS, self.servers.join_all()).await;
        };
        tokio::select! {
            () = drain => {}
            () = next(&mut self.signals) => {}
        }
    }
}

async fn next([terminate, interrupt]: &mut [Signal; 2]) {
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_essential_task_that_panics_ends_the_process() {
        let mut lifecycle = Lifecycle::new().unwrap();
        supervisor::spawn_essential("has a bug", async { panic!("a bug") });
        let error = lifecycle.run().await.unwrap_err();
        assert!(error.to_string().starts_with("the task that has a bug has panicked"), "{error}");
    }
}

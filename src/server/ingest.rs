//! Receives streams of snapshots from agents and siblings.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};
use tracing::debug;

use super::auth::Auth;
use crate::{
    core::{
        text::quoted,
        time::{HISTORY, Moment},
    },
    engine::SharedReports,
    net::clock,
    wire::{
        VERSION,
        agent::{Report, Welcome, ingest_server, report::Body},
        snapshot,
        stopwatch::Stopwatch,
    },
};

const IDLE: Duration = Duration::from_secs(15);

/// Stream 0 is a sidecar's own.
static STREAMS: AtomicU64 = AtomicU64::new(1);

pub struct Ingest {
    pub reports: SharedReports,
    pub auth: Auth,
    /// A sidecar's id and its `--scaled-object`; empty in a scaler.
    pub id: String,
    pub workload: String,
    pub stop: CancellationToken,
}

#[tonic::async_trait]
impl ingest_server::Ingest for Ingest {
    type StreamStream = BoxStream<'static, Result<Welcome, Status>>;

    async fn stream(&self, request: Request<Streaming<Report>>) -> Result<Response<Self::StreamStream>, Status> {
        let (headers, _, mut messages) = request.into_parts();
        let pass = self.auth.check(&headers).await?;
        let Some(Report { stopwatch_ms, body: Some(Body::Hello(hello)) }) = messages.message().await? else {
            return Err(Status::invalid_argument("a stream must open with a Hello"));
        };
        if !same_workload(&hello.workload, &self.workload) {
            // Only two names that differ prove another workload. The flag may just be new in a roll-out.
            let proven = !hello.workload.is_empty() && !self.workload.is_empty();
            let text =
                format!("--scaled-object is {} there, and {} here", quoted(&self.workload), quoted(&hello.workload));
            return Err(if proven { Status::failed_precondition(text) } else { Status::permission_denied(text) });
        }
        let reporter = pass.node.unwrap_or(hello.reporter);
        if !(1..=253).contains(&reporter.len()) {
            return Err(Status::invalid_argument("the sender's name must have 1 to 253 bytes; set --node-name"));
        }
        debug!(reporter = %quoted(&reporter), version = %quoted(&hello.version), "a stream of readings opened");

        let stopwatch = Stopwatch::new(stopwatch_ms, clock::now());
        let receiving = receive(messages, self.reports.clone(), reporter, stopwatch, pass.expires);
        let failure = stream::once(receiving).filter_map(async |outcome| outcome.err().map(Err));
        let welcome = Welcome { receiver: self.id.clone(), version: VERSION.into() };
        let replies = stream::iter([Ok(welcome)]).chain(failure);
        Ok(Response::new(replies.take_until(self.stop.clone().cancelled_owned()).boxed()))
    }
}

/// Ends with OK when the credentials expire, so that the sender comes back at once with new ones.
async fn receive(
    mut messages: Streaming<Report>,
    reports: SharedReports,
    reporter: String,
    mut stopwatch: Stopwatch,
    expires: Option<Moment>,
) -> Result<(), Status> {
    let stream = STREAMS.fetch_add(1, Ordering::Relaxed);
    let idle = |_| Status::deadline_exceeded(format!("nothing was sent for {IDLE:?}"));
    while let Some(report) = timeout(IDLE, messages.message()).await.map_err(idle)?? {
        let now = clock::now();
        if expires.is_some_and(|at| now >= at) {
            break;
        }
        let Some(Body::Snapshot(sent)) = report.body else { continue };
        let at = stopwatch.sent_at(report.stopwatch_ms, now) - Duration::from_millis(sent.age_ms.into());
        let snapshot = snapshot::decode(sent).map_err(|error| Status::resource_exhausted(error.to_string()))?;
        if now.since(at) <= HISTORY {
            let recorded = reports.write().record(&reporter, stream, at, snapshot);
            recorded.map_err(|error| Status::resource_exhausted(error.to_string()))?;
        }
    }
    Ok(())
}

/// `chat` and `ml/chat` are the same.
fn same_workload(one: &str, other: &str) -> bool {
    let within = |long: &str, short: &str| long.split_once('/').is_some_and(|(_, name)| name == short);
    one == other || within(one, other) || within(other, one)
}

//! Receives streams of snapshots from agents and siblings.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures::{StreamExt, future::OptionFuture, stream, stream::BoxStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};
use tracing::debug;

use super::auth::Auth;
use crate::{
    collect::agents::store::SharedSnapshots,
    model::{
        gpu::subscription::Terms,
        text::quoted,
        time::{HISTORY, Moment},
    },
    net::connections::Standing,
    runtime::clock,
    wire::{
        agent::{Report, Welcome, ingest_server, report::Body},
        delta::Decoder,
        snapshot,
        stopwatch::Stopwatch,
    },
};

const IDLE: Duration = Duration::from_secs(15);

/// Stream 0 is a sidecar's own.
static STREAMS: AtomicU64 = AtomicU64::new(1);

pub struct Ingest {
    pub snapshots: SharedSnapshots,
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
        let (headers, extensions, mut messages) = request.into_parts();
        let pass = self.auth.check(&headers).await?;
        Standing::trust(&extensions);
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

        let (stream, stopwatch) = (STREAMS.fetch_add(1, Ordering::Relaxed), Stopwatch::new(stopwatch_ms, clock::now()));
        let sender = Sender {
            messages,
            snapshots: self.snapshots.clone(),
            reporter,
            stream,
            stopwatch,
            expires: pass.expires,
            told: None,
            decoder: Decoder::default(),
        };
        let replies = stream::try_unfold((sender, self.id.clone()), async |(mut sender, id)| {
            Ok(sender.next_terms().await?.map(|terms| (snapshot::encode_terms(terms, &id), (sender, id))))
        });
        Ok(Response::new(replies.take_until(self.stop.clone().cancelled_owned()).boxed()))
    }
}

struct Sender {
    messages: Streaming<Report>,
    snapshots: SharedSnapshots,
    reporter: String,
    stream: u64,
    stopwatch: Stopwatch,
    expires: Option<Moment>,
    told: Option<Terms>,
    decoder: Decoder,
}

impl Sender {
    /// Takes in snapshots until there is something new to ask for. `None` ends the stream with OK, as when the
    /// credentials expire, so that the sender comes back at once with new ones.
    async fn next_terms(&mut self) -> Result<Option<Terms>, Status> {
        let idle = |_| Status::deadline_exceeded(format!("nothing was sent for {IDLE:?}"));
        loop {
            let (terms, wants_more) = {
                let snapshots = self.snapshots.read();
                let wants_more = snapshots.of(&self.reporter).map(|own| own.wants_more.clone().notified_owned());
                (Some(snapshots.terms(&self.reporter, clock::now())), OptionFuture::from(wants_more))
            };
            if std::mem::replace(&mut self.told, terms) != terms {
                return Ok(terms);
            }
            let report = tokio::select! {
                biased;
                report = timeout(IDLE, self.messages.message()) => report.map_err(idle)??,
                Some(()) = wants_more => continue,
            };
            let now = clock::now();
            let Some(report) = report.filter(|_| self.expires.is_none_or(|at| now < at)) else { return Ok(None) };
            let decoded =
                self.decoder.decode(report.body).map_err(|error| Status::resource_exhausted(error.to_string()))?;
            let Some((age, snapshot)) = decoded else { continue };
            let at = self.stopwatch.sent_at(report.stopwatch_ms, now) - age;
            if now.since(at) <= HISTORY {
                let recorded = self.snapshots.write().record(&self.reporter, self.stream, at, snapshot);
                recorded.map_err(|error| Status::resource_exhausted(error.to_string()))?;
            }
        }
    }
}

/// `chat` and `ml/chat` are the same.
fn same_workload(one: &str, other: &str) -> bool {
    let within = |long: &str, short: &str| long.split_once('/').is_some_and(|(_, name)| name == short);
    one == other || within(one, other) || within(other, one)
}

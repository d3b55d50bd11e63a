//! How one replica serves its requests.

pub mod batching;
mod histograms;
mod slots;
pub mod timings;

use std::sync::{Arc, LazyLock};

use self::{
    batching::BatchingEngine,
    histograms::{FIRST_TOKEN_BOUNDS, HistogramRecorder},
    slots::SlotEngine,
};
use super::{Model, load::LoadRequest};
use crate::model::{histogram::Histogram, page::EngineMetrics, time::Moment};

/// Microseconds from the start. A step of a batching engine is too short for `Moment`.
pub type Micros = i64;

pub fn micros(at: Moment) -> Micros {
    at.0.saturating_mul(1000)
}

/// The latency of a request that no replica has served.
pub const UNSERVED: u32 = u32::MAX;
/// Longer gaps between tokens are counted as this long.
const MAX_GAP_MS: usize = 60_000;

static ENGINE_NAME: LazyLock<Arc<str>> = LazyLock::new(|| "vLLM".into());

/// A request on its way through a replica.
#[derive(Clone, Copy)]
pub struct Job {
    /// Its position in the load.
    pub position: usize,
    pub sent: Micros,
    /// When it reached the replica, which knows nothing of any wait before that.
    pub received: Micros,
    pub request: LoadRequest,
}

/// What the clients saw.
#[derive(Debug, PartialEq)]
pub struct Latencies {
    /// For each request, in milliseconds: until its first token, or in a replica with slots until its turn.
    pub waits: Vec<u32>,
    /// How many gaps between tokens lasted up to each number of milliseconds.
    pub gaps: Vec<u64>,
    /// The waits again, as a gateway would export them.
    pub first_tokens: HistogramRecorder,
    /// The positions of the requests that were in flight when their replica ended.
    pub cut: Vec<usize>,
}

impl Latencies {
    pub fn new(requests: usize) -> Self {
        Self {
            waits: vec![UNSERVED; requests],
            gaps: vec![0; MAX_GAP_MS + 1],
            first_tokens: HistogramRecorder::new(FIRST_TOKEN_BOUNDS),
            cut: Vec::new(),
        }
    }

    fn record_wait(&mut self, job: &Job, now: Micros) {
        self.waits[job.position] = u32::try_from((now - job.sent) / 1000).unwrap_or(UNSERVED).min(UNSERVED - 1);
        self.first_tokens.record(now - job.sent, 1);
    }

    fn record_gaps(&mut self, length: Micros, count: usize) {
        self.gaps[(length as usize).div_ceil(1000).min(MAX_GAP_MS)] += count as u64;
    }
}

pub enum SimulatedEngine {
    Slots(SlotEngine),
    Batching(Box<BatchingEngine>),
}

impl SimulatedEngine {
    pub fn new(model: &Model) -> Self {
        match &model.batching {
            Some(batching) => Self::Batching(BatchingEngine::new(batching, model.concurrency).into()),
            None => Self::Slots(SlotEngine::new(model)),
        }
    }

    /// It must have been advanced to `now`.
    pub fn accept(&mut self, job: Job, now: Micros, latencies: &mut Latencies) {
        match self {
            Self::Slots(engine) => engine.accept(job, now, latencies),
            Self::Batching(engine) => engine.accept(job, now),
        }
    }

    /// Returns when something will next happen in it.
    pub fn advance(&mut self, until: Micros, latencies: &mut Latencies) -> Option<Micros> {
        match self {
            Self::Slots(engine) => engine.advance(until, latencies),
            Self::Batching(engine) => engine.advance(until, latencies),
        }
    }

    /// Running and waiting.
    pub fn outstanding(&self) -> usize {
        match self {
            Self::Slots(engine) => engine.outstanding(),
            Self::Batching(engine) => engine.outstanding(),
        }
    }

    /// Of those requests, in the load.
    pub fn positions(&self) -> Vec<usize> {
        match self {
            Self::Slots(engine) => engine.positions(),
            Self::Batching(engine) => engine.positions(),
        }
    }

    /// Of the requests that it has finished.
    pub fn durations(&self) -> Histogram {
        match self {
            Self::Slots(engine) => engine.durations.export(true),
            Self::Batching(engine) => engine.durations.export(true),
        }
    }

    /// In percent, over the second that ends now.
    pub fn take_utilization(&mut self, now: Micros) -> f64 {
        match self {
            Self::Slots(engine) => engine.take_utilization(now),
            Self::Batching(engine) => engine.take_utilization(now),
        }
    }

    /// What its metrics page shows.
    pub fn page(&self, with_buckets: bool) -> EngineMetrics {
        match self {
            Self::Slots(engine) => engine.page(),
            Self::Batching(engine) => engine.page(with_buckets),
        }
    }
}

/// Adds up how much of an engine is in use over time.
#[derive(Default)]
struct BusyTime {
    since: Micros,
    share: f64,
    total: f64,
}

impl BusyTime {
    fn set(&mut self, share: f64, now: Micros) {
        self.total += self.share * (now - self.since) as f64;
        (self.since, self.share) = (now, share);
    }

    /// In percent of one second.
    fn take(&mut self, now: Micros) -> f64 {
        self.set(self.share, now);
        std::mem::take(&mut self.total) / 10_000.0
    }
}

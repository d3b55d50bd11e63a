//! An engine's metrics page, reduced to the few numbers that matter.

use std::sync::Arc;

use super::{histogram::Histogram, observation::NoSampleReason};

/// A histogram with more is read without its buckets.
pub const MAX_BUCKETS: usize = 128;

pub const MAX_MODELS: usize = 1000;

/// What the page lacks is `None`. A number that cannot be true is NaN.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EngineMetrics {
    pub engine: Arc<str>,
    pub running: Option<f64>,
    /// For room on this replica, so that more replicas would shorten the wait.
    pub waiting: Option<f64>,
    /// For something else, such as another pool or the transfer of a KV cache.
    pub deferred: f64,
    /// In percent.
    pub kv_cache: Option<f64>,
    /// Counters.
    pub requests: Option<f64>,
    /// For want of room. These are not among `requests`.
    pub refused: f64,
    /// Without those that came from a cache or from another pool.
    pub prompt_tokens: Option<f64>,
    /// Only from an engine whose histogram of gaps can miss some.
    pub output_tokens: Option<f64>,
    pub wait_ms: Option<f64>,
    pub waited: Option<f64>,
    pub latency: Option<LatencyHistograms>,
    /// Of whole requests. Only the scrapes that read buckets have it.
    pub durations: Option<Box<Histogram>>,
    /// Triton's counters for each model, unless the page shows which one the requests are for.
    pub models: Vec<ModelCounters>,
    /// A figure that changes with each step, from an engine whose gauges stay as they are while it takes none.
    pub last_step: Option<f64>,
    /// It shows a part of a replica's batch. Another pod's page has the requests' counters and latencies.
    pub is_follower: bool,
}

impl EngineMetrics {
    pub fn has_queue(&self) -> bool {
        self.waiting > Some(super::block::PASSING_THROUGH)
    }
}

pub type Page = Result<EngineMetrics, NoSampleReason>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LatencyHistograms {
    pub first_token: Histogram,
    pub between_tokens: Histogram,
    /// No label tells apart the requests that are not streamed, whose first token is recorded late.
    pub mixes_unstreamed: bool,
    /// The first tokens of requests that are not known to be streamed. Their first gaps are not recorded.
    pub unstreamed: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelCounters {
    pub name: String,
    pub requests: f64,
    /// The time spent queueing, and the requests that it is for.
    pub wait_ms: f64,
    pub waited: f64,
}

pub fn plausible(value: f64) -> f64 {
    if value.is_finite() && value >= 0.0 { value } else { f64::NAN }
}

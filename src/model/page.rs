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
    pub waiting: Option<f64>,
    /// In percent.
    pub kv_cache: Option<f64>,
    /// Counters.
    pub requests: Option<f64>,
    pub wait_ms: Option<f64>,
    pub waited: Option<f64>,
    pub latency: Option<LatencyHistograms>,
    /// Of whole requests. Only the scrapes that read buckets have it.
    pub durations: Option<Box<Histogram>>,
    /// Triton's counters for each model, unless the page shows which one the requests are for.
    pub models: Vec<ModelCounters>,
}

pub type Page = Result<EngineMetrics, NoSampleReason>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LatencyHistograms {
    pub first_token: Histogram,
    pub between_tokens: Histogram,
    /// No label tells apart the requests that are not streamed, whose first token is recorded late.
    pub mixes_unstreamed: bool,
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

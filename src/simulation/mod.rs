//! A ScaledObject tried against a load in virtual time: the real scaler, between models of everything around it.

mod cluster;
mod collector;
mod fleet;
pub mod load;
pub mod manifest;
pub mod outcome;
pub mod plot;
mod promql;
mod run;
mod sources;
pub mod sweep;
#[cfg(test)]
mod tests;

use std::{ops::Range, time::Duration};

pub use self::run::run;

/// Everything that neither the manifest nor the load says.
#[derive(Clone, Debug)]
pub struct Model {
    /// From a pod's creation until it is Ready.
    pub start_up: Duration,
    /// Requests a second that one replica finishes when it is full.
    pub capacity: f64,
    /// Requests that one replica runs at once. The rest wait in its queue.
    pub concurrency: u32,
    /// A request that waits longer than this for its turn is late.
    pub latency_goal: Duration,
    pub sync_period: Duration,
    /// How often Prometheus scrapes, in whole seconds.
    pub scrape_interval: Duration,
    /// At the start. `None` for as many as suit the first minutes.
    pub replicas: Option<u32>,
    /// While it lasts, no reading arrives.
    pub outage: Range<Duration>,
    /// This first part of the load is played, but left out of the figures.
    pub warm_up: Duration,
    pub seed: u64,
}

impl Model {
    /// The usual ServiceMonitor's.
    pub const DEFAULT_SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

    /// How long a request of average size runs.
    pub fn service_seconds(&self) -> f64 {
        f64::from(self.concurrency) / self.capacity
    }
}

//! A ScaledObject tried against a load in virtual time: the real scaler, between models of everything around it.

pub mod cluster;
mod collector;
mod cron;
pub mod engines;
pub mod fleet;
mod gateway;
pub mod gpu;
pub mod keda;
pub mod load;
pub mod manifest;
pub mod outcome;
pub mod plot;
mod promql;
pub mod run;
pub mod sleep;
mod sources;
pub mod sweep;
#[cfg(test)]
mod tests;

use std::{ops::Range, time::Duration};

use chrono::{DateTime, NaiveDateTime};

pub use self::run::run;
use self::{engines::batching::BatchingModel, fleet::Balancer, load::Load};

/// The fifth of January 1970 was a Monday.
const MONDAY_MIDNIGHT: NaiveDateTime = DateTime::from_timestamp_nanos(4 * 86_400 * 1_000_000_000).naive_utc();

/// Everything that neither the manifest nor the load says.
#[derive(Clone, Debug)]
pub struct Model {
    /// From a pod's creation until it is Ready.
    pub start_up: Duration,
    /// `None` for replicas with slots, in which no request slows another.
    pub batching: Option<BatchingModel>,
    /// Requests a second that one replica finishes when it is full. For one that batches, this is only an estimate.
    pub capacity: f64,
    /// Requests that one replica runs at once. The rest wait in its queue.
    pub concurrency: u32,
    /// A request that waits longer than this for its first token, or for a slot, is late.
    pub latency_goal: Duration,
    pub balancer: Balancer,
    pub sync_period: Duration,
    /// How often Prometheus scrapes, in whole seconds.
    pub scrape_interval: Duration,
    /// At the start. `None` for as many as suit the first minutes.
    pub replicas: Option<u32>,
    /// While it lasts, no reading arrives.
    pub outage: Range<Duration>,
    /// Pods that are created while it lasts stay Pending until its end.
    pub gpu_shortage: Range<Duration>,
    /// With a fixed number of clients, a request is not sent until one of them is free.
    pub clients: Option<u32>,
    /// The balancer holds a request until some replica has fewer than this many.
    pub gateway_limit: Option<u32>,
    /// This first part of the load is played, but left out of the figures.
    pub warm_up: Duration,
    /// What a clock in the cron triggers' time zone shows when the load begins.
    pub starts_at: NaiveDateTime,
    pub seed: u64,
}

impl Model {
    /// Replicas with slots, in a cluster with the usual periods and no faults.
    pub fn with_slots(capacity: f64, concurrency: u32) -> Self {
        Self {
            start_up: Duration::from_secs(60),
            batching: None,
            capacity,
            concurrency,
            latency_goal: Duration::from_secs(2),
            balancer: Balancer::default(),
            sync_period: Duration::from_secs(15),
            scrape_interval: Duration::from_secs(15),
            replicas: None,
            outage: Range::default(),
            gpu_shortage: Range::default(),
            clients: None,
            gateway_limit: None,
            warm_up: Duration::ZERO,
            starts_at: MONDAY_MIDNIGHT,
            seed: 1,
        }
    }

    /// The same for replicas that batch. Their capacity is estimated from the load's first requests.
    pub fn with_batching(batching: BatchingModel, concurrency: u32, load: &Load) -> Self {
        let capacity = batching.capacity(load.first_mean_tokens(), concurrency);
        Self { batching: Some(batching), ..Self::with_slots(capacity, concurrency) }
    }

    /// How long a request of average size runs.
    pub fn service_seconds(&self) -> f64 {
        f64::from(self.concurrency) / self.capacity
    }
}

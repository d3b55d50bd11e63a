//! From blocks to the demand on an engine that batches. docs/explanation/scaling.md has the reasoning.
//!
//! The same traffic is the same demand on any number of replicas: the arrivals, times the seconds that such a request
//! takes on a full replica.

mod attainment;
mod backtest;
mod descent;
pub mod forecast;
mod headroom;
mod health;
mod lateness;
mod lateness_curve;
mod learner;
mod pools;
mod prefill;
pub mod preview;
mod prompts;
mod replica;
mod saving;
mod shadow;
mod stored;
#[cfg(test)]
mod tests;
mod traffic;
mod work;

use std::time::Duration;

use self::forecast::Forecast;
pub use self::{
    attainment::Attainment,
    headroom::{Headroom, Trial},
    health::{Fault, StuckPod},
    learner::{Learner, Settings},
    replica::{BatchLimit, LimitSource},
    saving::Saving,
    stored::StoredModel,
};
use crate::model::{block::BLOCK, goal::LatencyKind, time::Moment, units::Milli};

/// All that a decision gets from the past. Amounts of work are in full replicas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// `None` before the first block.
    pub measured: Option<MeasuredDemand>,
    pub replica: Capacity,
    pub headroom: Headroom,
    /// What the backtest found for the headroom in use, and for the next with more and with less.
    pub trials: Vec<Trial>,
    pub saving: Option<Saving>,
    /// These two are for `ttft` and `itl`.
    pub out_of_reach: [Option<OutOfReach>; 2],
    pub attainment: [Attainment; 2],
    pub stuck: Vec<StuckPod>,
    /// From the report. It stands in until a minute has been measured, and never changes the replica count.
    pub value_before_restart: Option<Milli>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MeasuredDemand {
    pub at: Moment,
    /// How long it has been measured without a gap, up to 5 minutes.
    pub history: Duration,
    /// Requests a second, over the time that the forecast's level is the mean of.
    pub arrivals: f64,
    pub forecast: Forecast,
    /// The requests that wait for room, and what it takes to clear them.
    pub queue: f64,
    pub backlog: f64,
    /// How full the healthy replicas are, from 0 to 1.
    pub fullness: Option<f64>,
    /// Fewer replicas than this might meet a batch limit that has not shown yet.
    pub least_replicas: f64,
    /// Those whose work is not known, because their pages are left out or they may be stuck.
    pub unread_replicas: f64,
}

/// What one replica can take.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capacity {
    /// Of the present sizes, when it is full.
    pub requests_per_second: Option<f64>,
    /// The most at which no more are late than a goal allows, as a load test would find.
    pub requests_per_second_within_goal: Option<f64>,
    pub limit: BatchLimit,
    pub kv_cache_requests: Option<f64>,
    pub largest_batch: f64,
    /// The part of a step's time that does not grow with the batch, in seconds, on the smallest batches seen.
    pub idle_gap: Option<f64>,
    /// From 0 to 1: how much of that figure, near the present batch, is measured and not assumed.
    pub confidence: f64,
    /// For a goal on work that only reads prompts.
    pub prompt_tokens_per_second: Option<f64>,
    /// Neither gaps nor prompt tokens tell how full a replica is.
    pub hardly_decodes: bool,
}

/// Why more replicas would not meet one time of a goal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutOfReach {
    /// It takes this many seconds where nothing waits.
    Unloaded(f64),
    /// This share would have been late with the best headroom.
    InBacktest(f64),
}

impl MeasuredDemand {
    pub fn is_current(&self, now: Moment) -> bool {
        now.since(self.at) <= BLOCK * 2
    }
}

impl Demand {
    pub fn attainment(&self, kind: LatencyKind) -> &Attainment {
        &self.attainment[kind as usize]
    }
}

/// What is left of an old figure after one more block, in a mean over about `memory`.
fn fading(memory: Duration) -> f64 {
    1.0 - BLOCK.div_duration_f64(memory)
}

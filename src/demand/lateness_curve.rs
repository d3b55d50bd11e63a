//! The share of requests that is late at each pressure on a fleet, learned from the real one.
//!
//! It absorbs what the demand does not know: the balancer, the prefix cache, and any bias in a replica's fullness.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::traffic::FULL;
use crate::model::block::BLOCK;

/// Pressures go from empty to full in equal steps, and then by each doubling of the backlog's seconds.
pub const LOAD_STEPS: usize = 25;
pub const PRESSURES: usize = LOAD_STEPS + 7;

/// Before anything is measured: the late share on full replicas, and how fast its logarithm falls with each standard
/// deviation of a full batch that is spare.
const LATE_WHEN_FULL: f64 = 0.2;
const FALL_WITH_ROOM: f64 = 2.5;
/// What is expected of a pressure counts as this many blocks of requests.
const PRIOR_BLOCKS: f64 = 3.0;
/// Lateness that no queue explains is expected to change by this share from one load to the next.
const UNEXPLAINED_SLOPE: f64 = 0.35;

/// One of `PRESSURES`.
#[derive(Clone, Copy)]
pub struct Pressure(pub usize);

impl Pressure {
    /// `load` is from 0 to 1, and `wait` is the seconds of work that wait for each replica.
    pub fn of(load: f64, wait: f64) -> Self {
        Self(match wait > 0.0 {
            true => (LOAD_STEPS + wait.log2().ceil().max(0.0) as usize).min(PRESSURES - 1),
            false => ((load * LOAD_STEPS as f64) as usize).min(LOAD_STEPS - 1),
        })
    }

    pub fn has_backlog(self) -> bool {
        self.0 >= LOAD_STEPS
    }

    /// The late share to expect of replicas that queue at `batch_limit`, before anything is measured. Chance moves a
    /// batch by its square root, so a larger one can run closer to full.
    fn assumed(self, batch_limit: f64, patience: Duration) -> f64 {
        match self.0.checked_sub(LOAD_STEPS) {
            Some(doublings) => {
                LATE_WHEN_FULL
                    + (1.0 - LATE_WHEN_FULL) * (1.0 - (-f64::from(1 << doublings) / 2.0 / patience.as_secs_f64()).exp())
            }
            None => {
                let spare = 1.0 - (self.0 as f64 + 0.5) / LOAD_STEPS as f64;
                LATE_WHEN_FULL * (-FALL_WITH_ROOM * spare * batch_limit.sqrt()).exp()
            }
        }
    }
}

/// For replicas with no batch to wait for: the batch limit at which as many would be expected to be late. The tail of
/// a queue's wait falls with its spare share, times the requests that it serves within `patience`.
pub fn equivalent_batch(requests_per_second: f64, patience: Duration) -> f64 {
    let batch = (requests_per_second * patience.as_secs_f64() / FALL_WITH_ROOM).powi(2);
    batch.min(requests_per_second * BLOCK.as_secs_f64()).max(1.0)
}

/// Fading counts for each pressure. They are a part of the stored report.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct LatenessCurve {
    pub requests: [f32; PRESSURES],
    pub late: [f32; PRESSURES],
}

impl LatenessCurve {
    pub fn decay(&mut self, kept: f32) {
        self.requests.iter_mut().chain(&mut self.late).for_each(|count| *count *= kept);
    }

    pub fn add(&mut self, pressure: Pressure, requests: f64, late_share: f64) {
        self.requests[pressure.0] += requests as f32;
        self.late[pressure.0] += (requests * late_share) as f32;
    }

    /// A pressure that has had few more requests than `usual`, those of one block, goes by its neighbours.
    /// `patience` is the wait that makes a request late.
    pub fn shares(&self, usual: f64, batch_limit: f64, patience: Duration) -> [f32; PRESSURES] {
        let weight = PRIOR_BLOCKS * usual.max(1.0);
        let assumed: [f64; PRESSURES] = std::array::from_fn(|step| Pressure(step).assumed(batch_limit, patience));
        let measured = |step: usize, expected: f64| {
            (f64::from(self.late[step]) + weight * expected) / (f64::from(self.requests[step]) + weight)
        };
        let mut expected = assumed;
        for step in 1..PRESSURES {
            let below = measured(step - 1, expected[step - 1]);
            let unexplained = (below - assumed[step - 1]).max(0.0);
            expected[step] = expected[step].max(below + unexplained * UNEXPLAINED_SLOPE).min(1.0);
        }
        // On full replicas, a queue explains any lateness.
        for step in (1..=(FULL * LOAD_STEPS as f64) as usize).rev() {
            let unexplained = measured(step, expected[step]) - assumed[step];
            expected[step - 1] = expected[step - 1].max((1.0 - UNEXPLAINED_SLOPE) * unexplained);
        }
        std::array::from_fn(|step| measured(step, expected[step]) as f32)
    }
}

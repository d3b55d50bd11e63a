//! How well one time of a goal has been met lately.

use std::time::Duration;

use super::fading;
use crate::core::histogram::{Histogram, Lateness, NearestBounds};

/// About how far back the shares look.
pub const ATTAINMENT_MEMORY: Duration = Duration::from_secs(3600);
/// Fewer than this are too few to judge by.
const MIN_SAMPLES: f64 = 50.0;

/// What a fleet's histograms gained in one block.
#[derive(Default)]
pub struct BlockLateness {
    pub bounds: Option<NearestBounds>,
    /// From pods on which no request waited for room, with the seconds that these took in all.
    pub unqueued: Lateness,
    pub unqueued_seconds: f64,
    pub queued: Lateness,
}

impl BlockLateness {
    pub fn add(&mut self, histogram: &Histogram, had_queue: bool, goal: f64) {
        let Some((lateness, bounds)) = histogram.lateness(goal) else { return };
        self.bounds = Some(bounds);
        if had_queue {
            self.queued += lateness;
        } else {
            self.unqueued += lateness;
            self.unqueued_seconds += histogram.seconds;
        }
    }

    pub fn total(&self) -> f64 {
        self.unqueued.total + self.queued.total
    }

    /// The estimates without a queue and with one. Their tails differ too much to share one.
    pub fn late(&self, goal: f64) -> (f64, f64) {
        let estimate = |lateness: &Lateness| self.bounds.map_or(0.0, |bounds| lateness.estimate(goal, bounds));
        (estimate(&self.unqueued), estimate(&self.queued))
    }
}

/// Fading sums. They fade only while there is traffic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attainment {
    pub bounds: Option<NearestBounds>,
    all: Lateness,
    late: f64,
    blocks: f64,
    unqueued: f64,
    unqueued_late: f64,
    unqueued_seconds: f64,
}

/// Shares from 0 to 1.
pub struct ShareMet {
    pub estimate: f64,
    pub at_least: f64,
    pub at_most: f64,
}

impl Attainment {
    pub(super) fn add(&mut self, block: &BlockLateness, goal: f64) {
        if block.total() == 0.0 {
            return;
        }
        let (kept, (unqueued_late, queued_late)) = (fading(ATTAINMENT_MEMORY), block.late(goal));
        let Lateness { total, surely_late, possibly_late } = self.all;
        self.all =
            Lateness { total: total * kept, surely_late: surely_late * kept, possibly_late: possibly_late * kept };
        self.all += block.unqueued;
        self.all += block.queued;
        self.bounds = block.bounds;
        self.late = self.late * kept + unqueued_late + queued_late;
        self.blocks = self.blocks * kept + 1.0;
        self.unqueued = self.unqueued * kept + block.unqueued.total;
        self.unqueued_late = self.unqueued_late * kept + unqueued_late;
        self.unqueued_seconds = self.unqueued_seconds * kept + block.unqueued_seconds;
    }

    pub fn share_met(&self) -> Option<ShareMet> {
        let met = |late: f64| 1.0 - late / self.all.total;
        (self.all.total > 0.0).then(|| ShareMet {
            estimate: met(self.late),
            at_least: met(self.all.possibly_late),
            at_most: met(self.all.surely_late),
        })
    }

    /// How many are counted in a usual block.
    pub(super) fn per_block(&self) -> f64 {
        self.all.total / self.blocks.max(1.0)
    }

    /// The share that was late although nothing queued, and the mean time then, if that is more than the budget allows.
    pub fn late_without_queue(&self, goal: f64, budget: f64) -> Option<(f64, f64)> {
        let (share, mean) = (self.unqueued_late / self.unqueued, self.unqueued_seconds / self.unqueued);
        (self.unqueued >= MIN_SAMPLES.max(2.0 / budget) && (share > budget || mean > goal)).then_some((share, mean))
    }
}

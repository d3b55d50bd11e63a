//! How well one time of a goal has been met lately.

use std::time::Duration;

use super::{fading, stored::StoredCounts};
use crate::model::histogram::{Histogram, Lateness, NearestBounds};

/// About how far back the shares look.
pub const ATTAINMENT_MEMORY: Duration = Duration::from_secs(3600);
const RECENT_MEMORY: Duration = Duration::from_secs(60);
/// Stored sums count for at most this many times what an hour of the present traffic would.
const MAX_STORED_WEIGHT: f64 = 10.0;
/// Fewer than this are too few to judge by.
const MIN_SAMPLES: f64 = 50.0;
/// Nearly empty replicas are judged by enough requests for this many late ones to be within the budget.
const MIN_LATE_WHEN_LIGHT: f64 = 10.0;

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
    /// From the times when the replicas were nearly empty. They fade only at such times.
    light: f64,
    light_late: f64,
    /// Of about the last minute.
    recent: f64,
    recent_late: f64,
    /// The sums are from a report, and no traffic has been seen since.
    is_stored: bool,
}

/// Shares from 0 to 1.
pub struct ShareMet {
    pub estimate: f64,
    pub at_least: f64,
    pub at_most: f64,
}

impl Attainment {
    pub(super) fn add(&mut self, block: &BlockLateness, goal: f64, is_fleet_light: bool) {
        if block.total() == 0.0 {
            return;
        }
        let (mut kept, (unqueued_late, queued_late)) = (fading(ATTAINMENT_MEMORY), block.late(goal));
        if std::mem::take(&mut self.is_stored) {
            kept = kept.min(MAX_STORED_WEIGHT * block.total() / self.per_block());
        }
        self.recent = self.recent * fading(RECENT_MEMORY) + block.total();
        self.recent_late = self.recent_late * fading(RECENT_MEMORY) + unqueued_late + queued_late;
        let Lateness { total, surely_late, possibly_late } = self.all;
        self.all =
            Lateness { total: total * kept, surely_late: surely_late * kept, possibly_late: possibly_late * kept };
        self.all += block.unqueued;
        self.all += block.queued;
        self.bounds = block.bounds;
        self.late = self.late * kept + unqueued_late + queued_late;
        self.blocks = self.blocks * fading(ATTAINMENT_MEMORY) + 1.0;
        self.unqueued = self.unqueued * kept + block.unqueued.total;
        self.unqueued_late = self.unqueued_late * kept + unqueued_late;
        self.unqueued_seconds = self.unqueued_seconds * kept + block.unqueued_seconds;
        if is_fleet_light {
            self.light = self.light * kept + block.unqueued.total;
            self.light_late = self.light_late * kept + unqueued_late;
        }
    }

    pub fn share_met(&self) -> Option<ShareMet> {
        let met = |late: f64| 1.0 - late / self.all.total;
        (self.all.total > 0.0).then(|| ShareMet {
            estimate: met(self.late),
            at_least: met(self.all.possibly_late),
            at_most: met(self.all.surely_late),
        })
    }

    /// More are late than the budget allows, over the last hour and over the last minute.
    pub fn is_being_missed(&self, budget: f64) -> bool {
        self.all.total >= MIN_SAMPLES && self.late > budget * self.all.total && self.recent_late > budget * self.recent
    }

    pub(super) fn to_stored(&self) -> StoredCounts {
        let Self { blocks, late, unqueued, unqueued_late, unqueued_seconds, light, light_late, .. } = *self;
        let Lateness { total, surely_late, possibly_late } = self.all;
        StoredCounts {
            blocks,
            total,
            late,
            surely_late,
            possibly_late,
            unqueued,
            unqueued_late,
            unqueued_seconds,
            light,
            light_late,
        }
    }

    /// `None` for sums that cannot be true.
    pub(super) fn from_stored(stored: &StoredCounts) -> Option<Self> {
        let StoredCounts {
            blocks,
            total,
            late,
            surely_late,
            possibly_late,
            unqueued,
            unqueued_late,
            unqueued_seconds,
            light,
            light_late,
        } = *stored;
        let parts_and_wholes = [
            (blocks, ATTAINMENT_MEMORY.div_duration_f64(crate::model::block::BLOCK)),
            (total, 1e12),
            (light, 1e12),
            (late, total),
            (surely_late, total),
            (possibly_late, total),
            (unqueued, total),
            (unqueued_late, unqueued),
            (unqueued_seconds, unqueued * ATTAINMENT_MEMORY.as_secs_f64()),
            (light_late, light),
        ];
        let all = Lateness { total, surely_late, possibly_late };
        let is_possible = parts_and_wholes.iter().all(|(part, whole)| (0.0..=whole * 1.001).contains(part));
        is_possible.then_some(Self {
            all,
            late,
            blocks,
            unqueued,
            unqueued_late,
            unqueued_seconds,
            light,
            light_late,
            is_stored: true,
            ..Self::default()
        })
    }

    /// How many are counted in a usual block.
    pub(super) fn per_block(&self) -> f64 {
        self.all.total / self.blocks.max(1.0)
    }

    /// The share that was late although nothing queued, if that is more than the budget allows. Such requests wait
    /// for the prompts beside them, or for their own.
    pub fn late_without_queue(&self, budget: f64) -> Option<f64> {
        Some(self.unqueued_late / self.unqueued)
            .filter(|share| self.unqueued >= MIN_SAMPLES.max(2.0 / budget) && *share > budget)
    }

    /// Why more replicas would not meet the goal, if that is so.
    pub fn out_of_reach(&self, goal: f64, budget: f64) -> Option<OutOfReach> {
        let late_share = self.late_without_queue(budget)?;
        let (mean, light_share) = (self.unqueued_seconds / self.unqueued, self.light_late / self.light);
        if mean > goal {
            return Some(OutOfReach::WithNoQueue { mean, late_share });
        }
        (self.light >= MIN_LATE_WHEN_LIGHT / budget && light_share > budget)
            .then_some(OutOfReach::WhenNearlyEmpty { late_share: light_share })
    }
}

pub enum OutOfReach {
    /// The mean is in seconds.
    WithNoQueue {
        mean: f64,
        late_share: f64,
    },
    WhenNearlyEmpty {
        late_share: f64,
    },
}

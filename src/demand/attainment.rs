//! How well one time of a goal has been met lately.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fading;
use crate::model::{
    block::BLOCK,
    histogram::{Histogram, Lateness, NearestBounds},
};

/// About how far back the shares look.
const MEMORY: Duration = Duration::from_secs(3600);
/// Fewer than this are too few to judge by.
const MIN_SAMPLES: f64 = 50.0;

/// Sums that fade while there is traffic. They are a part of the stored report.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attainment {
    blocks: f64,
    pub total: f64,
    /// The estimate, and what the buckets prove.
    pub late: f64,
    pub surely_late: f64,
    pub possibly_late: f64,
    /// The part of those that was cut.
    #[serde(skip)]
    pub cut: f64,
    /// From replicas on which no request waited for room, with the seconds that these took in all.
    unqueued: f64,
    unqueued_seconds: f64,
    #[serde(skip)]
    pub bounds: Option<NearestBounds>,
}

impl Attainment {
    /// Of one block. Each histogram comes with whether requests waited for room. `lost` ones were never served.
    pub(super) fn count(histograms: impl Iterator<Item = (Histogram, bool)>, lost: f64, goal: f64) -> Self {
        let mut sums = Self { blocks: 1.0, ..Self::default() };
        // The tails with and without a queue differ too much to share an estimate.
        let mut parts = [Lateness::default(); 2];
        for (histogram, had_queue) in histograms {
            let Some((lateness, bounds)) = histogram.lateness(goal) else { continue };
            sums.bounds = Some(bounds);
            parts[usize::from(had_queue)] += lateness;
            sums.unqueued_seconds += if had_queue { 0.0 } else { histogram.seconds };
        }
        let sum = |part: &dyn Fn(&Lateness) -> f64| lost + parts.iter().map(part).sum::<f64>();
        Self {
            total: sum(&|part| part.total),
            late: sum(&|part| sums.bounds.map_or(0.0, |bounds| part.estimate(goal, bounds))),
            surely_late: sum(&|part| part.surely_late),
            possibly_late: sum(&|part| part.possibly_late),
            unqueued: parts[0].total,
            ..sums
        }
    }

    /// A gateway's histogram does not tell which requests waited for room.
    pub(super) fn with_unqueued_of(self, other: &Self) -> Self {
        let share = if other.unqueued > self.total { self.total / other.unqueued } else { 1.0 };
        Self { unqueued: other.unqueued * share, unqueued_seconds: other.unqueued_seconds * share, ..self }
    }

    pub(super) fn add(&mut self, block: &Self) {
        if block.total > 0.0 {
            let kept = fading(MEMORY);
            *self = Self {
                blocks: self.blocks * kept + block.blocks,
                total: self.total * kept + block.total,
                late: self.late * kept + block.late,
                surely_late: self.surely_late * kept + block.surely_late,
                possibly_late: self.possibly_late * kept + block.possibly_late,
                cut: self.cut * kept,
                unqueued: self.unqueued * kept + block.unqueued,
                unqueued_seconds: self.unqueued_seconds * kept + block.unqueued_seconds,
                bounds: block.bounds.or(self.bounds),
            };
        }
    }

    /// These were counted when they began, and did not end.
    pub(super) fn count_cut(&mut self, cut: f64) {
        self.cut += cut;
        for late in [&mut self.late, &mut self.surely_late, &mut self.possibly_late] {
            *late = (*late + cut).min(self.total);
        }
    }

    /// About how much traffic the sums are of.
    pub fn span(&self) -> Duration {
        BLOCK.mul_f64(self.blocks)
    }

    pub fn is_missed(&self, budget: f64) -> bool {
        self.total >= MIN_SAMPLES && self.late > budget * self.total
    }

    /// The mean time where nothing waited for room, in seconds.
    pub fn mean_without_queue(&self) -> Option<f64> {
        (self.unqueued >= MIN_SAMPLES).then(|| self.unqueued_seconds / self.unqueued)
    }

    pub(super) fn is_possible(&self) -> bool {
        let parts_and_wholes = [
            (self.blocks, MEMORY.div_duration_f64(BLOCK)),
            (self.total, 1e12),
            (self.late, self.total),
            (self.surely_late, self.total),
            (self.possibly_late, self.total),
            (self.unqueued, self.total),
            (self.unqueued_seconds, self.unqueued * MEMORY.as_secs_f64()),
        ];
        parts_and_wholes.iter().all(|(part, whole)| (0.0..=whole * 1.001).contains(part))
    }
}

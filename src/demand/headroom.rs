//! How full to run the replicas. It is trimmed slowly, so that lateness uses most of the goal's budget and no more.

use std::ops::RangeInclusive;

use crate::model::block::BLOCK;

/// The share of the budget to spend. The rest pays for the lateness that it took to learn.
const BUDGET_AIM: f64 = 0.8;
const MAX_CUT_PER_BLOCK: f64 = 0.05;
const FIRST_FULLNESS: f64 = 0.8;

/// A share of something that a replica may use, which lateness lowers and punctuality raises.
#[derive(Clone, Debug, PartialEq)]
pub struct Trim {
    pub share: f64,
    bounds: RangeInclusive<f64>,
    /// How much the share changes, relative to itself, for one hour's budget that is overspent or left.
    gain: f64,
}

impl Trim {
    /// Of a full replica's throughput, for `ttft`. Late first tokens come in rare episodes, so a quicker trim would
    /// only buy replicas after each one.
    pub fn fullness() -> Self {
        Self { share: FIRST_FULLNESS, bounds: 0.3..=1.0, gain: 0.02 }
    }

    /// Of the time between the idle gap and `itl`. A mean gap has to stay well below a goal for the slowest gaps.
    pub fn slowdown() -> Self {
        Self { share: 0.5, bounds: 0.05..=1.5, gain: 1.0 }
    }

    /// `None` for a share outside the bounds.
    pub fn at(self, share: f64) -> Option<Self> {
        self.bounds.contains(&share).then_some(Self { share, ..self })
    }

    pub fn is_at_floor(&self) -> bool {
        self.share <= *self.bounds.start()
    }

    /// Gives up the headroom that was bought for a goal which has proved out of reach.
    pub fn give_up(&mut self) {
        self.share = self.share.max(FIRST_FULLNESS);
    }

    /// `late` and `allowed` are one block's, as multiples of what a usual block may have late.
    pub fn adjust(&mut self, late: f64, allowed: f64) {
        let hours_of_budget_left = (BUDGET_AIM * allowed - late) * BLOCK.as_secs_f64() / 3600.0;
        let change = (self.gain * hours_of_budget_left).max(-MAX_CUT_PER_BLOCK);
        self.share = (self.share * change.exp()).clamp(*self.bounds.start(), *self.bounds.end());
    }
}

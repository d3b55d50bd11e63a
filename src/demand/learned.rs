//! What the learner has found out so far.

use std::{collections::VecDeque, time::Duration};

use super::{Attainment, ReplicaModel, fading, headroom::Trim};
use crate::model::{
    block::BLOCK,
    goal::{Goal, LatencyKind},
    time::Moment,
    units::Milli,
};

/// How many blocks of demand are kept.
const HISTORY_BLOCKS: usize = 20;
const CAPACITY_MEMORY: Duration = Duration::from_secs(120);

/// What all the pods did in one block.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FleetBlock {
    /// The work that was done, in full replicas.
    pub carried: f64,
    /// The work that arrived, in full replicas.
    pub demand: f64,
    /// Requests a second.
    pub admissions: f64,
    /// Requests, at its end.
    pub queue: f64,
    /// Some pod had a large batch whose mean gap missed `itl`.
    pub is_too_slow: bool,
}

/// All that a decision gets from the past.
#[derive(Clone, Debug, PartialEq)]
pub struct Learned {
    pub updated: Moment,
    pub model: ReplicaModel,
    /// Latest first, with no gaps.
    pub blocks: VecDeque<FleetBlock>,
    pub fullness: Trim,
    pub slowdown: Trim,
    pub ttft: Attainment,
    pub itl: Attainment,
    /// Lateness teaches nothing now, because more replicas were not to be had.
    pub is_starved: bool,
    /// From the report. It stands in until a minute has been measured, and never changes the replica count.
    pub value_before_restart: Option<Milli>,
    /// Fading sums of admissions and of the work that they were.
    admissions: f64,
    carried: f64,
}

impl Default for Learned {
    fn default() -> Self {
        Self {
            updated: Moment::default(),
            model: ReplicaModel::default(),
            blocks: VecDeque::new(),
            fullness: Trim::fullness(),
            slowdown: Trim::slowdown(),
            ttft: Attainment::default(),
            itl: Attainment::default(),
            is_starved: false,
            value_before_restart: None,
            admissions: 0.0,
            carried: 0.0,
        }
    }
}

impl Learned {
    /// `None` when the learner has had nothing to go by lately.
    pub fn latest(&self, now: Moment) -> Option<&FleetBlock> {
        self.blocks.front().filter(|_| now.since(self.updated) <= BLOCK * 2)
    }

    /// Requests a second of the present sizes, for a full replica.
    pub fn capacity(&self) -> Option<f64> {
        (self.model.idle_gap().is_some() && self.admissions > 0.0 && self.carried > 0.0)
            .then(|| self.admissions / self.carried)
    }

    pub fn attainment(&self, kind: LatencyKind) -> &Attainment {
        match kind {
            LatencyKind::Ttft => &self.ttft,
            LatencyKind::Itl => &self.itl,
        }
    }

    /// How much slower than idle an `itl` goal lets a replica get. `None` if even an idle one is too slow.
    pub fn allowed_slowdown(&self, goal: &Goal) -> Option<f64> {
        Some((goal.itl?.as_secs_f64() - self.model.idle_gap()?) * self.slowdown.share).filter(|allowed| *allowed > 0.0)
    }

    /// For when the readings have contradicted a stored model. What came with that model is no better.
    pub(super) fn forget_goal(&mut self) {
        let Self { fullness, slowdown, ttft, itl, .. } = Self::default();
        (self.fullness, self.slowdown, self.ttft, self.itl) = (fullness, slowdown, ttft, itl);
    }

    pub(super) fn add_block(&mut self, block: FleetBlock, now: Moment) {
        self.updated = now;
        self.blocks.push_front(block);
        self.blocks.truncate(HISTORY_BLOCKS);
        self.value_before_restart.take_if(|_| self.blocks.len() == HISTORY_BLOCKS);
        if block.admissions > 0.0 && self.model.idle_gap().is_some() {
            self.admissions = self.admissions * fading(CAPACITY_MEMORY) + block.admissions;
            self.carried = self.carried * fading(CAPACITY_MEMORY) + block.carried;
        }
    }
}

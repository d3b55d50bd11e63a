//! What a goal would have done with a workload that something else scaled. docs/guides/preview.md has the reasoning.
//!
//! The goal's learner follows the real fleet. Its demand then drives shadow fleets with the workload's bounds, each
//! steered by a backtest as the goal would be: one for each percentile, at either end of what a replica may take.

#[cfg(test)]
mod tests;
mod totals;

use std::{sync::Arc, time::Duration};

pub use self::totals::{PreviewTotals, Projected};
use super::{
    Learner, LimitSource, Settings,
    backtest::{Backtest, MEMORY, Played},
    descent::STEP_DOWN,
    fading,
    shadow::ShadowFleet,
    traffic::TrafficMeter,
    work::Work,
};
use crate::model::{
    block::{BLOCK, WorkloadBlock},
    goal::Goal,
    time::Moment,
};

/// These are shown beside the goal's own.
const PERCENTILES: [f64; 3] = [90.0, 95.0, 99.0];
/// How far the demand may be off either way, as a share: on a fleet that has been full, and on one that has been empty.
const ERROR_WHEN_FULL: f64 = 0.1;
const ERROR_WHEN_EMPTY: f64 = 0.2;
/// A shorter stretch does not count as the fullest.
const FULL_FOR: Duration = Duration::from_secs(120);

pub struct Preview {
    pub totals: PreviewTotals,
    /// For each of the totals' percentiles, with the least demand and with the most.
    projections: Vec<[Projection; 2]>,
    last_end: Option<Moment>,
    fullest: FullestWork,
}

/// The work of a request when the replicas were fullest. A goal keeps them full, so that is nearest to what it would measure.
#[derive(Default)]
struct FullestWork {
    fullness: f64,
    work: Work,
    template: Option<Arc<str>>,
}

#[derive(Default)]
struct Projection {
    backtest: Backtest,
    fleet: Option<ShadowFleet>,
    /// It stands still in a gap.
    now: Moment,
}

impl Preview {
    pub fn new(goal: &Goal) -> Self {
        let mut percentiles = vec![goal.percentile];
        percentiles.extend(PERCENTILES.into_iter().filter(|usual| *usual != goal.percentile));
        let projections = percentiles.iter().map(|_| Default::default()).collect();
        Self { totals: PreviewTotals::of(&percentiles), projections, last_end: None, fullest: FullestWork::default() }
    }

    /// Goes on from what a report has kept, unless that is for other percentiles or cannot be true. `learner` has been
    /// restored from the same report.
    pub fn restore(&mut self, totals: &PreviewTotals, unread: Duration, learner: &Learner) {
        if totals.can_replace(&self.totals) {
            self.totals = PreviewTotals { seconds: totals.seconds + unread.as_secs_f64(), ..totals.clone() };
            for projection in self.projections.iter_mut().flatten() {
                let backtest = Backtest::restored(learner.backtest.sums.clone(), learner.backtest.chosen);
                *projection = Projection { backtest, ..Projection::default() };
            }
            self.last_end = None;
        }
    }

    /// `learner` has just learned from `block`. `shows_arguments` is whether a batch limit would be in the pods' specs.
    pub fn add(&mut self, learner: &Learner, block: &WorkloadBlock, settings: &Settings, shows_arguments: bool) {
        let elapsed = self.last_end.replace(block.end).map_or(BLOCK, |last| block.end.since(last));
        self.totals.seconds += elapsed.as_secs_f64();
        let (Some(last), Some(goal)) = (&learner.last_block, &settings.goal) else { return };
        let (replica, totals) = (&learner.demand.replica, &mut self.totals);
        if learner.demand.measured.as_ref().is_some_and(|measured| measured.history >= FULL_FOR) {
            let fullness = last.played.forecast.level / last.played.healthy_replicas.max(1.0);
            totals.fullest = totals.fullest.max(fullness.min(1.0));
            self.fullest.follow(&learner.meter, fullness);
        }
        let error = ERROR_WHEN_EMPTY + (ERROR_WHEN_FULL - ERROR_WHEN_EMPTY) * totals.fullest;
        let is_limit_known = matches!(replica.limit.source, LimitSource::Queue | LimitSource::Arguments);
        let with_limit = if shows_arguments || is_limit_known { 1.0 } else { learner.meter.work.cautious_factor() };
        totals.may_hide_limit = with_limit > 1.0 + error;
        totals.hardly_decodes = replica.hardly_decodes;
        totals.request_seconds = learner.meter.work.lifetime();

        // The goal would have begun with the real fleet, and may have come down from it slowly.
        if totals.read_seconds == 0.0 {
            totals.first_replicas = settings.replicas;
        }
        let first = (totals.read_seconds == 0.0).then_some(settings.replicas.ceil() as u32);
        let stepping_down = totals.first_replicas * (1.0 - STEP_DOWN).powf(totals.read_seconds / BLOCK.as_secs_f64());
        let kept = if replica.hardly_decodes && last.played.requests > 0.0 { settings.replicas } else { 0.0 };
        let ends = [(1.0 - error, kept), (with_limit.max(1.0 + error), stepping_down.max(kept))];

        let (correction, mut own_replicas) = (self.fullest.correction(&learner.meter), None);
        for (pair, projected) in self.projections.iter_mut().zip(&mut totals.projected) {
            let goal = Goal { percentile: projected.percentile, ..*goal };
            let mut replicas = [0; 2];
            for (end, (projection, (factor, least))) in pair.iter_mut().zip(ends).enumerate() {
                let (played, backtest) = (last.played.times(factor * correction), &mut projection.backtest);
                if last.has_found_limit {
                    *backtest = Backtest::default();
                } else if elapsed > BLOCK * 2 {
                    backtest.skip_gap();
                }
                backtest.play(&played, &goal, settings);
                backtest.choose(&goal, last.is_in_reach, replica.limit.requests);
                let late_share;
                (replicas[end], late_share) = projection.play(&played, settings, first, least);
                projected.add(end, replicas[end], played.requests * late_share);
            }
            own_replicas.get_or_insert(replicas);
        }
        totals.add(block, last, settings.replicas, own_replicas.unwrap_or_default());
    }
}

impl FullestWork {
    fn follow(&mut self, meter: &TrafficMeter, fullness: f64) {
        self.fullness *= fading(MEMORY);
        if fullness >= self.fullness || self.template.as_ref() != meter.templates.last() {
            *self = Self { fullness, work: meter.work, template: meter.templates.last().cloned() };
        }
    }

    /// The share of the measured demand that those replicas bear out.
    fn correction(&self, meter: &TrafficMeter) -> f64 {
        let both = self.work.bound_for(&meter.work).zip(meter.seconds_per_request());
        both.map_or(1.0, |(bound, measured)| (bound / measured).min(1.0))
    }
}

impl Projection {
    /// Returns the block's replicas, and its late share.
    fn play(&mut self, block: &Played, settings: &Settings, first: Option<u32>, least: f64) -> (u32, f64) {
        let headroom = self.backtest.chosen;
        let fleet = self.fleet.get_or_insert_with(|| {
            ShadowFleet::new(headroom, &block.forecast, settings).within_bounds(settings, first)
        });
        self.now = self.now + BLOCK;
        let (replicas, pressure) = (fleet.replicas, fleet.serve(block.load, self.now));
        fleet.least = least;
        fleet.scale(headroom, &block.forecast, settings, self.now);
        (replicas, self.backtest.late_share(pressure))
    }
}

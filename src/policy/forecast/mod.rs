//! `policy: forecast`: the load that a replica started now will meet, from the last five minutes.
//!
//! The constants were chosen in the simulator.

mod history;
pub(super) mod trend;

use std::time::Duration;

use self::{history::DemandHistory, trend::Trend};
use crate::model::{
    observation::{Observation, ObservedPod},
    trigger::Trigger,
    units::Milli,
};

/// Where no pod's timestamps tell, as in a sidecar.
const DEFAULT_START_UP: Duration = Duration::from_secs(60);
/// A pod that seems to have taken longer was unready at some later time.
const MAX_START_UP: Duration = Duration::from_secs(3600);
/// Five minutes of history say nothing about a later time than this.
const MAX_LEAD: Duration = Duration::from_secs(600);
/// Unless the trigger's window is longer, the level is a mean over at most these seconds and this share of the start-up.
pub(super) const MEAN_SECONDS: f64 = 120.0;
pub(super) const MEAN_SHARE: f64 = 0.5;
/// Trends end. So a rise is followed for only this share of the start-up, and by at most this share of the level.
pub(super) const LEAD_SHARE: f64 = 0.5;
pub(super) const MAX_RISE: f64 = 0.15;
const MAX_FALL: f64 = 0.5;
/// A mean lags by half its length. This much of that is made up.
pub(super) const LAG_SHARE: f64 = 0.7;
/// A backlog is to be cleared in this many seconds and this share of the start-up, by at most this share of the level.
pub(super) const CLEAR_SECONDS: f64 = 30.0;
pub(super) const CLEAR_SHARE: f64 = 0.6;
pub(super) const MAX_BACKLOG: f64 = 0.5;
/// A backlog that stands counts for up to this share, which is beyond the HPA's tolerance.
const STANDING_BACKLOG: f64 = 0.15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forecast {
    /// The demand, which leaves out a queue but counts its growth, and the time over which it has been steady.
    pub level: Milli,
    pub steady_for: Duration,
    pub start_up: Duration,
    /// The level, moved along its trend.
    pub ahead: Milli,
    pub waiting: Milli,
    /// What it takes to clear those.
    pub backlog: Milli,
    /// For noise. It keeps replicas, and never adds one.
    pub margin: Milli,
}

impl Forecast {
    /// `None` with no readings.
    pub fn make(trigger: &Trigger, observation: &Observation) -> Option<Self> {
        let history = DemandHistory::of(observation)?;
        let start_up = start_up(&observation.pods);
        let (lead, block) = (start_up.as_secs_f64(), history.block.as_secs_f64());
        let [fewest, most] =
            [trigger.window.as_secs_f64(), MEAN_SECONDS + MEAN_SHARE * lead].map(|seconds| (seconds / block) as usize);
        let Trend { level, blocks, rise, noise } = Trend::of(&history.demand, fewest..=most);

        let change = rise.max(0.0) * LEAD_SHARE * lead / block + rise * LAG_SHARE * blocks as f64 / 2.0;
        let clearing = history.excess * history.service_seconds / (CLEAR_SECONDS + CLEAR_SHARE * lead);
        let size = level.max(history.carried);
        let backlog = clearing.min(MAX_BACKLOG * size).max(history.standing.min(STANDING_BACKLOG * size));
        Some(Self {
            level: Milli::from_f64(level)?,
            steady_for: history.block * blocks as u32,
            start_up,
            ahead: Milli::from_f64(level + change.clamp(-MAX_FALL * level, MAX_RISE * level))?,
            waiting: Milli::from_f64(history.excess)?,
            backlog: Milli::from_f64(backlog)?,
            margin: Milli::from_f64(noise)?,
        })
    }

    pub fn load(&self) -> Milli {
        self.ahead + self.backlog
    }

    /// `hold` is the total that keeps the replicas as they are. No count of replicas makes this more than load and margin.
    pub fn with_margin(&self, hold: Milli) -> Milli {
        self.load().max((self.load() + self.margin).min(hold))
    }
}

/// The median, as one pod may have waited for a node.
pub(super) fn start_up(pods: &[ObservedPod]) -> Duration {
    let mut times: Vec<_> = pods.iter().filter_map(|pod| pod.start_up).filter(|time| *time <= MAX_START_UP).collect();
    times.sort();
    times.get(times.len().saturating_sub(1) / 2).map_or(DEFAULT_START_UP, |median| MAX_LEAD.min(*median))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

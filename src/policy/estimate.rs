//! What `requests` and a goal ask for on an engine that batches: the demand, with its headroom.

use std::time::Duration;

use humantime::format_duration as span;

use crate::{
    demand::{Demand, Headroom, MeasuredDemand},
    model::{observation::Observation, trigger::Trigger, units::Milli},
};

/// A new scaler replica removes no replica for a goal until it has measured this long.
pub const MIN_HISTORY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    pub measured: MeasuredDemand,
    headroom: Headroom,
    /// In the trigger's units, so the target stands for one replica.
    pub total: Milli,
}

impl Estimate {
    /// `None` also where `requests` is better off with the plain sum.
    pub fn of(trigger: &Trigger, observation: &Observation, demand: &Demand) -> Option<Self> {
        let measured = demand.measured.clone().filter(|measured| measured.is_current(observation.now))?;
        let can_correct =
            observation.sets_replicas() && demand.replica.idle_gap.is_some() && !demand.replica.hardly_decodes;
        let replicas = demand.headroom.replicas(&measured.forecast, measured.backlog);
        let total = Milli::from_f64(replicas * trigger.target.to_f64())?.min(Milli::LARGEST);
        (can_correct || trigger.signal.goal().is_some()).then_some(Self { measured, headroom: demand.headroom, total })
    }

    pub fn is_too_new(&self) -> bool {
        self.measured.history < MIN_HISTORY
    }

    pub fn working(&self, trigger: &Trigger, plain: Milli) -> Vec<String> {
        let Self { measured: MeasuredDemand { arrivals, forecast, queue, backlog, .. }, headroom, total } = self;
        let over = span(forecast.steady_for);
        let mut sum =
            format!("{arrivals:.1} requests a second over the last {over} fill {:.2} replicas", forecast.level);
        let rise = headroom.for_rise(forecast);
        let additions = [
            (rise, format!("for their rise while a pod starts in {}", span(forecast.start_up))),
            (*backlog, format!("to clear {queue:.0} waiting")),
        ];
        for (replicas, purpose) in additions.iter().filter(|(replicas, _)| *replicas >= 0.005) {
            sum += &format!(", + {replicas:.2} {purpose}");
        }
        let (all, target) = (forecast.level + rise + backlog, trigger.target);
        let result = match trigger.signal.goal() {
            Some(_) => format!(
                "at {:.0}% full, that takes {:.2} replicas: {total}",
                headroom.fullness * 100.0,
                all / headroom.fullness
            ),
            None => format!("{all:.2} x target {target} = {total}, corrected for batching; the plain sum is {plain}"),
        };
        vec![sum, result]
    }
}

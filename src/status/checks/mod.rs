//! The checks of a running trigger. Conditions, Events, reports, `doctor`, `explain` and `top` all show their findings.
//!
//! A new check is one function and one row in `CHECKS`.

mod goal;
mod pods;
mod response;
mod scale_in;
mod value;
mod waking;

use std::time::Duration;

use super::{
    finding::{Finding, Level, Symptom},
    shortage::Shortage,
    trigger::TriggerStatus,
};
use crate::model::{
    error::ScalerError, observation::Observation, scaled_object::ScaleTarget, text::printable, trigger::Trigger,
};

/// The gravest comes first. Several checks may raise one condition, and any number of conditions may hold together.
const CHECKS: &[Check] = &[
    check("trigger", value::refused).raises("InvalidTrigger"),
    check("goal", goal::not_measurable).raises("InvalidTrigger"),
    check("serving", pods::none_serving).raises("NoReplicaServing").of_workload(),
    check("waking", waking::gateway_unreadable_at_zero).raises("CannotWake"),
    check("waking", waking::query).raises("CannotWake"),
    check("waking", waking::nothing_could_wake_it).raises("CannotWake"),
    check("gateway", waking::model_never_seen).raises("CannotWake"),
    check("containers", pods::some_failing).raises("PodsFailing").of_workload(),
    check("capacity", pods::short_of_gpus).raises("ShortOfGPUs").of_workload(),
    check("metric", response::not_falling).raises("MetricNotFalling"),
    check("capacity", value::at_maximum).raises("AtMaximum"),
    check("value", value::current),
    check("value", pods::silent).raises("PodsSilent"),
    check("gateway", waking::gateway).raises("PodsSilent"),
    check("pods", goal::stuck_pods).raises("PodStuck").of_workload(),
    check("goal", goal::out_of_reach).raises("GoalOutOfReach"),
    check("goal", goal::met).raises("GoalMissed"),
    check("scale-in", scale_in::cannot_drain).raises("CannotDrain"),
    check("goal", goal::mixes_unstreamed),
    check("goal-buckets", goal::nearest_buckets),
    check("target", goal::target_fits_cache),
];

/// Room for an error, or a query, and some words around it.
const MAX_MESSAGE_CHARACTERS: usize = 1200;

pub struct Check {
    /// As `doctor` shows it.
    pub name: &'static str,
    run: fn(&Evidence<'_>) -> Option<Finding>,
    /// The type of the condition that its finding becomes by lasting.
    condition: Option<&'static str>,
    /// Every trigger of an object has that condition at once, so one Event is enough.
    pub is_of_workload: bool,
}

const fn check(name: &'static str, run: fn(&Evidence<'_>) -> Option<Finding>) -> Check {
    Check { name, run, condition: None, is_of_workload: false }
}

impl Check {
    const fn raises(self, condition: &'static str) -> Self {
        Self { condition: Some(condition), ..self }
    }

    const fn of_workload(self) -> Self {
        Self { is_of_workload: true, ..self }
    }
}

/// All that a check may read.
pub struct Evidence<'a> {
    /// It has no name, pods, conditions or history yet.
    pub status: &'a TriggerStatus,
    pub error: Option<&'a ScalerError>,
    /// `None` while the trigger is refused, or the cluster cannot be read.
    pub observed: Option<(&'a Trigger, &'a Observation)>,
    /// The longest that one of the workload's pods has taken to become Ready.
    pub longest_start_up: Duration,
    /// With its namespace. `None` where the ScaledObject cannot be read.
    pub target: Option<(&'a str, &'a ScaleTarget)>,
}

impl Evidence<'_> {
    /// Every check that meets a shortage gives its fix, so that no two contradict each other.
    fn shortage(&self) -> Option<Shortage> {
        Shortage::of(self.status, self.observed?.1, &self.kubectl())
    }

    fn kubectl(&self) -> String {
        self.target.map_or("kubectl".into(), |(namespace, _)| format!("kubectl -n {namespace}"))
    }

    /// What is only a warning beside a value is a failure where it leaves the trigger with none.
    fn level(&self) -> Level {
        if self.status.error.is_some() { Level::Failure } else { Level::Warning }
    }
}

pub fn run(evidence: &Evidence<'_>) -> Vec<Finding> {
    let run = |check: &Check| {
        let mut finding = (check.run)(evidence)?;
        (finding.check, finding.message) = (check.name.into(), printable(&finding.message, MAX_MESSAGE_CHARACTERS));
        finding.symptom =
            finding.symptom.zip(check.condition).map(|(symptom, condition)| Symptom { condition, ..symptom });
        Some(finding)
    };
    // Of a trigger that is refused, nothing else is worth saying.
    run(&CHECKS[0]).map_or_else(|| CHECKS[1..].iter().filter_map(run).collect(), |refusal| vec![refusal])
}

/// The first check that raises a condition of this type.
pub fn raising(kind: &str) -> Option<&'static Check> {
    CHECKS.iter().find(|check| check.condition == Some(kind))
}

/// Each once, the gravest first.
pub fn condition_types() -> impl Iterator<Item = &'static str> {
    let is_first = |at: usize| CHECKS[..at].iter().all(|earlier| earlier.condition != CHECKS[at].condition);
    (0..CHECKS.len()).filter(move |at| is_first(*at)).filter_map(|at| CHECKS[at].condition)
}

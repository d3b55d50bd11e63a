//! What is wrong with a workload, in words that say what to do. docs/reference/reports.md lists the conditions.
//!
//! A symptom is what one observation shows. It becomes a condition once it has lasted longer than it would in an
//! ordinary cold start or roll-out.

mod gateway;
mod goal;
mod pods;
mod tracker;
mod waking;

use std::time::Duration;

pub use self::{
    pods::serving_replicas,
    tracker::{ConditionTracker, Transition},
};
use crate::{
    demand::Learned,
    model::{
        observation::{Observation, Replicas},
        text::printable,
        time::Moment,
        trigger::Trigger,
    },
    policy::Decision,
    status::live::{ActivationStatus, BatchingStatus, GoalStatus},
};

/// An Event's message may have 1,024 bytes.
const MAX_CAUSE_CHARACTERS: usize = 600;
const AT_MAXIMUM_GRACE: Duration = Duration::from_secs(10);

/// The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConditionType {
    InvalidTrigger,
    NoReplicaServing,
    CannotWake,
    ShortOfGpus,
    AtMaximum,
    PodsSilent,
    GoalOutOfReach,
    GoalMissed,
}

impl ConditionType {
    pub const ALL: [Self; 8] = [
        Self::InvalidTrigger,
        Self::NoReplicaServing,
        Self::CannotWake,
        Self::ShortOfGpus,
        Self::AtMaximum,
        Self::PodsSilent,
        Self::GoalOutOfReach,
        Self::GoalMissed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::InvalidTrigger => "InvalidTrigger",
            Self::NoReplicaServing => "NoReplicaServing",
            Self::CannotWake => "CannotWake",
            Self::ShortOfGpus => "ShortOfGPUs",
            Self::AtMaximum => "AtMaximum",
            Self::PodsSilent => "PodsSilent",
            Self::GoalOutOfReach => "GoalOutOfReach",
            Self::GoalMissed => "GoalMissed",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }
}

#[derive(Clone, Debug)]
pub struct Symptom {
    pub condition: ConditionType,
    /// One word that tells the condition's causes apart.
    pub reason: String,
    pub cause: String,
    pub fix: String,
    /// When it began, where the pods tell. Otherwise it counts from when it was first seen.
    pub since: Option<Moment>,
    /// How long it may last without being a condition.
    pub grace: Duration,
}

impl Symptom {
    pub fn new(condition: ConditionType, reason: &str, cause: &str, fix: &str, grace: Duration) -> Self {
        let [reason, cause, fix] =
            [(reason, 64), (cause, MAX_CAUSE_CHARACTERS), (fix, 300)].map(|(text, limit)| printable(text, limit));
        Self { condition, reason, cause, fix, since: None, grace }
    }

    fn since(self, since: Option<Moment>) -> Self {
        Self { since, ..self }
    }
}

/// All that symptoms are read from.
pub struct Evidence<'a> {
    pub trigger: &'a Trigger,
    pub observation: &'a Observation,
    /// `None` when the trigger has no value.
    pub decision: Option<&'a Decision>,
    pub learned: Option<&'a Learned>,
    pub error: Option<&'a str>,
    pub goal: Option<&'a GoalStatus>,
    pub batching: Option<&'a BatchingStatus>,
    pub activation: Option<&'a ActivationStatus>,
    /// The longest that one of the workload's pods has taken to become Ready.
    pub longest_start_up: Duration,
}

impl Evidence<'_> {
    pub fn symptoms(&self) -> Vec<Symptom> {
        let checks = [
            pods::none_serving,
            pods::short_of_gpus,
            pods::silent,
            at_maximum,
            goal::not_met,
            waking::cannot_wake,
            gateway::unreadable,
        ];
        // Of two symptoms of one condition, the later is kept.
        checks.into_iter().filter_map(|check| check(self)).collect()
    }

    /// `None` where the ScaledObject's target is not known, as in a sidecar.
    fn replicas(&self) -> Option<u32> {
        match self.observation.replicas {
            Replicas::Scale { spec, .. } => Some(spec),
            Replicas::Siblings | Replicas::Alone => None,
        }
    }
}

fn at_maximum(evidence: &Evidence<'_>) -> Option<Symptom> {
    let (trigger, settings, decision) = (evidence.trigger, &evidence.observation.hpa_settings, evidence.decision?);
    let (maximum, wanted) = (settings.max_replicas?, decision.replicas_wanted(trigger, settings)?);
    let is_tolerated = settings.tolerance.around(trigger.target * maximum).contains(&decision.total);
    if evidence.replicas()? < maximum || wanted <= maximum || is_tolerated {
        return None;
    }
    // A percentage stops at 100, however much more work there is.
    let or_more = if trigger.signal.is_percent() { " or more" } else { "" };
    let cause = format!("the load needs {wanted} replicas{or_more}, and maxReplicaCount is {maximum}");
    let fix = format!("raise maxReplicaCount to {wanted}, or send the workload less work");
    Some(Symptom::new(ConditionType::AtMaximum, "LoadAboveMaximum", &cause, &fix, AT_MAXIMUM_GRACE))
}

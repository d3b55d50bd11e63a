//! Symptoms of a workload that may go to zero, but might not come back.

use std::time::Duration;

use super::{ConditionType, Evidence, Symptom};
use crate::core::{policy::Activity, trigger::ScaleToZero};

const GRACE: Duration = Duration::from_secs(60);
/// A gateway's series may appear only with its first request.
const FIRST_MATCH_GRACE: Duration = Duration::from_secs(10 * 60);

pub fn cannot_wake(evidence: &Evidence<'_>) -> Option<Symptom> {
    let (trigger, settings) = (evidence.trigger, &evidence.observation.hpa_settings);
    let cooldown = settings.sleeps_after?;
    let symptom = |reason, cause: &str, fix, grace| Symptom::new(ConditionType::CannotWake, reason, cause, fix, grace);
    if let Some(activation) = evidence.activation {
        let (cause, fix) = activation.problem()?;
        return Some(match activation.error {
            Some(_) => symptom("QueryFails", &cause, fix, GRACE),
            None => symptom("QueryNeverMatched", &cause, fix, FIRST_MATCH_GRACE),
        });
    }

    let fix = "add an activation query or a trigger that works with no pods, or set minReplicaCount: 1";
    let has_waker = settings.wakeable || trigger.can_wake() || trigger.scale_to_zero == ScaleToZero::Always;
    match evidence.decision?.activity {
        Activity::AtZero if !has_waker => {
            Some(symptom("Asleep", "it has no replicas, and none of its triggers works with no pods", fix, GRACE))
        }
        Activity::NothingCouldWakeIt => {
            let cause = "it is idle, but keeps a replica, because nothing could wake it from zero";
            Some(symptom("KeptAwake", cause, fix, cooldown.max(GRACE)))
        }
        _ => None,
    }
}

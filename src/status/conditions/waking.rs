//! Symptoms of a workload that may go to zero, but might not come back.

use std::time::Duration;

use super::{ConditionType, Evidence, Symptom};
use crate::{model::trigger::ScaleToZero, policy::Activity, status::live::GatewayStatus};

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

    if let Some(error) = evidence.error.filter(|_| !trigger.signal.is_per_pod()) {
        return Some(symptom(
            "QueryFails",
            &format!("its query fails: {error}"),
            "mend the query, or Prometheus",
            GRACE,
        ));
    }
    let gateway = evidence.observation.gateway.as_ref();
    if gateway.is_some_and(|gateway| gateway.lacks_model) {
        let [cause, fix] = GatewayStatus::LACKS_MODEL;
        return Some(symptom("ModelNeverSeen", cause, fix, FIRST_MATCH_GRACE));
    }

    let fix = "add a gateway that can wake it, an activation query or a trigger that works with no pods, or set minReplicaCount: 1";
    let blind_gateway = gateway
        .and_then(|gateway| gateway.traits)
        .map(|traits| format!(": {} counts no request while it has no worker", traits.name));
    let why = blind_gateway.unwrap_or_default();
    let has_waker = gateway.is_some_and(|gateway| gateway.can_wake())
        || settings.wakeable
        || trigger.can_wake()
        || trigger.scale_to_zero == ScaleToZero::Always;
    match evidence.decision?.activity {
        Activity::AtZero if !has_waker => Some(symptom(
            "Asleep",
            &format!("it has no replicas, and none of its triggers works with no pods{why}"),
            fix,
            GRACE,
        )),
        Activity::NothingCouldWakeIt => {
            let cause = format!("it is idle, but keeps a replica, because nothing could wake it from zero{why}");
            Some(symptom("KeptAwake", &cause, fix, cooldown.max(GRACE)))
        }
        _ => None,
    }
}

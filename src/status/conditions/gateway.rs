//! Symptoms of the gateway in front of a workload.

use std::time::Duration;

use super::{ConditionType, Evidence, Symptom};

/// A gateway restarts in less than this.
const SILENCE_GRACE: Duration = Duration::from_secs(30);

pub fn unreadable(evidence: &Evidence<'_>) -> Option<Symptom> {
    let problem = evidence.observation.gateway.as_ref()?.problem.as_ref()?;
    let (condition, fix) = match evidence.replicas() {
        Some(0) => (ConditionType::CannotWake, "until that is mended, no request wakes the workload"),
        _ => (ConditionType::PodsSilent, "until that is mended, the workload neither shrinks nor sleeps"),
    };
    Some(Symptom::new(condition, "GatewayUnreadable", problem, fix, SILENCE_GRACE))
}

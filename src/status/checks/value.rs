//! Checks of a trigger's value.

use std::time::Duration;

use super::{Evidence, Finding, Level, pods, waking};
use crate::{
    model::{
        error::{ScalerError, Undecided},
        units::Milli,
    },
    status::engine_fit::misfit,
};

/// A Deployment may be applied a little after its ScaledObject.
const MISSING_TARGET_GRACE: Duration = Duration::from_secs(60);
const AT_MAXIMUM_GRACE: Duration = Duration::from_secs(10);

pub fn refused(evidence: &Evidence<'_>) -> Option<Finding> {
    let error = evidence.error?;
    let (grace, reason) = match error {
        ScalerError::Invalid(mistake) => {
            return Some(Finding::of_invalid_trigger(mistake).condition_after(Duration::ZERO, "BadMetadata"));
        }
        // With no page to read, only the pods' spec tells that waiting will not help.
        ScalerError::Undecided(Undecided::AllSilent { .. }) => {
            let (trigger, observation) = evidence.observed?;
            let program = observation.pods.iter().find(|pod| pod.is_serving())?.kubernetes()?.program?;
            return Some(misfit(program, &trigger.signal)?.condition_after(Duration::ZERO, "NotOffered"));
        }
        ScalerError::Undecided(Undecided::Unsupported(_)) => (Duration::ZERO, "NotOffered"),
        _ if !error.is_misconfiguration() => return None,
        ScalerError::NotFound(_) => (MISSING_TARGET_GRACE, "TargetNotFound"),
        ScalerError::OverLimit(_) => (Duration::ZERO, "OverLimit"),
        _ => (Duration::ZERO, "NotOffered"),
    };
    let otherwise = "until that changes, this trigger does not scale the workload";
    Some(Finding::of_error(Level::Failure, &error.to_string(), otherwise).condition_after(grace, reason))
}

/// An error is left to the check that knows its cause, if there is one.
pub fn current(evidence @ Evidence { status, .. }: &Evidence<'_>) -> Option<Finding> {
    let metric = &status.metric;
    if let Some(error) = &status.error {
        let cause = match evidence.error {
            Some(ScalerError::Undecided(Undecided::AllSilent { .. } | Undecided::ModifiersWithSilentPod(_))) => {
                pods::silent(evidence)
            }
            Some(ScalerError::Undecided(Undecided::Gateway(_))) => waking::unreadable(evidence, ""),
            _ => waking::own_query_fails(evidence),
        };
        let text = format!("{metric}: {error}");
        return cause
            .is_none()
            .then(|| Finding::of_error(Level::Failure, &text, "the replicas hold until that changes"));
    }
    let decision = status.decision.as_ref()?;
    Some(Finding::ok(match decision.hold() {
        Some(hold) => format!("{metric} is {hold} ({})", decision.rule),
        None => format!("{metric} is {}, for a target of {} a replica", decision.value?, status.target),
    }))
}

pub fn at_maximum(evidence: &Evidence<'_>) -> Option<Finding> {
    let ((trigger, observation), decision) = (evidence.observed?, evidence.status.decision.as_ref()?);
    let (maximum, wanted) = (observation.hpa_settings.max_replicas?, decision.wanted?);
    let tolerated = observation.hpa_settings.tolerance.around(trigger.target * maximum);
    let is_tolerated = Milli::from_f64(decision.total).is_some_and(|total| tolerated.contains(&total));
    if evidence.status.replicas? < maximum || wanted <= maximum || is_tolerated {
        return None;
    }
    // A percentage stops at 100, however much more work there is.
    let or_more = if trigger.signal.is_percent() { " or more" } else { "" };
    let cause = format!("the load needs {wanted} replicas{or_more}, and maxReplicaCount is {maximum}");
    let fix = match evidence.shortage().filter(|shortage| !shortage.is_harmless) {
        Some(shortage) => shortage.fix,
        None => format!("raise maxReplicaCount to {wanted}"),
    };
    Some(Finding::warning(cause, fix).only_after(AT_MAXIMUM_GRACE, "LoadAboveMaximum"))
}

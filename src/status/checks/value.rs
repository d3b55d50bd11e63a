//! Checks of a trigger's value.

use std::time::Duration;

use super::{Evidence, Finding};
use crate::model::{error::ScalerError, units::Milli};

/// A Deployment may be applied a little after its ScaledObject.
const MISSING_TARGET_GRACE: Duration = Duration::from_secs(60);
const AT_MAXIMUM_GRACE: Duration = Duration::from_secs(10);

pub fn refused(evidence: &Evidence<'_>) -> Option<Finding> {
    let error = evidence.error.filter(|error| error.is_misconfiguration())?;
    let (grace, reason) = match error {
        ScalerError::NotFound(_) => (MISSING_TARGET_GRACE, "TargetNotFound"),
        ScalerError::OverLimit(_) => (Duration::ZERO, "OverLimit"),
        ScalerError::Invalid(_) => (Duration::ZERO, "BadMetadata"),
        _ => (Duration::ZERO, "NotOffered"),
    };
    let fix = "until that is mended, this trigger does not scale the workload";
    Some(Finding::failure(error.to_string(), fix).condition_after(grace, reason))
}

pub fn current(Evidence { status, .. }: &Evidence<'_>) -> Option<Finding> {
    let metric = &status.metric;
    if let Some(error) = &status.error {
        return Some(Finding::failure(format!("{metric}: {error}"), "the replicas hold until this is mended"));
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
        None => format!("raise maxReplicaCount to {wanted}, or send the workload less work"),
    };
    Some(Finding::warning(cause, fix).only_after(AT_MAXIMUM_GRACE, "LoadAboveMaximum"))
}

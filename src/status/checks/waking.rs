//! Checks of a workload's gateway, and of whether it would come back from zero.

use std::time::Duration;

use super::{Evidence, Finding};
use crate::{model::trigger::ScaleToZero, status::trigger::State};

const GRACE: Duration = Duration::from_secs(60);
/// A gateway restarts in less than this.
const GATEWAY_GRACE: Duration = Duration::from_secs(30);
/// A gateway's series may appear only with its first request.
const FIRST_MATCH_GRACE: Duration = Duration::from_secs(10 * 60);
const FIX_QUERY: &str = "mend the query, or Prometheus";

/// Its `cooldownPeriod`, if the workload may go to zero.
fn sleeps_after(evidence: &Evidence<'_>) -> Option<Duration> {
    evidence.observed?.1.hpa_settings.sleeps_after
}

/// A fault in what wakes a workload is no condition of one that never sleeps.
fn if_it_may_sleep(evidence: &Evidence<'_>, finding: Finding, grace: Duration, reason: &'static str) -> Finding {
    if sleeps_after(evidence).is_some() { finding.condition_after(grace, reason) } else { finding }
}

/// `effect` stands in for a fix, where the problem names none.
pub fn unreadable(evidence: &Evidence<'_>, effect: &str) -> Option<Finding> {
    let finding = Finding::of_error(evidence.level(), evidence.status.gateway.as_ref()?.problem.as_ref()?, effect);
    Some(finding.condition_after(GATEWAY_GRACE, "GatewayUnreadable"))
}

pub fn gateway_unreadable_at_zero(evidence: &Evidence<'_>) -> Option<Finding> {
    evidence.status.replicas.filter(|replicas| *replicas == 0)?;
    unreadable(evidence, "until that is mended, no request wakes the workload")
}

pub fn gateway(evidence: &Evidence<'_>) -> Option<Finding> {
    let gateway = evidence.status.gateway.as_ref()?;
    match gateway.problem {
        None => (!gateway.lacks_model).then(|| Finding::ok(gateway.summary())),
        Some(_) if evidence.status.replicas == Some(0) => None,
        Some(_) => unreadable(evidence, "until that is mended, the workload neither shrinks nor sleeps"),
    }
}

pub fn model_never_seen(evidence: &Evidence<'_>) -> Option<Finding> {
    evidence.status.gateway.as_ref().filter(|gateway| gateway.lacks_model)?;
    let finding = Finding::warning(
        "the gateway has series of other models, but has never had one of gatewayModel",
        "send a request, and compare gatewayModel with the model's label on the gateway's page",
    );
    let is_all_that_wakes_it = evidence.status.activation.is_none();
    Some(if is_all_that_wakes_it {
        if_it_may_sleep(evidence, finding, FIRST_MATCH_GRACE, "ModelNeverSeen")
    } else {
        finding
    })
}

/// Of a workload that may sleep.
pub fn own_query_fails(evidence: &Evidence<'_>) -> Option<Finding> {
    let ((trigger, _), _) = (evidence.observed?, sleeps_after(evidence)?);
    let error = evidence.status.error.as_ref().filter(|_| !trigger.signal.is_per_pod())?;
    Some(Finding::failure(format!("its query fails: {error}"), FIX_QUERY).condition_after(GRACE, "QueryFails"))
}

/// The activation query, or else the trigger's own.
pub fn query(evidence: &Evidence<'_>) -> Option<Finding> {
    let Some(activation) = &evidence.status.activation else { return own_query_fails(evidence) };
    let query = activation.query();
    Some(match &activation.error {
        Some(error) => {
            let finding = Finding::warning(format!("the activation query fails: {error}"), FIX_QUERY);
            if_it_may_sleep(evidence, finding, GRACE, "QueryFails")
        }
        None if activation.has_matched => Finding::ok(format!("the activation query has matched: {query}")),
        None => {
            let cause =
                format!("the activation query has never matched a series, so it may never wake the workload: {query}");
            let fix = "send a request, and run the query in Prometheus to check its names and labels";
            if_it_may_sleep(evidence, Finding::warning(cause, fix), FIRST_MATCH_GRACE, "QueryNeverMatched")
        }
    })
}

pub fn nothing_could_wake_it(evidence: &Evidence<'_>) -> Option<Finding> {
    let ((trigger, observation), cooldown) = (evidence.observed?, sleeps_after(evidence)?);
    let (status, gateway) = (evidence.status, observation.gateway.as_ref());
    if status.state == State::Paused
        || status.activation.is_some()
        || gateway.is_some_and(|gateway| gateway.lacks_model)
    {
        return None;
    }
    let fix = "set minReplicaCount: 1, until it has a gateway or an activation query that can wake it";
    let blind_gateway = gateway.and_then(|gateway| gateway.traits);
    let why = blind_gateway.map(|traits| format!(": {} counts no request while it has no worker", traits.name));
    let why = why.unwrap_or_default();
    if status.decision.as_ref()?.kept_awake {
        let cause = format!("it is idle, but keeps a replica, because nothing could wake it from zero{why}");
        return Some(Finding::warning(cause, fix).only_after(cooldown.max(GRACE), "KeptAwake"));
    }
    let has_waker = gateway.is_some_and(|gateway| gateway.can_wake())
        || observation.hpa_settings.wakeable
        || trigger.can_wake()
        || trigger.scale_to_zero == ScaleToZero::Always;
    (status.state == State::Asleep && !has_waker).then(|| {
        let cause = format!("it has no replicas, and none of its triggers works with no pods{why}");
        Finding::failure(cause, fix).only_after(GRACE, "Asleep")
    })
}

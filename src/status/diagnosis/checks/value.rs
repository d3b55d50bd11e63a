//! Checks of what the scaler says of one trigger: its conditions, its value and its activation query.

use super::{Level, Section};
use crate::{
    model::{text::counted, units::Milli},
    status::{
        conditions::ConditionType,
        live::{Condition, GatewayStatus, WorkloadStatus},
    },
};

pub fn check(section: &mut Section, workload: &WorkloadStatus) {
    workload.conditions.iter().for_each(|own| condition(section, own));
    let has = |kinds: &[ConditionType]| kinds.iter().any(|kind| workload.has_condition(*kind));
    value(section, workload);
    if let Some(activation) = workload.activation.as_ref().filter(|_| !has(&[ConditionType::CannotWake])) {
        match activation.problem() {
            Some((cause, fix)) => section.warn("waking", cause, fix),
            None => section.ok("waking", format!("the activation query has matched: {}", activation.query())),
        }
    }
    workload.gateway.iter().for_each(|own| gateway(section, own, workload));
    if !has(&[ConditionType::GoalMissed, ConditionType::GoalOutOfReach, ConditionType::InvalidTrigger]) {
        super::goal::check(section, workload);
    }
}

fn gateway(section: &mut Section, gateway: &GatewayStatus, workload: &WorkloadStatus) {
    let is_told =
        workload.conditions.iter().any(|own| ["GatewayUnreadable", "ModelNeverSeen"].contains(&own.reason.as_str()));
    match &gateway.problem {
        _ if is_told || workload.error.is_some() => {}
        Some(problem) => {
            section.warn("gateway", problem, "until that is mended, the workload neither shrinks nor sleeps")
        }
        None if gateway.lacks_model => {
            section.warn("gateway", GatewayStatus::LACKS_MODEL[0], GatewayStatus::LACKS_MODEL[1])
        }
        None => section.ok("gateway", gateway.summary()),
    }
}

fn condition(section: &mut Section, condition: &Condition) {
    use ConditionType::*;
    let (check, level) = match ConditionType::named(&condition.r#type) {
        Some(InvalidTrigger) => ("trigger", Level::Failure),
        Some(NoReplicaServing) => ("serving", Level::Failure),
        Some(CannotWake) if condition.reason == "Asleep" => ("waking", Level::Failure),
        Some(CannotWake) => ("waking", Level::Warning),
        Some(ShortOfGpus | AtMaximum) => ("capacity", Level::Warning),
        Some(PodsSilent) => ("value", Level::Warning),
        Some(GoalOutOfReach) => ("goal", Level::Failure),
        Some(GoalMissed) => ("goal", Level::Warning),
        None => ("condition", Level::Warning),
    };
    let cause = format!("{}: {}", condition.heading(jiff::Timestamp::now()), condition.cause());
    section.add(check, level, cause, Some(condition.fix.clone()));
}

fn value(section: &mut Section, workload: &WorkloadStatus) {
    let rounded = |value: f64| Milli::from_f64(value).unwrap_or_default();
    let metric = &workload.metric;
    let silent: Vec<_> =
        workload.pods.iter().filter_map(|pod| Some(format!("{}: {}", pod.name, pod.reason.as_ref()?))).collect();
    match (&workload.error, &workload.decision) {
        (Some(_), _) if workload.has_condition(ConditionType::InvalidTrigger) => {}
        (Some(error), _) => {
            section.fail("value", format!("{metric}: {error}"), "the replicas hold until this is mended")
        }
        (_, Some(_)) if !silent.is_empty() && !workload.has_condition(ConditionType::PodsSilent) => section.warn(
            "value",
            format!("{metric}: {}. {}", counted(silent.len() as u64, "silent pod"), silent[0]),
            "each keeps a replica until it reports",
        ),
        (_, Some(decision)) => {
            let target = rounded(workload.target);
            match decision.hold() {
                Some(hold) => section.ok("value", format!("{metric} is {hold} ({})", decision.rule)),
                None => {
                    let value = rounded(decision.value.unwrap_or_default());
                    section.ok("value", format!("{metric} is {value}, for a target of {target} a replica"))
                }
            }
        }
        (None, None) => {}
    }
}

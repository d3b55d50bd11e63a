//! What the API server or KEDA would refuse, or silently drop, in a ScaledObject.

use serde_json::Value;

use super::{Finding, Level};
use crate::{
    model::text::{nearest, printable},
    status::survey::{json::Json, object::Object},
};

pub const KINDS: [&str; 2] = ["ScaledObject", "ScaledJob"];
const COUNTS: [&str; 5] =
    ["minReplicaCount", "maxReplicaCount", "idleReplicaCount", "pollingInterval", "cooldownPeriod"];
/// It stands for each of them.
const TRIGGER: &str = "spec.triggers[0]";

/// As of KEDA 2.20. A field that stands in the wrong place is sent to the first that has it.
const FIELDS: [(&str, &[&str]); 8] = [
    (
        "spec",
        &[
            "scaleTargetRef",
            "pollingInterval",
            "initialCooldownPeriod",
            "cooldownPeriod",
            "idleReplicaCount",
            "minReplicaCount",
            "maxReplicaCount",
            "advanced",
            "triggers",
            "fallback",
        ],
    ),
    ("spec.scaleTargetRef", &["name", "apiVersion", "kind", "envSourceContainerName"]),
    (TRIGGER, &["type", "name", "useCachedMetrics", "metadata", "authenticationRef", "metricType"]),
    ("spec.advanced", &["horizontalPodAutoscalerConfig", "restoreToOriginalReplicaCount", "scalingModifiers"]),
    ("spec.advanced.horizontalPodAutoscalerConfig", &["behavior", "name"]),
    ("spec.advanced.horizontalPodAutoscalerConfig.behavior", &["scaleUp", "scaleDown"]),
    ("spec.advanced.scalingModifiers", &["formula", "target", "activationTarget", "metricType"]),
    ("spec.fallback", &["failureThreshold", "replicas", "behavior"]),
];

/// The findings of the first kind that it has, since those of the next may follow from them.
pub fn mistakes(object: &Object) -> Vec<Finding> {
    if !KINDS.contains(&object.json.text("/kind")) || object.json.name().is_empty() {
        let fix = "write kind: ScaledObject or ScaledJob, and a name";
        return vec![Finding::failure("kind is misspelled, or metadata.name is missing", fix)];
    }
    // What a cluster has kept, its KEDA knows.
    let mut found = if object.file.is_some() && !object.is_job() { unknown_fields(&object.json) } else { Vec::new() };
    if found.iter().all(|finding| finding.level != Level::Failure) {
        found.extend(bad_value(object));
    }
    found
}

fn part_at<'a>(object: &'a Value, place: &str) -> &'a Value {
    object.at(&format!("/{}", place.replace(['.', '['], "/").replace(']', "")))
}

fn unknown_fields(object: &Value) -> Vec<Finding> {
    let mut found = Vec::new();
    for (place, known) in FIELDS {
        let parts: Vec<(String, &Value)> = match place {
            TRIGGER => {
                let triggers = object.list("/spec/triggers").iter().enumerate();
                triggers.map(|(position, own)| (format!("spec.triggers[{position}]"), own)).collect()
            }
            _ => vec![(place.into(), part_at(object, place))],
        };
        for (path, part) in parts {
            for key in part.as_object().into_iter().flat_map(|own| own.keys()).filter(|key| !known.contains(&&***key)) {
                let cause =
                    format!("{path}.{} is not a field that KEDA 2.20 knows, so it has no effect", printable(key, 80));
                let home = FIELDS.iter().find(|(_, fields)| fields.contains(&&**key) && key != "replicas");
                let home = home.filter(|(home, _)| part_at(object, home)[key].is_null());
                found.push(match (home, nearest(key, known.iter().copied()).filter(|near| part[near].is_null())) {
                    (Some((home, _)), _) => Finding::failure(cause, format!("move it to {home}.{key}")),
                    (_, Some(near)) => Finding::failure(cause, format!("rename it to {near}")),
                    _ if place == TRIGGER => Finding::failure(cause, format!("move it to {path}.metadata.{key}")),
                    _ => Finding::warning(cause, "remove it"),
                });
            }
        }
    }
    found
}

fn bad_value(object: &Object) -> Option<Finding> {
    let spec = &object.json["spec"];
    if let Some(key) = COUNTS.into_iter().find(|key| !(spec[key].is_null() || spec[key].is_u64())) {
        let cause = format!("spec.{key} is not a whole number, so the API server will refuse it");
        return Some(Finding::failure(cause, "write a whole number, without quotes"));
    }
    if object.triggers().next().is_none() || !object.is_job() && object.target().name.is_empty() {
        let cause = "spec.triggers or spec.scaleTargetRef.name is missing";
        return Some(Finding::failure(cause, "check their spelling and indentation"));
    }
    // KEDA takes a minimum that is given for 1 at least.
    let least = spec["minReplicaCount"].as_u64().filter(|_| !object.is_job()).map_or(0, |least| least.max(1));
    let most = spec["maxReplicaCount"].as_u64().unwrap_or(100);
    if least > most {
        let cause = format!("the minimum of {least} is above the maximum of {most}, so KEDA refuses the object");
        return Some(Finding::failure(cause, format!("set maxReplicaCount: {least}, or more")));
    }
    spec["idleReplicaCount"].as_u64().filter(|idle| *idle >= least).map(|_| {
        let cause = "spec.idleReplicaCount is not below minReplicaCount, so KEDA refuses the object";
        Finding::failure(cause, "remove idleReplicaCount")
    })
}

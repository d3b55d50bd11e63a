//! What an HPA did, and why, in words.

use serde_json::Value;

use super::{facts::Fact, json::Json};
use crate::{
    model::{metric::Metric, text::counted, trigger::INVALID_METRIC_NAME},
    status::trigger::DecisionStatus,
};

pub fn external_metrics(hpa: &Value) -> Vec<String> {
    hpa.list("/spec/metrics")
        .iter()
        .filter_map(|metric| metric.at("/external/metric/name").as_str())
        .map(Into::into)
        .collect()
}

/// By the names that the scaler gives its metrics, unless a trigger sets `metricName`.
pub fn has_our_metric(hpa: &Value) -> bool {
    let is_ours = |name: &str| {
        ["latency_goal", "series", "query", INVALID_METRIC_NAME].contains(&name)
            || Metric::all().any(|metric| metric.name() == name)
    };
    external_metrics(hpa).iter().filter_map(|metric| metric.split_once('-')).any(|(_, name)| is_ours(name))
}

/// The metrics that kubectl shows as `<unknown>`.
pub fn unknown_metrics(hpa: &Value) -> Vec<&str> {
    fn name(metric: &Value) -> &str {
        let paths = [
            "/external/metric/name",
            "/resource/name",
            "/containerResource/name",
            "/pods/metric/name",
            "/object/metric/name",
        ];
        paths.into_iter().find_map(|path| metric.at(path).as_str()).unwrap_or_default()
    }
    let known: Vec<&str> = hpa.list("/status/currentMetrics").iter().map(name).collect();
    hpa.list("/spec/metrics").iter().map(name).filter(|metric| !known.contains(metric)).collect()
}

/// The value in an answer of the external metrics API, where `1500m` means 1.5.
pub fn raw_value(answer: &Fact<Value>) -> Result<String, String> {
    let quantity = answer.as_ref().map_err(ToString::to_string)?.text("/items/0/value");
    let scaled = |suffix: char, factor: f64| Some(quantity.strip_suffix(suffix)?.parse::<f64>().ok()? * factor);
    match scaled('m', 0.001).or_else(|| scaled('k', 1000.0)) {
        _ if quantity.is_empty() => Err("the answer has no value".into()),
        Some(value) => Ok(crate::model::units::Milli::from_f64(value).unwrap_or_default().to_string()),
        None => Ok(quantity.into()),
    }
}

/// `decision` is the scaler's, where ours is the only metric.
pub fn reasons(hpa: &Value, decision: Option<&DecisionStatus>) -> Vec<String> {
    let number = |path: &str| hpa.at(path).as_u64().unwrap_or(0);
    let (current, desired) = (number("/status/currentReplicas"), number("/status/desiredReplicas"));
    let (active, able, limited) =
        (hpa.condition("ScalingActive"), hpa.condition("AbleToScale"), hpa.condition("ScalingLimited"));
    if active.is_null() && able.is_null() {
        return vec!["It has not synced yet.".into()];
    }
    if active["reason"] == "ScalingDisabled" {
        return vec!["The target has 0 replicas, so it reads no metrics. Going from 0 to 1 is KEDA's job.".into()];
    }
    if let Some(failed) = [able, active].into_iter().find(|condition| condition["status"] == "False") {
        let holding = decision.is_some_and(|decision| decision.value.is_none());
        let why = if holding { "the scaler asks it to, with an empty list" } else { failed.text("/message") };
        return vec![format!("It keeps {}, because {why}.", counted(current, "replica"))];
    }

    let mut reasons = vec![match desired.cmp(&current) {
        std::cmp::Ordering::Equal if decision.is_some_and(|decision| decision.held) => {
            format!("It keeps {}, because the value is held: that is no sign of health.", counted(desired, "replica"))
        }
        std::cmp::Ordering::Equal => format!("It keeps {}.", counted(desired, "replica")),
        _ => format!("It is changing the replicas from {current} to {desired}."),
    }];
    let window = hpa.at("/spec/behavior/scaleDown/stabilizationWindowSeconds").as_u64().unwrap_or(300);
    reasons.extend(match able.text("/reason") {
        "ScaleDownStabilized" => Some(format!("Stabilization: it keeps its highest proposal of the last {window}s.")),
        "ScaleUpStabilized" => Some("Stabilization: behavior.scaleUp makes it wait before it grows.".into()),
        _ => None,
    });
    reasons.extend(match limited.text("/reason") {
        _ if limited["status"] != "True" => None,
        "TooManyReplicas" => {
            Some(format!("Maximum: it would go above maxReplicaCount, {}.", number("/spec/maxReplicas")))
        }
        "TooFewReplicas" => Some(format!("Minimum: it would go below {}.", number("/spec/minReplicas"))),
        _ => Some("Rate limit: behavior allows no bigger step at once.".into()),
    });
    if desired == current && decision.is_some_and(|decision| decision.within_tolerance && !decision.held) {
        reasons.push("Tolerance: the value is too near the target for it to act.".into());
    }
    if hpa.list("/spec/metrics").len() > 1 {
        reasons.push("It has several metrics, and follows the one that asks for most.".into());
    }
    reasons
}

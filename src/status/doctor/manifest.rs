//! Checks that need only the manifests.

use serde_json::Value;

use super::{Finding, Section, engine, promql, schema, some_of};
use crate::{
    model::{
        trigger::{Aggregation, ScaleToZero, Signal, Trigger},
        units::Milli,
    },
    net::address::Address,
    status::survey::{
        json::Json,
        object::{Declared, Object},
    },
};

/// What is known of an object's surroundings.
pub struct Context<'a> {
    pub is_ours: &'a dyn Fn(&Declared<'_>) -> bool,
    /// The target's pod template, or null.
    pub template: &'a Value,
    /// Those by which Prometheus names a pod.
    pub pod_labels: &'a [String],
    /// The scaler's.
    pub address: Option<&'a str>,
}

impl<'a> Context<'a> {
    pub fn of_file(template: &'a Value, address: Option<&'a str>) -> Self {
        Self { is_ours: &|trigger| trigger.looks_ours(), template, pod_labels: &[], address }
    }
}

pub fn check(section: &mut Section, object: &Object, context: &Context<'_>) {
    let is_ours = context.is_ours;
    schema::mistakes(object).into_iter().for_each(|mistake| section.add("object", mistake));
    if section.has_failed(&["object"]) {
        return;
    }
    for declared in object.triggers() {
        if is_ours(&declared) {
            trigger(section, object, &declared, context);
        } else if promql::is_about_gpus(&declared) {
            promql::check(section, object, &declared, context);
        } else if !declared.address().is_empty() && !declared.record.is_external() {
            section.fail(
                "trigger",
                format!("spec.triggers[{}].type is not an external one", declared.position),
                "write type: external-push",
            );
        } else if declared.json["type"] != "prometheus" || !promql::check_if_latency(section, object, &declared) {
            section.skip("trigger", format!("spec.triggers[{}] is not for gpu-scaler", declared.position));
        }
    }
    if let Some(own) = object.triggers().find(is_ours).filter(|_| !object.is_job()) {
        fallback(section, object);
        waking(section, object, &own, is_ours);
    }
}

fn trigger(section: &mut Section, object: &Object, declared: &Declared<'_>, context: &Context<'_>) {
    let at = format!("spec.triggers[{}]", declared.position);
    let (before, mistake) = (section.findings.len(), declared.mistake());
    let usual = context.address.unwrap_or("gpu-scaler.keda:6000");
    // Quotes would not mend a value that is refused anyway.
    let is_refused = |key: &str| mistake.as_ref().is_some_and(|own| own.to_string().starts_with(&format!("{key}: ")));
    for (key, value) in declared.json["metadata"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| (value.is_number() || value.is_boolean()) && !is_refused(key))
    {
        section.fail(
            "trigger",
            format!("{at}.metadata.{key} is not a string, so the API server will refuse it"),
            format!("write {key}: \"{value}\""),
        );
    }
    if !["", "AverageValue", "Value"].contains(&declared.json.text("/metricType")) {
        section.fail("trigger", format!("{at}.metricType is not one that KEDA allows here"), "remove it");
    }
    match declared.address().trim_start_matches("dns:///").parse::<Address>() {
        Ok(Address { port: 6001 | 6002, .. }) => section.fail(
            "scaler-address",
            format!("{at}.metadata.scalerAddress has the port for agents or probes"),
            "write the port 6000",
        ),
        Ok(_) => {}
        Err(_) => section.fail(
            "scaler-address",
            format!("{at}.metadata.scalerAddress is missing, or is not HOST:PORT"),
            format!("write it like {usual}, with no scheme"),
        ),
    }
    if let Some(finding) = mistake.as_ref().map(Finding::of_invalid_trigger) {
        section.add("trigger", Finding { message: format!("{at}.metadata: {}", finding.message), ..finding });
    }
    let Some(trigger) = declared.parsed() else { return };
    if object.is_job() && !matches!(trigger.signal, Signal::Query(_)) {
        section.fail(
            "trigger",
            format!("{at}: a ScaledJob counts waiting work, so busier pods would start more jobs"),
            "give it a query for the length of its queue",
        );
    }
    engine::check(section, &at, &trigger, context.template);
    super::pools::goal_fits_pool(section, &at, &trigger, context.template);
    promql::check_if_latency(section, object, declared);
    if section.findings.len() == before {
        section.ok("trigger", format!("{at} is valid, and scales on {}", trigger.signal.name()));
    }
    target(section, object, &at, &trigger);
    engine::metric_choice(section, &at, &trigger, context.template);
}

fn target(section: &mut Section, object: &Object, at: &str, trigger: &Trigger) {
    let mut keys = trigger.optional_keys();
    let bounded =
        trigger.signal.is_percent() && keys.aggregation() != Aggregation::Sum && keys.pod_selector().is_none();
    if !bounded || !object.json.at("/spec/advanced/scalingModifiers/formula").is_null() {
        return;
    }
    let target = trigger.target;
    if target >= Milli::whole(100) {
        let cause = format!("{at}.metadata.targetValue is {target}%, which no load can pass, so it can never scale up");
        section.fail("target", cause, "lower it below 100, such as to 70");
    } else if target < Milli::whole(1) {
        section.warn(
            "target",
            format!("{at}.metadata.targetValue is {target}, and it is in percent"),
            format!("did you mean {}?", target * 100),
        );
    }
}

fn fallback(section: &mut Section, object: &Object) {
    let fallback = object.json.at("/spec/fallback");
    match fallback.text("/behavior") {
        _ if !fallback.is_object() => {}
        "" | "static" | "currentReplicasIfLower" => {
            let cause = format!(
                "while values fail, spec.fallback cuts even a busy workload to {} replicas",
                fallback["replicas"]
            );
            section.warn("fallback", cause, "remove fallback, and the replicas hold instead");
        }
        _ => section.ok("fallback", "it applies while the scaler answers with errors, and never while it is down"),
    }
}

fn waking(section: &mut Section, object: &Object, own: &Declared<'_>, is_ours: &dyn Fn(&Declared<'_>) -> bool) {
    let spec = &object.json["spec"];
    let may_sleep = spec["minReplicaCount"].as_u64().unwrap_or(0) == 0 || spec["idleReplicaCount"] == 0;
    if !may_sleep
        || object
            .triggers()
            .any(|trigger| trigger.record.has_gateway || trigger.record.works_without_pods(own.metadata))
    {
        return;
    }
    let always = object
        .triggers()
        .filter(is_ours)
        .all(|trigger| trigger.parsed().is_some_and(|trigger| trigger.scale_to_zero == ScaleToZero::Always));
    let effect = if always || spec["advanced"]["scalingModifiers"].is_object() {
        "once idle it stays at zero"
    } else {
        "it is kept at one replica, and stays at zero if it is there now"
    };
    let (key, fix) = match spec["minReplicaCount"].as_u64() > Some(0) {
        true => ("idleReplicaCount", "remove idleReplicaCount"),
        false if spec["idleReplicaCount"] == 0 => {
            ("minReplicaCount", "set minReplicaCount: 1 and remove idleReplicaCount")
        }
        false => ("minReplicaCount", "set minReplicaCount: 1"),
    };
    let fix = format!("{fix}, until it has a gateway or an activationQuery that can wake it");
    section.warn("waking", format!("spec.{key} allows zero, but nothing could wake it, so {effect}"), fix);
}

/// Returns whether the pods are really a Rollout's.
pub fn rollout<'a>(section: &mut Section, object: &Object, mut rollouts: impl Iterator<Item = &'a Value>) -> bool {
    let target = object.target();
    let owner = rollouts.find(|rollout| {
        target.kind == "Deployment" && rollout.text("/spec/workloadRef/name") == target.name && !object.is_job()
    });
    if let Some(name) = owner.map(Json::name) {
        section.fail(
            "scale-target",
            format!("{target} is only the template of the Argo Rollout {name}, which has the pods. At 0 replicas the HPA shows ScalingDisabled and no currentMetrics"),
            format!("set scaleTargetRef: {{apiVersion: argoproj.io/v1alpha1, kind: Rollout, name: {name}}}"),
        );
    }
    owner.is_some()
}

pub fn one_hpa(section: &mut Section, rivals: &[&str]) {
    if !rivals.is_empty() {
        let cause = format!("the HPA {} scales the same target, and two HPAs undo each other's work", some_of(rivals));
        section.fail("one-hpa", cause, "delete that HPA");
    }
}

//! KEDA's ScaledObjects.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    core::{
        hpa::{MetricType, Tolerance},
        scaled_object::{DeclaredTrigger, ScaleTarget, ScaledObject},
        time::Moment,
        trigger::Metadata,
    },
    workloads::kubernetes::{
        index::Namespace,
        watch::{Item, Kind},
    },
};

pub struct ScaledObjects;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    scale_target_ref: TargetRef,
    triggers: Vec<Trigger>,
    advanced: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TargetRef {
    api_version: String,
    kind: String,
    name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trigger {
    r#type: String,
    metric_type: String,
    metadata: Metadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    hpa_name: String,
    external_metric_names: Vec<String>,
}

impl Kind for ScaledObjects {
    const API: &str = "/apis/keda.sh/v1alpha1";
    const RESOURCE: &str = "scaledobjects";
    type Spec = Spec;
    type Status = Status;

    fn apply(namespace: &mut Namespace, object: Item<Self>, _now: Moment) {
        let Spec { scale_target_ref: TargetRef { api_version, kind, name }, triggers, advanced } = object.spec;
        let or = |given: String, usual: &str| if given.is_empty() { usual.into() } else { given };
        let behavior = &advanced["horizontalPodAutoscalerConfig"]["behavior"];
        let annotations = &object.metadata.annotations;
        // KEDA reads the flag as Go does, and takes what it cannot read for a yes.
        let paused = annotations
            .paused
            .as_deref()
            .is_some_and(|flag| !["false", "False", "FALSE", "f", "F", "0"].contains(&flag));
        let record = ScaledObject {
            uid: object.metadata.uid,
            paused: paused || annotations.paused_replicas.is_some(),
            hpa: object.status.hpa_name,
            metric_names: object.status.external_metric_names,
            target: ScaleTarget { api_version: or(api_version, "apps/v1"), kind: or(kind, "Deployment"), name },
            triggers: triggers.into_iter().map(declared).collect(),
            scaling_modifiers: advanced["scalingModifiers"]["formula"]
                .as_str()
                .is_some_and(|formula| !formula.is_empty()),
            tolerance: Tolerance::declared(behavior).or_usual(),
        };
        namespace.objects.insert(object.metadata.name, record);
    }

    fn remove(namespace: &mut Namespace, name: &str, _now: Moment) {
        namespace.objects.remove(name);
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        namespace.objects.keys().cloned().collect()
    }
}

fn declared(trigger: Trigger) -> DeclaredTrigger {
    let metric_type = if trigger.metric_type == "Value" { MetricType::Value } else { MetricType::AverageValue };
    let mut declared = DeclaredTrigger { kind: trigger.r#type, metric_type, metadata: trigger.metadata };
    if !declared.is_external() {
        declared.metadata.clear();
    }
    declared
}

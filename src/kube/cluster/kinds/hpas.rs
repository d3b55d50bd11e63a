//! HorizontalPodAutoscalers.

use serde::Deserialize;
use serde_json::Value;

use super::{Item, Kind};
use crate::{
    kube::{cluster::index::Namespace, healer::schedule::Hpa},
    model::time::Moment,
};

pub struct Hpas;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    metrics: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Status {}

impl Kind for Hpas {
    const API: &str = "/apis/autoscaling/v2";
    const RESOURCE: &str = "horizontalpodautoscalers";
    type Spec = Spec;
    type Status = Status;

    fn apply(namespace: &mut Namespace, hpa: Item<Self>, now: Moment) {
        let names = hpa.spec.metrics.iter().filter_map(|metric| metric["external"]["metric"]["name"].as_str());
        let record = Hpa {
            version: hpa.metadata.resource_version,
            external_metrics: names.map(Into::into).collect(),
            mark: hpa.metadata.annotations.heal_mark,
            marked: None,
        };
        let record = record.succeeding(namespace.hpas.get(&hpa.metadata.name), now);
        namespace.hpas.insert(hpa.metadata.name, record);
    }

    fn remove(namespace: &mut Namespace, name: &str, _now: Moment) {
        namespace.hpas.remove(name);
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        namespace.hpas.keys().cloned().collect()
    }
}

//! What a tenant can find out with the built-in `view` role, which reaches neither the scaler nor ScaledObjects.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    facts::Fact,
    hpa,
    json::Json,
    object::Object,
    session::{get_or_list, list},
};
use crate::{
    kube::{
        api::{client::Api, failure::Failure},
        reports::{API_VERSION, RESOURCE},
    },
    model::{scaled_object::ObjectName, time::time_between},
    status::{
        reports::format::{Report, TriggerReport},
        trigger::TriggerStatus,
    },
};

/// A report is written every 5 minutes, or a little less often in a large cluster.
const MAX_AGE: Duration = Duration::from_secs(20 * 60);

fn is_old(updated: Timestamp) -> bool {
    Timestamp::now().duration_since(updated).as_secs_f64() > MAX_AGE.as_secs_f64()
}

#[derive(Default)]
pub struct Reports {
    by_object: BTreeMap<ObjectName, Result<Report, String>>,
    failure: Option<Failure>,
}

impl Reports {
    pub async fn read(api: &Api, namespace: &str, name: Option<&str>) -> Self {
        let listed = get_or_list(api, &format!("/apis/{API_VERSION}"), namespace, RESOURCE, name).await;
        let read = |json: &Value| (ObjectName::new(json.namespace(), json.name()), Report::read(json));
        Self { by_object: listed.iter().flatten().map(read).collect(), failure: listed.err() }
    }

    pub fn of(&self, object: &Object) -> Option<&Report> {
        self.by_object.get(&object.name())?.as_ref().ok()
    }

    /// One for each trigger in the object's report.
    pub fn workloads(&self, object: &Object) -> Vec<TriggerStatus> {
        let Some(report) = self.of(object) else { return Vec::new() };
        let ObjectName { namespace, name } = object.name();
        let describe = |(position, entry): (&usize, &TriggerReport)| {
            let declared = object.triggers().find(|trigger| trigger.position == *position);
            TriggerStatus {
                namespace: namespace.clone(),
                name: name.clone(),
                metadata: declared.map(|trigger| trigger.metadata.clone()).unwrap_or_default(),
                // Those of an old report may have ended long ago.
                conditions: if is_old(entry.updated) { Vec::new() } else { entry.conditions.clone() },
                gpu_usage: report.gpu_usage.clone(),
                reported_at: Some(entry.updated),
                ..entry.current.clone()
            }
        };
        report.triggers.iter().map(describe).collect()
    }

    /// Why none can be read, if that is so.
    pub fn unavailable(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| match failure.code {
            Some(403) => format!("you may not list {RESOURCE}.gpu-scaler.dev, which the chart adds to the view role"),
            Some(404) => "the cluster has no ScalingReports; the chart's reports values turn them on".into(),
            _ => format!("cannot read ScalingReports: {failure}"),
        })
    }

    /// Why the object's report says nothing, or nothing current.
    pub fn problem(&self, object: &Object) -> Option<String> {
        let now = Timestamp::now();
        match self.by_object.get(&object.name()) {
            None => self
                .unavailable()
                .or(Some("it has no ScalingReport: KEDA has not asked a scaler that writes them".into())),
            Some(Err(problem)) => Some(format!("its ScalingReport is ignored, because {problem}")),
            Some(Ok(report)) => is_old(report.updated).then(|| {
                let age = time_between(report.updated, now);
                format!("its ScalingReport is {age} old, so the scaler is down or KEDA no longer asks it")
            }),
        }
    }

    /// The ScaledObjects that HPAs and reports show to exist, with as much of each as its HPA tells.
    pub async fn infer_objects(&self, api: &Api, namespace: &str, name: Option<&str>) -> Fact<Vec<Object>> {
        let hpas = list(api, "/apis/autoscaling/v2", namespace, "horizontalpodautoscalers", "").await?;
        let mut found: BTreeMap<ObjectName, &Value> =
            self.by_object.keys().map(|name| (name.clone(), &Value::Null)).collect();
        for own in &hpas {
            let owner = own.list("/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "ScaledObject");
            let Some(object) = owner.map(|owner| ObjectName::new(own.namespace(), owner.text("/name"))) else {
                continue;
            };
            let is_wanted = name.map_or_else(|| hpa::has_our_metric(own), |name| name == object.name);
            if is_wanted || found.contains_key(&object) {
                found.insert(object, own);
            }
        }
        let infer = |(ObjectName { namespace, name }, hpa): (ObjectName, &Value)| {
            Object::inferred(json!({
                "kind": "ScaledObject", "metadata": {"namespace": namespace, "name": name},
                "spec": {"scaleTargetRef": hpa.at("/spec/scaleTargetRef")}, "status": {"hpaName": hpa.name()},
            }))
        };
        Ok(found.into_iter().map(infer).collect())
    }
}

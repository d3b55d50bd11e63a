//! What a tenant can find out with the built-in `view` role, which reaches neither the scaler nor ScaledObjects.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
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
        trigger::{State, TriggerStatus},
    },
};

/// For a report that does not say until when it is valid.
const USUAL_VALIDITY: SignedDuration = SignedDuration::from_mins(20);

/// When a part of the report that is from `updated` expired, if it has. Nothing renews that of a paused object.
fn expiry(report: &Report, updated: Timestamp, object: &Object) -> Option<Timestamp> {
    let validity = report.valid_until.map_or(USUAL_VALIDITY, |until| until.duration_since(report.updated));
    updated.checked_add(validity).ok().filter(|end| *end < Timestamp::now() && !is_paused(report, object))
}

fn is_paused(report: &Report, object: &Object) -> bool {
    object.is_paused() || object.is_inferred && report.summary.state == State::Paused
}

fn expired_at(end: Timestamp) -> String {
    format!("expired {} ago, so the scaler is down or KEDA no longer asks it", time_between(end, Timestamp::now()))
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

    /// One for each trigger in the object's report. It has no value if the report has expired, or the scaler `is_down`.
    pub fn workloads(&self, object: &Object, is_down: bool) -> Vec<TriggerStatus> {
        let Some(report) = self.of(object) else { return Vec::new() };
        let ObjectName { namespace, name } = object.name();
        let describe = |(position, entry): (&usize, &TriggerReport)| {
            let declared = object.triggers().find(|trigger| trigger.position == *position);
            let (is_valid, is_paused) = (expiry(report, entry.updated, object).is_none(), is_paused(report, object));
            let TriggerStatus { metric, source, target, window_seconds, .. } = entry.current.clone();
            let known = match is_valid && !is_down && !is_paused {
                true => entry.current.clone(),
                false => TriggerStatus { metric, source, target, window_seconds, ..TriggerStatus::default() },
            };
            TriggerStatus {
                namespace: namespace.clone(),
                name: name.clone(),
                metadata: declared.map(|trigger| trigger.metadata.clone()).unwrap_or_default(),
                state: if is_paused { State::Paused } else { known.state },
                conditions: if is_valid && !is_paused { entry.conditions.clone() } else { Vec::new() },
                gpu_usage: report.gpu_usage.clone(),
                reported_at: Some(entry.updated),
                ..known
            }
        };
        report.triggers.iter().map(describe).collect()
    }

    /// Set if the objects have reports that a scaler should renew, and all of those have expired.
    pub fn outage(&self, objects: &[Object]) -> Option<String> {
        let reported = objects.iter().filter_map(|object| Some((self.of(object)?, object)));
        let ends = reported.filter(|(report, object)| !is_paused(report, object));
        let ends: Option<Vec<_>> = ends.map(|(report, object)| expiry(report, report.updated, object)).collect();
        Some(format!("every ScalingReport here {}", expired_at(ends?.into_iter().max()?)))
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
        match self.by_object.get(&object.name()) {
            None => self
                .unavailable()
                .or(Some("it has no ScalingReport: KEDA has not asked a scaler that writes them".into())),
            Some(Err(problem)) => Some(format!("its ScalingReport is ignored, because {problem}")),
            Some(Ok(report)) => {
                expiry(report, report.updated, object).map(|end| format!("its ScalingReport {}", expired_at(end)))
            }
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

//! What is known of a cluster, in small records split by namespace.

mod pod;
mod pods;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub use self::pod::{Pod, Tracked};
use crate::{
    core::{
        observation::{Observation, PodReadings, Replicas},
        scaled_object::{ObjectName, ScaleTarget, ScaledObject},
        selector::Selector,
        time::{FRESH, HISTORY, Moment},
        trigger::{Metadata, Source, Trigger},
    },
    healer::schedule::Hpa,
    sources::prometheus::scrapes::MAX_FRESH,
};

/// One read of a target's replica counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scale {
    pub spec: u32,
    pub status: u32,
    pub selector: Option<Selector>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotFound {
    #[error("there is no ScaledObject {0}; a ScaledJob counts waiting work, so it takes a query and no metric")]
    Object(ObjectName),
    #[error("{0}, which the ScaledObject targets, was not found; check scaleTargetRef")]
    Target(ScaleTarget),
    #[error("{0} gives no pod selector in its /scale; set podSelector in the trigger")]
    Selector(ScaleTarget),
    #[error("podSelector matches none of the pods in the namespace, though {0} has some")]
    Pods(ScaleTarget),
    #[error("the metadata is that of none of the ScaledObject's triggers, and these differ in metricType")]
    Trigger,
}

#[derive(Default)]
pub struct Index(HashMap<String, Namespace>);

#[derive(Default)]
pub struct Namespace {
    pub objects: HashMap<String, ScaledObject>,
    pub scales: HashMap<ScaleTarget, Scale>,
    pub hpas: HashMap<String, Hpa>,
    pub pods: pods::Pods,
}

impl Index {
    pub fn namespace(&mut self, name: &str) -> &mut Namespace {
        self.0.entry(name.into()).or_default()
    }

    pub fn namespaces(&mut self) -> impl Iterator<Item = (&String, &mut Namespace)> {
        self.0.iter_mut()
    }

    pub fn object(&self, name: &ObjectName) -> Option<&ScaledObject> {
        self.0.get(&name.namespace)?.objects.get(&name.name)
    }

    /// Each with its namespace and name.
    pub fn objects(&self) -> impl Iterator<Item = (&str, &str, &ScaledObject)> {
        self.0
            .iter()
            .flat_map(|(namespace, all)| all.objects.iter().map(|(name, object)| (&**namespace, &**name, object)))
    }

    /// Every trigger that could be ours.
    pub fn requests(&self, default_source: Source) -> Vec<TriggerRequest> {
        let requests = self.objects().flat_map(|(namespace, name, object)| {
            object.triggers.iter().filter(|declared| declared.is_external()).filter_map(move |declared| {
                let trigger = Trigger::declared(&declared.metadata, default_source).ok()?;
                Some(TriggerRequest {
                    object: ObjectName::new(namespace, name),
                    metadata: declared.metadata.clone(),
                    trigger,
                })
            })
        });
        requests.collect()
    }

    pub fn hpa_of(&self, name: &ObjectName) -> Option<&Hpa> {
        self.0.get(&name.namespace)?.hpas.get(&self.object(name)?.hpa)
    }

    pub fn expire(&mut self, now: Moment) {
        self.0.retain(|_, namespace| {
            namespace.pods.forget_before(now - HISTORY);
            !(namespace.pods.is_empty()
                && namespace.objects.is_empty()
                && namespace.scales.is_empty()
                && namespace.hpas.is_empty())
        });
    }

    /// Only the object's own namespace is ever looked at.
    pub fn observe(
        &self,
        ask: &TriggerRequest,
        now: Moment,
        readings: impl Fn(&Tracked) -> PodReadings,
    ) -> Result<Observation, NotFound> {
        let missing = || NotFound::Object(ask.object.clone());
        let namespace = self.0.get(&ask.object.namespace).ok_or_else(missing)?;
        let object = namespace.objects.get(&ask.object.name).ok_or_else(missing)?;
        let scale = namespace.scales.get(&object.target).ok_or_else(|| NotFound::Target(object.target.clone()))?;
        let selector = ask.trigger.pod_selector.as_ref().or(scale.selector.as_ref());
        if selector.is_none() && scale.spec > 0 {
            return Err(NotFound::Selector(object.target.clone()));
        }

        // A pod that has left is still in the others' samples until they are taken anew.
        let lag = if ask.trigger.source == Source::Prometheus { MAX_FRESH } else { FRESH };
        let from = now - ask.trigger.history() - lag;
        let pods: Vec<_> = selector
            .into_iter()
            .flat_map(|selector| namespace.pods.select(selector))
            .filter(|tracked| tracked.matters_after(from))
            .map(|tracked| tracked.series(readings(tracked)))
            .collect();
        if pods.is_empty() && ask.trigger.pod_selector.is_some() && scale.spec > 0 && scale.status > 0 {
            return Err(NotFound::Pods(object.target.clone()));
        }
        let replicas = Replicas::Scale { spec: scale.spec, status: scale.status };
        let mut hpa_settings = object.hpa_settings(&ask.metadata).ok_or(NotFound::Trigger)?;
        hpa_settings.hpa_ready_pods = scale
            .selector
            .as_ref()
            .filter(|_| ask.trigger.pod_selector.is_some())
            .map(|own| namespace.pods.select(own).filter(|tracked| tracked.ready.holds()).count() as u32);
        Ok(Observation { now, replicas, hpa_settings, pods, demand: None })
    }
}

/// What KEDA asks about: one trigger of one object.
#[derive(Clone)]
pub struct TriggerRequest {
    pub object: ObjectName,
    pub metadata: Metadata,
    pub trigger: Trigger,
}

impl TriggerRequest {
    /// For one taken from a ScaledObject: whether what to read, and not just the target, is in a `…FromEnv` key.
    pub fn depends_on_environment(&self) -> bool {
        let is_amount =
            |stem: &str| ["targetvalue", "threshold"].iter().any(|amount| stem.to_ascii_lowercase().ends_with(amount));
        self.metadata.keys().filter_map(|key| key.strip_suffix("FromEnv")).any(|stem| !is_amount(stem))
    }
}

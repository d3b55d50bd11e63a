//! From a request to the replicas and pods that it is about.

use std::sync::Arc;

use crate::model::{
    error::ScalerError,
    observation::{HpaSettings, Replicas, Staleness},
    pod::Pod,
    preview::Annotated,
    push::Sleep,
    scaled_object::{ObjectName, ScaledObject},
    time::Moment,
    trigger::{KeyReader, Trigger, TriggerRequest},
};

pub trait Workloads: Send + Sync {
    /// Whether it answers for this object at all. It reads the keys that it can follow, and the scaler refuses the rest.
    fn check(&self, object: &ObjectName, trigger: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError>;

    /// Whether an object has this trigger. Where no object can be read, as in a sidecar, any trigger passes.
    fn check_declared(&self, _request: &TriggerRequest, _now: Moment) -> Result<(), ScalerError> {
        Ok(())
    }

    /// The workload now, with the pods that have left it since `from`. It never waits, and changes nothing.
    fn resolve(
        &self,
        request: &TriggerRequest,
        trigger: &Trigger,
        from: Moment,
        now: Moment,
    ) -> Result<Workload, ScalerError>;

    /// The object's target with its own pods, for a trigger that reads none of them. `None` unless that is current.
    fn target_of(&self, _request: &TriggerRequest, _now: Moment) -> Option<Workload> {
        None
    }

    /// `None` where it cannot be read, as in a sidecar or for a ScaledJob.
    fn scaled_object(&self, _name: &ObjectName) -> Option<ScaledObject> {
        None
    }

    /// Asks for the object's replica count to be read afresh, because a stale workload needs more. It does not wait.
    fn confirm_replicas(&self, _object: &ObjectName, _now: Moment) {}

    /// `None` where the ScaledObject or its target is not known.
    fn sleep_state(&self, _object: &ObjectName) -> Option<Sleep> {
        None
    }

    /// The external triggers that it knows of without being asked.
    fn declared(&self) -> Vec<DeclaredRequest> {
        Vec::new()
    }

    fn previews(&self) -> Vec<Annotated> {
        Vec::new()
    }

    /// What `explain` shows of a workload whose trigger is unknown until KEDA asks. An empty part of `wanted` is open.
    fn default_request(&self, _wanted: &ObjectName) -> Option<TriggerRequest> {
        None
    }
}

pub struct Workload {
    pub replicas: Replicas,
    pub hpa_settings: HpaSettings,
    pub pods: Vec<Arc<Pod>>,
    /// Each replica is a group of those pods, and no `podSelector` says how to count them.
    pub is_of_groups: bool,
    pub gateway_pods: Vec<Arc<Pod>>,
    /// Pods that ended before this are not known. `None` for the start of the process.
    pub known_since: Option<Moment>,
    pub staleness: Option<Staleness>,
}

impl Workload {
    /// One that no HPA is known to scale.
    pub fn alone(pods: Vec<Arc<Pod>>) -> Self {
        Self {
            replicas: Replicas::Alone,
            hpa_settings: HpaSettings::default(),
            pods,
            is_of_groups: false,
            gateway_pods: Vec::new(),
            known_since: None,
            staleness: None,
        }
    }

    pub fn is_asleep(&self) -> bool {
        matches!(self.replicas, Replicas::Scale { spec: 0, .. })
    }
}

/// An external trigger in a ScaledObject, which may be meant for another scaler.
pub struct DeclaredRequest {
    pub request: TriggerRequest,
    /// When the ScaledObject was created.
    pub created: Arc<str>,
    /// The metric's name that KEDA got from whichever scaler it asked.
    pub recorded_metric: Option<String>,
}

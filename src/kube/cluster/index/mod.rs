//! What is known of a cluster, in small records split by namespace.

mod pods;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::RwLock;

pub use self::pods::PodUpdate;
use crate::{
    kube::healer::schedule::Hpa,
    model::{
        error::{NotFound, OverLimit, ScalerError},
        observation::Replicas,
        pod::Pod,
        preview::{Annotated, previewed},
        push::Sleep,
        replica::groups::WORKER_LABEL,
        scaled_object::{ObjectName, ScaleTarget, ScaledObject},
        selector::Selector,
        time::{HISTORY, Moment},
        trigger::{KeyReader, Trigger, TriggerRequest},
        workload::{DeclaredRequest, Workload, Workloads},
    },
};

/// One read of a target's replica counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scale {
    pub spec: u32,
    pub status: u32,
    pub selector: Option<Selector>,
}

#[derive(Default)]
pub struct Index(HashMap<String, Namespace>);

#[derive(Default)]
pub struct Namespace {
    pub objects: HashMap<String, ScaledObject>,
    /// ScaledJobs, of which only the triggers matter. They are watched once KEDA sends what no ScaledObject declares.
    pub jobs: HashMap<String, ScaledObject>,
    pub scales: HashMap<ScaleTarget, Scale>,
    pub previews: BTreeMap<ScaleTarget, Annotated>,
    pub hpas: HashMap<String, Hpa>,
    /// Each Service's selector, if it has one. They are watched only once a trigger names a gateway.
    pub services: HashMap<String, Option<Selector>>,
    pub pods: pods::PodIndex,
}

impl Namespace {
    /// What a preview has in place of a ScaledObject: the bounds of the workload's own, unless those fix its count.
    fn stand_in(&self, name: &ObjectName) -> Option<ScaledObject> {
        let target = previewed(name).filter(|target| self.previews.contains_key(target))?;
        let own = self.objects.values().find(|own| own.target == target && own.min_replicas < own.max_replicas);
        let (min_replicas, max_replicas) = own.map_or((1, u32::MAX), |own| (own.min_replicas.max(1), own.max_replicas));
        Some(ScaledObject { target, min_replicas, max_replicas, ..ScaledObject::default() })
    }
}

impl Index {
    pub fn namespace(&mut self, name: &str) -> &mut Namespace {
        self.0.entry(name.into()).or_default()
    }

    pub fn namespaces(&mut self) -> impl Iterator<Item = (&String, &mut Namespace)> {
        self.0.iter_mut()
    }

    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Pod>> {
        self.0.get(namespace).into_iter().flat_map(|namespace| namespace.pods.all())
    }

    /// Each with its namespace.
    pub fn all_pods(&self) -> impl Iterator<Item = (&str, &Arc<Pod>)> {
        self.0.iter().flat_map(|(name, namespace)| namespace.pods.all().map(move |pod| (&**name, pod)))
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

    pub fn external_triggers(&self) -> Vec<DeclaredRequest> {
        let mut declared = Vec::new();
        for (namespace, name, object) in self.objects() {
            let external = object.triggers.iter().enumerate().filter(|(_, trigger)| trigger.is_external());
            declared.extend(external.map(|(position, trigger)| DeclaredRequest {
                request: TriggerRequest {
                    object: ObjectName::new(namespace, name),
                    metadata: trigger.metadata.clone(),
                },
                created: object.created.clone(),
                recorded_metric: object.recorded_metric(position).map(Into::into),
            }));
        }
        declared
    }

    /// KEDA does not say which kind it asks about, and a ScaledObject and a ScaledJob may share a name.
    pub fn check_declared(&self, request: &TriggerRequest) -> Result<(), ScalerError> {
        let kinds = self.0.get(&request.object.namespace).into_iter().flat_map(|own| [&own.objects, &own.jobs]);
        let mut named = kinds.filter_map(|objects| objects.get(&request.object.name));
        if named.clone().flat_map(|object| &object.triggers).any(|trigger| trigger.is_sent_as(&request.metadata)) {
            Ok(())
        } else if named.any(|object| object.has_unread_triggers) {
            Err(OverLimit::ObjectTriggers.into())
        } else {
            Err(ScalerError::Undeclared(request.object.clone()))
        }
    }

    pub fn previews(&self) -> Vec<Annotated> {
        self.0.values().flat_map(|namespace| namespace.previews.values().cloned()).collect()
    }

    pub fn hpa_of(&self, name: &ObjectName) -> Option<&Hpa> {
        self.0.get(&name.namespace)?.hpas.get(&self.object(name)?.hpa)
    }

    pub fn scale_of(&self, name: &ObjectName) -> Option<&Scale> {
        self.0.get(&name.namespace)?.scales.get(&self.object(name)?.target)
    }

    pub fn sleep_state(&self, name: &ObjectName) -> Option<Sleep> {
        let object = self.object(name)?;
        if object.min_replicas > 0 && object.idle_replicas.is_none() {
            return Some(Sleep::Never);
        }
        let is_asleep = self.scale_of(name)?.spec <= object.idle_replicas.unwrap_or(0);
        Some(if is_asleep { Sleep::Asleep } else { Sleep::awake(object.polling_interval, object.cooldown) })
    }

    pub fn expire(&mut self, now: Moment) {
        self.0.retain(|_, namespace| {
            namespace.pods.forget_before(now - HISTORY);
            !(namespace.pods.is_empty()
                && namespace.objects.is_empty()
                && namespace.jobs.is_empty()
                && namespace.scales.is_empty()
                && namespace.services.is_empty()
                && namespace.hpas.is_empty())
        });
    }

    /// Only the object's own namespace is ever looked at.
    pub fn resolve(&self, request: &TriggerRequest, trigger: &Trigger, from: Moment) -> Result<Workload, NotFound> {
        if !trigger.signal.is_per_pod() {
            // A query needs nothing from the cluster, so it serves ScaledJobs too.
            return Ok(Workload::alone(Vec::new()));
        }
        let mut keys = trigger.optional_keys();
        let mut workload = self.select(request, keys.pod_selector(), from)?;
        if let Some(gateway) = keys.gateway() {
            workload.gateway_pods = self.pods_behind(&request.object.namespace, &gateway.service, from)?;
        }
        Ok(workload)
    }

    fn pods_behind(&self, namespace: &str, service: &str, from: Moment) -> Result<Vec<Arc<Pod>>, NotFound> {
        let namespace = self.0.get(namespace).ok_or(NotFound::Gateway)?;
        let selector =
            namespace.services.get(service).ok_or(NotFound::Gateway)?.as_ref().ok_or(NotFound::GatewaySelector)?;
        Ok(namespace.pods.select(selector).filter(|pod| pod.matters_after(from)).cloned().collect())
    }

    /// The object's target, with its own pods unless `pod_selector` picks others.
    pub fn select(
        &self,
        request: &TriggerRequest,
        pod_selector: Option<&Selector>,
        from: Moment,
    ) -> Result<Workload, NotFound> {
        let missing = || NotFound::Object(request.object.clone());
        let namespace = self.0.get(&request.object.namespace).ok_or_else(missing)?;
        let stand_in = namespace.stand_in(&request.object);
        let object = namespace.objects.get(&request.object.name).or(stand_in.as_ref()).ok_or_else(missing)?;
        let scale = namespace.scales.get(&object.target).ok_or_else(|| NotFound::Target(object.target.clone()))?;
        // The /scale of a LeaderWorkerSet, or of a DisaggregatedSet's role, selects only each group's leader.
        let whole_groups =
            scale.selector.as_ref().filter(|_| pod_selector.is_none()).and_then(|own| own.without(WORKER_LABEL, "0"));
        let selector = pod_selector.or(whole_groups.as_ref()).or(scale.selector.as_ref());
        if selector.is_none() && scale.spec > 0 {
            return Err(NotFound::Selector(object.target.clone()));
        }

        let selected = selector.into_iter().flat_map(|selector| namespace.pods.select(selector));
        let pods: Vec<_> = selected.filter(|pod| pod.matters_after(from)).cloned().collect();
        if pods.is_empty() && pod_selector.is_some() && scale.spec > 0 && scale.status > 0 {
            return Err(NotFound::Pods(object.target.clone()));
        }
        // That of Dynamo's scaling adapter selects the workers too.
        let is_of_groups =
            whole_groups.is_some() || pod_selector.is_none() && pods.iter().any(|pod| pod.group.is_some());
        let mut hpa_settings = object.hpa_settings(&request.metadata).ok_or(NotFound::Trigger)?;
        if let Some(targets_own) = scale.selector.as_ref().filter(|_| pod_selector.is_some() || is_of_groups) {
            let ready = namespace.pods.select(targets_own).filter(|pod| pod.ready.holds());
            hpa_settings.hpa_ready_pods = Some(ready.count() as u32);
        }
        let replicas = Replicas::Scale { spec: scale.spec, status: scale.status };
        Ok(Workload { replicas, hpa_settings, is_of_groups, ..Workload::alone(pods) })
    }
}

/// An index that its owner keeps current, as `demo` and `simulate` do.
impl Workloads for RwLock<Index> {
    fn check(&self, _: &ObjectName, _: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        keys.pod_selector();
        Ok(())
    }

    fn resolve(
        &self,
        request: &TriggerRequest,
        trigger: &Trigger,
        from: Moment,
        _: Moment,
    ) -> Result<Workload, ScalerError> {
        Ok(self.read().resolve(request, trigger, from)?)
    }

    fn target_of(&self, request: &TriggerRequest, now: Moment) -> Option<Workload> {
        self.read().select(request, None, now - HISTORY).ok()
    }

    fn scaled_object(&self, name: &ObjectName) -> Option<ScaledObject> {
        self.read().object(name).cloned()
    }

    fn sleep_state(&self, object: &ObjectName) -> Option<Sleep> {
        self.read().sleep_state(object)
    }

    fn declared(&self) -> Vec<DeclaredRequest> {
        self.read().external_triggers()
    }

    fn previews(&self) -> Vec<Annotated> {
        self.read().previews()
    }
}

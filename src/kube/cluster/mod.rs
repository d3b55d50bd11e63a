//! Workloads as Kubernetes has them. Answers to KEDA come from an index that watches keep up to date.

mod evidence;
mod freshness;
pub mod index;
pub mod kinds;
mod listing;
mod probe;
mod progress;
pub mod scales;
mod state;
#[cfg(test)]
mod tests;
mod watch;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

pub use self::state::ClusterState;
use self::{
    freshness::{Outdated, TRUST},
    kinds::{Deployments, Kind, Pods, ScaledJobs, ScaledObjects, Services, StatefulSets},
    probe::{Probe, Probed, probed},
    state::{StateView, TargetKey},
};
use crate::{
    kube::api::client::Api,
    model::{
        error::ScalerError,
        hpa::MetricType,
        observation::{Replicas, Staleness},
        pod::Pod,
        preview::Annotated,
        push::Sleep,
        scaled_object::{ObjectName, ScaledObject},
        time::Moment,
        trigger::{KeyReader, Trigger, TriggerRequest},
        workload::{DeclaredRequest, Workload, Workloads},
    },
    runtime::{clock, supervisor},
};

/// An API server allows 100 streams on a connection. A namespace takes 7 for its watches, and lists need some too.
const NAMESPACES_PER_CONNECTION: usize = 12;

pub struct Cluster {
    pub state: RwLock<ClusterState>,
    pub api: Api,
    /// Never empty.
    scopes: Vec<Scope>,
    /// The targets that need more replicas while their watch is stale, and when each last did.
    unconfirmed: Mutex<BTreeMap<TargetKey, Moment>>,
    /// Services are watched from the first trigger with a gateway on, so no other install needs the right to.
    needs_services: Notify,
    /// ScaledJobs are watched from the first trigger that no ScaledObject declares, for the same reason.
    needs_jobs: Notify,
}

/// What one set of watches covers, with their connection and its probe.
#[derive(Clone)]
struct Scope {
    /// Empty for all of them.
    namespace: String,
    api: Api,
    probe: Arc<Probe>,
}

impl Cluster {
    /// Follows ScaledObjects alone, which is all that healing needs.
    pub fn of_objects(api: Api, namespaces: Vec<String>) -> anyhow::Result<Arc<Self>> {
        Self::start(api, namespaces, &[probed::<ScaledObjects>()])
    }

    pub fn of_workloads(api: Api, namespaces: Vec<String>) -> anyhow::Result<Arc<Self>> {
        let probed = [probed::<Pods>(), probed::<Deployments>(), probed::<ScaledObjects>(), probed::<StatefulSets>()];
        let cluster = Self::start(api, namespaces, &probed)?;
        cluster.follow::<Pods>();
        cluster.follow::<Deployments>();
        cluster.follow::<StatefulSets>();
        let waiting = cluster.clone();
        supervisor::spawn_essential("waits for the first gateway", async move {
            waiting.needs_services.notified().await;
            waiting.follow::<Services>();
        });
        let waiting = cluster.clone();
        supervisor::spawn_essential("waits for the first ScaledJob", async move {
            waiting.needs_jobs.notified().await;
            waiting.follow::<ScaledJobs>();
        });
        let polling = cluster.clone();
        supervisor::spawn_restarting("polls /scale", move || scales::poll_all(polling.clone()));
        supervisor::spawn_essential("forgets departed pods", cluster.clone().expire());
        Ok(cluster)
    }

    /// The probe reads each of `probed` in turn.
    fn start(api: Api, mut namespaces: Vec<String>, probed: &[Probed]) -> anyhow::Result<Arc<Self>> {
        namespaces.sort();
        namespaces.dedup();
        if namespaces.is_empty() {
            namespaces.push(String::new());
        }
        let mut scopes = Vec::new();
        for sharing in namespaces.chunks(NAMESPACES_PER_CONNECTION) {
            let (api, probe) = (api.for_watches()?, Arc::new(Probe::default()));
            let scope =
                |namespace: &String| Scope { namespace: namespace.clone(), api: api.clone(), probe: probe.clone() };
            scopes.extend(sharing.iter().map(scope));

            let namespace = if sharing[0].is_empty() { "default" } else { &sharing[0] };
            let (namespace, probed) = (namespace.to_owned(), probed.to_vec());
            supervisor::spawn_restarting("probes the API server", move || {
                probe.clone().run(api.clone(), namespace.clone(), probed.clone())
            });
        }
        let cluster = Arc::new(Self {
            state: RwLock::default(),
            api,
            scopes,
            unconfirmed: Mutex::default(),
            needs_services: Notify::new(),
            needs_jobs: Notify::new(),
        });
        cluster.follow::<ScaledObjects>();
        Ok(cluster)
    }

    async fn expire(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TRUST).await;
            self.state.write().index.expire(clock::now());
        }
    }

    /// Whether everything that is watched is current.
    pub fn check_watches(&self, now: Moment) -> Result<(), String> {
        let state = self.state.read();
        let check = |scope: &Scope| {
            let view = StateView { state: &state, proof: scope.probe.proof(), scope: &scope.namespace, now };
            view.check_watch::<ScaledObjects>()?;
            view.check_watch::<Pods>()?;
            view.check_watch::<Deployments>()?;
            view.check_watch::<StatefulSets>()
        };
        self.scopes.iter().try_for_each(check).map_err(|problem| problem.to_string())
    }

    /// Waits while the API server is down or asks for a pause. Returns whether it had to.
    pub async fn until_answering(&self) -> bool {
        self.scopes[0].probe.until_answered().await
    }

    pub fn follow<K: Kind>(self: &Arc<Self>) {
        for scope in self.scopes.clone() {
            let cluster = self.clone();
            supervisor::spawn_restarting("watches the cluster", move || {
                watch::follow::<K>(cluster.clone(), scope.clone())
            });
        }
    }

    /// `None` for a namespace that is not watched.
    pub fn view<'a>(&'a self, state: &'a ClusterState, namespace: &str, now: Moment) -> Option<StateView<'a>> {
        let scope = self.scope_of(namespace)?;
        Some(StateView { state, proof: scope.probe.proof(), scope: &scope.namespace, now })
    }

    /// With those that ended lately. `None` unless the namespace's watch is current.
    pub fn pods_in(&self, namespace: &str) -> Option<Vec<Arc<Pod>>> {
        let state = self.state.read();
        self.view(&state, namespace, clock::now())?.check_watch::<Pods>().ok()?;
        Some(state.index.pods_in(namespace).cloned().collect())
    }

    /// Those that are watched. An empty one stands for all.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.scopes.iter().map(|scope| scope.namespace.as_str())
    }

    fn scope_of(&self, namespace: &str) -> Option<&Scope> {
        self.scopes.iter().find(|scope| scope.namespace.is_empty() || scope.namespace == namespace)
    }
}

impl Workloads for Cluster {
    fn check(&self, object: &ObjectName, trigger: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        keys.pod_selector();
        if trigger.has_gateway() {
            self.needs_services.notify_one();
        }
        self.scope_of(&object.namespace).map(drop).ok_or_else(|| ScalerError::OtherNamespace(object.clone()))
    }

    /// What was declared when the API server was last heard still counts, so a query outlasts an outage.
    fn check_declared(&self, request: &TriggerRequest, now: Moment) -> Result<(), ScalerError> {
        let (object, state) = (&request.object, self.state.read());
        let view =
            self.view(&state, &object.namespace, now).ok_or_else(|| ScalerError::OtherNamespace(object.clone()))?;
        let Err(refusal) = state.index.check_declared(request) else { return Ok(()) };
        view.check_watch::<ScaledObjects>().map_err(|outdated| ScalerError::CacheStale(outdated.to_string()))?;
        self.needs_jobs.notify_one();
        match view.check_watch::<ScaledJobs>() {
            Err(outdated) if refusal.is_transient() => {
                Err(ScalerError::CacheStale(format!("no ScaledObject declares this trigger; {outdated}")))
            }
            _ => Err(refusal),
        }
    }

    fn resolve(
        &self,
        request: &TriggerRequest,
        trigger: &Trigger,
        from: Moment,
        now: Moment,
    ) -> Result<Workload, ScalerError> {
        let (object, state) = (&request.object, self.state.read());
        let view =
            self.view(&state, &object.namespace, now).ok_or_else(|| ScalerError::OtherNamespace(object.clone()))?;
        if trigger.has_gateway() {
            view.check_services()?;
        }
        let found = state.index.resolve(request, trigger, from);
        let found = found.map(|workload| Workload { known_since: state.pods_known_since, ..workload });
        // A query outlasts the API server.
        let freshness = if trigger.signal.is_per_pod() { view.check_object(object) } else { Ok(()) };
        match (freshness, found) {
            (Ok(()), found) => Ok(found?),
            (Err(Outdated::Stale(reason)), Ok(workload)) => Ok(mark_stale(workload, reason, &view, object)),
            (Err(outdated), _) => Err(ScalerError::CacheStale(outdated.to_string())),
        }
    }

    fn target_of(&self, request: &TriggerRequest, now: Moment) -> Option<Workload> {
        let state = self.state.read();
        self.view(&state, &request.object.namespace, now)?.check_object(&request.object).ok()?;
        state.index.select(request, None, now - crate::model::time::HISTORY).ok()
    }

    fn scaled_object(&self, name: &ObjectName) -> Option<ScaledObject> {
        self.state.read().index.object(name).cloned()
    }

    fn confirm_replicas(&self, object: &ObjectName, now: Moment) {
        let target = self.state.read().index.object(object).map(|object| object.target.clone());
        self.unconfirmed.lock().extend(target.map(|target| ((object.namespace.clone(), target), now)));
    }

    fn sleep_state(&self, object: &ObjectName) -> Option<Sleep> {
        self.state.read().index.sleep_state(object)
    }

    fn declared(&self) -> Vec<DeclaredRequest> {
        self.state.read().index.external_triggers()
    }

    fn previews(&self) -> Vec<Annotated> {
        self.state.read().index.previews()
    }
}

fn mark_stale(workload: Workload, reason: String, view: &StateView<'_>, object: &ObjectName) -> Workload {
    // Under `metricType: Value` the HPA multiplies by the Ready pods, so those must be known too.
    let needs_pods = workload.hpa_settings.metric_type == MetricType::Value;
    let scale = view.current_scale(object).filter(|_| !needs_pods || view.check_watch::<Pods>().is_ok());
    Workload {
        replicas: scale.map_or(workload.replicas, |scale| Replicas::Scale { spec: scale.spec, status: scale.status }),
        staleness: Some(Staleness { reason: reason.into(), are_replicas_current: scale.is_some() }),
        ..workload
    }
}

//! Workloads as Kubernetes has them. Answers to KEDA come from an index that watches keep up to date.

pub mod index;
pub mod kinds;
pub mod scales;
pub mod watch;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::RwLock;

use self::{
    index::Index,
    kinds::{Deployments, Pods, ScaledObjects, StatefulSets},
    watch::Kind,
};
use super::{DeclaredRequest, Workload, Workloads};
use crate::{
    api_server::client::Api,
    core::{
        scaled_object::{ObjectName, ScaleTarget},
        time::Moment,
        trigger::{KeyReader, Trigger, TriggerRequest},
    },
    runtime::{clock, supervisor},
    scaler::ScalerError,
};

/// What was last confirmed longer ago than this is not acted on.
const TRUST: Duration = Duration::from_secs(10);

pub struct Cluster {
    pub state: RwLock<ClusterState>,
    pub api: Api,
    /// Empty for all of them.
    namespaces: Vec<String>,
}

#[derive(Default)]
pub struct ClusterState {
    pub index: Index,
    /// By resource and scope, which is a namespace or empty.
    watches: BTreeMap<(&'static str, String), Freshness>,
    /// When the first list of pods was complete.
    pods_known_since: Option<Moment>,
    /// The targets whose `/scale` is polled, by namespace.
    polled: BTreeMap<(String, ScaleTarget), Freshness>,
}

/// When something was last known to be current, or why it is not.
type Freshness = Result<Moment, String>;

fn check(what: impl std::fmt::Display, freshness: Option<&Freshness>, now: Moment) -> Result<(), String> {
    match freshness {
        Some(Ok(at)) if now.since(*at) <= TRUST => Ok(()),
        Some(Ok(_)) => Err(format!("the API server has said nothing of {what} for {TRUST:?}")),
        Some(Err(problem)) => Err(format!("cannot read {what}: {problem}")),
        None => Err(format!("still waiting for the API server's first word on {what}")),
    }
}

impl Cluster {
    /// Follows ScaledObjects alone, which is all that healing needs.
    pub fn of_objects(api: Api, mut namespaces: Vec<String>) -> Arc<Self> {
        namespaces.sort();
        namespaces.dedup();
        let cluster = Arc::new(Self { state: RwLock::default(), api, namespaces });
        cluster.follow::<ScaledObjects>();
        cluster
    }

    pub fn of_workloads(api: Api, namespaces: Vec<String>) -> Arc<Self> {
        let cluster = Self::of_objects(api, namespaces);
        cluster.follow::<Pods>();
        cluster.follow::<Deployments>();
        cluster.follow::<StatefulSets>();
        let polling = cluster.clone();
        supervisor::spawn_restarting("polls /scale", move || scales::poll_all(polling.clone()));
        supervisor::spawn_essential("forgets departed pods", cluster.clone().expire());
        cluster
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
        self.scopes().try_for_each(|scope| {
            state.check_watch::<ScaledObjects>(scope, now)?;
            state.check_watch::<Pods>(scope, now)?;
            state.check_watch::<Deployments>(scope, now)?;
            state.check_watch::<StatefulSets>(scope, now)
        })
    }

    pub fn follow<K: Kind>(self: &Arc<Self>) {
        for scope in self.scopes() {
            let (cluster, scope) = (self.clone(), scope.to_owned());
            supervisor::spawn_restarting("watches the cluster", move || {
                watch::follow::<K>(cluster.clone(), scope.clone())
            });
        }
    }

    fn scopes(&self) -> impl Iterator<Item = &str> {
        self.namespaces.iter().map(String::as_str).chain(self.namespaces.is_empty().then_some(""))
    }

    /// `None` for a namespace that is not watched.
    pub fn scope_of(&self, namespace: &str) -> Option<&str> {
        self.scopes().find(|scope| scope.is_empty() || *scope == namespace)
    }
}

impl Workloads for Cluster {
    fn check(&self, object: &ObjectName, _: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        keys.pod_selector();
        self.scope_of(&object.namespace).map(drop).ok_or_else(|| ScalerError::OtherNamespace(object.clone()))
    }

    fn resolve(
        &self,
        request: &TriggerRequest,
        trigger: &Trigger,
        from: Moment,
        now: Moment,
    ) -> Result<Workload, ScalerError> {
        let object = &request.object;
        let scope = self.scope_of(&object.namespace).ok_or_else(|| ScalerError::OtherNamespace(object.clone()))?;
        let state = self.state.read();
        // A query outlasts the API server.
        if trigger.signal.is_per_pod() {
            state.check_object(scope, object, now).map_err(ScalerError::CacheStale)?;
        }
        Ok(Workload { known_since: state.pods_known_since, ..state.index.resolve(request, trigger, from)? })
    }

    fn declared(&self) -> Vec<DeclaredRequest> {
        self.state.read().index.external_triggers()
    }
}

impl ClusterState {
    /// Whether all that an answer for this object rests on is current.
    pub fn check_object(&self, scope: &str, name: &ObjectName, now: Moment) -> Result<(), String> {
        self.check_watch::<ScaledObjects>(scope, now)?;
        self.check_watch::<Pods>(scope, now)?;
        let Some(target) = self.index.object(name).map(|object| &object.target) else { return Ok(()) };
        match target.apps_kind() {
            Some(Deployments::KIND) => self.check_watch::<Deployments>(scope, now),
            Some(StatefulSets::KIND) => self.check_watch::<StatefulSets>(scope, now),
            _ => check(
                format_args!("the /scale of {target}"),
                self.polled.get(&(name.namespace.clone(), target.clone())),
                now,
            ),
        }
    }

    pub fn check_watch<K: Kind>(&self, scope: &str, now: Moment) -> Result<(), String> {
        check(K::RESOURCE, self.watches.get(&(K::RESOURCE, scope.into())), now)
    }
}

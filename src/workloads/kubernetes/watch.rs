//! Lists and watches one resource into the index.
//!
//! kube's own watcher cannot tell a quiet connection from a dead one for minutes, nor say when it has caught up
//! after an error. Replica counts must be known to be current, so each watch here lasts a few seconds, and each
//! renewal is the proof.

use std::{collections::HashSet, hash::BuildHasher, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::core::{
    Request, WatchEvent,
    params::{ListParams, WatchParams},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Cluster, Freshness,
    index::Namespace,
    kinds::{Object, Pods},
};
use crate::{
    api_server::client::Failure,
    core::time::Moment,
    runtime::{clock, error_log::ErrorLog},
};

const WATCH_SECONDS: u32 = 5;
const WATCH_TIME: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 2);
const OPENING_TIME: Duration = Duration::from_secs(2);
/// For the events that were missed to arrive, before a watch counts as current.
const CATCH_UP: Duration = Duration::from_millis(200);
const PAGE_TIME: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);

/// A resource, and how its objects become records.
pub trait Kind: 'static {
    const API: &str;
    const RESOURCE: &str;
    const FIELD_SELECTOR: Option<&str> = None;
    type Spec: DeserializeOwned + Default + Clone + Send;
    type Status: DeserializeOwned + Default + Clone + Send;

    fn key(object: &Item<Self>) -> &str {
        &object.metadata.name
    }
    fn apply(namespace: &mut Namespace, object: Item<Self>, now: Moment);
    fn remove(namespace: &mut Namespace, key: &str, now: Moment);
    fn keys(namespace: &Namespace) -> Vec<String>;
}

pub type Item<K> = Object<<K as Kind>::Spec, <K as Kind>::Status>;

#[derive(Deserialize)]
struct Page<T> {
    metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta,
    items: Option<Vec<T>>,
}

struct Watch {
    cluster: Arc<Cluster>,
    scope: String,
    request: Request,
    error_log: ErrorLog,
}

pub async fn follow<K: Kind>(cluster: Arc<Cluster>, scope: String) {
    let within = if scope.is_empty() { String::new() } else { format!("/namespaces/{scope}") };
    let request = Request::new(format!("{}{within}/{}", K::API, K::RESOURCE));
    let error_log = ErrorLog::about(format!("watching {}", request.url_path));
    let mut watch = Watch { cluster, scope, request, error_log };
    let mut version = None;
    loop {
        let began = Instant::now();
        let outcome = match &mut version {
            None => watch.list::<K>().await.map(|listed| version = Some(listed)),
            Some(version) => {
                timeout(WATCH_TIME, watch.watch::<K>(version)).await.unwrap_or_else(|_| Err(Failure::late()))
            }
        };
        let Err(failure) = outcome else { continue };
        // Listing again is costly for both sides, so it is done only when our place in the history is lost.
        let lost =
            matches!(failure.code, Some(404 | 410)) || failure.to_string().contains("Too large resource version");
        version = version.filter(|_| !lost);
        let problem = match failure.code {
            Some(404) => "the cluster has no such resource; is KEDA installed, with its CRDs?".into(),
            _ => failure.to_string(),
        };
        watch.report::<K>(Err(problem));
        // An attempt that timed out has waited long enough.
        let pause = if failure.code == Some(410) { Duration::ZERO } else { RETRY.saturating_sub(began.elapsed()) };
        sleep(pause.max(RETRY / 10)).await;
    }
}

impl Watch {
    fn report<K: Kind>(&mut self, freshness: Freshness) {
        self.error_log.note(freshness.as_ref().err().map(String::as_str));
        self.cluster.state.write().watches.insert((K::RESOURCE, self.scope.clone()), freshness);
    }

    fn apply<K: Kind>(&self, object: Item<K>) {
        K::apply(self.cluster.state.write().index.namespace(&object.metadata.namespace.clone()), object, clock::now());
    }

    /// Page by page, so that only the small records are ever held in full.
    async fn list<K: Kind>(&mut self) -> Result<String, Failure> {
        let mut params =
            ListParams { field_selector: K::FIELD_SELECTOR.map(Into::into), ..ListParams::default() }.limit(500);
        let mut listed = HashSet::new();
        loop {
            let page: Page<Item<K>> = self.cluster.api.send(self.request.list(&params), PAGE_TIME).await?;
            for object in page.items.into_iter().flatten() {
                listed.insert(listed.hasher().hash_one((object.metadata.namespace.as_str(), K::key(&object))));
                self.apply::<K>(object);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                self.remove_unlisted::<K>(&listed);
                return page.metadata.resource_version.ok_or_else(|| Failure::other("the list has no resourceVersion"));
            }
        }
    }

    fn remove_unlisted<K: Kind>(&self, listed: &HashSet<u64>) {
        let mut state = self.cluster.state.write();
        if K::RESOURCE == Pods::RESOURCE {
            state.pods_known_since.get_or_insert_with(clock::now);
        }
        for (name, namespace) in
            state.index.namespaces().filter(|(name, _)| self.scope.is_empty() || **name == self.scope)
        {
            for key in K::keys(namespace)
                .iter()
                .filter(|key| !listed.contains(&listed.hasher().hash_one((name.as_str(), key.as_str()))))
            {
                K::remove(namespace, key, clock::now());
            }
        }
    }

    async fn watch<K: Kind>(&mut self, version: &mut String) -> Result<(), Failure> {
        let params = WatchParams { field_selector: K::FIELD_SELECTOR.map(Into::into), ..WatchParams::default() };
        let request =
            self.request.watch(&params.timeout(WATCH_SECONDS), version).map_err(|e| Failure::other(e.to_string()))?;
        let client = self.cluster.api.client();
        let events =
            timeout(OPENING_TIME, client.request_events::<Item<K>>(request)).await.map_err(|_| Failure::late())??;
        let (mut events, mut caught_up, mut confirmed) = (pin!(events), pin!(sleep(CATCH_UP)), false);
        let opened = clock::now();
        loop {
            let event = tokio::select! {
                biased;
                event = events.next() => event.transpose()?,
                () = &mut caught_up, if !confirmed => {
                    confirmed = true;
                    self.report::<K>(Ok(opened));
                    continue;
                }
            };
            match event {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    version.clone_from(&object.metadata.resource_version);
                    self.apply::<K>(object);
                }
                Some(WatchEvent::Deleted(object)) => {
                    version.clone_from(&object.metadata.resource_version);
                    K::remove(
                        self.cluster.state.write().index.namespace(&object.metadata.namespace),
                        K::key(&object),
                        clock::now(),
                    );
                }
                Some(WatchEvent::Bookmark(mark)) => *version = mark.metadata.resource_version,
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status).into()),
                None if confirmed => return Ok(()),
                None => return Err(Failure::other("the API server ends each watch at once")),
            }
        }
    }
}

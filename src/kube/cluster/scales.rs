//! Polls `/scale`, which cannot be watched. That is for targets of kinds that have no watch, and for a Deployment or
//! StatefulSet that needs more replicas while its watch is stale.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::{api::autoscaling::v1, apimachinery::pkg::apis::meta::v1::APIResourceList};
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cluster,
    freshness::{Freshness, TRUST},
    index::Scale,
    kinds::{Deployments, Kind, StatefulSets},
    state::{PolledScale, TargetKey as Key},
};
use crate::{
    kube::api::{client::Api, failure::Failure},
    model::{scaled_object::ScaleTarget, time::Moment},
    runtime::{backoff::Backoff, clock, supervisor},
};

const AT_ONCE: usize = 16;
/// Each place of a namespace takes a request this often at most, so one namespace causes up to 200 a second.
const AT_ONCE_FOR_NAMESPACE: usize = 8;
const MIN_GAP: Duration = Duration::from_millis(40);
/// The period stretches from the shortest to the longest to keep to this many requests a second.
const REQUESTS_PER_SECOND: u32 = 50;
const MIN_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_secs(5);
/// From one request to the next, while the API server is already struggling.
const CONFIRMATION_PERIOD: Duration = Duration::from_secs(4);
const LAST_RETRY: Duration = Duration::from_secs(15);

pub async fn poll_all(cluster: Arc<Cluster>) {
    let slots = Arc::new(Semaphore::new(AT_ONCE));
    let mut tasks: BTreeMap<Key, AbortOnDropHandle<()>> = BTreeMap::new();
    let mut own_slots: BTreeMap<String, Arc<Semaphore>> = BTreeMap::new();
    loop {
        own_slots.retain(|_, slots| Arc::strong_count(slots) > 1);
        let wanted = wanted(&cluster);
        let unwanted: Vec<_> = tasks.extract_if(.., |key, _| !wanted.contains(key)).collect();
        for (key, task) in unwanted {
            task.abort();
            let _ = task.await;
            let mut state = cluster.state.write();
            if watched_resource(&key.1).is_none() {
                state.index.namespace(&key.0).scales.remove(&key.1);
            }
            state.polled.remove(&key);
        }
        for key in wanted {
            tasks.entry(key.clone()).or_insert_with(|| {
                let own =
                    own_slots.entry(key.0.clone()).or_insert_with(|| Semaphore::new(AT_ONCE_FOR_NAMESPACE).into());
                let (cluster, own, slots) = (cluster.clone(), own.clone(), slots.clone());
                let polling = move || poll(cluster.clone(), key.clone(), own.clone(), slots.clone());
                AbortOnDropHandle::new(supervisor::spawn_restarting("polls one /scale", polling))
            });
        }
        sleep(Duration::from_millis(500)).await;
    }
}

pub(super) fn watched_resource(target: &ScaleTarget) -> Option<&'static str> {
    match target.apps_kind()? {
        Deployments::KIND => Some(Deployments::RESOURCE),
        StatefulSets::KIND => Some(StatefulSets::RESOURCE),
        _ => None,
    }
}

fn wanted(cluster: &Cluster) -> BTreeSet<Key> {
    let mut wanted: BTreeSet<Key> = {
        let mut unconfirmed = cluster.unconfirmed.lock();
        unconfirmed.retain(|_, last_wanted| clock::now().since(*last_wanted) <= TRUST);
        unconfirmed.keys().cloned().collect()
    };
    for (namespace, _, object) in cluster.state.read().index.objects() {
        if watched_resource(&object.target).is_none() && object.triggers.iter().any(|trigger| trigger.is_external()) {
            wanted.insert((namespace.into(), object.target.clone()));
        }
    }
    wanted
}

async fn poll(cluster: Arc<Cluster>, key: Key, own_slots: Arc<Semaphore>, slots: Arc<Semaphore>) {
    let is_confirmation = watched_resource(&key.1).is_some();
    let mut path = None;
    let mut backoff = Backoff::new(if is_confirmation { CONFIRMATION_PERIOD } else { MIN_PERIOD }, LAST_RETRY);
    loop {
        let own_slot = own_slots.acquire().await;
        let slot = slots.acquire().await;
        if cluster.until_answering().await {
            backoff.reset();
        }
        let asked = clock::now();
        let outcome = read(&cluster.api, &key, &mut path).await;
        drop(slot);

        let targets = cluster.state.read().polled.len() as u32;
        let period = (Duration::from_secs(1) * targets / REQUESTS_PER_SECOND).clamp(MIN_PERIOD, MAX_PERIOD);
        let period = if is_confirmation { period.max(CONFIRMATION_PERIOD) } else { period };
        let pause = match &outcome {
            Ok(_) => {
                backoff.reset();
                period.mul_f64(0.9 + fastrand::f64() / 5.0).saturating_sub(clock::now().since(asked))
            }
            Err(failure) => backoff.next(failure.retry_after).max(period),
        };
        record(&cluster, &key, outcome, asked);
        let gap = MIN_GAP.saturating_sub(clock::now().since(asked));
        sleep(gap).await;
        drop(own_slot);
        sleep(pause.saturating_sub(gap)).await;
    }
}

fn record(cluster: &Cluster, key: &Key, outcome: Result<Option<Scale>, Failure>, asked: Moment) {
    let ((namespace, target), mut state) = (key, cluster.state.write());
    let scale = match outcome {
        Ok(scale) => scale,
        Err(failure) => return state.polled.entry(key.clone()).or_default().freshness.failure = Some(failure),
    };
    // A watched target's record belongs to its watch, which would not know to correct it.
    if watched_resource(target).is_none() {
        let scales = &mut state.index.namespace(namespace).scales;
        match scale.clone() {
            Some(scale) => scales.insert(target.clone(), scale),
            None => scales.remove(target),
        };
    }
    let freshness = Freshness { current_at: Some(asked), failure: None };
    state.polled.insert(key.clone(), PolledScale { freshness, scale });
}

/// `None` when there is no such object. `known_path` is forgotten then, as the kind itself may be gone.
async fn read(api: &Api, key: &Key, known_path: &mut Option<String>) -> Result<Option<Scale>, Failure> {
    let path = match known_path.take() {
        Some(path) => path,
        None => find_path(api, key).await?,
    };
    let scale: v1::Scale = match api.get_within(&path, TRUST).await {
        Err(Failure { code: Some(404), .. }) => return Ok(None),
        other => {
            *known_path = Some(path);
            other?
        }
    };
    let (spec, status) = (scale.spec.unwrap_or_default(), scale.status.unwrap_or_default());
    Ok(Some(Scale {
        spec: spec.replicas.unwrap_or(0).try_into().unwrap_or(0),
        status: status.replicas.try_into().unwrap_or(0),
        selector: status.selector.and_then(|selector| selector.parse().ok()),
    }))
}

/// The path of the target's `/scale`.
pub async fn find_path(api: &Api, (namespace, target): &Key) -> Result<String, Failure> {
    // A tenant wrote these, and they must not lead out of the namespace's part of the API.
    let plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    if !plain(&target.name) || !target.api_version.splitn(2, '/').all(plain) {
        return Err(Failure::other("the name or apiVersion in scaleTargetRef is not valid"));
    }
    let root = format!("/{}/{}", if target.api_version.contains('/') { "apis" } else { "api" }, target.api_version);
    let path = |plural: &str| format!("{root}/namespaces/{namespace}/{plural}/{}/scale", target.name);
    if let Some(plural) = watched_resource(target) {
        return Ok(path(plural));
    }
    let resources = match api.get_within::<APIResourceList>(&root, TRUST).await {
        Err(Failure { code: Some(404), .. }) => Vec::new(),
        other => other?.resources,
    };
    let own =
        resources.iter().find(|r| r.namespaced && r.kind.eq_ignore_ascii_case(&target.kind) && !r.name.contains('/'));
    let plural = &own
        .ok_or_else(|| Failure::other(format!("{} has no such kind; check scaleTargetRef", target.api_version)))?
        .name;
    if !resources.iter().any(|resource| resource.name == format!("{plural}/scale")) {
        return Err(Failure::other(format!("{plural} have no /scale subresource")));
    }
    Ok(path(plural))
}

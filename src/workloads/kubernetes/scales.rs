//! Polls `/scale` for targets of every other kind, since a subresource cannot be watched.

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
    index::Scale,
    kinds::{Deployments, StatefulSets},
};
use crate::{
    api_server::client::{Api, Failure},
    core::scaled_object::ScaleTarget,
    runtime::{clock, supervisor},
};

const AT_ONCE: usize = 16;
/// The period stretches from 1 s to 5 s to keep to this many requests a second.
const REQUESTS: f64 = 50.0;

type Key = (String, ScaleTarget);

pub async fn poll_all(cluster: Arc<Cluster>) {
    let slots = Arc::new(Semaphore::new(AT_ONCE));
    let mut tasks: BTreeMap<Key, AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        let wanted = wanted(&cluster);
        let unwanted: Vec<_> = tasks.extract_if(.., |key, _| !wanted.contains(key)).collect();
        for (key, task) in unwanted {
            task.abort();
            let _ = task.await;
            let mut state = cluster.state.write();
            state.index.namespace(&key.0).scales.remove(&key.1);
            state.polled.remove(&key);
        }
        for key in wanted {
            tasks.entry(key.clone()).or_insert_with(|| {
                let (cluster, slots) = (cluster.clone(), slots.clone());
                let polling = move || poll(cluster.clone(), key.clone(), slots.clone());
                AbortOnDropHandle::new(supervisor::spawn_restarting("polls one /scale", polling))
            });
        }
        sleep(Duration::from_millis(500)).await;
    }
}

fn wanted(cluster: &Cluster) -> BTreeSet<Key> {
    let watched = |target: &ScaleTarget| matches!(target.apps_kind(), Some(Deployments::KIND | StatefulSets::KIND));
    let state = cluster.state.read();
    (state.index.objects())
        .filter(|(_, _, object)| {
            !watched(&object.target) && object.triggers.iter().any(|trigger| trigger.is_external())
        })
        .map(|(namespace, _, object)| (namespace.into(), object.target.clone()))
        .collect()
}

async fn poll(cluster: Arc<Cluster>, key: Key, slots: Arc<Semaphore>) {
    let (namespace, target) = &key;
    let mut path = None;
    loop {
        let slot = slots.acquire().await;
        let asked = clock::now();
        let outcome = read(&cluster.api, &key, &mut path).await;
        drop(slot);
        let failed = outcome.is_err();
        let polled = {
            let mut state = cluster.state.write();
            let scales = &mut state.index.namespace(namespace).scales;
            let freshness = outcome.map_err(|failure| failure.to_string()).map(|scale| {
                match scale {
                    Some(scale) => scales.insert(target.clone(), scale),
                    None => scales.remove(target),
                };
                asked
            });
            state.polled.insert(key.clone(), freshness);
            state.polled.len()
        };
        // Values fail until the next good read, so one is tried soon.
        let period = if failed && path.is_some() { 1.0 } else { (polled as f64 / REQUESTS).clamp(1.0, 5.0) };
        sleep(Duration::from_secs_f64(period * (0.9 + fastrand::f64() / 5.0))).await;
    }
}

/// `None` when there is no such object. `known_path` is forgotten then, as the kind itself may be gone.
async fn read(api: &Api, key: &Key, known_path: &mut Option<String>) -> Result<Option<Scale>, Failure> {
    let path = match known_path.take() {
        Some(path) => path,
        None => find_path(api, key).await?,
    };
    let scale: v1::Scale = match api.get(&path).await {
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
    let resources = match api.get::<APIResourceList>(&root).await {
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
    Ok(format!("{root}/namespaces/{namespace}/{plural}/{}/scale", target.name))
}

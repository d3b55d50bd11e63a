//! Finds the scaler's pods, and asks each for its status through a port-forward.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use axum::body::Body;
use futures::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};

use super::{
    json::Json,
    object::{Object, ServiceName},
    session::{Session, list},
};
use crate::{
    kube::api::{client::Api, failure::Failure},
    runtime::supervisor,
    status::{tracker::Status, trigger::TriggerStatus},
};

/// The chart's.
pub const LABELS: &str = "app.kubernetes.io/name=gpu-scaler,app.kubernetes.io/component=scaler";
const STATUS_TIME: Duration = Duration::from_secs(15);
const MAX_STATUS_BYTES: usize = 256 << 20;
/// Any sibling answers for all, but only the one that KEDA called knows what it said.
const MAX_PODS: usize = 32;

pub struct ScalerPod {
    pub name: String,
    /// Null for one that was reached by `--address`.
    pub pod: Value,
    pub status: Result<Status, String>,
}

pub struct Service {
    pub json: Value,
    pub pods: Vec<Value>,
}

#[derive(Default)]
pub struct Scalers {
    pub all: Vec<ScalerPod>,
    /// Those that the triggers name. `Ok(None)` for one that does not exist.
    pub services: BTreeMap<ServiceName, Result<Option<Service>, String>>,
    /// The user may not look where scalers would be, so finding none proves nothing.
    is_search_denied: bool,
}

/// The container that answers KEDA, if the pod has one.
pub fn container(pod: &Value) -> Option<&Value> {
    pod.containers("/spec").into_iter().find(|container| {
        let words: Vec<_> =
            container.list("/command").iter().chain(container.list("/args")).filter_map(Value::as_str).collect();
        let named =
            [container.text("/name"), container.text("/image"), pod.text("/metadata/labels/app.kubernetes.io~1name")];
        words.iter().any(|word| ["serve", "sidecar"].contains(word))
            && named.iter().chain(&words).any(|text| text.contains("gpu-scaler"))
    })
}

/// Of a scaler's pod or its template. None stands for all.
pub fn watched_namespaces(pod: &Value) -> Vec<&str> {
    container(pod).map(|container| container.settings("namespace")).unwrap_or_default()
}

impl Service {
    pub fn is_of_chart(&self) -> bool {
        self.json.text("/metadata/labels/app.kubernetes.io~1name") == "gpu-scaler"
    }
}

impl Scalers {
    /// `query` is that of `/status`. `keda_namespace` is where a bare Service name leads.
    pub async fn find(session: &Session, objects: &[Object], keda_namespace: &str, query: &str) -> Self {
        let mut found = Self::default();
        let mut pods = BTreeMap::new();
        if let Some(api) = &session.api {
            for name in objects.iter().flat_map(Object::triggers).filter_map(|trigger| trigger.service()) {
                if let Entry::Vacant(entry) = found.services.entry(name) {
                    let name = entry.key();
                    let service = service(api, name.namespace.as_deref().unwrap_or(keda_namespace), &name.name).await;
                    entry.insert(service.map_err(|failure| failure.to_string()));
                }
            }
            // Someone who may see only their own namespace still finds what their triggers name.
            let labelled = list(api, "/api/v1", "", "pods", LABELS).await;
            found.is_search_denied = labelled.as_ref().is_err_and(|failure| failure.code == Some(403))
                && (found.services.is_empty() || found.services.values().any(Result::is_err));
            let named = found
                .services
                .values()
                .flatten()
                .flatten()
                .flat_map(|service| service.pods.iter().take(MAX_PODS).cloned());
            let live = named
                .chain(labelled.unwrap_or_default())
                .filter(|pod| container(pod).is_some() && pod["metadata"]["deletionTimestamp"].is_null());
            pods.extend(live.map(|pod| (format!("{}/{}", pod.namespace(), pod.name()), pod)));
        }
        found.all = pods
            .into_iter()
            .map(|(name, pod)| ScalerPod { name, pod, status: Err("it was not asked".into()) })
            .collect();
        if let Some(address) = &session.address {
            found.all.truncate(1);
            let pod = found.all.pop().map(|scaler| scaler.pod).unwrap_or_default();
            found.all.push(ScalerPod { name: address.to_string(), pod, status: Err("it was not asked".into()) });
        }
        found.refresh(session, query).await;
        found
    }

    pub async fn refresh(&mut self, session: &Session, query: &str) {
        let ask = async |scaler: &mut ScalerPod| {
            let status =
                timeout(STATUS_TIME, ask(session, &scaler.pod, query)).await.context("it does not answer").flatten();
            scaler.status = status.map_err(|error| format!("{error:#}"));
        };
        stream::iter(&mut self.all).for_each_concurrent(8, ask).await;
    }

    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.all.iter().filter_map(|scaler| scaler.status.as_ref().ok())
    }

    /// Each trigger once, from the replica that KEDA asked last.
    pub fn workloads(&self) -> Vec<(&ScalerPod, &TriggerStatus)> {
        let mut all: Vec<_> = self
            .all
            .iter()
            .flat_map(|scaler| scaler.status.iter().flat_map(|status| &status.workloads).map(move |w| (scaler, w)))
            .collect();
        let rank = |workload: &TriggerStatus| {
            (
                workload.last_told.as_ref().map_or(u64::MAX, |told| (told.seconds_ago * 1000.0) as u64),
                workload.error.is_some(),
            )
        };
        all.sort_by_key(|(_, workload)| (&workload.namespace, &workload.name, &workload.metadata, rank(workload)));
        all.dedup_by_key(|(_, workload)| (&workload.namespace, &workload.name, &workload.metadata));
        all
    }

    /// If no scaler has answered only because the user may not ask one.
    pub fn missing_right(&self) -> Option<String> {
        let is_forbidden = |scaler: &ScalerPod| scaler.status.as_ref().is_err_and(|problem| problem.contains("403"));
        let right = match self.all.first() {
            None if self.is_search_denied => "list pods and create pods/portforward in the scaler's namespace".into(),
            Some(scaler) if self.all.iter().all(is_forbidden) => {
                format!("create pods/portforward in {}", scaler.pod.namespace())
            }
            _ => return None,
        };
        Some(format!("you may not {right}, so the scaler was not asked for each pod's readings"))
    }

    /// None has answered, and that is not only for want of a right or of a port-forward.
    pub fn is_down(&self) -> bool {
        self.problem().is_some()
            && !self.is_search_denied
            && !self.all.iter().any(|own| super::pods::is_ready(&own.pod))
    }

    /// Why no scaler has answered, if none has.
    pub fn problem(&self) -> Option<String> {
        match self.all.first() {
            _ if self.statuses().next().is_some() => None,
            Some(ScalerPod { name, status: Err(problem), .. }) => {
                Some(format!("cannot ask the scaler at {name}: {problem}"))
            }
            _ => Some("no scaler pod was found".into()),
        }
    }
}

async fn service(api: &Api, namespace: &str, name: &str) -> Result<Option<Service>, Failure> {
    let json: Value = match api.get(&format!("/api/v1/namespaces/{namespace}/services/{name}")).await {
        Err(Failure { code: Some(404), .. }) => return Ok(None),
        other => other?,
    };
    let selector: Vec<_> =
        json.labels("/spec/selector").into_iter().map(|(key, value)| format!("{key}={value}")).collect();
    let pods = if selector.is_empty() {
        Vec::new()
    } else {
        list(api, "/api/v1", namespace, "pods", &selector.join(",")).await?
    };
    Ok(Some(Service { json, pods }))
}

async fn ask(session: &Session, pod: &Value, query: &str) -> anyhow::Result<Status> {
    let api = match (&session.address, &session.api) {
        (Some(address), _) => {
            return get_status(TcpStream::connect((address.host.as_str(), address.port)).await?, query).await;
        }
        (None, Some(api)) => api,
        (None, None) => bail!("there is neither a cluster nor an --address"),
    };
    ensure!(!pod.text("/status/podIP").is_empty(), "it has not started");
    let listen = container(pod)
        .and_then(|container| container.settings("http-listen").first()?.rsplit(':').next()?.parse().ok());
    let port = listen.unwrap_or(6002);
    let pods = kube::Api::<Pod>::namespaced(api.client(), pod.namespace());
    let mut forward = pods.portforward(pod.name(), &[port]).await.context("the port-forward failed")?;
    let status = get_status(forward.take_stream(port).context("the port-forward has no stream")?, query).await;
    forward.abort();
    status
}

async fn get_status(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    query: &str,
) -> anyhow::Result<Status> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    supervisor::spawn_for_request(connection);
    let request =
        http::Request::get(format!("/status?{query}")).header(http::header::HOST, "localhost").body(Body::empty())?;
    let (head, body) = sender
        .send_request(request)
        .await
        .context("it does not answer HTTP; the port must be its --http-listen")?
        .into_parts();
    let body = axum::body::to_bytes(Body::new(body), MAX_STATUS_BYTES).await?;
    ensure!(head.status.is_success(), "it answered {}: {:.200}", head.status, String::from_utf8_lossy(&body).trim());
    serde_json::from_slice(&body).context("its answer is not a gpu-scaler's")
}

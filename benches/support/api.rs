//! The API server's list, watch and TokenReview protocols, for fleets that a real one cannot hold on a small machine.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Query, State},
    routing::post,
};
use base64::prelude::*;
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep, sleep_until};

use super::pod::Pod;

#[derive(Default)]
pub struct Api {
    /// By resource: objects as JSON.
    objects: HashMap<&'static str, Vec<String>>,
    pub many_pods: Option<ManyPods>,
    first_watch: OnceLock<Instant>,
    pub reviews: AtomicUsize,
    under_way: AtomicUsize,
    pub most_at_once: AtomicUsize,
}

/// Pods that are made as they are sent. Event `n` brings the resource version to `n + 1`.
pub struct ManyPods {
    pub count: usize,
    pub pod: Box<dyn Fn(usize) -> Pod + Send + Sync>,
    pub events_per_second: f64,
    pub event: Box<dyn Fn(usize) -> (&'static str, Pod) + Send + Sync>,
}

/// About as long as a real one.
pub fn token(node: &str) -> String {
    let claims = json!({"exp": 4_000_000_000_u64, "node": node, "padding": "x".repeat(400)});
    format!("e30.{}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()), "s".repeat(342))
}

impl Api {
    pub fn add(&mut self, resource: &'static str, object: impl ToString) {
        self.objects.entry(resource).or_default().push(object.to_string());
    }

    /// A Deployment whose pods have the label `app`, and its ScaledObject.
    pub fn add_workload(&mut self, object: &super::wire::ScaledObjectRef, replicas: usize) {
        let (name, metadata) =
            (&object.name, json!({"name": object.name, "uid": object.name, "namespace": object.namespace}));
        let trigger = json!({"type": "external-push", "metadata": object.scaler_metadata});
        self.add(
            "scaledobjects",
            json!({"metadata": metadata, "spec": {"scaleTargetRef": {"name": name}, "triggers": [trigger]}}),
        );
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}});
        self.add("deployments", json!({"metadata": metadata, "spec": spec, "status": {"replicas": replicas}}));
    }

    /// Returns a kubeconfig too.
    pub async fn start(self) -> Result<(Arc<Self>, NamedTempFile)> {
        let api = Arc::new(self);
        let router = Router::new().route("/apis/authentication.k8s.io/v1/tokenreviews", post(review)).fallback(list);
        let address = super::serve("127.0.0.1:0", router.with_state(api.clone())).await?;
        let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
        let clusters = json!([{"name": "c", "cluster": {"server": format!("http://{address}")}}]);
        let kubeconfig = NamedTempFile::new()?;
        std::fs::write(
            &kubeconfig,
            json!({"current-context": "c", "contexts": contexts, "clusters": clusters}).to_string(),
        )?;
        Ok((api, kubeconfig))
    }
}

async fn list(State(api): State<Arc<Api>>, Query(query): Query<HashMap<String, String>>, uri: http::Uri) -> Body {
    let number = |key: &str| query.get(key).and_then(|text| text.parse::<usize>().ok());
    let resource = uri.path().rsplit('/').next().unwrap_or_default();
    let many_pods = api.many_pods.as_ref().filter(|_| resource == "pods");
    if query.contains_key("watch") {
        let events = match many_pods {
            Some(_) => pod_events(api.clone(), number("resourceVersion").unwrap_or(0)).boxed(),
            None => stream::pending().boxed(),
        };
        let timeout = sleep(Duration::from_secs(number("timeoutSeconds").unwrap_or(3600) as u64));
        return Body::from_stream(events.take_until(timeout).map(Ok::<_, std::io::Error>));
    }

    let stored = api.objects.get(resource).map_or(&[][..], Vec::as_slice);
    let item = |place: usize| match place.checked_sub(stored.len()).zip(many_pods) {
        Some((number, pods)) => (pods.pod)(number).to_json(1),
        None => stored[place].clone(),
    };
    let count = stored.len() + many_pods.map_or(0, |pods| pods.count);
    // Only the scaler's probe, which asks for a pod that does not exist, has no limit.
    let start = number("continue").unwrap_or(0);
    let end = count.min(start + number("limit").unwrap_or(0));
    let next = if end < count { end.to_string() } else { String::new() };
    let items = (start..end).map(item).collect::<Vec<_>>().join(",");
    format!(r#"{{"metadata":{{"resourceVersion":"1","continue":"{next}"}},"items":[{items}]}}"#).into()
}

fn pod_events(api: Arc<Api>, after_version: usize) -> impl Stream<Item = Bytes> {
    let began = *api.first_watch.get_or_init(Instant::now);
    stream::unfold((api, after_version), move |(api, sequence)| async move {
        let pods = api.many_pods.as_ref()?;
        sleep_until(began + Duration::from_secs_f64(sequence as f64 / pods.events_per_second)).await;
        let (kind, pod) = (pods.event)(sequence);
        let line = format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", pod.to_json(sequence + 1));
        Some((line.into(), (api, sequence + 1)))
    })
}

async fn review(State(api): State<Arc<Api>>, Json(request): Json<Value>) -> Json<Value> {
    api.reviews.fetch_add(1, SeqCst);
    api.most_at_once.fetch_max(api.under_way.fetch_add(1, SeqCst) + 1, SeqCst);
    sleep(Duration::from_millis(2)).await;
    api.under_way.fetch_sub(1, SeqCst);
    let claims = request["spec"]["token"]
        .as_str()
        .and_then(|token| BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok());
    let claims: Value = serde_json::from_slice(&claims.unwrap_or_default()).unwrap_or_default();
    let user = json!({"username": "system:serviceaccount:keda:agent", "extra": {"authentication.kubernetes.io/node-name": [claims["node"]]}});
    Json(json!({
        "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "metadata": {}, "spec": {},
        "status": {"authenticated": true, "audiences": ["gpu-scaler"], "user": user},
    }))
}

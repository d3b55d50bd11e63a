//! The API server's list, watch and TokenReview protocols, for fleets that a real one cannot hold on a small machine.
//! Nothing changes, so the watches are quiet.

use std::{
    collections::HashMap,
    sync::{
        Arc,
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
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::time::sleep;

#[derive(Default)]
pub struct Api {
    /// By resource: objects as JSON.
    objects: HashMap<&'static str, Vec<String>>,
    pub reviews: AtomicUsize,
    under_way: AtomicUsize,
    pub most_at_once: AtomicUsize,
}

/// About as long as a real one.
pub fn token(node: &str) -> String {
    let claims = json!({"exp": 4_000_000_000_u64, "node": node, "padding": "x".repeat(400)});
    format!("e30.{}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()), "s".repeat(342))
}

impl Api {
    pub fn add(&mut self, resource: &'static str, object: &Value) {
        self.objects.entry(resource).or_default().push(object.to_string());
    }

    /// A Deployment whose pods have the label `app`, and its ScaledObject.
    pub fn add_workload(&mut self, object: &super::wire::ScaledObjectRef, replicas: usize) {
        let (name, metadata) =
            (&object.name, json!({"name": object.name, "uid": object.name, "namespace": object.namespace}));
        let trigger = json!({"type": "external-push", "metadata": object.scaler_metadata});
        self.add(
            "scaledobjects",
            &json!({"metadata": metadata, "spec": {"scaleTargetRef": {"name": name}, "triggers": [trigger]}}),
        );
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}});
        self.add("deployments", &json!({"metadata": metadata, "spec": spec, "status": {"replicas": replicas}}));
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
    let number = |key: &str| query.get(key).and_then(|text| text.parse::<usize>().ok()).unwrap_or(0);
    if query.contains_key("watch") {
        let quiet = sleep(Duration::from_secs(number("timeoutSeconds") as u64)).into_stream();
        return Body::from_stream(quiet.map(|()| Ok::<_, std::io::Error>(Bytes::new())));
    }
    let all = api.objects.get(uri.path().rsplit('/').next().unwrap_or_default()).map_or(&[][..], Vec::as_slice);
    let (start, end) = (number("continue"), (number("continue") + number("limit")).min(all.len()));
    let next = if end < all.len() { end.to_string() } else { String::new() };
    format!(r#"{{"metadata":{{"resourceVersion":"1","continue":"{next}"}},"items":[{}]}}"#, all[start..end].join(","))
        .into()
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

//! KEDA's part between the HPA and the scaler: it serves the external metrics API by calling the scaler.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::SystemTime};

use anyhow::{Context, ensure};
use axum::{
    Json, Router,
    extract::{Path, Query, State},
    routing::get,
};
use http::StatusCode;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::Channel;

use crate::support::{api_server::Admin, keda::Keda, pki::Authority, wire::GetMetricsRequest};

pub const ROOT: &str = "/apis/external.metrics.k8s.io/v1beta1";
/// The label by which an HPA's metric names its ScaledObject.
pub const OBJECT_LABEL: &str = "scaledobject.keda.sh/name";
const GROUP_VERSION: &str = "external.metrics.k8s.io/v1beta1";

/// What each read gave, by namespace. An HPA reads once in each sync.
pub type Reads = Arc<Mutex<HashMap<String, Vec<String>>>>;

pub async fn serve(listener: TcpListener, admin: Admin, reads: Reads) {
    let resource =
        json!({"name": "externalmetrics", "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"]});
    let discovery =
        json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": GROUP_VERSION, "resources": [resource]});
    let router = Router::new()
        .route(ROOT, get(Json(discovery)))
        .route(&format!("{ROOT}/namespaces/{{namespace}}/{{metric}}"), get(read_metric))
        .with_state((admin, reads));
    axum::serve(TlsListener::new(listener), router).await.unwrap();
}

/// A client for the trigger at this position of the ScaledObject.
pub fn client_for(object: &Value, position: usize) -> Keda {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let metadata = &object["spec"]["triggers"][position]["metadata"];
    let endpoint = Channel::from_shared(format!("http://{}", text(&metadata["scalerAddress"]))).unwrap();
    let mut keda = Keda::over(endpoint.user_agent("grpc-go/1.75.0").unwrap().connect_lazy())
        .about(&text(&object["metadata"]["namespace"]), &text(&object["metadata"]["name"]));
    keda.object.scaler_metadata = serde_json::from_value(metadata.clone()).unwrap();
    keda
}

async fn read_metric(
    State((admin, reads)): State<(Admin, Reads)>,
    Path((namespace, metric)): Path<(String, String)>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, (StatusCode, String)> {
    let name = query["labelSelector"].strip_prefix(&format!("{OBJECT_LABEL}=")).unwrap();
    let object = admin.get(&format!("/apis/keda.sh/v1alpha1/namespaces/{namespace}/scaledobjects/{name}")).await;
    let answer = ask_scaler(&object, &metric).await.map_err(|error| format!("{error:#}"));
    reads.lock().entry(namespace).or_default().push(format!("{answer:?}"));

    let quantities = answer.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let item = |quantity| json!({"metricName": metric, "timestamp": now, "value": quantity});
    let items: Vec<Value> = quantities.iter().map(item).collect();
    Ok(Json(json!({"apiVersion": GROUP_VERSION, "kind": "ExternalMetricValueList", "items": items})))
}

/// KEDA's three calls for a metric such as `s0-gpu_utilization`. If any of them fails, so does the read.
async fn ask_scaler(object: &Value, metric: &str) -> anyhow::Result<Vec<String>> {
    let (position, name) = metric.strip_prefix('s').and_then(|rest| rest.split_once('-')).context("no sN- prefix")?;
    let keda = client_for(object, position.parse()?);
    let spec = keda.spec().await?;
    ensure!(spec.metric_name.eq_ignore_ascii_case(name), "no matching metrics found for {metric}");

    let request = GetMetricsRequest { scaled_object_ref: Some(keda.object.clone()), metric_name: spec.metric_name };
    let values = keda.client().get_metrics(request).await?.into_inner().metric_values;
    keda.active().await?;
    ensure!(!values.is_empty(), "no matching metrics found for {metric}");
    Ok(values.iter().map(|value| quantity(value.metric_value, value.metric_value_float)).collect())
}

/// KEDA takes the float if it is above zero, and keeps thousandths.
pub fn quantity(whole: i64, float: f64) -> String {
    if float > 0.0 { format!("{:.0}m", float * 1000.0) } else { whole.to_string() }
}

/// The API server reaches an adapter over TLS only.
struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
}

impl TlsListener {
    fn new(tcp: TcpListener) -> Self {
        let (cert, key) = Authority::new().issue("localhost");
        let chain = vec![CertificateDer::from_pem_slice(cert.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = builder.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
        Self { tcp, acceptor: Arc::new(config).into() }
    }
}

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = self.tcp.accept().await.unwrap();
            if let Ok(stream) = self.acceptor.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

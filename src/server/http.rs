//! The HTTP port: health, metrics, and on loopback only, the status.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::{ConnectInfo, Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header};
use tokio::{net::TcpListener, task::block_in_place};

use super::{health::Checks, metrics};
use crate::{
    core::status::Status,
    runtime::clock,
    scaler::{Scaler, status::Filter},
    sources::{agents::store::SharedSnapshots, prometheus::PrometheusServers},
    wire::VERSION,
};

/// What a process that answers KEDA has to show.
pub struct StatusProvider {
    pub command: &'static str,
    pub grpc_port: u16,
    pub scaler: Arc<Scaler>,
    /// The demo's second scaler, whose clock runs faster.
    pub simulated: Option<Arc<Scaler>>,
    pub snapshots: SharedSnapshots,
    pub prometheus: Option<Arc<PrometheusServers>>,
}

struct Shared {
    pages: Vec<(&'static str, Checks)>,
    status_provider: Option<StatusProvider>,
}

/// Serves until the process ends, so that probes are answered while it drains.
pub async fn serve(
    listener: TcpListener,
    pages: Vec<(&'static str, Checks)>,
    status_provider: Option<StatusProvider>,
) -> std::io::Result<()> {
    let mut router = Router::new().route("/metrics", get(metrics)).route("/status", get(status));
    for (path, checks) in pages.clone() {
        router = router.route(path, get(async move || checks.report()));
    }
    let router = router.with_state(Arc::new(Shared { pages, status_provider }));
    axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).await
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let checks =
        shared.pages.iter().flat_map(|(_, checks)| checks.outcomes()).map(|(name, outcome)| (name, outcome.is_ok()));
    let page = block_in_place(|| metrics::page(checks.collect(), shared.status_provider.as_ref()));
    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page)
}

/// A port-forward arrives from exactly these addresses. Istio's proxy, which passes on anyone, uses 127.0.0.6.
/// The Host is checked because a web page can point a name of its own at loopback.
fn is_local(peer: IpAddr, headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    let by_number = host.is_some_and(|host| {
        host.host() == "localhost" || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    });
    by_number && [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&peer.to_canonical())
}

async fn status(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(mut asked): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    if !is_local(peer.ip(), &headers) {
        return (
            StatusCode::FORBIDDEN,
            "the status shows every tenant's workloads, so it is served on loopback only\n",
        )
            .into_response();
    }
    let Some(StatusProvider { command, grpc_port, scaler, simulated, snapshots, prometheus }) = &shared.status_provider
    else {
        return (StatusCode::NOT_FOUND, "this is an agent; ask a scaler\n").into_response();
    };
    let filter = Filter {
        namespace: asked.remove("namespace").unwrap_or_default(),
        name: asked.remove("name").unwrap_or_default(),
    };
    let kubernetes =
        shared.pages.iter().flat_map(|(_, checks)| checks.outcomes()).find(|(name, _)| *name == "kubernetes");
    let mut status = block_in_place(|| Status {
        version: VERSION.into(),
        command: (*command).into(),
        grpc_port: *grpc_port,
        kubernetes_problem: kubernetes.and_then(|(_, outcome)| outcome.err()),
        workloads: scaler.workloads(&filter, &|namespace, pod| snapshots.read().gpus_of(namespace, pod, clock::now())),
        nodes: snapshots.read().describe_nodes(&filter.namespace, clock::now()),
        prometheus: Vec::new(),
    });
    status.workloads.extend(simulated.iter().flat_map(|scaler| scaler.workloads(&filter, &|_, _| Vec::new())));
    if let Some(prometheus) = prometheus.as_ref().filter(|_| asked.contains_key("probe")) {
        status.prometheus = prometheus.probe().await;
    }
    Json(status).into_response()
}

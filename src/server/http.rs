//! The HTTP port: health, metrics, and on loopback only, the status.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    extract::{ConnectInfo, Query, State},
    response::{IntoResponse, Response},
    routing::get,
    serve::ListenerExt,
};
use http::{HeaderMap, StatusCode, header};
use tokio::net::TcpListener;

use super::{background::BackgroundQueue, health::Checks, metrics};
use crate::{
    collect::{
        agents::{describe_nodes, store::SharedSnapshots},
        prometheus::{PrometheusServers, probe::PrometheusServer},
    },
    net::connections::LimitedListener,
    scaler::Scaler,
    status::tracker::{Filter, Status, StatusTracker},
    wire::VERSION,
};

const MAX_CONNECTIONS: usize = 128;

/// What a process that answers KEDA has to show.
pub struct StatusProvider {
    pub command: &'static str,
    pub grpc_port: u16,
    pub tracker: Arc<StatusTracker>,
    /// Whether `/metrics` may name workloads.
    pub workload_metrics: bool,
    /// The demo's second scaler, whose clock runs faster.
    pub simulated: Option<Arc<Scaler>>,
    pub snapshots: SharedSnapshots,
    pub prometheus: Option<Arc<PrometheusServers>>,
}

struct Shared {
    pages: Vec<(&'static str, Checks)>,
    status_provider: Option<StatusProvider>,
    /// `/metrics` is open to the network, so it has a queue of its own.
    metrics_queue: BackgroundQueue,
    status_queue: BackgroundQueue,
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
    let (metrics_queue, status_queue) = Default::default();
    let router = router.with_state(Arc::new(Shared { pages, status_provider, metrics_queue, status_queue }));
    // axum passes on the peer's address only from its own listeners, of which a tapped one is the most general.
    let listener = LimitedListener::new(listener, MAX_CONNECTIONS).tap_io(|_| {});
    axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).await
}

impl Shared {
    fn check_outcomes(&self) -> impl Iterator<Item = (&'static str, Result<(), String>)> {
        self.pages.iter().flat_map(|(_, checks)| checks.outcomes())
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Response {
    let state = shared.clone();
    let page = shared.metrics_queue.run(move || {
        let checks = state.check_outcomes().map(|(name, outcome)| (name, outcome.is_ok()));
        metrics::page(checks.collect(), state.status_provider.as_ref())
    });
    respond(metrics::CONTENT_TYPE, page.await.ok())
}

fn respond(content_type: &'static str, body: Option<String>) -> Response {
    match body {
        Some(body) => ([(header::CONTENT_TYPE, content_type)], body).into_response(),
        None => (StatusCode::INTERNAL_SERVER_ERROR, "the scaler has a bug; its log has the details\n").into_response(),
    }
}

/// A port-forward arrives from exactly these addresses. Istio's proxy, which passes on anyone, uses 127.0.0.6.
/// The Host is checked because a web page can point a name of its own at loopback.
fn is_local(peer: IpAddr, headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    let by_number = host.is_some_and(|host| {
        host.host() == "localhost" || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    });
    by_number && crate::net::connections::is_local(peer)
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
    let Some(status_provider) = &shared.status_provider else {
        return (StatusCode::NOT_FOUND, "this is an agent; ask a scaler\n").into_response();
    };
    let filter = Filter {
        namespace: asked.remove("namespace").unwrap_or_default(),
        name: asked.remove("name").unwrap_or_default(),
    };
    let prometheus = match status_provider.prometheus.as_ref().filter(|_| asked.contains_key("probe")) {
        Some(servers) => servers.probe().await,
        None => Vec::new(),
    };
    let state = shared.clone();
    let json = shared.status_queue.run(move || serde_json::to_string(&describe(&state, &filter, prometheus)?).ok());
    respond("application/json", json.await.ok().flatten())
}

fn describe(shared: &Shared, filter: &Filter, prometheus: Vec<PrometheusServer>) -> Option<Status> {
    let StatusProvider { command, grpc_port, tracker, simulated, snapshots, .. } = shared.status_provider.as_ref()?;
    let kubernetes = shared.check_outcomes().find(|(name, _)| *name == "kubernetes");
    let mut workloads = tracker.statuses(filter);
    workloads
        .extend(simulated.iter().flat_map(|own| StatusTracker::new(own.clone(), Default::default()).statuses(filter)));
    Some(Status {
        version: VERSION.into(),
        command: (*command).into(),
        grpc_port: *grpc_port,
        kubernetes_problem: kubernetes.and_then(|(_, outcome)| outcome.err()),
        workloads,
        nodes: describe_nodes(snapshots, &filter.namespace),
        prometheus,
    })
}

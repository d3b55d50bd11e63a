//! The pod source against servers on loopback.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::{
    Router,
    response::{IntoResponse, Redirect},
    routing::get,
};
use http::StatusCode;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::{Instant, sleep, timeout},
};

use super::*;
use crate::{
    collect::{
        MetricSource, Subscriber,
        engines::fetch::Fetcher,
        pods::{PodSource, ScrapeQuery},
    },
    model::{
        exposition::Names,
        observation::PodReadings,
        pod::{KubernetesPod, PodNetwork, PodOrigin},
        scaled_object::ObjectName,
        trigger::{Trigger, sources},
        workload::Workload,
    },
    runtime::{clock, supervisor},
};

const REQUESTS: &[(&str, &str)] = &[("metric", "requests"), ("targetValue", "10")];
const ON_ITS_PORT: &[(&str, &str)] = &[("metric", "requests"), ("targetValue", "10"), ("port", "http")];

fn vllm(rank: u32, running: u32, waiting: u32) -> String {
    let labels = format!("{{engine=\"{rank}\"}}");
    format!(
        "vllm:num_requests_running{labels} {running}\nvllm:num_requests_waiting{labels} {waiting}\nvllm:time_to_first_token_seconds_count 1"
    )
}

async fn serve(router: Router) -> u16 {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    supervisor::spawn_essential("serves a page", async { axum::serve(listener, router).await.unwrap() });
    port
}

/// With the number of requests so far.
async fn serve_after(delay: Duration, page: String) -> (u16, Arc<AtomicU32>) {
    let count = Arc::new(AtomicU32::new(0));
    let counted = count.clone();
    let handler = async move || {
        counted.fetch_add(1, Relaxed);
        sleep(delay).await;
        page
    };
    (serve(Router::new().fallback(handler)).await, count)
}

struct Scraped {
    source: PodSource,
    query: ScrapeQuery,
    workload: Workload,
}

impl Scraped {
    /// One pod, which declares these ports.
    fn new(keys: &[(&str, &str)], ports: &[u16]) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let metadata = keys.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let trigger = Trigger::parse(&metadata, &sources::built_in()).unwrap();
        let source = PodSource::new(true, Arc::default()).unwrap();
        let query = source.check(&ObjectName::new("ml", "chat"), &trigger, &mut trigger.optional_keys()).unwrap();
        let ports = ports.iter().map(|port| ("http".into(), *port)).collect();
        let network = PodNetwork { ip: Some([127, 0, 0, 1].into()), ports, ..PodNetwork::default() };
        let mut pod =
            Pod { origin: PodOrigin::Kubernetes(KubernetesPod { network, ..Default::default() }), ..Pod::default() };
        pod.ready.set(true, Moment(-60_000));
        let workload = Workload::alone(vec![pod.into()]);
        source.subscribe(&[Subscriber { namespace: "ml", query: &query, workload: Some(&workload) }], clock::now());
        Self { source, query, workload }
    }

    fn readings(&self) -> PodReadings {
        self.source.read(&self.query, &self.workload.pods, Duration::ZERO, clock::now()).pods.remove(0)
    }

    /// Once there are this many.
    async fn samples(&self, count: usize) -> PodReadings {
        let began = Instant::now();
        while self.readings().samples.iter().filter(|(_, own)| *own != Err(NoSampleReason::Pending)).count() < count {
            assert!(began.elapsed() < Duration::from_secs(14), "{:?}", self.readings().samples);
            sleep(Duration::from_millis(20)).await;
        }
        self.readings()
    }

    async fn first(&self) -> Result<f64, NoSampleReason> {
        self.samples(1).await.samples.remove(0).1.map(|value| value.to_f64())
    }
}

#[tokio::test]
async fn ranks_on_several_ports_are_added_up_and_a_proxy_is_not() {
    let mut ports = Vec::new();
    for rank in [0, 1, 2, 3, 0] {
        ports.push(serve_after(Duration::ZERO, vllm(rank, 12, 0)).await.0);
    }
    assert_eq!(Scraped::new(REQUESTS, &ports).first().await, Ok(48.0));
    assert_eq!(Scraped::new(ON_ITS_PORT, &ports).first().await, Ok(12.0));
}

#[tokio::test]
async fn a_pod_has_no_value_without_one_of_its_ranks() {
    let count = Arc::new(AtomicU32::new(0));
    let only_once = async move || match count.fetch_add(1, Relaxed) {
        0 => vllm(1, 12, 0).into_response(),
        _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    };
    let ports = [serve_after(Duration::ZERO, vllm(0, 12, 0)).await.0, serve(Router::new().fallback(only_once)).await];
    let samples = Scraped::new(REQUESTS, &ports).samples(2).await.samples;
    assert!(samples[0].1.is_ok() && samples[1].1.is_err(), "{samples:?}");
}

#[tokio::test]
async fn a_slow_page_gives_a_value_that_lasts_until_the_next() {
    let page = "llamacpp:requests_processing 4\nllamacpp:requests_deferred 3".into();
    let scraped = Scraped::new(ON_ITS_PORT, &[serve_after(Duration::from_millis(4500), page).await.0]);
    assert_eq!(scraped.first().await, Ok(7.0));
    assert!(scraped.readings().fresh > Duration::from_secs(10));
}

/// Between the second page and the third.
async fn period(keys: &[(&str, &str)], delay: Duration, page: String) -> f64 {
    let samples = Scraped::new(keys, &[serve_after(delay, page).await.0]).samples(3).await.samples;
    samples[2].0.since(samples[1].0).as_secs_f64()
}

#[tokio::test]
async fn the_period_follows_the_trigger_the_queue_and_the_cost_of_the_page() {
    let goal = &[("ttft", "2s")];
    let (quiet, queued, costly) = tokio::join!(
        period(goal, Duration::ZERO, vllm(0, 8, 0)),
        period(goal, Duration::ZERO, vllm(0, 8, 20)),
        period(REQUESTS, Duration::from_millis(100), vllm(0, 8, 20)),
    );
    assert!(quiet > 3.0 && queued < 3.0 && costly > 1.5, "{quiet}, {queued}, {costly}");
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_the_same_port() {
    let (elsewhere, requests) = serve_after(Duration::ZERO, vllm(0, 9, 0)).await;
    let redirecting = async |to: String| {
        let router = Router::new().route("/metrics", get(async move || Redirect::temporary(&to)));
        let port = serve(router.route("/metrics/", get(async || vllm(0, 5, 0)))).await;
        Scraped::new(ON_ITS_PORT, &[port]).first().await
    };
    assert_eq!(redirecting("/metrics/".into()).await, Ok(5.0));
    for to in [format!("http://127.0.0.1:{elsewhere}/metrics"), "/metrics".into()] {
        assert!(redirecting(to).await.unwrap_err().to_string().contains("only one redirect on the same port"));
    }
    assert_eq!(requests.load(Relaxed), 0);
}

#[tokio::test]
async fn a_server_that_cannot_check_a_token_is_told_which_right_it_lacks() {
    let port = serve(Router::new().fallback(async || StatusCode::INTERNAL_SERVER_ERROR)).await;
    let names_the_right = async |token: Option<&str>| {
        let fetcher = Fetcher::new().unwrap().with_token(token.map(Into::into));
        let failure = fetcher.fetch(&format!("http://127.0.0.1:{port}/metrics"), &Names::default()).await.unwrap_err();
        finder::explain(port, &failure, [""; 3]).to_string().contains("system:auth-delegator")
    };
    assert!(names_the_right(Some("token")).await && !names_the_right(None).await);
}

#[tokio::test]
async fn a_port_that_drops_packets_is_unreachable_and_one_that_refuses_is_not() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = socket.local_addr().unwrap();
    let outcome = async || Scraped::new(ON_ITS_PORT, &[address.port()]).first().await;
    assert!(matches!(outcome().await, Err(NoSampleReason::Fault(_))));

    // The kernel drops further handshakes once the backlog is full.
    let (_listener, mut connections) = (socket.listen(1).unwrap(), Vec::new());
    while let Ok(connection) = timeout(Duration::from_millis(300), TcpStream::connect(address)).await {
        connections.push(connection.unwrap());
        assert!(connections.len() < 100);
    }
    assert!(matches!(outcome().await, Err(NoSampleReason::Unreachable(_))));
}

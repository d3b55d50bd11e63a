//! The pod source against servers on loopback.

use std::{
    io::Write,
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

use super::{
    budget::Allowance,
    connection::IdleConnections,
    fetch::{Failure, Fetcher, Visit},
    *,
};
use crate::{
    collect::{
        MetricSource, Subscriber,
        pods::{PodSource, ScrapeQuery},
    },
    model::{
        exposition::Parser,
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

/// The samples named `a`.
async fn fetch(fetcher: &Fetcher, port: u16, connections: &IdleConnections) -> Result<Vec<Sample>, Failure> {
    let (budget, names) = (ScrapeBudget::default(), Names::new(["a"].into_iter()));
    let visit = Visit { connections, allowance: Allowance::new(&budget) };
    fetcher.fetch(&format!("http://127.0.0.1:{port}/metrics"), Parser::new(&names), &visit).await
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
        // Each has a budget of its own.
        let namespace = &format!("ml-{}", fastrand::u64(..));
        let query = source.check(&ObjectName::new(namespace, "chat"), &trigger, &mut trigger.optional_keys()).unwrap();
        let ports = ports.iter().map(|port| ("http".into(), *port)).collect();
        let network = PodNetwork { ip: Some([127, 0, 0, 1].into()), ports, ..PodNetwork::default() };
        let mut pod =
            Pod { origin: PodOrigin::Kubernetes(KubernetesPod { network, ..Default::default() }), ..Pod::default() };
        pod.ready.set(true, Moment(-60_000));
        let workload = Workload::alone(vec![pod.into()]);
        source.subscribe(&[Subscriber { namespace, query: &query, workload: Some(&workload) }], clock::now());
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
        let failure = fetch(&fetcher, port, &IdleConnections::default()).await.unwrap_err();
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

#[tokio::test]
async fn a_page_that_would_take_too_much_memory_is_refused_by_name() {
    let long_lines = format!("a{{l=\"{}\"}} 1\n", "x".repeat(60_000)).repeat(300);
    let long_header = async || ([("x-padding", "x".repeat(100_000))], "a 1");
    for (port, cause) in [
        (serve_after(Duration::ZERO, long_lines).await.0, "its wanted series take more than 16 MiB"),
        (serve(Router::new().fallback(long_header)).await, "its headers are larger than 16 KiB"),
    ] {
        let failure = fetch(&Fetcher::new().unwrap(), port, &IdleConnections::default()).await.unwrap_err();
        assert!(failure.to_string().contains(cause), "{failure}");
    }
}

#[tokio::test]
async fn a_compressed_page_is_read_unless_it_is_cut_short() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(format!("a 1\n{}a 2", "# padding\n".repeat(100_000)).as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    let values_in = async |page: Vec<u8>| {
        let port = serve(Router::new().fallback(async || ([("content-encoding", "gzip")], page))).await;
        let samples = fetch(&Fetcher::new().unwrap(), port, &IdleConnections::default()).await;
        samples.map(|all| all.iter().map(|sample| sample.value).collect::<Vec<_>>()).map_err(|why| why.to_string())
    };
    assert_eq!(values_in(packed.clone()).await, Ok(vec![1.0, 2.0]));
    assert!(values_in(packed[..packed.len() / 2].into()).await.unwrap_err().contains("cut short"));
}

#[tokio::test]
async fn a_connection_is_used_again_and_replaced_once_the_server_has_closed_it() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    // Each connection shows its number twice.
    supervisor::spawn_for_request(async move {
        for number in 1..9 {
            let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
            for _ in 0..2 {
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                let answer = format!("HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\na {number}");
                lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
            }
        }
    });
    let (fetcher, connections) = (Fetcher::new().unwrap(), IdleConnections::default());
    for expected in [1.0, 1.0, 2.0, 2.0, 3.0] {
        assert_eq!(fetch(&fetcher, port, &connections).await.unwrap()[0].value, expected);
    }
}

#[tokio::test]
async fn series_that_no_trigger_matches_are_not_kept() {
    let page = (0..12_000).map(|number| format!("jobs{{queue=\"q{number}\"}} {number}\n")).collect();
    let keys = &[("series", r#"jobs{queue=~"q1[01]"}"#), ("targetValue", "1"), ("port", "http")];
    assert_eq!(Scraped::new(keys, &[serve_after(Duration::ZERO, page).await.0]).first().await, Ok(21.0));
}

#[tokio::test]
async fn pages_are_read_while_the_callers_thread_is_busy() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let scraped = Scraped::new(ON_ITS_PORT, &[listener.local_addr().unwrap().port()]);
    // Nothing here yields to the test's own runtime.
    let (mut socket, page) = (listener.accept().unwrap().0, vllm(0, 7, 0));
    assert!(std::io::Read::read(&mut socket, &mut [0; 1024]).unwrap() > 0);
    write!(socket, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{page}", page.len()).unwrap();
    let began = Instant::now();
    while !scraped.readings().has_had_page {
        assert!(began.elapsed() < Duration::from_secs(14));
        std::thread::sleep(Duration::from_millis(10));
    }
}

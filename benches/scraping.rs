//! The CPU that `serve` needs to scrape 1,000 vLLM pods. The pods, and the API server's lists and watches, are
//! played by this process on loopback. Only the scaler's own CPU time is counted.
#![allow(clippy::print_stdout)]

mod support;

use std::{
    fs,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    response::Response,
};
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command, time::sleep};

mod keda {
    tonic::include_proto!("externalscaler");
}

const WORKLOADS: usize = 100;
const PODS_EACH: usize = 10;
const MEASURED: Duration = Duration::from_secs(30);
static SCRAPES: AtomicU64 = AtomicU64::new(0);

async fn serve(address: &str, router: Router) -> anyhow::Result<std::net::SocketAddr> {
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

async fn cluster(page: Bytes) -> anyhow::Result<Value> {
    let (mut pods, mut deployments, mut objects) = (Vec::new(), Vec::new(), Vec::new());
    for workload in 0..WORKLOADS {
        let (name, labels) = (format!("w{workload}"), json!({"app": format!("w{workload}")}));
        let metadata = |name: &str| json!({"name": name, "uid": name, "namespace": "ml", "labels": labels});
        let trigger = json!({"type": "external-push", "metadata": {"metric": "requests", "targetValue": "10"}});
        objects.push(
            json!({"metadata": metadata(&name), "spec": {"scaleTargetRef": {"name": name}, "triggers": [trigger]}}),
        );
        let spec = json!({"replicas": PODS_EACH, "selector": {"matchLabels": labels}});
        deployments.push(json!({"metadata": metadata(&name), "spec": spec, "status": {"replicas": PODS_EACH}}));
        for pod in 0..PODS_EACH {
            let page = page.clone();
            let server = Router::new().fallback(async move || {
                SCRAPES.fetch_add(1, Relaxed);
                page
            });
            let address = serve(&format!("127.1.{workload}.{}:0", pod + 1), server).await?;
            pods.push(json!({
                "metadata": metadata(&format!("{name}-{pod}")),
                "spec": {"containers": [{"ports": [{"containerPort": address.port()}]}]},
                "status": {"phase": "Running", "podIP": address.ip(), "conditions": [{"type": "Ready", "status": "True"}]},
            }));
        }
    }
    Ok(json!({"pods": pods, "deployments": deployments, "scaledobjects": objects}))
}

fn api(lists: &Value, request: &Request) -> Response {
    if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
        let quiet = sleep(Duration::from_secs(5)).into_stream().map(|()| Ok::<_, std::io::Error>(""));
        return Response::new(Body::from_stream(quiet));
    }
    let items = &lists[request.uri().path().rsplit('/').next().unwrap_or_default()];
    Response::new(json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string().into())
}

/// User and system time. The kernel counts it in hundredths of a second.
fn cpu_seconds(pid: u32) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    Ok(stat.split_whitespace().skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let page = Bytes::from(support::vllm_page(3));
    let lists = std::sync::Arc::new(cluster(page.clone()).await.context("raise `ulimit -n` to 4096")?);
    let api = serve("127.0.0.1:0", Router::new().fallback(async move |request: Request| api(&lists, &request))).await?;
    let kubeconfig = tempfile::NamedTempFile::new()?;
    let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
    let clusters = json!([{"name": "c", "cluster": {"server": format!("http://{api}")}}]);
    fs::write(&kubeconfig, json!({"current-context": "c", "contexts": contexts, "clusters": clusters}).to_string())?;

    let listen = TcpListener::bind("127.0.0.1:0").await?.local_addr()?.to_string();
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-scaler"));
    command.args([
        "serve",
        "--log-level=warn",
        "--listen",
        &listen,
        "--agent-listen=127.0.0.1:0",
        "--http-listen=127.0.0.1:0",
    ]);
    let scaler = command.env_clear().env("KUBECONFIG", kubeconfig.path()).kill_on_drop(true).spawn()?;
    let pid = scaler.id().context("the scaler has ended")?;
    sleep(Duration::from_secs(10)).await;

    let mut client = keda::external_scaler_client::ExternalScalerClient::connect(format!("http://{listen}")).await?;
    let (began, cpu, scrapes) = (Instant::now(), cpu_seconds(pid)?, SCRAPES.load(Relaxed));
    // Each workload is asked about every 15 s, as by its HPA.
    for workload in (0..WORKLOADS).cycle().take_while(|_| began.elapsed() < MEASURED) {
        let scaler_metadata = [("metric".into(), "requests".into()), ("targetValue".into(), "10".into())].into();
        let object = keda::ScaledObjectRef { name: format!("w{workload}"), namespace: "ml".into(), scaler_metadata };
        let answer = client
            .get_metrics(keda::GetMetricsRequest { scaled_object_ref: Some(object), metric_name: String::new() })
            .await?;
        ensure!(
            answer.get_ref().metric_values.first().map(|value| value.metric_value) == Some(30),
            "a wrong answer: {answer:?}"
        );
        sleep(Duration::from_secs(15) / WORKLOADS as u32).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    println!("{} pods, with pages of {} bytes", WORKLOADS * PODS_EACH, page.len());
    println!("scrapes a second: {:.0}", (SCRAPES.load(Relaxed) - scrapes) as f64 / seconds);
    println!("cores: {:.3}", (cpu_seconds(pid)? - cpu) / seconds);
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default());
    Ok(())
}

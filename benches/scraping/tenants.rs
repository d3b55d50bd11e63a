//! How a small namespace fares alone, and beside each of the `NEIGHBOURS`. Its every answer is checked.
//!
//! The aim is a p99 of at most twice that alone, within the memory that the chart requests.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::Router;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{
    runtime::Builder,
    time::{MissedTickBehavior, interval, sleep},
};
use tonic::transport::Channel;

use crate::{
    neighbours::Neighbour,
    support::{
        self, Keda,
        api::{Api, ManyPods},
        page::vllm_page,
        pod::Pod,
        process::{Process, free_address, gpu_scaler},
        quantile,
        wire::ScaledObjectRef,
    },
};

const WORKLOADS: usize = 20;
const RUNNING: u32 = 3;
const WARM_UP: Duration = Duration::from_secs(20);
const CALLS: usize = 3000;
const CALL_PERIOD: Duration = Duration::from_millis(10);
/// One more workload gains a pod this often.
const NEW_POD_PERIOD: Duration = Duration::from_millis(2300);
const NEW_PODS: usize = 20;
/// KEDA's default.
const POLLING_INTERVAL: Duration = Duration::from_secs(30);

struct Outcome {
    /// In milliseconds, of the spec and of the value.
    p99: [f64; 2],
    /// The longest from a pod's creation to its first scrape.
    first_scrape: Duration,
    cores: f64,
    mib: f64,
}

pub async fn run(neighbours: Vec<&'static Neighbour>) -> Result<()> {
    let requested = requested_mib()?;
    println!("{:<14} {:>16} {:>16} {:>9} {:>6} {:>6}", "beside", "spec p99", "value p99", "new pod", "cores", "MiB");
    let mut alone = None;
    for neighbour in [None].into_iter().chain(neighbours.into_iter().map(Some)).chain([None]) {
        let name = neighbour.map_or("nobody", |own| own.name);
        let Outcome { p99, first_scrape, cores, mib } = match measure(neighbour).await {
            Ok(outcome) => outcome,
            Err(error) if neighbour.is_some() => {
                println!("{name:<14} missed: {error:#}");
                continue;
            }
            Err(error) => return Err(error),
        };
        let alone = *alone.get_or_insert(p99);
        let [spec, value] = [0, 1].map(|call| format!("{:.2} ms {:>4.1}x", p99[call], p99[call] / alone[call]));
        let is_met = (0..2).all(|call| p99[call] <= 2.0 * alone[call]) && mib <= requested;
        // The second run alone shows how much the machine itself varies.
        let verdict = neighbour.map_or("", |_| if is_met { "met" } else { "missed" });
        let first_scrape = first_scrape.as_secs_f64();
        println!("{name:<14} {spec:>16} {value:>16} {first_scrape:>7.1} s {cores:>6.2} {mib:>6.0}  {verdict}");
    }
    println!("The chart requests {requested} MiB.");
    Ok(())
}

fn requested_mib() -> Result<f64> {
    let values: Value = serde_saphyr::from_str(include_str!("../../deploy/helm/gpu-scaler/values.yaml"))?;
    let memory = values["scaler"]["resources"]["requests"]["memory"].as_str().and_then(|own| own.strip_suffix("Mi"));
    Ok(memory.context("the chart's request is not in MiB")?.parse()?)
}

fn request(namespace: &str, name: String, metadata: Value) -> Result<ScaledObjectRef> {
    Ok(ScaledObjectRef { name, namespace: namespace.into(), scaler_metadata: serde_json::from_value(metadata)? })
}

fn own_request(name: String) -> Result<ScaledObjectRef> {
    request("ml", name, json!({"metric": "requests", "targetValue": "1000", "port": "http"}))
}

fn pod(namespace: &str, app: &str, number: usize, address: SocketAddr) -> Pod {
    let name = format!("{app}-{number}");
    Pod { number, namespace: namespace.into(), app: app.into(), name, node: "node".into(), address }
}

/// From an address that the scaler does not take for its own pod's, as KEDA's is.
fn connect(address: &str) -> Result<Keda> {
    let endpoint = Channel::from_shared(format!("http://{address}"))?.local_address(Some([127, 0, 0, 2].into()));
    Ok(Keda::new(endpoint.connect_lazy()))
}

#[derive(Default)]
struct NewPod {
    created: OnceLock<Instant>,
    scraped: OnceLock<Instant>,
}

struct Cluster {
    kubeconfig: NamedTempFile,
    new_pods: Arc<[NewPod]>,
    neighbours_requests: Vec<ScaledObjectRef>,
}

async fn start_cluster(neighbour: Option<&'static Neighbour>) -> Result<Cluster> {
    let (mut api, page) = (Api::default(), axum::body::Bytes::from(vllm_page(RUNNING)));
    for number in 0..WORKLOADS {
        let (own, page) = (own_request(format!("w{number}"))?, page.clone());
        let address =
            support::serve(&format!("127.2.0.{}:0", number + 1), Router::new().fallback(async || page)).await?;
        api.add_workload(&own, 1);
        api.add("pods", pod("ml", &own.name, number, address).to_json(1));
    }

    api.add_workload(&own_request("growing".into())?, NEW_PODS);
    let new_pods: Arc<[NewPod]> = (0..NEW_PODS).map(|_| NewPod::default()).collect();
    let mut addresses = Vec::new();
    for number in 0..NEW_PODS {
        let (new_pods, page) = (new_pods.clone(), page.clone());
        let server = Router::new().fallback(async move || {
            new_pods[number].scraped.get_or_init(Instant::now);
            page
        });
        addresses.push(support::serve(&format!("127.2.1.{}:0", number + 1), server).await?);
    }
    let created = new_pods.clone();
    // Events are numbered from 1.
    let event = move |sequence: usize| {
        let number = (sequence - 1).min(NEW_PODS - 1);
        created[number].created.get_or_init(Instant::now);
        ("MODIFIED", pod("ml", "growing", WORKLOADS + number, addresses[number]))
    };
    let events_per_second = 1.0 / NEW_POD_PERIOD.as_secs_f64();
    api.many_pods =
        Some(ManyPods { count: 0, pod: Box::new(|_| unreachable!()), events_per_second, event: Box::new(event) });

    let neighbours_requests = match neighbour {
        Some(neighbour) => add_neighbour(&mut api, neighbour).await?,
        None => Vec::new(),
    };
    Ok(Cluster { kubeconfig: api.start().await?.1, new_pods, neighbours_requests })
}

/// Returns what KEDA would send for it.
async fn add_neighbour(api: &mut Api, neighbour: &Neighbour) -> Result<Vec<ScaledObjectRef>> {
    let metadata = |name: &str| json!({"name": name, "uid": name, "namespace": "heavy"});
    let (page, labels) = ((neighbour.page)(), json!({"app": "heavy"}));
    for number in 0..neighbour.pods {
        let (ip, page) = (format!("127.3.{}.{}:0", number / 250, number % 250 + 1), page.clone());
        let address = support::serve(&ip, Router::new().fallback(async || page)).await?;
        api.add("pods", pod("heavy", "heavy", 1000 + number, address).to_json(1));
    }
    let spec = json!({"replicas": neighbour.pods, "selector": {"matchLabels": labels}});
    api.add(
        "deployments",
        json!({"metadata": metadata("heavy"), "spec": spec, "status": {"replicas": neighbour.pods}}),
    );
    api.add("services", json!({"metadata": metadata("heavy"), "spec": {"selector": labels}}));

    let mut requests = Vec::new();
    for object in 0..neighbour.objects {
        let (name, mut triggers) = (format!("o{object}"), Vec::new());
        for position in 0..neighbour.triggers_each {
            let trigger = (neighbour.trigger)(object * neighbour.triggers_each + position);
            triggers.push(json!({"type": "external", "metadata": trigger}));
            requests.push(request("heavy", name.clone(), trigger)?);
        }
        let spec = json!({"scaleTargetRef": {"name": "heavy"}, "triggers": triggers});
        api.add("scaledobjects", json!({"metadata": metadata(&name), "spec": spec}));
    }
    Ok(requests)
}

/// Polls as KEDA does, whatever the answers are.
async fn keep_polling(address: String, requests: Vec<ScaledObjectRef>) -> Result<()> {
    let (keda, mut ticks) = (connect(&address)?, interval(POLLING_INTERVAL / requests.len().max(1) as u32));
    for request in requests.iter().cycle() {
        ticks.tick().await;
        let (mut keda, request) = (keda.clone(), request.clone());
        tokio::spawn(async move {
            keda.get_metric_spec(request.clone()).await?;
            support::value(&keda, &request).await?;
            keda.is_active(request).await
        });
    }
    Ok(())
}

async fn measure(neighbour: Option<&'static Neighbour>) -> Result<Outcome> {
    // The cluster has a thread of its own, so that its pages delay none of the calls that are timed.
    let background = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = async {
        let Cluster { kubeconfig, new_pods, neighbours_requests } =
            background.spawn(start_cluster(neighbour)).await??;
        let listen = free_address()?;
        let scaler = Process::start(gpu_scaler(&["serve", "--listen", &listen]).env("KUBECONFIG", kubeconfig.path()))?;
        scaler.connect(&listen).await?;
        background.spawn(keep_polling(listen.clone(), neighbours_requests));
        sleep(WARM_UP).await;

        let mut times = [Vec::new(), Vec::new()];
        let cores = scaler.cores_during(time_calls(connect(&listen)?, &mut times)).await?;
        let now = Instant::now();
        let wait = |pod: &NewPod| Some(pod.scraped.get().unwrap_or(&now).duration_since(*pod.created.get()?));
        Ok(Outcome {
            p99: times.map(|mut times| quantile(&mut times, 0.99)),
            first_scrape: new_pods.iter().filter_map(wait).max().context("no pod was created")?,
            cores,
            mib: scaler.mib("VmHWM")?,
        })
    };
    let outcome = outcome.await;
    background.shutdown_background();
    outcome
}

async fn time_calls(mut keda: Keda, [spec_times, value_times]: &mut [Vec<f64>; 2]) -> Result<()> {
    let mut ticks = interval(CALL_PERIOD / 2);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let deadline = Instant::now() + CALL_PERIOD * CALLS as u32 * 2;
    for call in (0..CALLS).take_while(|_| Instant::now() < deadline) {
        let own = own_request(format!("w{}", call % WORKLOADS))?;
        ticks.tick().await;
        let began = Instant::now();
        keda.get_metric_spec(own.clone()).await?;
        spec_times.push(began.elapsed().as_secs_f64() * 1000.0);

        ticks.tick().await;
        let began = Instant::now();
        let value = support::value(&keda, &own).await?;
        value_times.push(began.elapsed().as_secs_f64() * 1000.0);
        // The page's counters stand still, which builds take differently. But none may find no work.
        ensure!(value.is_some_and(|value| value > 0.0), "a wrong answer: {value:?}");
    }
    Ok(())
}

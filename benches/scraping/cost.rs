//! The CPU and memory that `serve` needs to scrape 1,000 vLLM pods, which this process plays: for `requests`, and for a goal.
//!
//! `BASELINE` names an earlier build, which is measured too.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{
    self, Keda,
    api::Api,
    process::{Process, command_of, free_address, own_binary},
    wire::ScaledObjectRef,
};

const WORKLOADS: usize = 100;
const PODS_EACH: usize = 10;
static SCRAPES: AtomicU64 = AtomicU64::new(0);

type Metadata = &'static [(&'static str, &'static str)];

pub async fn run() -> Result<()> {
    for metadata in [&[("metric", "requests"), ("targetValue", "10")][..], &[("ttft", "2s")]] {
        let (cores, mib) = measure(&own_binary(), metadata).await?;
        if let Ok(baseline) = std::env::var("BASELINE") {
            let (cores_before, mib_before) = measure(&baseline, metadata).await?;
            println!("{:.2} of the baseline's CPU, and {:.2} of its memory", cores / cores_before, mib / mib_before);
        }
    }
    Ok(())
}

/// All pods share it, and its counters move ten times a second.
fn page() -> Bytes {
    static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
    static LATEST: Mutex<(f64, Bytes)> = Mutex::new((-1.0, Bytes::new()));
    let (mut latest, seconds) = (LATEST.lock(), (BEGAN.elapsed().as_secs_f64() * 10.0).floor() / 10.0);
    if latest.0 != seconds {
        *latest = (seconds, support::page::vllm_page_after(3, seconds).into());
    }
    latest.1.clone()
}

async fn measure(binary: &str, metadata: Metadata) -> Result<(f64, f64)> {
    let object = |workload: usize| {
        let scaler_metadata = metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        ScaledObjectRef { name: format!("w{workload}"), namespace: "ml".into(), scaler_metadata }
    };
    let mut api = Api::default();
    for workload in 0..WORKLOADS {
        api.add_workload(&object(workload), PODS_EACH);
        for pod in 0..PODS_EACH {
            let name = format!("w{workload}-{pod}");
            let server = Router::new().fallback(async move || {
                SCRAPES.fetch_add(1, Relaxed);
                page()
            });
            let address = support::serve(&format!("127.1.{workload}.{}:0", pod + 1), server).await?;
            let pod = json!({
                "metadata": {"name": name, "uid": name, "namespace": "ml", "labels": {"app": object(workload).name}},
                "spec": {"containers": [{"ports": [{"containerPort": address.port()}]}]},
                "status": {"phase": "Running", "podIP": address.ip(), "conditions": [{"type": "Ready", "status": "True"}]},
            });
            api.add("pods", pod);
        }
    }
    let ((_api, kubeconfig), listen) = (api.start().await?, free_address()?);
    let mut command = command_of(binary, &["serve", "--listen", &listen]);
    let scaler = Process::start(command.env("KUBECONFIG", kubeconfig.path()))?;
    let keda = Keda::new(scaler.connect(&listen).await?);
    // Until a whole window has been seen, and the kept pages have reached their number.
    sleep(Duration::from_secs(35)).await;

    let (began, scrapes) = (Instant::now(), SCRAPES.load(Relaxed));
    // Each workload is asked about every 15 s, as by its HPA.
    let asking = async {
        for workload in (0..WORKLOADS).cycle().take(2 * WORKLOADS) {
            let value = support::value(&keda, &object(workload)).await?;
            // Builds differ in what they make of this load. But none may find no work, or pods that are stuck.
            ensure!(
                value.is_some_and(|value| value > 0.0 && value < 150.0 * PODS_EACH as f64),
                "a wrong answer: {value:?}"
            );
            sleep(Duration::from_secs(15) / WORKLOADS as u32).await;
        }
        Ok(())
    };
    let cores = scaler.cores_during(asking).await?;
    let rate = (SCRAPES.load(Relaxed) - scrapes) as f64 / began.elapsed().as_secs_f64();
    let mib = scaler.mib("VmHWM")?;
    println!("{metadata:?}: {rate:.0} scrapes a second of {} bytes each: {cores:.3} cores, {mib:.0} MiB", page().len());
    Ok((cores, mib))
}

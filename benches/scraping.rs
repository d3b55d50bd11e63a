//! The CPU and memory that `serve` needs to scrape 1,000 vLLM pods, which this process plays: for `requests`, and for a goal.
#![allow(clippy::print_stdout, clippy::disallowed_methods)]

mod support;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes};
use serde_json::json;
use support::{
    Keda,
    api::Api,
    process::{Process, free_address, gpu_scaler},
    wire::ScaledObjectRef,
};
use tokio::time::sleep;

const WORKLOADS: usize = 100;
const PODS_EACH: usize = 10;
static SCRAPES: AtomicU64 = AtomicU64::new(0);

type Metadata = &'static [(&'static str, &'static str)];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    // A busy pod whose counters stand still keeps its replica, so the goal's value is 100 for each.
    let (requests_cores, requests_mib) = measure(&[("metric", "requests"), ("targetValue", "10")], 30.0).await?;
    let (goal_cores, goal_mib) = measure(&[("ttft", "2s")], 1000.0).await?;
    println!(
        "a goal takes {:.2} times the CPU and {:.2} times the memory",
        goal_cores / requests_cores,
        goal_mib / requests_mib
    );
    Ok(())
}

async fn measure(metadata: Metadata, expected: f64) -> Result<(f64, f64)> {
    let object = |workload: usize| {
        let scaler_metadata = metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        ScaledObjectRef { name: format!("w{workload}"), namespace: "ml".into(), scaler_metadata }
    };
    let (page, mut api) = (Bytes::from(support::page::vllm_page(3)), Api::default());
    for workload in 0..WORKLOADS {
        api.add_workload(&object(workload), PODS_EACH);
        for pod in 0..PODS_EACH {
            let (page, name) = (page.clone(), format!("w{workload}-{pod}"));
            let server = Router::new().fallback(async move || {
                SCRAPES.fetch_add(1, Relaxed);
                page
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
    let mut command = gpu_scaler(&["serve", "--listen", &listen]);
    let scaler = Process::start(command.env("KUBECONFIG", kubeconfig.path()))?;
    let keda = Keda::new(scaler.connect(&listen).await?);
    // Until a whole window has been seen, and the kept pages have reached their number.
    sleep(Duration::from_secs(35)).await;

    let (began, scrapes) = (Instant::now(), SCRAPES.load(Relaxed));
    // Each workload is asked about every 15 s, as by its HPA.
    let asking = async {
        for workload in (0..WORKLOADS).cycle().take(2 * WORKLOADS) {
            let value = support::value(&keda, &object(workload)).await?;
            ensure!(value.is_some_and(|value| (value - expected).abs() < 0.01), "a wrong answer: {value:?}");
            sleep(Duration::from_secs(15) / WORKLOADS as u32).await;
        }
        Ok(())
    };
    let cores = scaler.cores_during(asking).await?;
    let rate = (SCRAPES.load(Relaxed) - scrapes) as f64 / began.elapsed().as_secs_f64();
    let mib = scaler.mib("VmHWM")?;
    println!("{metadata:?}: {rate:.0} scrapes a second of {} bytes each: {cores:.3} cores, {mib:.0} MiB", page.len());
    Ok((cores, mib))
}

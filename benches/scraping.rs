//! The CPU that `serve` needs to scrape 1,000 vLLM pods, which this process plays.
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

fn object(workload: usize) -> ScaledObjectRef {
    let scaler_metadata = [("metric".into(), "requests".into()), ("targetValue".into(), "10".into())].into();
    ScaledObjectRef { name: format!("w{workload}"), namespace: "ml".into(), scaler_metadata }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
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
            api.add("pods", &pod);
        }
    }
    let ((_api, kubeconfig), listen) = (api.start().await?, free_address()?);
    let scaler = Process::start(gpu_scaler(&["serve", "--listen", &listen]).env("KUBECONFIG", kubeconfig.path()))?;
    let keda = Keda::new(scaler.connect(&listen).await?);
    sleep(Duration::from_secs(10)).await;

    let (began, scrapes) = (Instant::now(), SCRAPES.load(Relaxed));
    // Each workload is asked about every 15 s, as by its HPA.
    let asking = async {
        for workload in (0..WORKLOADS).cycle().take(2 * WORKLOADS) {
            let value = support::value(&keda, &object(workload)).await?;
            ensure!(value == Some(30.0), "a wrong answer: {value:?}");
            sleep(Duration::from_secs(15) / WORKLOADS as u32).await;
        }
        Ok(())
    };
    let cores = scaler.cores_during(asking).await?;
    let rate = (SCRAPES.load(Relaxed) - scrapes) as f64 / began.elapsed().as_secs_f64();
    println!(
        "{rate:.0} scrapes a second of {} bytes each: {cores:.3} cores, {:.0} MiB",
        page.len(),
        scaler.mib("VmHWM")?
    );
    Ok(())
}

//! One scaler replica under a whole fleet. Every answer is checked, so a fast wrong one fails.
//!
//! `cargo bench --bench fleet` runs everything; numbers of nodes, or `node`, after `--` pick parts of it.
//! `cargo test --bench fleet` runs the smallest size as a test of correctness, and times nothing.
#![allow(clippy::print_stdout, clippy::disallowed_methods)]

mod agents;
mod calls;
mod model;
mod one_node;
#[path = "../support/mod.rs"]
mod support;

use std::{
    sync::{Arc, LazyLock, atomic::Ordering::SeqCst},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt, TryStreamExt, future::try_join_all, stream};
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{
    model::Fleet,
    support::{
        Keda,
        process::{Process, free_address, gpu_scaler},
    },
};

/// A minute of history has to fill before memory is steady.
const SETTLE: Duration = Duration::from_secs(30);
const MEASURED: Duration = Duration::from_secs(20);

/// A thread of their own, so that KEDA's calls and the API server's answers do not queue behind the agents' work.
static AGENTS: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if !std::env::args().any(|arg| arg == "--bench") {
        run(50, false).await?;
        println!("fleet: 1 passed, 0 failed");
        return Ok(());
    }
    let chosen: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for part in if chosen.is_empty() { ["node", "50", "500", "5000"].map(Into::into).into() } else { chosen } {
        match part.as_str() {
            "node" => one_node::run().await?,
            nodes => {
                run(
                    nodes
                        .parse()
                        .ok()
                        .filter(|nodes| (50..=10_000).contains(nodes))
                        .context("give 50 to 10000 nodes")?,
                    true,
                )
                .await?
            }
        }
    }
    Ok(())
}

async fn run(nodes: usize, timed: bool) -> Result<()> {
    let fleet = Arc::new(Fleet::new(nodes));
    let (api, kubeconfig) = fleet.api().start().await?;
    let (certificate, listen, ingest) = (agents::Certificate::new()?, free_address()?, free_address()?);
    let mut command =
        gpu_scaler(&["serve", "--listen", &listen, "--agent-listen", &ingest, "--agent-service-account=keda/agent"]);
    let scaler = Process::start(command.args(certificate.flags()).env("KUBECONFIG", kubeconfig.path()))?;
    let channel = scaler.connect(&listen).await?;
    let keda = Keda::new(channel.clone());

    // The agents all connect at once to a replica that knows nothing yet, and KEDA asks throughout.
    let (mut tasks, endpoint) = (JoinSet::new(), certificate.endpoint(&ingest)?);
    for node in 0..nodes {
        tasks.spawn_on(agents::run(endpoint.clone(), fleet.clone(), node), AGENTS.handle());
    }
    let warming = stream::iter(&fleet.workloads)
        .map(Ok)
        .try_for_each_concurrent(4, |workload| calls::until_right(&keda, workload));
    let slowest_spec = timeout(Duration::from_secs(60), calls::slowest_spec_during(&keda, warming))
        .await
        .context("it never got warm")??;
    let warm = scaler.started.elapsed();
    ensure!(api.reviews.load(SeqCst) == nodes, "{} TokenReviews for {nodes} tokens", api.reviews.load(SeqCst));
    ensure!(api.most_at_once.load(SeqCst) <= 16, "TokenReviews are not bounded");

    let streams = stream::iter(&fleet.workloads).map(|workload| calls::open_streams(keda.clone(), &workload.object));
    for following in streams.buffer_unordered(64).try_collect::<Vec<_>>().await? {
        tasks.spawn(following);
    }
    try_join_all(fleet.workloads.iter().take(20).map(|workload| calls::poll(&keda, workload))).await?;
    if !timed {
        return tasks.try_join_next().unwrap_or(Ok(Ok(())))?;
    }

    tasks.spawn(calls::poll_like_keda(keda.clone(), fleet.clone()));
    sleep(SETTLE).await;
    let cores = scaler.cores_during(sleep(MEASURED).map(Ok)).await?;
    let [value, health] = calls::latencies(&channel, &fleet.workloads).await?;
    let rates = calls::rates(&channel, &fleet.workloads[0]).await?;
    tasks.try_join_next().transpose()?.transpose()?;

    println!("{nodes} nodes, {} pods, {} objects", fleet.all_pods(), fleet.workloads.len());
    println!(
        "  cost        {cores:.3} cores; {:.0} MiB, and {:.0} at the peak",
        scaler.mib("VmRSS")?,
        scaler.mib("VmHWM")?
    );
    println!("  start       every value right after {warm:.1?}; slowest spec meanwhile {slowest_spec:.0?}");
    println!("  median ms   GetMetrics {:.3}, health {:.3}", value[0], health[0]);
    println!("  p99 ms      GetMetrics {:.3}, health {:.3}: {:.2} times", value[1], health[1], value[1] / health[1]);
    println!("  calls/s     GetMetrics {:.0}, health {:.0}: {:.2} times", rates[0], rates[1], rates[0] / rates[1]);
    Ok(())
}

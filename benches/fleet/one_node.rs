//! One node: the agent's cost, how soon a load is pushed, and how soon a scaler answers.
//!
//! PEER is an optional shell command for another external scaler, which gets the same stand-in and must listen at
//! $ADDRESS. Its GetMetrics is then compared with ours.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, time::sleep};

use crate::{
    agents::Certificate,
    calls::rate,
    model::GPUS,
    real_node::{PCIE_MS, RealNode, object},
    scaler::Scaler,
    support::{
        Keda,
        api::Api,
        process::{Process, free_address},
        quantile, value,
        wire::ScaledObjectRef,
    },
};

pub async fn run() -> Result<()> {
    let mut api = Api::default();
    let node = RealNode::add_to(&mut api).await?;
    let all = object("all", &[("podSelector", "app"), ("targetValue", "1000"), ("window", "1s")]);
    api.add_workload(&all, GPUS);
    let ((_api, kubeconfig), certificate) = (api.start().await?, Certificate::new()?);

    let (mut starts, mut replicas) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let scaler = Scaler::start(kubeconfig.path(), &certificate).await?;
        starts.push(scaler.process.started.elapsed().as_secs_f64() * 1000.0);
        replicas.truncate(1);
        replicas.push(scaler);
    }
    let agent = node.start_agent(&format!("{},{}", replicas[0].ingest, replicas[1].ingest), &certificate)?;
    let keda = Keda::new(replicas[0].channel.clone());

    println!("one node");
    let [median, slowest] = [0.5, 1.0].map(|share| quantile(&mut starts, share));
    println!("  first spec  median {median:.1} ms, slowest {slowest:.1} ms, of {}", starts.len());
    let percent = 100.0 * agent.cores_during(node.time_steps(&keda)).await?;
    let (resident, heap) = (agent.mib("VmRSS")?, agent.mib("RssAnon")?);
    println!("  agent       {percent:.2}% of a core; {resident:.1} MiB resident, {heap:.1} of them its own heap");

    match std::env::var("PEER") {
        Ok(peer) => compare_with(&peer, &node, &keda, &all).await,
        Err(_) => Ok(()),
    }
}

async fn compare_with(peer: &str, node: &RealNode, keda: &Keda, all: &ScaledObjectRef) -> Result<()> {
    let (address, mut shell) = (free_address()?, Command::new("sh"));
    let process =
        Process::start(shell.args(["-c", &format!("exec {peer}")]).env("ADDRESS", &address).envs(node.nvml()))?;
    let (other, any) = (Keda::new(process.connect(&address).await?), ScaledObjectRef::default());
    for pcie_ms in [PCIE_MS, 0] {
        node.play([50; GPUS], pcie_ms)?;
        sleep(Duration::from_secs(3)).await;
        let ours = rate(async || {
            ensure!(value(keda, all).await? == Some(400.0), "a wrong answer");
            Ok(())
        })
        .await?;
        let theirs = rate(async || value(&other, &any).await?.map(drop).context("the peer gave no value")).await?;
        println!(
            "  peer        with PCIe calls of {pcie_ms} ms: {ours:.0} calls/s against {theirs:.1}, {:.1} times",
            ours / theirs
        );
    }
    Ok(())
}

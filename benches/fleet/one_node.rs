//! The real agent on the stand-in NVML: its cost, how soon a load is pushed, and how soon a scaler answers.
//!
//! PEER is an optional shell command for another external scaler, which gets the same stand-in and must listen at
//! $ADDRESS. Its GetMetrics is then compared with ours.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::{process::Command, time::sleep};

use crate::{
    agents::Certificate,
    calls::rate,
    model::{self, GPUS},
    support::{
        Keda,
        api::{Api, token},
        process::{Process, free_address, gpu_scaler},
        quantile, value,
        wire::ScaledObjectRef,
    },
};

const STEPPING: Duration = Duration::from_secs(50);

fn play(folder: &Path, percents: [u32; GPUS], pcie_ms: u32) -> Result<()> {
    let line =
        |(gpu, percent)| format!("gpu GPU-{gpu} util={percent} pcie_ms={pcie_ms}\nproc {} sm={percent}\n", 100 + gpu);
    fs::write(folder.join("draft"), percents.into_iter().enumerate().map(line).collect::<String>())?;
    Ok(fs::rename(folder.join("draft"), folder.join("script"))?)
}

fn object(name: String, entries: &[(&str, &str)]) -> ScaledObjectRef {
    ScaledObjectRef {
        name,
        namespace: "ml".into(),
        scaler_metadata: entries.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect(),
    }
}

pub async fn run() -> Result<()> {
    let temporary = tempfile::TempDir::new()?;
    let (folder, source) = (temporary.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml/stand_in.c"));
    let compiled = Command::new("cc")
        .args(["-O2", "-shared", "-fPIC", source, "-o"])
        .arg(folder.join("libnvidia-ml.so.1"))
        .status()
        .await?;
    ensure!(compiled.success(), "the stand-in does not compile");
    let nvml = [("LD_LIBRARY_PATH", folder.to_owned()), ("STAND_IN_NVML", folder.join("script"))];
    play(folder, [0; GPUS], 20)?;
    fs::write(folder.join("token"), token("node"))?;

    // Each GPU's pod is a workload of its own, and all 8 are one more.
    let (mut api, all) = (Api::default(), object("all".into(), &[("podSelector", "app"), ("targetValue", "1000")]));
    let singles: Vec<_> =
        (0..GPUS).map(|gpu| object(format!("w{gpu}"), &[("window", "1s"), ("scaleToZero", "always")])).collect();
    api.add_workload(&all, GPUS);
    for (gpu, single) in singles.iter().enumerate() {
        api.add_workload(single, 1);
        api.add("pods", &model::pod_json(gpu, ["ml".into(), single.name.clone(), format!("w{gpu}-0")], "node"));
        fs::create_dir(folder.join((100 + gpu).to_string()))?;
        fs::write(
            folder.join(format!("{}/cgroup", 100 + gpu)),
            format!("0::/kubepods/pod{}/{}", model::uid(gpu), model::container_id(gpu)),
        )?;
    }
    let ((_api, kubeconfig), certificate) = (api.start().await?, Certificate::new()?);

    let (mut starts, mut replicas) = (Vec::new(), Vec::new());
    for _ in 0..21 {
        let (listen, ingest) = (free_address()?, free_address()?);
        let mut command = gpu_scaler(&[
            "serve",
            "--listen",
            &listen,
            "--agent-listen",
            &ingest,
            "--agent-service-account=keda/agent",
        ]);
        let scaler = Process::start(command.args(certificate.flags()).env("KUBECONFIG", kubeconfig.path()))?;
        let keda = Keda::new(scaler.connect(&listen).await?);
        starts.push(scaler.started.elapsed().as_secs_f64() * 1000.0);
        replicas.truncate(1);
        replicas.push((scaler, keda, ingest));
    }
    let mut command = gpu_scaler(&[
        "agent",
        "--server-name=gpu-scaler",
        "--scalers",
        &format!("{},{}", replicas[0].2, replicas[1].2),
    ]);
    let paths = [
        ("--ca-file", certificate.path()),
        ("--token-file", folder.join("token")),
        ("--kubelet-socket", folder.join("none")),
        ("--proc-root", folder.into()),
    ];
    let agent = Process::start(
        command.args(paths.map(|(flag, path)| format!("{flag}={}", path.display()))).envs(nvml.clone()),
    )?;
    let keda = &replicas[0].1;

    let (percents, delays) = (Mutex::new([0; GPUS]), Mutex::new(Vec::new()));
    let steps = singles.iter().enumerate().map(|(gpu, object)| {
        step(keda.clone(), object, &delays, {
            let percents = &percents;
            move |percent| {
                let mut percents = percents.lock();
                percents[gpu] = percent;
                play(folder, *percents, 20)
            }
        })
    });
    let cores = agent.cores_during(async { try_join_all(steps).await.map(drop) }).await?;
    let mut delays = delays.into_inner();
    println!("one node");
    println!(
        "  first spec  median {:.1} ms, slowest {:.1} ms, of {}",
        quantile(&mut starts, 0.5),
        quantile(&mut starts, 1.0),
        starts.len()
    );
    println!(
        "  step        median {:.2} s, p99 {:.2} s, of {}",
        quantile(&mut delays, 0.5),
        quantile(&mut delays, 0.99),
        delays.len()
    );
    println!(
        "  agent       {:.2}% of a core; {:.1} MiB resident, {:.1} of them its own heap",
        cores * 100.0,
        agent.mib("VmRSS")?,
        agent.mib("RssAnon")?
    );

    let Ok(peer) = std::env::var("PEER") else { return Ok(()) };
    let (address, all) =
        (free_address()?, object("all".into(), &[("podSelector", "app"), ("targetValue", "1000"), ("window", "1s")]));
    let process =
        Process::start(Command::new("sh").args(["-c", &format!("exec {peer}")]).env("ADDRESS", &address).envs(nvml))?;
    let (other, any) = (Keda::new(process.connect(&address).await?), ScaledObjectRef::default());
    for pcie_ms in [20, 0] {
        play(folder, [50; GPUS], pcie_ms)?;
        sleep(Duration::from_secs(3)).await;
        let ours = rate(async || {
            ensure!(value(keda, &all).await? == Some(400.0), "a wrong answer");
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

/// Raises one GPU's load again and again, each time at a chance point between two readings.
async fn step(
    mut keda: Keda,
    object: &ScaledObjectRef,
    delays: &Mutex<Vec<f64>>,
    set: impl Fn(u32) -> Result<()>,
) -> Result<()> {
    let (mut stream, began) = (keda.stream_is_active(object.clone()).await?.into_inner(), Instant::now());
    let mut wait_for = async |state: bool| {
        while stream.message().await?.context("the stream ended")?.result != state {}
        anyhow::Ok(())
    };
    while began.elapsed() < STEPPING {
        wait_for(false).await?;
        sleep(Duration::from_secs_f64(fastrand::f64())).await;
        let stepped = Instant::now();
        set(80)?;
        wait_for(true).await?;
        delays.lock().push(stepped.elapsed().as_secs_f64());
        set(0)?;
    }
    Ok(())
}

//! The real agent on the stand-in NVML, and how soon a step in its load is pushed.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{process::Command, time::sleep};

use crate::{
    agents::Certificate,
    model::GPUS,
    support::{
        Keda,
        api::{Api, token},
        pod::{self, Pod},
        process::{Process, gpu_scaler},
        quantile,
        wire::ScaledObjectRef,
    },
};

const STEPPING: Duration = Duration::from_secs(50);
/// As on real cards.
pub const PCIE_MS: u32 = 20;

/// Each GPU's pod is a workload of its own.
pub struct RealNode {
    folder: TempDir,
    objects: Vec<ScaledObjectRef>,
}

pub fn object(name: &str, entries: &[(&str, &str)]) -> ScaledObjectRef {
    let scaler_metadata = entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    ScaledObjectRef { name: name.into(), namespace: "ml".into(), scaler_metadata }
}

impl RealNode {
    pub async fn add_to(api: &mut Api) -> Result<Self> {
        let (folder, source) = (TempDir::new()?, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nvml/stand_in.c"));
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-shared", "-fPIC", source, "-o"]).arg(folder.path().join("libnvidia-ml.so.1"));
        ensure!(compiler.status().await?.success(), "the stand-in does not compile");

        let single = |gpu| object(&format!("w{gpu}"), &[("window", "1s"), ("scaleToZero", "always")]);
        let node = Self { folder, objects: (0..GPUS).map(single).collect() };
        node.play([0; GPUS], PCIE_MS)?;
        fs::write(node.path("token"), token("node"))?;
        for (gpu, object) in node.objects.iter().enumerate() {
            api.add_workload(object, 1);
            let (app, name, address) = (object.name.clone(), format!("w{gpu}-0"), "127.0.0.2:8000".parse()?);
            let pod = Pod { number: gpu, namespace: "ml".into(), app, name, node: "node".into(), address };
            api.add("pods", pod.to_json(1));
            let process = node.path(&(100 + gpu).to_string());
            fs::create_dir(&process)?;
            fs::write(process.join("cgroup"), format!("0::/kubepods/pod{}/{}", pod::uid(gpu), pod::container_id(gpu)))?;
        }
        Ok(node)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The environment that loads the stand-in.
    pub fn nvml(&self) -> [(&'static str, PathBuf); 2] {
        [("LD_LIBRARY_PATH", self.path("")), ("STAND_IN_NVML", self.path("script"))]
    }

    pub fn play(&self, percents: [u32; GPUS], pcie_ms: u32) -> Result<()> {
        let line = |(gpu, percent)| {
            format!("gpu GPU-{gpu} util={percent} pcie_ms={pcie_ms}\nproc {} sm={percent}\n", 100 + gpu)
        };
        fs::write(self.path("draft"), percents.into_iter().enumerate().map(line).collect::<String>())?;
        Ok(fs::rename(self.path("draft"), self.path("script"))?)
    }

    pub fn start_agent(&self, scalers: &str, certificate: &Certificate) -> Result<Process> {
        let mut command = gpu_scaler(&["agent", "--server-name=gpu-scaler", "--scalers", scalers]);
        let paths = [
            ("--ca-file", certificate.path()),
            ("--token-file", self.path("token")),
            ("--kubelet-socket", self.path("none")),
            ("--proc-root", self.path("")),
        ];
        Process::start(command.args(paths.map(|(flag, path)| format!("{flag}={}", path.display()))).envs(self.nvml()))
    }

    /// Raises each GPU's load again and again, at a chance point between two readings, and prints the delays.
    pub async fn time_steps(&self, keda: &Keda) -> Result<()> {
        let percents = Mutex::new([0; GPUS]);
        let steps = self.objects.iter().enumerate().map(|(gpu, object)| {
            let percents = &percents;
            step_delays(keda.clone(), object, move |percent| {
                let mut percents = percents.lock();
                percents[gpu] = percent;
                self.play(*percents, PCIE_MS)
            })
        });
        let mut delays = try_join_all(steps).await?.concat();
        let [median, p99] = [0.5, 0.99].map(|share| quantile(&mut delays, share));
        println!("  step        median {median:.2} s, p99 {p99:.2} s, of {}", delays.len());
        Ok(())
    }
}

async fn step_delays(mut keda: Keda, object: &ScaledObjectRef, set: impl Fn(u32) -> Result<()>) -> Result<Vec<f64>> {
    let mut stream = keda.stream_is_active(object.clone()).await?.into_inner();
    let mut wait_for = async |state: bool| {
        while stream.message().await?.context("the stream ended")?.result != state {}
        anyhow::Ok(())
    };
    let (began, mut delays) = (Instant::now(), Vec::new());
    while began.elapsed() < STEPPING {
        wait_for(false).await?;
        sleep(Duration::from_secs_f64(fastrand::f64())).await;
        let stepped = Instant::now();
        set(80)?;
        wait_for(true).await?;
        delays.push(stepped.elapsed().as_secs_f64());
        set(0)?;
    }
    Ok(delays)
}

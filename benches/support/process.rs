//! A process under measurement. Only its own CPU time and memory are counted.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::process::{Child, Command};
use tonic::transport::Channel;

use super::{Keda, wire::ScaledObjectRef};

pub struct Process {
    child: Child,
    pub started: Instant,
}

pub fn free_address() -> Result<String> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}

/// The one that Cargo has built, unless `GPU_SCALER` names another.
pub fn own_binary() -> String {
    std::env::var("GPU_SCALER").unwrap_or(env!("CARGO_BIN_EXE_gpu-scaler").into())
}

pub fn gpu_scaler(args: &[&str]) -> Command {
    command_of(&own_binary(), args)
}

pub fn command_of(binary: &str, args: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(args).env_clear().env("GPU_SCALER_LOG_LEVEL", "error");
    command.envs(["AGENT", "HTTP"].map(|port| (format!("GPU_SCALER_{port}_LISTEN"), "127.0.0.1:0")));
    command
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        Ok(Self { started: Instant::now(), child: command.kill_on_drop(true).spawn()? })
    }

    /// Returns as soon as the spec is answered.
    pub async fn connect(&self, address: &str) -> Result<Channel> {
        loop {
            if let Ok(channel) = Channel::from_shared(format!("http://{address}"))?.connect().await {
                Keda::new(channel.clone()).get_metric_spec(ScaledObjectRef::default()).await?;
                return Ok(channel);
            }
            ensure!(self.started.elapsed() < Duration::from_secs(20), "nothing listens at {address}");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.child.id().context("the process has ended")?))?)
    }

    /// The cores that it uses while `work` runs. The kernel counts in hundredths of a second.
    pub async fn cores_during(&self, work: impl Future<Output = Result<()>>) -> Result<f64> {
        let seconds = || {
            anyhow::Ok(
                self.read("stat")?
                    .split_whitespace()
                    .skip(13)
                    .take(2)
                    .map(str::parse::<f64>)
                    .sum::<Result<f64, _>>()?
                    / 100.0,
            )
        };
        let (began, before) = (Instant::now(), seconds()?);
        work.await?;
        Ok((seconds()? - before) / began.elapsed().as_secs_f64())
    }

    /// `field` is one of /proc's, such as `VmRSS`.
    pub fn mib(&self, field: &str) -> Result<f64> {
        let status = self.read("status")?;
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(kib.context("no such field")?.parse::<f64>()? / 1024.0)
    }
}

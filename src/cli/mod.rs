//! Arguments and terminal output.

mod demo;
mod gpus;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::app::{self, options};

/// A KEDA external scaler for GPU workloads.
#[derive(Parser)]
#[command(name = "gpu-scaler", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// error, warn, info or debug, which logs every decision with its reasons
    #[arg(long, env = "GPU_SCALER_LOG_LEVEL", value_name = "LEVEL", global = true, help_heading = "Logging")]
    log_level: Option<LevelFilter>,
}

#[derive(Subcommand)]
enum Command {
    /// Answer KEDA for a whole cluster, from its agents' readings
    Serve(Box<app::serve::Options>),
    /// Read one node's GPUs, and stream them to every scaler replica
    Agent(app::agent::Options),
    /// Read GPUs and answer KEDA in one process, beside a workload or on one machine
    Sidecar(app::sidecar::Options),
    /// Watch the scaler work on simulated GPUs; needs no GPU and no cluster
    Demo(options::Ports),
    /// Print what NVML reads from each GPU here, to hold beside nvidia-smi
    Gpus(options::NvmlLibrary),
}

/// Runs the command line of the `gpu-scaler` binary.
pub fn run() -> ExitCode {
    // It fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = Cli::parse();
    let usual = match cli.command {
        Command::Demo(_) => LevelFilter::WARN,
        Command::Gpus(_) => LevelFilter::ERROR,
        _ => LevelFilter::INFO,
    };
    start_logging(cli.log_level.unwrap_or(usual));

    match execute(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<()> {
    // GPU nodes have hundreds of cores, and each worker thread costs memory.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(options) => app::serve::run(*options).await,
            Command::Agent(options) => app::agent::run(options).await,
            Command::Sidecar(options) => app::sidecar::run(options).await,
            Command::Demo(ports) => app::demo::run(ports, demo::show).await,
            Command::Gpus(library) => gpus::run(library).await,
        }
    });
    // A blocked DNS lookup or file read must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Libraries stay at warnings, because their debug output can hold tokens and metadata.
fn start_logging(level: LevelFilter) {
    let filter = Targets::new().with_default(level.min(LevelFilter::WARN)).with_targets([
        ("gpu_scaler", level),
        ("tower_http::trace", level),
        ("kube_client", LevelFilter::OFF),
    ]);
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(colour).with_target(false);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_has_its_environment_twin() {
        Cli::command().debug_assert();
        let cli = Cli::command();
        for flag in cli.get_subcommands().chain([&cli]).flat_map(clap::Command::get_arguments) {
            let twin = format!("GPU_SCALER_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(twin.as_str()));
        }
    }
}

//! Arguments and terminal output.

mod demo;
mod doctor;
mod explain;
mod goal;
mod gpus;
mod history;
mod preview;
mod progress;
mod screen;
mod simulate;
mod top;

use std::{io, io::Write, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{app, app::options};

/// A KEDA external scaler for GPU workloads.
#[derive(Parser)]
#[command(name = "gpu-scaler", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// error, warn, info or debug, which logs every decision with its reasons
    #[arg(long, env = "GPU_SCALER_LOG_LEVEL", value_name = "LEVEL", global = true, help_heading = "Logging")]
    log_level: Option<LevelFilter>,
    /// The form of the log
    #[arg(
        long,
        env = "GPU_SCALER_LOG_FORMAT",
        value_name = "FORM",
        default_value = "text",
        global = true,
        help_heading = "Logging"
    )]
    log_format: screen::Format,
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
    /// Show what a latency goal would have saved on a workload; it changes nothing
    Preview(Box<preview::Options>),
    /// Show why one ScaledObject has the replicas that it has
    Explain(explain::Options),
    /// Check KEDA, the scaler and ScaledObjects, in a cluster or in files; it changes nothing
    Doctor(doctor::Options),
    /// Show workloads, pods and GPUs
    Top(top::Options),
    /// Try a ScaledObject against a load in virtual time; needs no GPU and no cluster
    Simulate(Box<simulate::Options>),
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command line of the `gpu-scaler` binary.
pub fn run() -> ExitCode {
    // It fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let as_plugin =
        std::env::args_os().next().is_some_and(|program| program.to_string_lossy().ends_with("kubectl-gpu_scaler"));
    let command = Cli::command().bin_name(if as_plugin { "kubectl gpu-scaler" } else { "gpu-scaler" });
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    let usual = match cli.command {
        Command::Demo(_) => LevelFilter::WARN,
        Command::Serve(_) | Command::Agent(_) | Command::Sidecar(_) => LevelFilter::INFO,
        _ => LevelFilter::ERROR,
    };
    start_logging(cli.log_level.unwrap_or(usual), cli.log_format);

    match execute(cli.command) {
        Ok(code) => code,
        Err(error) if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", crate::model::text::printable(&format!("{error:#}"), 2000));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    // GPU nodes have hundreds of cores, and each worker thread costs memory.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let outcome = match command {
            Command::Serve(options) => app::serve::run(*options).await,
            Command::Agent(options) => app::agent::run(options).await,
            Command::Sidecar(options) => app::sidecar::run(options).await,
            Command::Demo(ports) => app::demo::run(ports, demo::show).await,
            Command::Gpus(library) => gpus::run(library).await,
            Command::Preview(options) => preview::run(*options).await,
            Command::Explain(options) => explain::run(options).await,
            Command::Doctor(options) => return doctor::run(options).await,
            Command::Top(options) => top::run(options).await,
            Command::Simulate(options) => simulate::run(*options),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "gpu-scaler", &mut script);
                io::stdout().write_all(&script).map_err(Into::into)
            }
        };
        outcome.map(|()| ExitCode::SUCCESS)
    });
    // A blocked DNS lookup or file read must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Libraries stay at warnings, because their debug output can hold tokens and metadata.
fn start_logging(level: LevelFilter, format: screen::Format) {
    let filter = Targets::new().with_default(level.min(LevelFilter::WARN)).with_targets([
        ("gpu_scaler", level),
        ("tower_http::trace", level),
        ("kube_client", LevelFilter::OFF),
    ]);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        screen::Format::Text => lines.with_ansi(screen::wants_colour(&io::stderr())).boxed(),
        screen::Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_its_environment_twin() {
        Cli::command().debug_assert();
        let cli = Cli::command();
        for flag in cli
            .get_subcommands()
            .chain([&cli])
            .flat_map(clap::Command::get_arguments)
            .filter(|arg| !arg.is_positional())
        {
            let twin = format!("GPU_SCALER_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(twin.as_str()));
        }
    }
}

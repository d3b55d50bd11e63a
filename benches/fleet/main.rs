//! One scaler replica under a whole fleet. Every answer is checked, so a fast wrong one fails.
//!
//! `cargo bench --bench fleet` runs everything. After `--`, `node`, `500` or `500+goals` pick parts of it.
//! BASELINE names a binary of release 0.1.0, which then runs each size without goals too, for comparison.
//! `cargo test --bench fleet` runs the smallest size as a test of correctness, and times nothing.
#![allow(clippy::print_stdout, clippy::disallowed_methods)]

mod agents;
mod calls;
mod model;
mod one_node;
mod real_node;
mod scaler;
#[path = "../support/mod.rs"]
mod support;
mod trial;

use std::time::Duration;

use anyhow::{Context, Result};

use self::{model::Fleet, support::process::Program, trial::Trial};

/// How often the real agents of each build ping.
const PING_PERIOD: Duration = Duration::from_secs(5);
const BASELINE_PING_PERIOD: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if !std::env::args().any(|arg| arg == "--bench") {
        Trial::start(Program::this_build(), Fleet::start(50, true).await?, PING_PERIOD).await?.check()?;
        println!("fleet: 1 passed, 0 failed");
        return Ok(());
    }
    let chosen: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let all = ["node", "50", "500", "5000", "5000+goals"].map(String::from);
    for part in if chosen.is_empty() { &all[..] } else { &chosen } {
        match part.strip_suffix("+goals") {
            _ if part == "node" => one_node::run().await?,
            Some(nodes) => run(nodes, true).await?,
            None => run(part, false).await?,
        }
    }
    Ok(())
}

async fn run(nodes: &str, with_goals: bool) -> Result<()> {
    let nodes = nodes.parse().ok().filter(|nodes| (50..10_000).contains(nodes)).context("give 50 to 9999 nodes")?;
    let fleet = Fleet::start(nodes, with_goals).await?;
    let (pods, objects, scraped) = (fleet.all_pods(), fleet.workloads.len(), fleet.scraped_pods().count());
    println!(
        "{nodes} nodes, {pods} pods of {} bytes, {objects} objects, {scraped} scraped",
        fleet.pod(0).to_json(1).len()
    );
    let ours = Trial::start(Program::this_build(), fleet.clone(), PING_PERIOD).await?.measure().await?;

    let Some(baseline) = std::env::var_os("BASELINE").filter(|_| !with_goals) else { return Ok(()) };
    println!("the baseline");
    let theirs = Trial::start(Program(baseline.into()), fleet, BASELINE_PING_PERIOD).await?.measure().await?;
    let (cpu, memory) = (ours.cores / theirs.cores, ours.mib / theirs.mib);
    println!("this build takes {cpu:.2} times the baseline's CPU and {memory:.2} times its memory");
    Ok(())
}

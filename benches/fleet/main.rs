//! One scaler replica under a whole fleet. Every answer is checked, so a fast wrong one fails.
//!
//! `cargo bench --bench fleet` runs everything. After `--`, `node`, `500` or `500+goals` pick parts of it.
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

use anyhow::{Context, Result};

use self::{model::Fleet, trial::Trial};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if !std::env::args().any(|arg| arg == "--bench") {
        Trial::start(Fleet::start(50, true).await?).await?.check()?;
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
    Trial::start(fleet).await?.measure().await
}

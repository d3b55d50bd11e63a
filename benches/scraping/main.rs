//! `serve` beside pods that this process plays.
//!
//! `cargo bench --bench scraping` runs everything. After `--`, `cost` or `tenants` picks a part, and the name of a
//! neighbour, such as `large-pages`, picks that one of `tenants`. `GPU_SCALER` names another build to measure.
#![allow(clippy::print_stdout, clippy::disallowed_methods)]

mod cost;
mod neighbours;
#[path = "../support/mod.rs"]
mod support;
mod tenants;

use anyhow::{Context, Result};

use self::neighbours::NEIGHBOURS;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let chosen: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let (mut with_cost, mut neighbours) = (chosen.is_empty(), Vec::new());
    for part in &chosen {
        match part.as_str() {
            "cost" => with_cost = true,
            "tenants" => neighbours.extend(&NEIGHBOURS),
            name => neighbours.push(NEIGHBOURS.iter().find(|own| own.name == name).with_context(|| {
                format!("give cost, tenants, or one of {}", NEIGHBOURS.each_ref().map(|own| own.name).join(", "))
            })?),
        }
    }
    if with_cost {
        cost::run().await?;
    }
    match chosen.is_empty() {
        true => tenants::run(NEIGHBOURS.iter().collect()).await,
        false if neighbours.is_empty() => Ok(()),
        false => tenants::run(neighbours).await,
    }
}

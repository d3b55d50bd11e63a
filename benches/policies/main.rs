//! Our triggers against KEDA's Prometheus trigger, in the simulator. Its source is compiled in.
//!
//! `cargo bench --bench policies -- TRACE.csv...` prints the tables of docs/forecast.md, and draws its picture.
//! It takes whatever `simulate --load` takes.
#![allow(clippy::print_stdout)]

mod contenders;
mod frontier;
#[allow(dead_code, unused_imports)]
#[path = "../../src/lib.rs"]
mod library;
mod report;
mod trial;

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use rayon::prelude::*;

use self::{
    contenders::CONTENDERS,
    frontier::Frontier,
    library::*,
    simulation::load::{Shape, table},
    trial::Trial,
};

const FLEETS: [u32; 2] = [5, 50];
const START_UPS: [u64; 3] = [30, 120, 300];

struct Row {
    name: String,
    /// For each contender, with the setting that was best on the first half.
    held_out: Vec<Frontier>,
    /// For each contender, with its usual window and no `behavior`.
    untuned: Vec<Frontier>,
    /// Every setting of every baseline, on the second half itself.
    hindsight: Frontier,
    fixed: Frontier,
}

fn main() -> Result<()> {
    let loads: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    if loads.is_empty() {
        println!("policies: name the loads to compare on, after --");
        return Ok(());
    }
    let mut rows = Vec::new();
    for load in &loads {
        let pattern = match Shape::parse(load) {
            Some(shape) => shape?.pattern(Some(Duration::from_secs(7200)))?,
            None => table::read(&self::core::text::decode(&fs::read(load).with_context(|| load.clone())?)?)?.0,
        };
        let name = load.trim_end_matches(".csv").rsplit(['/', '-']).next().unwrap_or(load);
        for fleet in FLEETS {
            let mut trial = Trial::new(&pattern, fleet, 1)?;
            let fixed = trial.fixed()?;
            for start_up in START_UPS {
                trial.model.start_up = Duration::from_secs(start_up);
                let name = format!("{name}, {fleet}, {}", humantime::format_duration(trial.model.start_up));
                eprintln!("{name}");
                rows.push(compare(name, &trial, fixed.clone())?);
            }
        }
    }
    report::print_tables(&rows);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("policies.svg");
    fs::write(&path, report::picture(&rows)?)?;
    println!("\n{}", path.display());
    Ok(())
}

fn compare(name: String, trial: &Trial, fixed: Frontier) -> Result<Row> {
    let (mut chosen, mut usual, mut baselines) = (Vec::new(), Vec::new(), Vec::new());
    for (_, kind) in CONTENDERS {
        let settings = trial.settings(kind)?;
        chosen.push(trial.tune(&settings).context("no settings")?.1);
        usual.extend(settings.first().cloned());
        baselines.extend(settings.into_iter().filter(|_| kind.is_baseline()));
    }
    let hindsight: Vec<_> = baselines.par_iter().flat_map(|setting| trial.report(setting).0).collect();
    let [held_out, untuned] = [chosen, usual].map(|all| all.par_iter().map(|setting| trial.report(setting)).collect());
    Ok(Row { name, held_out, untuned, hindsight: hindsight.into_iter().collect(), fixed })
}

//! Scaling quality: a latency goal against a tuned trigger on the arrival rate, on real traces. docs/explanation/quality.md has the method.
#![allow(clippy::print_stdout)]

mod baseline;
mod cases;
#[allow(dead_code, unused_imports)]
#[path = "../../src/lib.rs"]
mod library;
mod report;
mod trial;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use rayon::prelude::*;

use self::{
    cases::{Case, Trace},
    library::*,
    report::Row,
    simulation::load::file,
    trial::Trial,
};

#[derive(Parser)]
struct Options {
    /// Files of request rates, each of at least three days
    #[arg(required = true)]
    traces: Vec<String>,
    /// One more, which is reported on its own
    #[arg(long)]
    held_out: Option<String>,
    /// Two files of token counts: the usual sizes, and those that the changing cases switch to
    #[arg(long, num_args = 2, required = true)]
    sizes: Vec<String>,
    /// The constants were chosen on seed 1
    #[arg(long, default_value_t = 2)]
    seed: u64,
    /// Play the goal alone, to try a change quickly
    #[arg(long)]
    goal_only: bool,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    if std::env::args().skip(1).all(|argument| argument == "--bench") {
        println!("quality: skipped, since no traces were given; docs/explanation/quality.md has the command");
        return Ok(());
    }
    let options = Options::parse();
    let paths = options.traces.iter().chain(&options.held_out);
    let traces: Vec<Trace> =
        paths.map(|path| Trace::read(path).with_context(|| path.clone())).collect::<Result<_>>()?;
    let read_sizes =
        |path: &String| Ok(file::read_sizes(&std::fs::read_to_string(path)?).with_context(|| path.clone())?.0);
    let mixes: Vec<_> = options.sizes.iter().map(read_sizes).collect::<Result<_>>()?;
    let cases = cases::all(&traces, &mixes.try_into().map_err(|_| anyhow!("give --sizes once"))?);

    let held_out = traces.get(options.traces.len());
    let play = |case: &Case<'_>| {
        let trial = Trial::new(case, options.seed)?;
        let arrival_rate = (!options.goal_only).then(|| trial.tuned_arrival_rate()).flatten();
        let is_held_out = held_out.is_some_and(|held_out| std::ptr::eq(held_out, case.trace));
        eprintln!("played {}", case.name());
        Ok(Row {
            case: case.name(),
            is_held_out,
            has_steady_sizes: case.mixes.len() == 1,
            goal: trial.goal()?,
            arrival_rate,
        })
    };
    let rows: Vec<Row> = cases.par_iter().with_max_len(1).map(play).collect::<Result<_>>()?;
    report::print(&rows);
    Ok(())
}

//! The cases: each trace on each of six set-ups.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};

use crate::simulation::{
    Model,
    engines::{batching::BatchingModel, timings::Timings},
    fleet::Balancer,
    load::{Load, Pattern, SizeMix, Tokens, file},
};

const DAY: f64 = 86_400.0;
const START_UP_MINUTES: [u64; 3] = [1, 3, 10];
/// A fleet's size is what this quantile of the trace's rates would fill.
const SIZING_QUANTILE: f64 = 0.9;
pub const TTFT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Sizes {
    Usual,
    /// Two fifths of the time has the other file's.
    Changing,
    Reasoning,
}

#[derive(Clone, Copy)]
pub struct SetUp {
    timings: Timings,
    pub batch_limit: u32,
    fleet: u32,
    balancer: Balancer,
    sizes: Sizes,
}

const SET_UPS: [SetUp; 6] = [
    SetUp { timings: Timings::Mock, batch_limit: 32, fleet: 5, balancer: Balancer::LeastLoaded, sizes: Sizes::Usual },
    SetUp { timings: Timings::Mock, batch_limit: 32, fleet: 20, balancer: Balancer::RoundRobin, sizes: Sizes::Usual },
    SetUp { timings: Timings::Mock, batch_limit: 128, fleet: 10, balancer: Balancer::Random, sizes: Sizes::Changing },
    SetUp { timings: Timings::Moe, batch_limit: 256, fleet: 5, balancer: Balancer::Random, sizes: Sizes::Usual },
    SetUp { timings: Timings::Dense, batch_limit: 1024, fleet: 4, balancer: Balancer::RoundRobin, sizes: Sizes::Usual },
    SetUp {
        timings: Timings::Dense,
        batch_limit: 1024,
        fleet: 8,
        balancer: Balancer::LeastLoaded,
        sizes: Sizes::Reasoning,
    },
];

pub struct Trace {
    pub name: String,
    /// Requests a second for each minute of two days, from the trace's second day on.
    rates: Vec<f64>,
}

pub struct Case<'a> {
    pub trace: &'a Trace,
    pub set_up: SetUp,
    pub start_up: Duration,
    pub percentile: f64,
    /// Each lasts for an equal part of the run.
    pub mixes: Vec<SizeMix>,
}

impl Trace {
    pub fn read(path: &str) -> Result<Self> {
        let Pattern::Rates { each, end } = file::read(&std::fs::read_to_string(path)?, None)?.pattern else {
            bail!("it has no rates")
        };
        anyhow::ensure!(end >= 3.0 * DAY, "it is shorter than three days");
        // A rate is the mean of its step, so a straight line joins the middles of the steps.
        let half_step = (each[1].0 - each[0].0) / 2.0;
        let rate_at = |second: f64| {
            let next = each.partition_point(|(start, _)| start + half_step <= second).clamp(1, each.len() - 1);
            let ((from, before), (until, after)) = (each[next - 1], each[next]);
            before + (after - before) * ((second - half_step - from) / (until - from)).clamp(0.0, 1.0)
        };
        let name = Path::new(path).file_stem().context("it has no name")?.to_string_lossy().into();
        Ok(Self { name, rates: (0..2 * 1440).map(|minute| rate_at(DAY + f64::from(minute) * 60.0 + 30.0)).collect() })
    }
}

/// Start-up times and percentiles take turns, so that each meets every trace and set-up.
pub fn all<'a>(traces: &'a [Trace], [usual, other]: &[SizeMix; 2]) -> Vec<Case<'a>> {
    let (mut cases, reasoning) = (Vec::new(), SizeMix::Around(Tokens { input: 250, output: 1500 }));
    for (trace_number, trace) in traces.iter().enumerate() {
        for (number, set_up) in SET_UPS.into_iter().enumerate() {
            let mixes = match set_up.sizes {
                Sizes::Usual => vec![usual],
                Sizes::Changing => vec![usual, other, usual, usual, other],
                Sizes::Reasoning => vec![&reasoning],
            };
            cases.push(Case {
                trace,
                set_up,
                start_up: Duration::from_secs(START_UP_MINUTES[(trace_number + number) % 3] * 60),
                percentile: if (trace_number + number) % 2 == 1 { 99.0 } else { 95.0 },
                mixes: mixes.into_iter().cloned().collect(),
            });
        }
    }
    cases
}

fn mean_tokens(mix: &SizeMix) -> Tokens {
    match mix {
        SizeMix::Around(tokens) => *tokens,
        SizeMix::Sampled(all) => {
            let mean = |part: fn(&Tokens) -> u32| {
                (all.iter().map(|tokens| u64::from(part(tokens))).sum::<u64>() / all.len() as u64) as u32
            };
            Tokens { input: mean(|tokens| tokens.input), output: mean(|tokens| tokens.output) }
        }
    }
}

impl Case<'_> {
    pub fn name(&self) -> String {
        let SetUp { timings, batch_limit, fleet, balancer, sizes } = self.set_up;
        let sizes = ["", ", changing sizes", ", reasoning"][sizes as usize];
        let balancer = ["least loaded", "round robin", "random"][balancer as usize];
        let (engine, minutes) = (format!("{timings:?}").to_lowercase(), self.start_up.as_secs() / 60);
        format!(
            "{}, {fleet} {engine} of {batch_limit}, {balancer}{sizes}, {minutes} min, p{}",
            self.trace.name, self.percentile
        )
    }

    /// What a load test of one replica would find for the usual sizes, in requests a second.
    pub fn capacity(&self) -> f64 {
        BatchingModel::new(self.set_up.timings).capacity(mean_tokens(&self.mixes[0]), self.set_up.batch_limit)
    }

    fn scale(&self) -> f64 {
        let mut rates = self.trace.rates.clone();
        rates.sort_by(f64::total_cmp);
        f64::from(self.set_up.fleet) * self.capacity() / rates[(rates.len() as f64 * SIZING_QUANTILE) as usize]
    }

    /// The replicas that the busiest minute would fill.
    pub fn peak_replicas(&self) -> f64 {
        self.trace.rates.iter().copied().fold(0.0, f64::max) * self.scale() / self.capacity()
    }

    pub fn build(&self, seed: u64) -> Result<(Load, Model)> {
        let each = self.trace.rates.iter().enumerate().map(|(minute, rate)| (minute as f64 * 60.0, *rate)).collect();
        let mut load = Pattern::Rates { each, end: 2.0 * DAY }.play(self.scale(), None, seed)?;
        load.draw_sizes(&self.mixes, seed);
        let replicas = Model::with_batching(BatchingModel::new(self.set_up.timings), self.set_up.batch_limit, &load);
        Ok((
            load,
            Model { start_up: self.start_up, latency_goal: TTFT, balancer: self.set_up.balancer, seed, ..replicas },
        ))
    }
}

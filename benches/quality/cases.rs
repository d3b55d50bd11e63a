//! The cases: each trace at two sizes and three start-up times.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};

use crate::simulation::{
    Model,
    engines::batching::BatchingModel,
    load::{Load, Pattern, SizeMix, Tokens, file},
};

const DAY: f64 = 86_400.0;
const FLEETS: [u32; 2] = [5, 30];
const START_UP_MINUTES: [u64; 3] = [1, 3, 10];
/// A fleet's size is what this quantile of the trace's rates would fill.
const SIZING_QUANTILE: f64 = 0.9;
pub const MAX_BATCH: u32 = 32;
const SPEED: f64 = 0.25;
pub const TTFT: Duration = Duration::from_secs(2);

pub struct Trace {
    pub name: String,
    /// Requests a second for each minute of two days, from the trace's second day on.
    rates: Vec<f64>,
}

pub struct Case<'a> {
    pub trace: &'a Trace,
    pub fleet: u32,
    pub start_up: Duration,
    pub percentile: f64,
    /// Each lasts for an equal part of the run.
    pub mixes: Vec<SizeMix>,
}

impl Trace {
    pub fn read(path: &str) -> Result<Self> {
        let (Pattern::Rates { each, end }, _) = file::read(&std::fs::read_to_string(path)?)? else {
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

/// Percentiles and sizes take turns, so that each meets every trace, fleet and start-up time.
pub fn all<'a>(traces: &'a [Trace], [usual, other]: &[SizeMix; 2]) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for (trace_number, trace) in traces.iter().enumerate() {
        for (fleet_number, fleet) in FLEETS.into_iter().enumerate() {
            for (start_up_number, minutes) in START_UP_MINUTES.into_iter().enumerate() {
                let is_strict = (trace_number + fleet_number + start_up_number) % 2 == 1;
                let sizes_change = (trace_number / 2 + start_up_number) % 2 == 1;
                let mixes = if sizes_change { vec![usual, other, usual, usual, other] } else { vec![usual] };
                cases.push(Case {
                    trace,
                    fleet,
                    start_up: Duration::from_secs(minutes * 60),
                    percentile: if is_strict { 99.0 } else { 95.0 },
                    mixes: mixes.into_iter().cloned().collect(),
                });
            }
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
        let sizes = if self.mixes.len() > 1 { "changing" } else { "steady" };
        format!(
            "{}, {} replicas, {} min, p{}, {sizes}",
            self.trace.name,
            self.fleet,
            self.start_up.as_secs() / 60,
            self.percentile
        )
    }

    fn batching() -> BatchingModel {
        BatchingModel::new(vec![SPEED], BatchingModel::DEFAULT_KV_CACHE_TOKENS)
    }

    /// What a load test of one replica would find for the usual sizes, in requests a second.
    pub fn capacity(&self) -> f64 {
        Self::batching().capacity(mean_tokens(&self.mixes[0]), MAX_BATCH)
    }

    fn scale(&self) -> f64 {
        let mut rates = self.trace.rates.clone();
        rates.sort_by(f64::total_cmp);
        f64::from(self.fleet) * self.capacity() / rates[(rates.len() as f64 * SIZING_QUANTILE) as usize]
    }

    /// The replicas that the busiest minute would fill.
    pub fn peak_replicas(&self) -> f64 {
        self.trace.rates.iter().copied().fold(0.0, f64::max) * self.scale() / self.capacity()
    }

    pub fn build(&self, seed: u64) -> Result<(Load, Model)> {
        let each = self.trace.rates.iter().enumerate().map(|(minute, rate)| (minute as f64 * 60.0, *rate)).collect();
        let mut load = Pattern::Rates { each, end: 2.0 * DAY }.play(self.scale(), None, seed)?;
        load.draw_sizes(&self.mixes, seed);
        let replicas = Model::with_batching(Self::batching(), MAX_BATCH, &load);
        Ok((load, Model { start_up: self.start_up, latency_goal: TTFT, seed, ..replicas }))
    }
}

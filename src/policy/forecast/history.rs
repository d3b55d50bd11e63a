//! What was asked of a workload over the last five minutes, as far as its readings tell.

use std::time::Duration;

use super::mean;
use crate::model::{
    observation::{Observation, ObservedPod, Queue, Samples},
    time::MAX_WINDOW,
    window,
};

/// Longer than most requests, so that the noise of one block says little about the next.
const SHORTEST_BLOCK: usize = 15;
/// For an engine that does not count its requests.
const DEFAULT_SERVICE_SECONDS: f64 = 10.0;
const STANDING_SECONDS: usize = 60;

pub struct DemandHistory {
    /// For each block, latest first.
    pub demand: Vec<f64>,
    pub block: Duration,
    /// The requests now, without the excess.
    pub carried: f64,
    pub excess: f64,
    /// The least that the excess has been in the last minute.
    pub standing: f64,
    /// How long a request is carried.
    pub service_seconds: f64,
}

impl DemandHistory {
    pub fn of(observation: &Observation) -> Option<Self> {
        static NONE: Samples = Vec::new();
        let queues = |part: fn(&Queue) -> &Samples| {
            let any = observation.pods.iter().any(|pod| pod.readings.queue.is_some());
            if any { totals(observation, |pod| pod.readings.queue.as_deref().map_or(&NONE, part)) } else { Vec::new() }
        };
        let all = totals(observation, |pod| &pod.readings.samples);
        let (mut excess, finishing) = (queues(|queue| &queue.excess), queues(|queue| &queue.finishing));
        excess.resize(all.len(), 0.0);
        let carried: Vec<_> = all.iter().zip(&excess).map(|(all, excess)| (all - excess).max(0.0)).collect();

        // Little's law: 80 carried and 10 finished a second means 8 s each. An excess that grows by 2 a second
        // then stands for 16 more that would be carried.
        let measured = || mean(&carried) / mean(&finishing).max(0.001);
        let service_seconds = if finishing.is_empty() { DEFAULT_SERVICE_SECONDS } else { measured() };
        // A sample stays fresh for two scrapes, and every block should have one.
        let scrape = observation.pods.iter().map(|pod| pod.readings.fresh.as_secs() as usize / 2).max()?;
        let seconds = (scrape / SHORTEST_BLOCK).max(1) * SHORTEST_BLOCK;
        let demand = |(number, block): (usize, &[f64])| {
            let (end, start) = (number * seconds, (number * seconds + seconds).min(excess.len() - 1));
            let growth = (excess[end] - excess[start]) / block.len() as f64 * service_seconds;
            // A sudden flood is over before a replica could help.
            mean(block) + growth.clamp(-mean(block), mean(block))
        };
        Some(Self {
            demand: carried.chunks(seconds).take((all.len() / seconds).max(1)).enumerate().map(demand).collect(),
            block: Duration::from_secs(seconds as u64),
            carried: *carried.first()?,
            excess: *excess.first()?,
            standing: excess.iter().copied().take(STANDING_SECONDS).reduce(f64::min)?,
            service_seconds,
        })
    }
}

/// The workload's total for each second, latest first, back to the first that is known. A straight line bridges a gap.
fn totals(observation: &Observation, samples: impl Fn(&ObservedPod) -> &Samples) -> Vec<f64> {
    let summary = window::summarize_by(&observation.pods, samples, observation.now, MAX_WINDOW, None);
    let mut totals: Vec<f64> = Vec::new();
    for (ago, total) in summary.totals.iter().enumerate().filter_map(|(ago, total)| Some((ago, (*total)?.to_f64()))) {
        let (later, steps) = (totals.last().copied().unwrap_or(total), ago + 1 - totals.len());
        totals.extend((0..steps).rev().map(|left| total + (later - total) * left as f64 / steps as f64));
    }
    totals
}

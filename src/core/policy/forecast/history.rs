//! What was asked of a workload over the last five minutes, as far as its readings tell.

use std::time::Duration;

use super::mean;
use crate::core::{
    observation::{Observation, Phase, PodSeries, Queue, Samples},
    time::{LONGEST_WINDOW, STEP},
    units::Milli,
    window,
};

/// Longer than most requests, so that the noise of one block says little about the next.
pub const BLOCK: Duration = Duration::from_secs(15);
const STEPS: usize = (BLOCK.as_secs() / STEP.as_secs()) as usize;

#[derive(Default)]
pub struct History {
    /// For each block, latest first.
    pub demand: Vec<f64>,
    /// Now.
    pub waiting: f64,
    /// The part of the queue that has stood for all five minutes with no new replica. That much is lasting demand.
    pub standing: f64,
    /// How long a request runs.
    pub service_seconds: f64,
}

impl History {
    pub fn of(seen: &Observation) -> Option<Self> {
        static NONE: Samples = Vec::new();
        let queues = |part: fn(&Queue) -> &Samples| {
            let any = seen.pods.iter().any(|pod| pod.track.queue.is_some());
            if any { totals(seen, |pod| pod.track.queue.as_deref().map_or(&NONE, part)) } else { Vec::new() }
        };
        let all = totals(seen, |pod| &pod.track.samples);
        let (waiting, finishing) = (queues(|queue| &queue.waiting), queues(|queue| &queue.finishing));
        if mean(&finishing) == 0.0 || waiting.len() != all.len() {
            return Some(Self { demand: all.chunks_exact(STEPS).map(mean).collect(), ..Self::default() });
        }

        // Little's law: 80 running and 10 finished a second means 8 s each. A queue that grows by 2 a second
        // then stands for 16 more that would be running.
        let running: Vec<_> = all.iter().zip(&waiting).map(|(all, waiting)| (all - waiting).max(0.0)).collect();
        let service_seconds = mean(&running) / mean(&finishing);
        let block = |(number, block): (usize, &[f64])| {
            let (end, start) = (number * STEPS, (number * STEPS + STEPS).min(waiting.len() - 1));
            let growth = (waiting[end] - waiting[start]) / BLOCK.as_secs_f64() * service_seconds;
            // A sudden flood is over before a replica could help.
            mean(block) + growth.clamp(-mean(block), mean(block))
        };
        let from = seen.now - LONGEST_WINDOW;
        let is_old = |pod: &PodSeries| pod.phase != Phase::Live || pod.ready.contains(from);
        let settled = STEP * waiting.len() as u32 >= LONGEST_WINDOW && seen.pods.iter().all(is_old);
        Some(Self {
            demand: running.chunks_exact(STEPS).enumerate().map(block).collect(),
            waiting: *waiting.first()?,
            standing: waiting.iter().copied().reduce(f64::min).filter(|_| settled).unwrap_or(0.0),
            service_seconds,
        })
    }
}

/// The workload's total for each second, latest first, back to the first that nothing is known of.
fn totals(seen: &Observation, samples: impl Fn(&PodSeries) -> &Samples) -> Vec<f64> {
    let summary = window::summarize_by(&seen.pods, samples, seen.now, LONGEST_WINDOW, None);
    summary.totals.into_iter().map_while(|total| total.map(Milli::to_f64)).collect()
}

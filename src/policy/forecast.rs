//! `policy: forecast` for a plain metric: what was asked of the workload over the last five minutes, and what will be.

use std::time::Duration;

use humantime::format_duration;

use crate::{
    demand::forecast::{Forecast, mean},
    model::{
        block::BLOCK,
        observation::{Observation, ObservedPod, Queue, Samples},
        time::MAX_WINDOW,
        trigger::Trigger,
        units::Milli,
        window,
    },
};

/// For an engine that does not count its requests.
const DEFAULT_SERVICE_SECONDS: f64 = 10.0;
/// A backlog that has stood this long counts for up to this share, which is beyond the HPA's tolerance.
const STANDING_SECONDS: usize = 60;
const STANDING_BACKLOG: f64 = 0.15;
/// A metric that stops at 100% climbs as pods join, which looks like a rise. So half of one counts, up to this share.
const MAX_RISE: f64 = 0.15;

#[derive(Clone, Debug, PartialEq)]
pub struct MetricForecast {
    forecast: Forecast,
    waiting: f64,
    /// What it takes to clear those.
    backlog: f64,
    pub total: Milli,
}

impl MetricForecast {
    /// `None` with no readings. `hold` is the total that keeps the replicas as they are.
    pub fn of(trigger: &Trigger, observation: &Observation, hold: Milli) -> Option<Self> {
        let history = DemandHistory::of(observation)?;
        let forecast = Forecast::of(&history.demand, history.block, trigger.window, observation.start_up());
        let forecast = Forecast { rise: (forecast.rise / 2.0).min(MAX_RISE * forecast.level), ..forecast };
        let standing = history.standing.min(STANDING_BACKLOG * forecast.level.max(history.carried));
        let backlog = forecast.clearing(history.excess * history.service_seconds).max(standing);
        let load = Milli::from_f64(forecast.level + forecast.rise + backlog)?;
        // Noise keeps replicas, and never adds one.
        let total = load.max((load + Milli::from_f64(forecast.noise)?).min(hold));
        Some(Self { forecast, waiting: history.excess, backlog, total })
    }

    pub fn working(&self) -> Vec<String> {
        let Forecast { level, steady_for, rise, start_up, .. } = self.forecast;
        let amount = |number: f64| Milli::from_f64(number).unwrap_or_default();
        let additions = [
            (amount(rise), format!("for its rise while a pod starts in {}", format_duration(start_up))),
            (amount(self.backlog), format!("to clear {} waiting", amount(self.waiting))),
            (self.total - amount(level + rise + self.backlog), "for noise, up to the present replicas".into()),
        ];
        let mut line = format!("the demand is {} over the last {}", amount(level), format_duration(steady_for));
        for (amount, purpose) in additions.iter().filter(|(amount, _)| *amount > Milli::ZERO) {
            line += &format!(", + {amount} {purpose}");
        }
        vec![format!("{line}: {}", self.total)]
    }
}

struct DemandHistory {
    /// For each block, latest first.
    demand: Vec<f64>,
    block: Duration,
    /// The requests now, without the excess.
    carried: f64,
    excess: f64,
    /// The least that the excess has been in the last minute.
    standing: f64,
    /// How long a request is carried.
    service_seconds: f64,
}

impl DemandHistory {
    fn of(observation: &Observation) -> Option<Self> {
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
        let shortest = BLOCK.as_secs() as usize;
        let seconds = (scrape / shortest).max(1) * shortest;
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

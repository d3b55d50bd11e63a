//! What people scale LLM servers with today. Each reads the fleet every 15 s, with no delay, and acts through the HPA.

use std::{collections::VecDeque, time::Duration};

use crate::{
    cases::TTFT,
    model::{
        histogram::Bucket,
        hpa::{Controller, HpaFormula},
        time::Moment,
        units::Milli,
    },
    simulation::{engines::UNSERVED, fleet::Fleet, run::Autoscaler},
};

const SYNC_SECONDS: u64 = 15;
const SYNCS_PER_MINUTE: usize = 4;
const STABILIZATION: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub enum Baseline {
    Fixed {
        replicas: u32,
    },
    /// KEDA's Prometheus trigger on running and waiting requests, averaged over some minutes or none.
    Requests {
        threshold: f64,
        minutes: usize,
    },
    /// The same on arrivals a second, over a minute.
    ArrivalRate {
        threshold: f64,
    },
    /// llm-d's rule. Its two thresholds are multiplied by `thresholds_times`.
    LatencyRule {
        thresholds_times: f64,
    },
}

pub struct BaselineRun {
    baseline: Baseline,
    hpa: Controller,
    max_replicas: u32,
    /// One for each sync, latest first.
    readings: VecDeque<f64>,
    arrived: usize,
    rule: LatencyRuleState,
    /// With a limit, the run ends once more requests than that were late.
    late_limit: Option<usize>,
    late: usize,
    judged: usize,
}

#[derive(Default)]
struct LatencyRuleState {
    /// The fleet's first-token buckets at each sync, latest first.
    buckets: VecDeque<Vec<Bucket>>,
    /// Each replica's last buckets, so that one which has gone still counts.
    by_replica: Vec<Option<std::sync::Arc<[Bucket]>>>,
    last_removal: Moment,
}

impl BaselineRun {
    pub fn new(baseline: Baseline, max_replicas: u32, late_limit: Option<usize>) -> Self {
        let hpa = Controller::new(1..=max_replicas, STABILIZATION);
        Self {
            baseline,
            hpa,
            max_replicas,
            readings: VecDeque::new(),
            arrived: 0,
            rule: LatencyRuleState::default(),
            late_limit,
            late: 0,
            judged: 0,
        }
    }

    /// Adds a reading, and gives the mean of the last `count`.
    fn mean_with(&mut self, reading: f64, count: usize) -> f64 {
        self.readings.push_front(reading);
        self.readings.truncate(count.max(1));
        self.readings.iter().sum::<f64>() / self.readings.len() as f64
    }

    fn through_hpa(&mut self, total: f64, threshold: f64, current: u32, now: Moment) -> u32 {
        let formula = HpaFormula {
            spec_replicas: current,
            status_replicas: current,
            tolerance: HpaFormula::default().tolerance.or_usual(),
            ..HpaFormula::default()
        };
        let proposal = Milli::from_f64(total)
            .zip(Milli::from_f64(threshold))
            .map(|(total, threshold)| formula.propose(total, threshold));
        self.hpa.sync(now, current, proposal)
    }

    /// The signal is the p90 of a minute over the goal, capped at 2 and averaged over 45 s.
    fn by_latency_rule(&mut self, fleet: &Fleet<'_>, thresholds_times: f64, now: Moment) -> u32 {
        let p90 = self.rule.p90_of_last_minute(fleet);
        let signal = self.mean_with((p90 / TTFT.as_secs_f64()).min(2.0), 3);
        let (add_above, remove_below) = (0.55 * thresholds_times, 0.40 * thresholds_times);
        let (current, ready) = (fleet.size(), f64::from(fleet.serving()));
        let added = (signal * ready / add_above - f64::from(current)).ceil();
        let removed = (f64::from(current) * (1.0 - signal / remove_below)).floor();
        if signal > add_above && added > 0.0 {
            return (current + added as u32).min(self.max_replicas);
        }
        if removed >= 1.0 && current > 1 && now.since(self.rule.last_removal) >= Duration::from_secs(120) {
            self.rule.last_removal = now;
            return current - 1;
        }
        current
    }

    fn count_late(&mut self, fleet: &Fleet<'_>) {
        let served = fleet.latencies.waits[self.judged..fleet.arrived].iter().take_while(|wait| **wait != UNSERVED);
        for wait in served {
            self.judged += 1;
            self.late += usize::from(u128::from(*wait) > TTFT.as_millis());
        }
    }
}

impl LatencyRuleState {
    /// As Prometheus's `histogram_quantile` gives it, or zero with no requests.
    fn p90_of_last_minute(&mut self, fleet: &Fleet<'_>) -> f64 {
        self.by_replica.resize(fleet.replicas.len(), None);
        let mut gained: Vec<Bucket> = Vec::new();
        for number in &fleet.present {
            let page = fleet.replicas[*number].engine.page(true);
            let Some(buckets) = page.latency.and_then(|latency| latency.first_token.buckets) else { continue };
            let before = self.by_replica[*number].replace(buckets.clone());
            gained.resize(buckets.len(), Bucket { bound: 0.0, count: 0.0 });
            for (position, bucket) in buckets.iter().enumerate() {
                gained[position].bound = bucket.bound;
                gained[position].count += bucket.count - before.as_ref().map_or(0.0, |before| before[position].count);
            }
        }
        self.buckets.push_front(gained);
        self.buckets.truncate(SYNCS_PER_MINUTE);

        let count = |position: usize| self.buckets.iter().map(|gained| gained[position].count).sum::<f64>();
        let latest = &self.buckets[0];
        let rank = 0.9 * count(latest.len() - 1);
        let Some(position) = (0..latest.len()).find(|position| count(*position) >= rank && rank > 0.0) else {
            return 0.0;
        };
        let (lower, below) = position.checked_sub(1).map_or((0.0, 0.0), |before| (latest[before].bound, count(before)));
        lower + (latest[position].bound - lower) * (rank - below) / (count(position) - below)
    }
}

impl Autoscaler for BaselineRun {
    fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
        if !now.since(Moment(0)).as_secs().is_multiple_of(SYNC_SECONDS) {
            return;
        }
        self.count_late(fleet);
        let current = fleet.size();
        let replicas = match self.baseline {
            Baseline::Fixed { replicas } => replicas,
            Baseline::Requests { threshold, minutes } => {
                let in_flight: usize =
                    fleet.present.iter().map(|number| fleet.replicas[*number].engine.outstanding()).sum();
                let total = self.mean_with(in_flight as f64, minutes * SYNCS_PER_MINUTE);
                self.through_hpa(total, threshold, current, now)
            }
            Baseline::ArrivalRate { threshold } => {
                let since_last_sync = fleet.arrived - std::mem::replace(&mut self.arrived, fleet.arrived);
                let rate = self.mean_with(since_last_sync as f64 / SYNC_SECONDS as f64, SYNCS_PER_MINUTE);
                self.through_hpa(rate, threshold, current, now)
            }
            Baseline::LatencyRule { thresholds_times } => self.by_latency_rule(fleet, thresholds_times, now),
        };
        fleet.resize(replicas, now, fleet.model.start_up);
    }

    fn gives_up(&self) -> bool {
        self.late_limit.is_some_and(|limit| self.late > limit)
    }
}

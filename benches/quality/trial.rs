//! Plays one case with each contender, and tunes the baselines with hindsight.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    baselines::{Baseline, BaselineRun},
    cases::{Case, MAX_BATCH},
    simulation::{
        Model,
        load::Load,
        manifest::Manifest,
        outcome::Outcome,
        run::{first_fleet, play, run},
    },
};

/// Each halves the range of a setting, on a logarithmic scale.
const TUNING_STEPS: usize = 6;
/// Three quarters of the batch limit.
const ADVISED_REQUESTS: u32 = MAX_BATCH * 3 / 4;
/// For a fixed fleet at its peak, and for a target taken from a load test.
const ADVISED_FULLNESS: f64 = 0.8;

#[derive(Clone, Copy)]
pub struct Score {
    pub replicas: f64,
    pub late_percent: f64,
    pub meets_goal: bool,
}

pub struct Trial<'a> {
    case: &'a Case<'a>,
    load: Load,
    model: Model,
}

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case<'a>, seed: u64) -> Result<Self> {
        let (load, model) = case.build(seed)?;
        Ok(Self { case, load, model })
    }

    fn max_replicas(&self) -> u32 {
        (self.case.peak_replicas() * 3.0).ceil() as u32
    }

    fn score(&self, outcome: &Outcome) -> Score {
        let summary = outcome.summary(&self.model);
        let is_whole = outcome.seconds.len() == self.load.seconds as usize;
        let meets_goal = is_whole && summary.late_percent <= 100.0 - self.case.percentile;
        Score { replicas: summary.mean_replicas, late_percent: summary.late_percent, meets_goal }
    }

    fn ours(&self, metadata: Value) -> Result<Score> {
        let triggers = [json!({"type": "external-push", "metadata": metadata})];
        let spec = json!({"minReplicaCount": 1, "maxReplicaCount": self.max_replicas(), "triggers": triggers});
        let manifest = Manifest::pick(&[json!({"kind": "ScaledObject", "spec": spec})])?;
        Ok(self.score(&run(&manifest, &self.load, &self.model, &|_| {})))
    }

    pub fn goal(&self) -> Result<Score> {
        self.ours(json!({"ttft": "2s", "percentile": self.case.percentile.to_string()}))
    }

    pub fn corrected_requests(&self, policy: &str) -> Result<Score> {
        self.ours(json!({"metric": "requests", "targetValue": ADVISED_REQUESTS.to_string(), "policy": policy}))
    }

    fn baseline(&self, baseline: Baseline, late_limit: Option<usize>) -> Score {
        let bounds =
            if let Baseline::Fixed { replicas } = baseline { replicas..=replicas } else { 1..=self.max_replicas() };
        let mut autoscaler = BaselineRun::new(baseline, self.max_replicas(), late_limit);
        self.score(&play(&mut autoscaler, first_fleet(&self.load, &self.model, bounds), &|_| {}))
    }

    /// In the order of `report::BASELINES`.
    pub fn published(&self) -> [Score; 4] {
        let baselines = [
            Baseline::Fixed { replicas: (self.case.peak_replicas() / ADVISED_FULLNESS).ceil() as u32 },
            Baseline::Requests { threshold: ADVISED_REQUESTS.into(), minutes: 0 },
            Baseline::ArrivalRate { threshold: self.case.capacity() * ADVISED_FULLNESS },
            Baseline::LatencyRule { thresholds_times: 1.0 },
        ];
        baselines.map(|baseline| self.baseline(baseline, None))
    }

    /// In the same order. `None` where no setting that was tried meets the goal.
    pub fn tuned(&self) -> [Option<Score>; 4] {
        let (peak, capacity) = (self.case.peak_replicas(), self.case.capacity());
        let requests =
            [1, 5].map(|minutes| self.tune(2.0..32.0, |threshold| Baseline::Requests { threshold, minutes }));
        [
            self.tune(0.6..2.4, |fullness| Baseline::Fixed { replicas: (peak / fullness).ceil() as u32 }),
            cheapest(requests.into_iter().flatten()),
            self.tune(0.25..1.2, |fullness| Baseline::ArrivalRate { threshold: capacity * fullness }),
            self.tune(0.2..2.0, |thresholds_times| Baseline::LatencyRule { thresholds_times }),
        ]
    }

    /// A higher setting is cheaper and later, so this looks for the highest that meets the goal.
    fn tune(&self, mut settings: Range<f64>, baseline: impl Fn(f64) -> Baseline) -> Option<Score> {
        let late_limit = (self.load.requests.len() as f64 * (1.0 - self.case.percentile / 100.0)) as usize;
        let mut met = Vec::new();
        for _ in 0..TUNING_STEPS {
            let middle = (settings.start * settings.end).sqrt();
            let score = self.baseline(baseline(middle), Some(late_limit));
            settings = if score.meets_goal { middle..settings.end } else { settings.start..middle };
            met.extend(score.meets_goal.then_some(score));
        }
        cheapest(met)
    }
}

pub fn cheapest(scores: impl IntoIterator<Item = Score>) -> Option<Score> {
    scores.into_iter().min_by(|one, other| one.replicas.total_cmp(&other.replicas))
}

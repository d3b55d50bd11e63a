//! Plays one case with each contender, and tunes the baseline with hindsight.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    baseline::ArrivalRateTrigger,
    cases::Case,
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

    fn on_arrival_rate(&self, threshold: f64, late_limit: usize) -> Score {
        let mut autoscaler = ArrivalRateTrigger::new(threshold, self.max_replicas(), late_limit);
        self.score(&play(&mut autoscaler, first_fleet(&self.load, &self.model, 1..=self.max_replicas()), &|_| {}))
    }

    /// `None` where no threshold that was tried meets the goal.
    pub fn tuned_arrival_rate(&self) -> Option<Score> {
        let late_limit = (self.load.requests.len() as f64 * (1.0 - self.case.percentile / 100.0)) as usize;
        let (mut fullness, mut met) = (0.3..1.2_f64, Vec::new());
        for _ in 0..TUNING_STEPS {
            // A higher threshold is cheaper and later, so this looks for the highest that meets the goal.
            let middle = (fullness.start * fullness.end).sqrt();
            let score = self.on_arrival_rate(self.case.capacity() * middle, late_limit);
            fullness = if score.meets_goal { middle..fullness.end } else { fullness.start..middle };
            met.extend(score.meets_goal.then_some(score));
        }
        met.into_iter().min_by(|one, other| one.replicas.total_cmp(&other.replicas))
    }
}

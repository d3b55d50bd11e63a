//! What has been learned, in the form in which a report keeps it across restarts.
//!
//! A report is not trusted. A model with a figure that cannot be true is dropped whole, since the rest is then no
//! better. One that could be true is used until new readings replace it.

use serde::{Deserialize, Serialize};

use super::{
    Attainment, Demand, Headroom, Learner,
    backtest::{Backtest, BacktestSums},
    prompts::PromptModel,
    replica::{DOUBLINGS, FixedPart, MAX_EVIDENCE, ReplicaModel},
    saving::SavingSums,
};
use crate::model::{goal::Goal, units::Milli};

/// No engine is outside these.
const MAX_GAP: f64 = 10.0;
const MAX_BATCH: f64 = 16_384.0;
const MAX_PROMPT_SPEED: f64 = 1e8;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredModel {
    /// The hashes of the pod templates that served. It was learned on the last.
    pub pod_templates: Vec<String>,
    pub replica: StoredReplica,
    pub goal: Option<StoredGoal>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredReplica {
    /// The fixed part of a step, for each doubling of the batch.
    fixed_parts: Option<[FixedPart; DOUBLINGS]>,
    /// That of the smallest batches. A report of version 0.2.0 has only this one.
    idle_gap_seconds: Option<f64>,
    evidence: f64,
    /// The batch at which a queue has formed, and the largest.
    full_batch: Option<f64>,
    largest_batch: f64,
    prompt_tokens_per_second: Option<f64>,
    prompts_load_tested: bool,
}

/// What holds only for the goal that is named here.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredGoal {
    ttft_seconds: Option<f64>,
    itl_seconds: Option<f64>,
    percentile: f64,
    /// How full to run.
    fullness: f64,
    first_tokens: Attainment,
    gaps: Attainment,
    backtest: BacktestSums,
    saving: SavingSums,
    /// The last value that was measured.
    value: Option<f64>,
}

fn seconds(goal: &Goal) -> [Option<f64>; 2] {
    [goal.ttft, goal.itl].map(|time| time.map(|time| time.as_secs_f64()))
}

impl Learner {
    /// `value` is the trigger's latest, if that was measured.
    pub fn to_stored(&self, goal: Option<&Goal>, value: Option<f64>) -> StoredModel {
        let model = &self.meter.model;
        let replica = StoredReplica {
            fixed_parts: Some(model.fixed_parts),
            idle_gap_seconds: model.idle_gap(),
            evidence: model.fixed_parts.iter().map(|part| part.evidence).sum(),
            full_batch: model.seen_limit,
            largest_batch: model.largest_batch,
            prompt_tokens_per_second: model.prompts.speed,
            prompts_load_tested: model.prompts.is_load_tested,
        };
        let goal = goal.map(|goal| StoredGoal {
            ttft_seconds: seconds(goal)[0],
            itl_seconds: seconds(goal)[1],
            percentile: goal.percentile,
            fullness: self.backtest.chosen.fullness,
            first_tokens: self.attainment[0].clone(),
            gaps: self.attainment[1].clone(),
            backtest: self.backtest.sums.rounded(),
            saving: self.saving.rounded(),
            value: value.or(self.value_before_restart.map(Milli::to_f64)),
        });
        StoredModel { pod_templates: self.meter.templates.iter().map(ToString::to_string).collect(), replica, goal }
    }

    /// Goes on from what a report has kept, unless a figure in it cannot be true. The blocks so far stay.
    pub fn restore(&mut self, stored: &StoredModel, goal: Option<&Goal>) {
        let is_for = |stored: &StoredGoal, goal: &Goal| {
            ([stored.ttft_seconds, stored.itl_seconds], stored.percentile) == (seconds(goal), goal.percentile)
        };
        let own_goal = stored.goal.as_ref().filter(|stored| goal.is_some_and(|goal| is_for(stored, goal)));
        let Some(model) = stored.replica.model().filter(|_| own_goal.is_none_or(StoredGoal::is_possible)) else {
            return;
        };
        // If the pods are of another template by now, the next block sees that as a roll-out.
        self.meter.templates = stored.pod_templates.iter().map(|template| template.as_str().into()).collect();
        self.meter.model = model;
        if let Some(stored) = own_goal {
            self.backtest = Backtest::restored(stored.backtest.clone(), Headroom::at(stored.fullness));
            self.saving = stored.saving.clone();
            self.demand.headroom = self.backtest.chosen;
            self.attainment = [stored.first_tokens.clone(), stored.gaps.clone()];
            self.value_before_restart = stored.value.and_then(Milli::from_f64);
        }
        self.demand = Demand {
            replica: self.meter.capacity(),
            attainment: self.attainment.clone(),
            value_before_restart: self.value_before_restart,
            ..self.demand.clone()
        };
    }
}

impl StoredModel {
    /// For a goal that takes over from a preview. How late and how costly the workload was until then is not its doing.
    pub fn handed_over(self) -> Self {
        let own = |goal| StoredGoal {
            first_tokens: Attainment::default(),
            gaps: Attainment::default(),
            saving: SavingSums::default(),
            ..goal
        };
        Self { goal: self.goal.map(own), ..self }
    }
}

impl StoredReplica {
    fn model(&self) -> Option<ReplicaModel> {
        let mut only_idle = [FixedPart::default(); DOUBLINGS];
        only_idle[0] =
            self.idle_gap_seconds.map_or(only_idle[0], |seconds| FixedPart { seconds, evidence: self.evidence });
        let parts = self.fixed_parts.unwrap_or(only_idle);
        let is_possible = parts.iter().all(|part| part.seconds.abs() <= MAX_GAP && part.evidence >= 0.0)
            && self.idle_gap_seconds.is_none_or(|gap| gap > 0.0)
            && self.full_batch.is_none_or(|batch| (1.0..=MAX_BATCH).contains(&batch))
            && self.prompt_tokens_per_second.is_none_or(|speed| (1.0..=MAX_PROMPT_SPEED).contains(&speed))
            && (0.0..=MAX_BATCH).contains(&self.largest_batch);
        is_possible.then(|| ReplicaModel {
            fixed_parts: parts.map(|part| FixedPart { evidence: part.evidence.min(MAX_EVIDENCE), ..part }),
            seen_limit: self.full_batch,
            largest_batch: self.largest_batch,
            prompts: PromptModel::new(self.prompt_tokens_per_second, self.prompts_load_tested),
            ..ReplicaModel::default()
        })
    }
}

impl StoredGoal {
    fn is_possible(&self) -> bool {
        (0.2..=1.1).contains(&self.fullness)
            && self.first_tokens.is_possible()
            && self.gaps.is_possible()
            && self.backtest.is_possible()
            && self.saving.is_possible()
    }
}

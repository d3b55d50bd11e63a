//! What has been learned, in the form in which a report keeps it across restarts.
//!
//! A report is not trusted. A model with a figure that cannot be true is dropped whole, since the rest is then no
//! better. One that could be true is used until new readings contradict it.

use serde::{Deserialize, Serialize};

use super::{Attainment, Learned, ReplicaModel, headroom::Trim};
use crate::model::{goal::Goal, units::Milli};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredModel {
    /// The hashes of the pod templates that it was learned on.
    pub pod_templates: Vec<String>,
    pub replica: StoredReplica,
    pub goal: Option<StoredGoal>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredReplica {
    pub idle_gap_seconds: Option<f64>,
    /// How much evidence the idle gap rests on.
    pub evidence: f64,
    /// The batch at which a queue last stood, and the largest since.
    pub full_batch: Option<f64>,
    pub largest_batch: f64,
}

/// What holds only for the goal that is named here.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredGoal {
    pub ttft_seconds: Option<f64>,
    pub itl_seconds: Option<f64>,
    pub percentile: f64,
    /// How full to run, and how much of the time between the idle gap and `itl` to use.
    pub fullness: f64,
    pub slowdown: f64,
    pub first_tokens: StoredCounts,
    pub gaps: StoredCounts,
    /// The last value that was measured.
    pub value: Option<f64>,
}

/// Sums that fade over about an hour.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredCounts {
    pub blocks: f64,
    pub total: f64,
    pub late: f64,
    pub surely_late: f64,
    pub possibly_late: f64,
    pub unqueued: f64,
    pub unqueued_late: f64,
    pub unqueued_seconds: f64,
    pub light: f64,
    pub light_late: f64,
}

impl StoredGoal {
    fn is_for(&self, goal: &Goal) -> bool {
        let [ttft, itl] = [goal.ttft, goal.itl].map(|time| time.map(|time| time.as_secs_f64()));
        (self.ttft_seconds, self.itl_seconds, self.percentile) == (ttft, itl, goal.percentile)
    }
}

impl Learned {
    pub(super) fn to_stored(&self, goal: Option<&Goal>, value: Option<f64>, pod_templates: Vec<String>) -> StoredModel {
        let goal = goal.map(|goal| StoredGoal {
            ttft_seconds: goal.ttft.map(|time| time.as_secs_f64()),
            itl_seconds: goal.itl.map(|time| time.as_secs_f64()),
            percentile: goal.percentile,
            fullness: self.fullness.share,
            slowdown: self.slowdown.share,
            first_tokens: self.ttft.to_stored(),
            gaps: self.itl.to_stored(),
            value: value.or(self.value_before_restart.map(Milli::to_f64)),
        });
        StoredModel { pod_templates, replica: self.model.to_stored(), goal }
    }

    /// `None` if any figure cannot be true. The blocks are this scaler's own, and stay.
    pub(super) fn restored(&self, stored: &StoredModel, goal: Option<&Goal>) -> Option<Self> {
        let mut restored = self.clone();
        restored.model = ReplicaModel::from_stored(&stored.replica)?;
        if let Some(stored) = stored.goal.as_ref().filter(|stored| goal.is_some_and(|goal| stored.is_for(goal))) {
            restored.fullness = Trim::fullness().at(stored.fullness)?;
            restored.slowdown = Trim::slowdown().at(stored.slowdown)?;
            restored.ttft = Attainment::from_stored(&stored.first_tokens)?;
            restored.itl = Attainment::from_stored(&stored.gaps)?;
            restored.value_before_restart = stored.value.and_then(Milli::from_f64);
        }
        Some(restored)
    }
}

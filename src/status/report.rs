//! The `status` of a ScalingReport, version v1alpha1. docs/reference/reports.md describes it.
//!
//! It is a stored format, and so are the types in it. Every field may be absent, and none is ever renamed or given
//! another meaning. tests/released/scaling-report.yaml holds a report that every version must read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::gpu_usage::GpuUsage;
use crate::{
    demand::StoredModel,
    status::live::{
        ActivationStatus, BatchingStatus, Condition, DecisionStatus, GatewayStatus, GoalStatus, WorkloadStatus,
    },
};

pub const API_VERSION: &str = "gpu-scaler.dev/v1alpha1";
pub const RESOURCE: &str = "scalingreports";
/// A report is trimmed to this size when it is written.
pub const MAX_WRITTEN_BYTES: usize = 48 << 10;
/// A larger one is ignored. The difference leaves room for newer versions.
const MAX_READ_BYTES: usize = 256 << 10;

/// What a newer version has written. It is written back as it was.
pub type NewerFields = Map<String, Value>;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub updated: Timestamp,
    pub summary: Summary,
    /// Those of all the triggers, where `kubectl wait` looks for them.
    pub conditions: Vec<Condition>,
    /// By the trigger's position in the ScaledObject, from 0.
    pub triggers: BTreeMap<String, TriggerReport>,
    pub gpu_usage: Option<GpuUsage>,
    #[serde(flatten)]
    pub newer_fields: NewerFields,
}

/// The columns of `kubectl get`, from the trigger that asks for most.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub replicas: Option<u32>,
    pub serving: Option<u32>,
    pub wanted: Option<u32>,
    pub metric: String,
    pub load: Option<f64>,
    pub target: Option<f64>,
    pub state: State,
    pub goal_met: Option<String>,
    /// The types of the conditions, with commas.
    pub problems: Option<String>,
    pub gpu_hours: Option<f64>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerReport {
    pub updated: Timestamp,
    pub current: TriggerState,
    pub conditions: Vec<Condition>,
    /// Oldest first.
    pub changes: Vec<Change>,
    pub learned: Option<StoredModel>,
    #[serde(flatten)]
    pub newer_fields: NewerFields,
}

/// What is true at one moment. Each write replaces all of it, since a field that was kept would be out of date.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerState {
    pub metric: String,
    pub source: String,
    pub target: f64,
    pub window_seconds: f64,
    pub state: State,
    pub replicas: Option<u32>,
    pub serving: Option<u32>,
    /// Exactly one of these two.
    pub decision: Option<DecisionStatus>,
    pub error: Option<String>,
    pub batching: Option<BatchingStatus>,
    pub goal: Option<GoalStatus>,
    pub activation: Option<ActivationStatus>,
    pub gateway: Option<GatewayStatus>,
}

/// The gravest is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum State {
    Asleep,
    Measured,
    /// The value keeps replicas that the measured load does not call for.
    Held,
    /// The trigger has no value.
    Failing,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    pub time: Timestamp,
    /// `Replicas`, `State`, or the type of a condition.
    pub subject: String,
    pub from: String,
    pub to: String,
    pub reasons: Vec<String>,
    #[serde(flatten)]
    pub newer_fields: NewerFields,
}

impl Change {
    pub const REPLICAS: &str = "Replicas";
    pub const STATE: &str = "State";

    pub fn new(time: Timestamp, subject: &str, [from, to]: [impl ToString; 2], reasons: Vec<String>) -> Self {
        let (subject, from, to) = (subject.into(), from.to_string(), to.to_string());
        Self { time, subject, from, to, reasons, newer_fields: NewerFields::new() }
    }

    pub fn condition_started(condition: &Condition) -> Self {
        Self::new(condition.last_transition_time, &condition.r#type, ["False", "True"], vec![condition.message.clone()])
    }

    pub fn condition_ended(condition: &Condition, time: Timestamp) -> Self {
        Self::new(time, &condition.r#type, ["True", "False"], Vec::new())
    }
}

impl Report {
    /// The error says why the object's status is to be ignored.
    pub fn read(object: &Value) -> Result<Self, String> {
        let status = &object["status"];
        if status.to_string().len() > MAX_READ_BYTES {
            return Err(format!("it has more than {} KiB", MAX_READ_BYTES >> 10));
        }
        // serde's error can quote the content.
        Self::deserialize(status).map_err(|_| "its status is not one of version v1alpha1".into())
    }

    /// With no `null`, which would only take room.
    pub fn to_json(&self) -> Value {
        fn drop_nulls(value: &mut Value) {
            match value {
                Value::Object(fields) => fields.retain(|_, field| {
                    drop_nulls(field);
                    !field.is_null()
                }),
                Value::Array(items) => items.iter_mut().for_each(drop_nulls),
                _ => {}
            }
        }
        let mut json = serde_json::to_value(self).unwrap_or_default();
        drop_nulls(&mut json);
        json
    }
}

impl TriggerState {
    /// As `/status` shows it, apart from whose trigger it is and from its pods.
    pub fn into_status(self) -> WorkloadStatus {
        let Self { metric, source, target, window_seconds, replicas, serving, decision, error, .. } = self;
        WorkloadStatus {
            metric,
            source,
            target,
            window_seconds,
            replicas,
            serving,
            decision,
            error,
            batching: self.batching,
            goal: self.goal,
            activation: self.activation,
            gateway: self.gateway,
            ..WorkloadStatus::default()
        }
    }
}

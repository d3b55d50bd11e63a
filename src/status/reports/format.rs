//! The `status` of a ScalingReport, version v1alpha1. docs/reference/reports.md describes it.
//!
//! It is a stored format, and so are the types in it: every field may be absent. tests/released/scaling-report.yaml
//! holds a released report, which must be read whole.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    demand::StoredModel,
    status::{
        changes::Change,
        conditions::Condition,
        gpu_usage::GpuUsage,
        preview::PreviewReport,
        trigger::{State, TriggerStatus},
    },
};

/// A report is trimmed to this size when it is written.
pub const MAX_WRITTEN_BYTES: usize = 48 << 10;
/// A larger one is ignored.
const MAX_READ_BYTES: usize = 256 << 10;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub updated: Timestamp,
    /// A running scaler writes it again before then. It is absent while the object is paused, as nothing renews it then.
    pub valid_until: Option<Timestamp>,
    pub summary: Summary,
    /// Those of all the triggers, where `kubectl wait` looks for them.
    pub conditions: Vec<Condition>,
    /// By the trigger's position in the ScaledObject, from 0.
    pub triggers: BTreeMap<usize, TriggerReport>,
    pub gpu_usage: Option<GpuUsage>,
    /// A report that has this is of an annotated workload, and has no triggers.
    pub preview: Option<PreviewReport>,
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
    /// Of a goal, or the range of a preview.
    pub saving: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerReport {
    pub updated: Timestamp,
    /// Without the trigger's keys, its pods, and the parts that the report has elsewhere.
    pub current: TriggerStatus,
    pub conditions: Vec<Condition>,
    /// Oldest first.
    pub changes: Vec<Change>,
    pub learned: Option<StoredModel>,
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

    /// With no `null` and no empty part of `current`, which would only take room.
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
        for entry in json["triggers"].as_object_mut().into_iter().flat_map(|entries| entries.values_mut()) {
            let empty = [json!(""), json!([]), json!({})];
            entry["current"].as_object_mut().into_iter().for_each(|own| own.retain(|_, field| !empty.contains(field)));
        }
        json
    }
}

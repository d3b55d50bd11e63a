//! A pod's deletion cost, and the annotation beside it that shows a cost to be ours.

use serde_json::json;

use super::{
    api::{client::Api, failure::Failure},
    cluster::kinds::Annotations,
};
use crate::model::{drain::DeletionCost, pod::Pod, scaled_object::ObjectName};

const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// `COST for SCALED_OBJECT`. It repeats the cost, so one that someone has changed since is theirs.
const MARK: &str = "gpu-scaler.dev/deletion-cost";

pub fn read(annotations: &Annotations) -> Option<DeletionCost> {
    let cost = annotations.deletion_cost.as_deref()?;
    let mark = annotations.deletion_cost_mark.as_deref().and_then(|mark| mark.split_once(" for "));
    let written_for = mark.filter(|(marked, _)| *marked == cost).map(|(_, object)| object.into());
    Some(DeletionCost { value: cost.parse().unwrap_or(0), written_for })
}

/// `None` removes it.
pub async fn write(api: &Api, object: &ObjectName, pod: &Pod, cost: Option<i32>) -> Result<(), Failure> {
    let mark = cost.map(|cost| format!("{cost} for {}", object.name));
    let annotations = json!({COST: cost.map(|cost| cost.to_string()), MARK: mark});
    let path = format!("/api/v1/namespaces/{}/pods/{}", object.namespace, pod.name);
    match api.patch(&path, &json!({"metadata": {"uid": &*pod.id, "annotations": annotations}})).await {
        Err(Failure { code: Some(404 | 409), .. }) => Ok(()),
        outcome => outcome,
    }
}

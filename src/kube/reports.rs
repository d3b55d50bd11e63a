//! ScalingReports in the API server. `status::reports` says what is in them.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::{Value, json, value::RawValue};

use super::api::{client::Api, failure::Failure};
use crate::model::scaled_object::ObjectName;

pub const API_VERSION: &str = "gpu-scaler.dev/v1alpha1";
pub const RESOURCE: &str = "scalingreports";

fn collection(object: &ObjectName) -> String {
    format!("/apis/{API_VERSION}/namespaces/{}/{RESOURCE}", object.namespace)
}

pub async fn read(api: &Api, object: &ObjectName) -> Result<Option<Value>, Failure> {
    // Field by field, so that a status which is nested too deeply to be parsed can still be replaced.
    let fields: BTreeMap<String, Box<RawValue>> =
        match api.get(&format!("{}/{}", collection(object), object.name)).await {
            Err(Failure { code: Some(404), .. }) => return Ok(None),
            other => other?,
        };
    let parse =
        |(name, field): (String, Box<RawValue>)| (name, serde_json::from_str(field.get()).unwrap_or(Value::Null));
    Ok(Some(Value::Object(fields.into_iter().map(parse).collect())))
}

/// Fails with 409 if anyone has written since `stored` was read.
pub async fn write(
    api: &Api,
    object: &ObjectName,
    owner_uid: &str,
    stored: Option<Value>,
    status: Value,
) -> Result<(), Failure> {
    let exists = stored.is_some();
    let new = || json!({"apiVersion": API_VERSION, "kind": "ScalingReport", "metadata": {"name": object.name}});
    let mut json = stored.unwrap_or_else(new);
    // With blockOwnerDeletion, the scaler would need the right to update the ScaledObject's finalizers.
    json["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": object.name, "uid": owner_uid}]);
    json["status"] = status;
    match exists {
        true => api.replace(&format!("{}/{}", collection(object), object.name), &json).await,
        false => api.create::<IgnoredAny>(&collection(object), &json).await.map(drop),
    }
}

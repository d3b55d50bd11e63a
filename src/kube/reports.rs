//! ScalingReports in the API server. `status::reports` says what is in them.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    api::{client::Api, event::SCALED_OBJECT, failure::Failure},
    cluster::kinds::Object,
};
use crate::model::scaled_object::ObjectName;

pub const API_VERSION: &str = "gpu-scaler.dev/v1alpha1";
pub const RESOURCE: &str = "scalingreports";

const PREVIEW_LABEL: &str = crate::model::preview::ANNOTATION;

/// A ScaledObject, or a workload that is previewed.
pub struct Owner<'a> {
    pub kind: [&'a str; 2],
    pub name: &'a str,
    pub uid: &'a str,
}

fn collection(object: &ObjectName) -> String {
    format!("/apis/{API_VERSION}/namespaces/{}/{RESOURCE}", object.namespace)
}

pub async fn read(api: &Api, object: &ObjectName) -> Result<Option<Value>, Failure> {
    match api.get(&format!("{}/{}", collection(object), object.name)).await {
        Err(Failure { code: Some(404), .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Fails with 409 if anyone has written since `stored` was read.
pub async fn write(
    api: &Api,
    object: &ObjectName,
    owner: Owner<'_>,
    stored: Option<Value>,
    status: Value,
) -> Result<(), Failure> {
    let exists = stored.is_some();
    let new = || json!({"apiVersion": API_VERSION, "kind": "ScalingReport", "metadata": {"name": object.name}});
    let mut json = stored.unwrap_or_else(new);
    // The API server keeps its own when none are sent, and those that were read may have been cut short.
    json["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
    // With blockOwnerDeletion, the scaler would need the right to update the ScaledObject's finalizers.
    json["metadata"]["ownerReferences"] =
        json!([{"apiVersion": owner.kind[0], "kind": owner.kind[1], "name": owner.name, "uid": owner.uid}]);
    if owner.kind != SCALED_OBJECT {
        json["metadata"]["labels"] = json!({PREVIEW_LABEL: "true"});
    }
    json["status"] = status;
    match exists {
        true => api.replace(&format!("{}/{}", collection(object), object.name), &json).await,
        false => api.create::<IgnoredAny>(&collection(object), &json).await.map(drop),
    }
}

/// An empty `namespace` stands for all.
pub async fn list_previews(api: &Api, namespace: &str) -> Result<Vec<ObjectName>, Failure> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Object<IgnoredAny, IgnoredAny>>,
    }
    let within = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let list: List = api.get(&format!("/apis/{API_VERSION}{within}/{RESOURCE}?labelSelector={PREVIEW_LABEL}")).await?;
    Ok(list.items.into_iter().map(|own| ObjectName::new(own.metadata.namespace, own.metadata.name)).collect())
}

pub async fn delete(api: &Api, object: &ObjectName) -> Result<(), Failure> {
    match api.delete(&format!("{}/{}", collection(object), object.name)).await {
        Err(Failure { code: Some(404), .. }) => Ok(()),
        other => other,
    }
}

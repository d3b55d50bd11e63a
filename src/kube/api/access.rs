//! Asks whether a service account has a right. Nothing is stored.

use serde_json::{Value, json};

use super::{client::Api, failure::Failure};
use crate::model::scaled_object::ObjectName;

/// An empty part stands for all.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Right<'a> {
    pub namespace: &'a str,
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
}

pub async fn is_allowed(api: &Api, account: &ObjectName, right: Right<'_>) -> Result<bool, Failure> {
    let ObjectName { namespace, name } = account;
    let spec = json!({
        "user": format!("system:serviceaccount:{namespace}:{name}"),
        "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}"), "system:authenticated"],
        "resourceAttributes": right,
    });
    let review: Value =
        api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec})).await?;
    Ok(review["status"]["allowed"] == true)
}

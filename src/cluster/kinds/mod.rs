//! The resources that are watched. Each type has only the fields that are needed, so the rest is never kept.

mod apps;
mod pods;
mod scaled_objects;

use serde::Deserialize;

pub use self::{
    apps::{Deployments, StatefulSets},
    pods::Pods,
    scaled_objects::ScaledObjects,
};
use crate::core::selector::Labels;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default, Status: Default> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Annotations,
    pub deletion_timestamp: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    /// A static pod's cgroup has this UID, and not that of its mirror in the API.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror_of: Option<String>,
}

//! The resources that are watched. Each type has only the fields that are needed, so the rest is never kept.

mod apps;
mod gpu_resources;
mod hpas;
mod pods;
mod scaled_objects;
mod services;
mod shutdown;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{
    apps::{Deployments, StatefulSets},
    hpas::Hpas,
    pods::{Pods, shutdown_of_template, trouble},
    scaled_objects::{ScaledJobs, ScaledObjects},
    services::Services,
};
use super::index::Namespace;
use crate::model::{selector::Labels, time::Moment};

/// A resource, and how its objects become records.
pub trait Kind: 'static {
    const API: &str;
    const RESOURCE: &str;
    const FIELD_SELECTOR: Option<&str> = None;
    type Spec: DeserializeOwned + Default + Clone + Send;
    type Status: DeserializeOwned + Default + Clone + Send;

    fn key(object: &Item<Self>) -> &str {
        &object.metadata.name
    }
    fn apply(namespace: &mut Namespace, object: Item<Self>, now: Moment);
    fn remove(namespace: &mut Namespace, key: &str, now: Moment);
    fn keys(namespace: &Namespace) -> Vec<String>;
}

pub type Item<K> = Object<<K as Kind>::Spec, <K as Kind>::Status>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default, Status: Default> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: Labels,
    pub annotations: Annotations,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub deletion_grace_period_seconds: Option<i64>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Annotations {
    /// A static pod's cgroup has this UID, and not that of its mirror in the API.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror_of: Option<String>,
    #[serde(rename = "autoscaling.keda.sh/paused")]
    pub paused: Option<String>,
    #[serde(rename = "autoscaling.keda.sh/paused-replicas")]
    pub paused_replicas: Option<String>,
    #[serde(rename = "gpu-scaler/healed-at")]
    pub heal_mark: Option<String>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/size")]
    pub group_size: Option<String>,
    #[serde(rename = "controller.kubernetes.io/pod-deletion-cost")]
    pub deletion_cost: Option<String>,
    #[serde(rename = "gpu-scaler.dev/deletion-cost")]
    pub deletion_cost_mark: Option<String>,
    #[serde(rename = "gpu-scaler.dev/preview")]
    pub preview: Option<String>,
    #[serde(rename = "prometheus.io/port")]
    pub scrape_port: Option<String>,
    #[serde(rename = "prometheus.io/path")]
    pub scrape_path: Option<String>,
}

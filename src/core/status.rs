//! What a running process tells `explain`, `doctor` and `top`. Fields are only ever added, so releases interoperate.

use serde::{Deserialize, Serialize};

use super::trigger::Metadata;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    /// `serve`, `sidecar` or `demo`.
    pub command: String,
    pub grpc_port: u16,
    pub kubernetes_problem: Option<String>,
    pub workloads: Vec<WorkloadStatus>,
    pub nodes: Vec<NodeStatus>,
    pub prometheus: Vec<PrometheusServer>,
}

/// One trigger of one ScaledObject.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub namespace: String,
    pub name: String,
    /// Without the `…FromEnv` keys.
    pub metadata: Metadata,
    pub metric: String,
    pub source: String,
    pub target: f64,
    pub window_seconds: f64,
    pub replicas: Option<u32>,
    pub pods: Vec<PodStatus>,
    /// Exactly one of these two.
    pub decision: Option<DecisionStatus>,
    pub error: Option<String>,
    pub last_told: Option<LastResponse>,
    /// The workload's total at each recent second, oldest first.
    pub history: Vec<Option<f64>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DecisionStatus {
    /// `None` is the empty list, which holds the replicas.
    pub value: Option<f64>,
    pub active: bool,
    pub activity: String,
    pub rule: String,
    pub arithmetic: Vec<String>,
    /// What the HPA's formula makes of the value, where its inputs are known.
    pub proposal: Option<u32>,
    pub within_tolerance: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastResponse {
    pub seconds_ago: f64,
    pub value: Option<f64>,
    pub error: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub name: String,
    pub node: String,
    pub gpus: Vec<String>,
    /// `measured`, `silent`, `starting`, `draining` or `gone`.
    pub state: String,
    pub value: Option<f64>,
    pub age_seconds: Option<f64>,
    pub reason: Option<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: String,
    pub fault: Option<String>,
    pub gpus: Vec<GpuStatus>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuStatus {
    pub id: String,
    pub utilization: Option<f64>,
    pub memory_used: Option<f64>,
    /// `namespace/pod`.
    pub holders: Vec<String>,
    /// Allocated, and all but unused for as much of the last minute as is known.
    pub idle: bool,
    pub lost: bool,
    pub unsupported: Vec<String>,
    pub history: Vec<Option<f64>>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PrometheusServer {
    pub name: String,
    pub problem: Option<String>,
    pub has_gpu_series: bool,
    /// The labels in which dcgm-exporter's series name a workload's pod.
    pub pod_labels: Vec<String>,
}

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
    /// For `requests` and a goal, on an engine that batches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batching: Option<BatchingStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<GoalStatus>,
}

/// What has been learned about a workload's replicas.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchingStatus {
    pub confidence: Confidence,
    /// Of the present sizes, when it is full.
    pub requests_per_second_per_replica: Option<f64>,
    pub idle_gap_seconds: Option<f64>,
    /// The batch at which a queue has stood.
    pub batch_limit: Option<f64>,
    /// How many requests of the present sizes fit into a pod's KV cache.
    pub kv_cache_requests: Option<f64>,
    /// The mean of the serving replicas.
    pub full_percent: Option<f64>,
    pub hardly_decodes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Confidence {
    Rough,
    Sure,
    #[default]
    #[serde(other)]
    Learning,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GoalStatus {
    pub percentile: f64,
    pub latencies: Vec<LatencyStatus>,
    /// How full the replicas are meant to be.
    pub aim_full_percent: f64,
    /// Pods are Pending or the workload is at its maximum, so lateness teaches nothing.
    pub starved: bool,
    /// Requests are counted, but no `_bucket` series says how many were late.
    pub lacks_buckets: bool,
    pub mixes_unstreamed: bool,
}

/// One time of a goal, and how well it was met over about the last hour of traffic.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LatencyStatus {
    /// `ttft` or `itl`.
    pub key: String,
    pub goal_seconds: f64,
    pub met_percent: Option<f64>,
    /// What the buckets prove, and their bounds around the goal. The upper bound is absent beyond the last.
    pub met_percent_range: Option<[f64; 2]>,
    pub bound_below_seconds: Option<f64>,
    pub bound_above_seconds: Option<f64>,
    /// Why no number of replicas would meet it.
    pub out_of_reach: Option<String>,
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

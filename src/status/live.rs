//! What a running process tells `explain`, `doctor` and `top`. Fields are only ever added, so releases interoperate.
//! Reports store some of these types too.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{conditions::ConditionType, gpu_usage::GpuUsage, report::Change};
use crate::{
    collect::{agents::status::NodeStatus, prometheus::probe::PrometheusServer},
    model::{
        time::{time_between, time_of_day},
        trigger::Metadata,
    },
    scaler::responses::LastResponse,
};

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
    /// The replicas whose pods are all Ready.
    pub serving: Option<u32>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activation: Option<ActivationStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayStatus>,
    pub conditions: Vec<Condition>,
    /// Oldest first. Only where one object is asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_usage: Option<GpuUsage>,
    /// Set when all of this is from a ScalingReport, and not from a running scaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_at: Option<Timestamp>,
}

impl WorkloadStatus {
    /// Whether this is the trigger behind an HPA's metric, such as `s0-requests`, and its value is held.
    pub fn holds_metric(&self, name: &str) -> bool {
        let is_own = name.split_once('-').is_some_and(|(_, metric)| metric == self.metric);
        is_own && self.decision.as_ref().is_some_and(|decision| decision.hold().is_some())
    }

    pub fn has_condition(&self, kind: ConditionType) -> bool {
        self.conditions.iter().any(|condition| condition.r#type == kind.name())
    }
}

/// In Kubernetes' usual form. Only those that hold are listed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    /// The cause, and then the fix.
    pub message: String,
    pub fix: String,
    pub last_transition_time: Timestamp,
}

impl Condition {
    /// `AtMaximum for 12m, since 2026-01-31 03:12:05 UTC`.
    pub fn heading(&self, now: Timestamp) -> String {
        let since = self.last_transition_time;
        format!("{} for {}, since {}", self.r#type, time_between(since, now), time_of_day(since))
    }

    pub fn cause(&self) -> &str {
        self.message.strip_suffix(&self.fix).and_then(|rest| rest.strip_suffix("; ")).unwrap_or(&self.message)
    }
}

/// The gateway in front of a workload.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayStatus {
    /// `None` until one of its pages has been recognized.
    pub kind: Option<String>,
    pub can_wake: bool,
    pub held_requests: Option<f64>,
    /// It has series of other models, and has never had one of `gatewayModel`.
    pub lacks_model: bool,
    /// Why some or all of it cannot be read.
    pub problem: Option<String>,
}

impl GatewayStatus {
    /// The cause and the fix.
    pub const LACKS_MODEL: [&str; 2] = [
        "the gateway has series of other models, but has never had one of gatewayModel",
        "send a request, and compare gatewayModel with the model's label on the gateway's page",
    ];

    pub fn summary(&self) -> String {
        let (kind, held) = (self.kind.as_deref().unwrap_or("it"), self.held_requests.unwrap_or_default());
        let waking = if self.can_wake { "can wake the workload" } else { "cannot wake the workload" };
        self.problem.clone().unwrap_or_else(|| format!("{kind} holds {held:.0} requests, and {waking}"))
    }
}

/// The query that wakes a workload.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ActivationStatus {
    /// `None` if it may have come from a Secret.
    pub query: Option<String>,
    /// The highest of its series. `None` when it has none.
    pub result: Option<f64>,
    pub error: Option<String>,
    /// Whether it has ever had a series.
    pub has_matched: bool,
}

impl ActivationStatus {
    pub fn query(&self) -> &str {
        self.query.as_deref().unwrap_or("from the environment")
    }

    /// Why it might not wake the workload, and the fix.
    pub fn problem(&self) -> Option<(String, &'static str)> {
        match &self.error {
            Some(error) => Some((format!("the activation query fails: {error}"), "mend the query, or Prometheus")),
            None if self.has_matched => None,
            None => Some((
                format!(
                    "the activation query has never matched a series, so it may never wake the workload: {}",
                    self.query()
                ),
                "send a request, and run the query in Prometheus to check its names and labels",
            )),
        }
    }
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

impl GoalStatus {
    /// What the engine's page lacks, and the fix.
    pub fn why_not_measurable(&self, batching: Option<&BatchingStatus>) -> Option<(&'static str, &'static str)> {
        if batching.is_some_and(|batching| batching.hardly_decodes) {
            return Some((
                "inter_token_latency_seconds is missing, or the requests hardly decode, so a goal removes no replica",
                "if Prometheus drops that series, keep it; for embeddings or a prefill pool, use metric: requests",
            ));
        }
        self.lacks_buckets.then_some((
            "requests are served, but the latency histograms have no buckets, so the goal cannot be judged",
            "keep the _bucket series of time_to_first_token_seconds and inter_token_latency_seconds",
        ))
    }

    pub fn fix_when_missed(&self) -> &'static str {
        if self.starved {
            "raise maxReplicaCount, or find GPUs for the Pending pods"
        } else {
            "the scaler is adding headroom; for sudden bursts, raise minReplicaCount or shorten the pods' start-up"
        }
    }

    /// Of the time that is met least.
    pub fn least_met_percent(&self) -> Option<f64> {
        self.latencies.iter().filter_map(|latency| latency.met_percent).reduce(f64::min)
    }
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
    /// The value is there to keep replicas, and is not what was measured.
    pub held: bool,
    /// What was measured, in the units of the target, and the replicas that it calls for.
    pub load: Option<f64>,
    pub wanted: Option<u32>,
    pub active: bool,
    pub activity: String,
    pub rule: String,
    pub arithmetic: Vec<String>,
    /// What the HPA's formula makes of the value, where its inputs are known.
    pub proposal: Option<u32>,
    pub within_tolerance: bool,
}

impl DecisionStatus {
    /// `held at 420; the measured load is 400`. `None` for a value that is measured.
    pub fn hold(&self) -> Option<String> {
        let held = self.value.map_or("held with an empty list".into(), |value| format!("held at {value}"));
        let load = self.load.map_or("no load is measured".into(), |load| format!("the measured load is {load}"));
        // A scaler of release 0.1.0 does not say `held`.
        (self.held || self.value.is_none()).then(|| format!("{held}; {load}"))
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub name: String,
    pub node: String,
    pub gpus: Vec<String>,
    /// `measured`, `silent`, `headless`, `starting`, `draining` or `gone`.
    pub state: String,
    pub value: Option<f64>,
    pub age_seconds: Option<f64>,
    /// Why it is silent.
    pub reason: Option<String>,
    /// Why it does not start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
}

//! Who is compared, and the settings that each may choose from.

use anyhow::Result;
use serde_json::{Value, json};

use crate::simulation::manifest::Manifest;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// KEDA's Prometheus trigger with this query.
    Query(&'static str),
    /// A metric and a policy.
    Ours(&'static str, &'static str),
}

pub const CONTENDERS: [(&str, Kind); 8] = [
    ("avg", Kind::Query("avg(DCGM_FI_DEV_GPU_UTIL)")),
    ("sum", Kind::Query("sum(DCGM_FI_DEV_GPU_UTIL)")),
    ("expert", Kind::Query("sum(vllm:num_requests_running + vllm:num_requests_waiting)")),
    ("running", Kind::Query("sum(vllm:num_requests_running)")),
    ("utilization", Kind::Ours("gpu_utilization", "plain")),
    ("requests", Kind::Ours("requests", "plain")),
    ("utilization, forecast", Kind::Ours("gpu_utilization", "forecast")),
    ("requests, forecast", Kind::Ours("requests", "forecast")),
];

fn behaviors() -> Vec<Value> {
    let window = |seconds: u32| json!({"stabilizationWindowSeconds": seconds});
    let gently = |seconds: u32, percent: u32| {
        let limits = [("Percent", percent), ("Pods", 1)]
            .map(|(kind, value)| json!({"type": kind, "value": value, "periodSeconds": 60}));
        json!({"stabilizationWindowSeconds": seconds, "policies": limits})
    };
    let mut all = vec![Value::Null];
    all.extend([0, 60, 900].map(|seconds| json!({"scaleDown": window(seconds)})));
    all.extend([
        json!({"scaleUp": window(60), "scaleDown": window(300)}),
        json!({"scaleUp": gently(0, 20), "scaleDown": window(900)}),
        json!({"scaleUp": gently(0, 20), "scaleDown": gently(60, 10)}),
    ]);
    all
}

impl Kind {
    pub fn is_baseline(self) -> bool {
        matches!(self, Self::Query(_))
    }

    /// Every window with every `behavior`. The first is the usual one of each. The target is still to be set.
    pub fn settings(self, most: u32) -> Result<Vec<Manifest>> {
        let triggers: Vec<Value> = match self {
            Self::Query(query) => {
                let queries =
                    [query.into(), format!("avg_over_time({query}[1m:])"), format!("avg_over_time({query}[3m:])")];
                // An average that is divided by the replicas once more does not scale at all.
                let kind = if query.starts_with("avg") { "Value" } else { "AverageValue" };
                queries.map(|query| json!({"type": "prometheus", "metricType": kind, "metadata": {"query": query, "threshold": "1"}})).into()
            }
            Self::Ours(metric, policy) => ["15s", "1m", "3m"]
                .map(|window| json!({"metric": metric, "policy": policy, "window": window, "targetValue": "1"}))
                .map(|metadata| json!({"type": "external-push", "metadata": metadata}))
                .into(),
        };
        let pairs =
            triggers.iter().flat_map(|trigger| behaviors().into_iter().map(move |behavior| (trigger, behavior)));
        pairs.map(|(trigger, behavior)| manifest(trigger, &behavior, 1, most)).collect()
    }
}

pub fn fixed(replicas: u32) -> Result<Manifest> {
    manifest(&json!({"type": "external", "metadata": {"window": "1s"}}), &Value::Null, replicas, replicas)
}

fn manifest(trigger: &Value, behavior: &Value, least: u32, most: u32) -> Result<Manifest> {
    let advanced = json!({"horizontalPodAutoscalerConfig": {"behavior": behavior}});
    let spec = json!({"minReplicaCount": least, "maxReplicaCount": most, "advanced": advanced, "triggers": [trigger]});
    Manifest::pick(&[json!({"kind": "ScaledObject", "spec": spec})])
}

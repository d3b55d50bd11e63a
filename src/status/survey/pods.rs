//! What a workload's pods say of themselves, read from the API server just now.

use serde::Deserialize;
use serde_json::Value;

use super::json::Json;
use crate::{
    kube::cluster::kinds,
    model::{
        pod::{PodTrouble, TroubleKind},
        time::Moment,
    },
    status::trigger::PodStatus,
};

fn trouble(pod: &Value) -> Option<PodTrouble> {
    kinds::trouble(&Deserialize::deserialize(pod).ok()?, Moment::default())
}

pub fn is_ready(pod: &Value) -> bool {
    pod.condition("Ready")["status"] == "True"
}

/// Why a pod is not on its way to being Ready.
pub fn stuck(pod: &Value) -> Option<String> {
    let PodTrouble { kind, detail, .. } = trouble(pod)?;
    Some(if kind == TroubleKind::Unscheduled { format!("Pending: {detail}") } else { detail })
}

/// Without readings, which only the scaler has. Pods that have ended are left out.
pub fn describe(pods: &[Value]) -> Vec<PodStatus> {
    let describe = |pod: &Value| {
        let state = match (pod["metadata"]["deletionTimestamp"].is_null(), is_ready(pod)) {
            (false, _) => "draining",
            (true, true) => "serving",
            _ if trouble(pod).is_some_and(|trouble| trouble.kind.is_gate()) => "queued",
            (true, false) => "starting",
        };
        PodStatus {
            name: pod.name().into(),
            node: pod.text("/spec/nodeName").into(),
            state: state.into(),
            trouble: stuck(pod).filter(|_| matches!(state, "starting" | "queued")),
            ..PodStatus::default()
        }
    };
    pods.iter().filter(|pod| !["Succeeded", "Failed"].contains(&pod.text("/status/phase"))).map(describe).collect()
}

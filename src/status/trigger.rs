//! The status of one trigger. `/status` and `-o json` show it as it is, and reports store it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    changes::Change,
    conditions::Condition,
    finding::{Finding, Level, Symptom},
    goal::{BatchingStatus, GoalStatus},
    gpu_usage::GpuUsage,
    scale_in::ScaleInStatus,
};
use crate::{
    model::{
        scaled_object::{ObjectName, TriggerKey},
        trigger::Metadata,
    },
    scaler::responses::LastResponse,
};

/// One trigger of one ScaledObject.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TriggerStatus {
    pub namespace: String,
    pub name: String,
    /// Without the `…FromEnv` keys.
    pub metadata: Metadata,
    pub metric: String,
    pub source: String,
    pub target: f64,
    pub window_seconds: f64,
    pub state: State,
    pub replicas: Option<u32>,
    /// The replicas whose pods are all Ready.
    pub serving: Option<u32>,
    /// For the replicas that its load calls for, within the ScaledObject's bounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted_gpus: Option<u32>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_in: Option<ScaleInStatus>,
    pub conditions: Vec<Condition>,
    /// What the checks have found, apart from what has become a condition.
    pub findings: Vec<Finding>,
    /// Oldest first. Only where one object is asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_usage: Option<GpuUsage>,
    /// Set when all of this is from a ScalingReport, and not from a running scaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_at: Option<Timestamp>,
}

/// The gravest is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum State {
    Asleep,
    Measured,
    /// The value keeps replicas that the measured load does not call for.
    Held,
    /// The trigger has no value.
    Failing,
    /// KEDA leaves the replicas alone, whatever the value.
    Paused,
    #[default]
    #[serde(other)]
    Unknown,
}

impl TriggerStatus {
    pub fn object(&self) -> ObjectName {
        ObjectName::new(&self.namespace, &self.name)
    }

    pub fn key(&self) -> TriggerKey {
        TriggerKey::new(self.object(), &self.metadata)
    }

    /// Of the findings, it keeps those that are shown by themselves.
    pub(super) fn set_conditions(&mut self, conditions: Vec<Condition>) {
        let has_started = |symptom: Symptom| {
            conditions.iter().any(|own| own.r#type == symptom.condition && own.reason == symptom.reason)
        };
        self.findings.retain(|finding| finding.symptom.is_none_or(|own| !own.is_hidden && !has_started(own)));
        self.conditions = conditions;
    }

    /// The findings that call for a fix.
    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.level >= Level::Warning)
    }

    /// Its conditions, and then its findings. Those with the same fix have the same cause, and the first stands for them.
    pub fn without_consequences(&self, now: Timestamp) -> Vec<Finding> {
        let mut fixes = BTreeSet::new();
        let conditions = self.conditions.iter().map(|condition| condition.to_finding(now));
        let is_first = |finding: &Finding| finding.fix.as_ref().is_none_or(|fix| fixes.insert(fix.clone()));
        conditions.chain(self.findings.iter().cloned()).filter(is_first).collect()
    }

    /// Whether this is the trigger behind an HPA's metric, such as `s0-requests`, and its value is held.
    pub fn holds_metric(&self, name: &str) -> bool {
        let is_own = name.split_once('-').is_some_and(|(_, metric)| metric == self.metric);
        is_own && self.decision.as_ref().is_some_and(|decision| decision.held)
    }

    pub fn has_condition(&self, kind: &str) -> bool {
        self.conditions.iter().any(|condition| condition.r#type == kind)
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
    /// What the rule made of the load.
    pub total: f64,
    /// The Ready pods that have no reading.
    pub silent_pods: u32,
    pub active: bool,
    /// It is idle, and is called active only because nothing could wake it from zero.
    pub kept_awake: bool,
    pub activity: String,
    pub rule: String,
    pub arithmetic: Vec<String>,
    /// What the HPA's formula makes of the value, where its inputs are known.
    pub proposal: Option<u32>,
    pub within_tolerance: bool,
}

impl DecisionStatus {
    /// The arithmetic, after the rule unless a step of the arithmetic has that.
    pub fn working(&self) -> impl Iterator<Item = &String> {
        let is_told = self.arithmetic.iter().any(|line| line.starts_with(&self.rule));
        (!is_told).then_some(&self.rule).into_iter().chain(&self.arithmetic)
    }

    /// `held at 420; the measured load is 400`. `None` for a value that is measured.
    pub fn hold(&self) -> Option<String> {
        let held = self.value.map_or("held with an empty list".into(), |value| format!("held at {value}"));
        let load = self.load.map_or("no load is measured".into(), |load| format!("the measured load is {load}"));
        self.held.then(|| format!("{held}; {load}"))
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub name: String,
    pub node: String,
    pub gpus: Vec<String>,
    /// `measured`, `silent`, `headless`, `queued`, `starting`, `draining` or `gone`.
    pub state: String,
    pub value: Option<f64>,
    pub age_seconds: Option<f64>,
    /// Why it is silent.
    pub reason: Option<String>,
    /// Why it does not start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
}

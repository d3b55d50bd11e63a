//! Why there is no value. None of these is ever sent as 0 or `false`.

use std::sync::Arc;

use super::{
    observation::NoSampleReason,
    scaled_object::{ObjectName, ScaleTarget},
    trigger::{InvalidTrigger, Trigger},
};

pub const MAX_TRIGGERS: usize = 100_000;
pub const MAX_TRIGGERS_PER_NAMESPACE: usize = 10_000;
/// Of any type. Each trigger's answer depends on its object's others.
pub const MAX_TRIGGERS_PER_OBJECT: usize = 100;
/// The values of `…FromEnv` keys cannot be checked, so a caller could make up any number of them.
pub const MAX_FORMS_PER_TRIGGER: usize = 8;
pub const MAX_STREAMS: usize = 10_000;
/// A pod counts once for each trigger that reads it.
pub const MAX_POD_READS_PER_NAMESPACE: usize = 100_000;
/// A trigger on an engine's metrics remembers about 4 KiB of each pod, so each counts this many times.
pub const ENGINE_POD_WEIGHT: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum ScalerError {
    #[error("invalid trigger: {0}")]
    Invalid(#[from] InvalidTrigger),
    #[error("the request has no scaledObjectRef; send one with name, namespace and scalerMetadata")]
    NoObject,
    /// The operator has not set up what the trigger needs.
    #[error("{0}")]
    NotSetUp(String),
    /// The trigger chooses something that is not among the operator's.
    #[error("{0}")]
    NotOffered(String),
    #[error("a sidecar reads only its own pod, so it cannot follow {0}; change the trigger, or use the chart")]
    NotForSidecar(String),
    #[error("this sidecar answers only for the ScaledObject {0}; check scalerAddress and --scaled-object")]
    OtherWorkload(String),
    #[error(
        "no Kubernetes is configured, so no workload's pods are known; give --kubeconfig, run in a pod, or use Prometheus"
    )]
    NoCluster,
    #[error("{0} is outside the namespaces that this scaler watches; see its --namespace")]
    OtherNamespace(ObjectName),
    #[error(
        "no ScaledObject or ScaledJob {0} has a trigger with exactly this metadata; other questions are answered on \
         loopback only, as through kubectl port-forward"
    )]
    Undeclared(ObjectName),
    #[error("{0}")]
    OverLimit(#[from] OverLimit),
    #[error(transparent)]
    NotFound(#[from] NotFound),
    /// The workload's pods are not known well enough, for the reason given.
    #[error("{0}")]
    CacheStale(String),
    #[error(transparent)]
    Undecided(#[from] Undecided),
}

/// A namespace asks for more work than it may. The triggers within the limit, and other namespaces, are not affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OverLimit {
    #[error(
        "this namespace has more than {MAX_TRIGGERS_PER_NAMESPACE} triggers for this scaler, which is the limit; remove some"
    )]
    NamespaceTriggers,
    #[error(
        "the triggers in this namespace read more than {MAX_POD_READS_PER_NAMESPACE} pods, counting a pod once for each trigger on its GPUs and {ENGINE_POD_WEIGHT} times for any other, which is the limit; remove some triggers, or split the namespace"
    )]
    NamespacePods,
    #[error(
        "the answers for this namespace take more than half a core, which is the limit; remove some triggers, shorten their windows, or poll less often"
    )]
    NamespaceCpu,
    #[error(
        "finding the pods of this namespace's triggers takes more than its share of the scaler's time; remove some triggers, or give each podSelector a label with a value"
    )]
    NamespaceSelection,
    #[error(
        "this namespace has its share of the {MAX_STREAMS} streams that may be open; use type: external for triggers that never wake a workload"
    )]
    NamespaceStreams,
    #[error(
        "this object has too many triggers: the scaler reads only its first {MAX_TRIGGERS_PER_OBJECT} triggers, of any type; move this one up, or remove some"
    )]
    ObjectTriggers,
    #[error(
        "this trigger has been sent with {MAX_FORMS_PER_TRIGGER} different values from the environment in the last 2 minutes, which is the limit"
    )]
    TriggerForms,
    #[error(
        "this scaler already follows {MAX_TRIGGERS} triggers, which is its limit for one that no ScaledObject declares"
    )]
    Triggers,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {why}")]
pub struct SilentPod {
    pub name: String,
    pub why: NoSampleReason,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecided {
    #[error("no Ready pod has a fresh reading (0 of {ready}). {example}")]
    AllSilent { ready: u32, example: SilentPod },
    #[error("{0}")]
    Unsupported(SilentPod),
    #[error("no pod is Ready, and under scalingModifiers no value is known to hold the replicas")]
    ModifiersWithoutPods,
    #[error(
        "the goal has been measured for under a minute, and under scalingModifiers no value is known to hold the replicas"
    )]
    ModifiersWithoutModel,
    #[error("scalingModifiers needs a reading from every Ready pod. {0}")]
    ModifiersWithSilentPod(SilentPod),
    #[error("{0}")]
    Query(Arc<str>),
    #[error("{0}")]
    Gateway(Arc<str>),
    #[error("{0}")]
    GatewayMisconfigured(Arc<str>),
    #[error("{0}")]
    Stale(Arc<str>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotFound {
    #[error("there is no ScaledObject {0}; a ScaledJob counts waiting work, so it takes a query and no metric")]
    Object(ObjectName),
    #[error("{0}, which the ScaledObject targets, was not found; check scaleTargetRef")]
    Target(ScaleTarget),
    #[error("{0} gives no pod selector in its /scale; set podSelector in the trigger")]
    Selector(ScaleTarget),
    #[error("podSelector matches none of the pods in the namespace, though {0} has some")]
    Pods(ScaleTarget),
    #[error("the metadata is that of none of the ScaledObject's triggers, and these differ in metricType")]
    Trigger,
    #[error("the Service that gateway names is not in the ScaledObject's own namespace; a gateway must be there")]
    Gateway,
    #[error("the Service that gateway names has no selector, so its pods are not known; name one that selects them")]
    GatewaySelector,
}

impl ScalerError {
    /// The parser sends a source only the signals that its kind measures, so this marks a mistake in a source.
    pub fn not_measured(trigger: &Trigger) -> Self {
        Self::NotOffered(format!("source: {} does not offer {}", trigger.source.name, trigger.signal.name()))
    }

    /// Whether the request is about an object that does not exist.
    pub fn is_unknown_object(&self) -> bool {
        matches!(self, Self::NotFound(NotFound::Object(_)))
    }

    /// Whether it lasts until someone changes the ScaledObject, its target or the scaler's settings.
    pub fn is_misconfiguration(&self) -> bool {
        match self {
            Self::Undecided(reason) => matches!(reason, Undecided::GatewayMisconfigured(_)),
            other => !matches!(other, Self::CacheStale(_)) && !other.is_unknown_object(),
        }
    }

    /// Whether a moment's wait could mend it.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Undecided(reason) => {
                !matches!(reason, Undecided::Unsupported(_) | Undecided::GatewayMisconfigured(_))
            }
            other => matches!(other, Self::NotFound(_) | Self::CacheStale(_) | Self::Undeclared(_)),
        }
    }
}

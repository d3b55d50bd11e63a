//! Why there is no value. None of these is ever sent as 0 or `false`.

use super::limits::{MAX_POD_READS_PER_NAMESPACE, MAX_TRIGGERS, MAX_TRIGGERS_PER_NAMESPACE};
use crate::{
    core::{
        policy::Undecided,
        scaled_object::ObjectName,
        trigger::{InvalidTrigger, Trigger},
    },
    workloads::kubernetes::index::NotFound,
};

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
        "the triggers in this namespace read more than {MAX_POD_READS_PER_NAMESPACE} pods, counting a pod once for each of its triggers, which is the limit; remove some triggers, or split the namespace"
    )]
    NamespacePods,
    #[error(
        "this scaler already follows {MAX_TRIGGERS} triggers, which is its limit for one that no ScaledObject declares"
    )]
    Triggers,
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
            other => matches!(other, Self::NotFound(_) | Self::CacheStale(_)),
        }
    }
}

//! Why there is no value. None of these is ever sent as 0 or `false`.

use crate::{
    core::{policy::Undecided, scaled_object::ObjectName, trigger::InvalidTrigger},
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
    NotForSidecar(&'static str),
    #[error("this sidecar answers only for the ScaledObject {0}; check scalerAddress and --scaled-object")]
    OtherWorkload(String),
    #[error(
        "no Kubernetes is configured, so no workload's pods are known; give --kubeconfig, run in a pod, or use Prometheus"
    )]
    NoCluster,
    #[error("{0} is outside the namespaces that this scaler watches; see its --namespace")]
    OtherNamespace(ObjectName),
    #[error(transparent)]
    NotFound(#[from] NotFound),
    /// The workload's pods are not known well enough, for the reason given.
    #[error("{0}")]
    CacheStale(String),
    #[error(transparent)]
    Undecided(#[from] Undecided),
}

impl ScalerError {
    /// Whether a moment's wait could mend it.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Undecided(reason) => !matches!(reason, Undecided::Unsupported(_)),
            other => matches!(other, Self::NotFound(_) | Self::CacheStale(_)),
        }
    }
}

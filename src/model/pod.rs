//! A pod of a workload, however it was found.

use std::{fmt, net::IpAddr, num::NonZeroU32, sync::Arc, time::Duration};

use super::{
    drain::{DeletionCost, Shutdown},
    pairs::Pairs,
    recommendation::Program,
    time::{Moment, Spans},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// No other pod has it: a Kubernetes UID, a sidecar's random id, or else the pod's name.
    pub id: Arc<str>,
    pub name: Box<str>,
    pub phase: Phase,
    /// When it was Running and Ready.
    pub ready: Spans,
    /// From its creation until it was first Ready, where that is known.
    pub start_up: Option<Duration>,
    /// The replica that it is a part of, where its labels say so.
    pub group: Option<PodGroup>,
    pub origin: PodOrigin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Live,
    Terminating,
    /// It has ended, but it carried load within some window.
    Gone,
}

/// Equal for the pods of one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodGroup(pub u64);

/// How a pod was found, with what is known of it that way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PodOrigin {
    Kubernetes(KubernetesPod),
    /// It is a sidecar's own pod or a sibling. The text says why a sibling does not report, if that is known.
    Sidecar {
        problem: Option<Arc<str>>,
    },
    /// Its name fits the workload's, and nothing else is known.
    #[default]
    Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KubernetesPod {
    /// `None` until it is scheduled.
    pub node: Option<Arc<str>>,
    pub labels: Pairs,
    /// Container names with the runtime's ids for them.
    pub containers: Pairs,
    pub network: PodNetwork,
    /// As its containers' resources ask for them. A MIG slice or a share counts as one, and so do its DRA claims together.
    pub gpus: u16,
    /// The pods in its group, as a LeaderWorkerSet or Grove gives it, or else 0.
    pub group_size: u16,
    /// The most requests that its server runs at once, where its arguments say so.
    pub batch_limit: Option<NonZeroU32>,
    /// The server that its spec names.
    pub program: Option<&'static Program>,
    pub trouble: Option<Box<PodTrouble>>,
    /// `None` for a made-up pod that has no grace period.
    pub shutdown: Option<Arc<Shutdown>>,
    pub deletion_cost: Option<Box<DeletionCost>>,
    /// When it was seen to be deleted, if that was with its whole grace period.
    pub deleted_at: Option<Moment>,
    pub ended_at: Option<Moment>,
}

/// Why a pod is not simply on its way to being Ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTrouble {
    pub kind: TroubleKind,
    /// In the scheduler's or the kubelet's words.
    pub detail: String,
    pub since: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TroubleKind {
    /// No node takes it.
    Unscheduled,
    /// Kueue has not admitted it.
    Queued,
    /// Another controller's scheduling gate holds it back.
    Gated,
    /// A container crashes, or cannot be made.
    Failing,
}

impl TroubleKind {
    /// A controller keeps it from the scheduler on purpose.
    pub fn is_gate(self) -> bool {
        matches!(self, Self::Queued | Self::Gated)
    }
}

/// What a pod says about where it listens.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodNetwork {
    pub ip: Option<IpAddr>,
    /// It has its node's address.
    pub on_host: bool,
    /// TCP ports, with their names.
    pub ports: Arc<[(Box<str>, u16)]>,
    /// From `prometheus.io/port` and `prometheus.io/path`.
    pub annotated_port: Option<u16>,
    pub annotated_path: Option<Box<str>>,
}

impl Pod {
    pub fn is_live(&self) -> bool {
        self.phase == Phase::Live
    }

    /// It is Ready, and not terminating.
    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Live && self.ready.holds()
    }

    pub fn kubernetes(&self) -> Option<&KubernetesPod> {
        match &self.origin {
            PodOrigin::Kubernetes(details) => Some(details),
            _ => None,
        }
    }

    pub fn node(&self) -> Option<&Arc<str>> {
        self.kubernetes()?.node.as_ref()
    }

    pub fn trouble(&self) -> Option<&PodTrouble> {
        self.kubernetes()?.trouble.as_deref()
    }

    pub fn shutdown(&self) -> Option<&Shutdown> {
        self.kubernetes()?.shutdown.as_deref()
    }

    pub fn deletion_cost(&self) -> Option<&DeletionCost> {
        self.kubernetes()?.deletion_cost.as_deref()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.kubernetes()?.labels.get(key)
    }

    /// That of a Deployment or of an Argo Rollout.
    pub fn is_of_replica_set(&self) -> bool {
        self.label("pod-template-hash").or(self.label("rollouts-pod-template-hash")).is_some()
    }

    /// Its replica's index among groups or in a StatefulSet, which remove the highest first.
    pub fn ordinal(&self) -> Option<u32> {
        let in_name = || self.label("statefulset.kubernetes.io/pod-name")?.rsplit('-').next();
        super::replica::labels::group(&self.kubernetes()?.labels).map(|(_, index)| index).or_else(in_name)?.parse().ok()
    }

    pub fn requested_gpus(&self) -> u16 {
        self.kubernetes().map_or(0, |details| details.gpus)
    }

    /// Whether it is still there, or was Ready at some time after `from`.
    pub fn matters_after(&self, from: Moment) -> bool {
        self.phase != Phase::Gone || self.ready.held_after(from)
    }

    /// Equal for the pods that a workload made from one template.
    pub fn revision(&self) -> Option<&str> {
        const LABELS: [&str; 4] = [
            super::replica::groups::REVISION_LABEL,
            "pod-template-hash",
            "rollouts-pod-template-hash",
            "controller-revision-hash",
        ];
        let labels = &self.kubernetes()?.labels;
        LABELS.iter().find_map(|label| labels.get(label))
    }
}

/// The kind of the object from which an operator makes the workload of pods with these labels. It undoes edits of that workload.
pub fn made_from(labels: &Pairs) -> Option<&'static str> {
    let is_llm_service = labels.get("app.kubernetes.io/part-of") == Some("llminferenceservice");
    let kinds = [
        ("LLMInferenceService", is_llm_service),
        ("InferenceService", labels.get("serving.kserve.io/inferenceservice").is_some()),
        ("DynamoGraphDeployment", labels.get("nvidia.com/dynamo-graph-deployment-name").is_some()),
    ];
    kinds.into_iter().find(|(_, is_it)| *is_it).map(|(kind, _)| kind)
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            PodOrigin::Sidecar { .. } => f.write_str(&self.name),
            _ => write!(f, "pod {}", self.name),
        }
    }
}

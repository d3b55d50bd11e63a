//! The GPUs that a workload wants, and why its pods do not get them.

use super::trigger::TriggerStatus;
use crate::model::{
    observation::{Observation, ObservedPod},
    pod::{Phase, TroubleKind},
    text::counted,
    time::Moment,
};

/// Conditions reach every reader of the namespace, so they name no other workload. A terminal command puts the holders
/// that its user may see in place of these words.
pub const HOLDERS: &str = "the workloads that `gpu-scaler top` lists";

/// Some of a workload's pods have no node, or do not exist.
pub struct Shortage {
    pub reason: Reason,
    pub cause: String,
    pub fix: String,
    /// The load has no use for those pods.
    pub is_harmless: bool,
    pub since: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    PodsPending,
    /// A new pod waits for the GPUs of an old one, which may drain for minutes.
    RollOutPending,
    PodsQueued,
    PodsNotCreated,
}

fn pods_per_replica(observation: &Observation) -> u32 {
    observation.groups.as_ref().map_or(observation.pods_per_replica, |groups| groups.size)
}

fn present_pods(observation: &Observation) -> impl Iterator<Item = &ObservedPod> {
    observation.all_pods().iter().filter(|pod| pod.phase != Phase::Gone)
}

/// `None` where the load is not known, or no pod shows how many GPUs a replica takes.
pub fn wanted_gpus(status: &TriggerStatus, observation: &Observation) -> Option<u32> {
    if status.replicas? == 0 {
        return Some(0);
    }
    let bounds = &observation.hpa_settings;
    let replicas = status.decision.as_ref()?.wanted?.min(bounds.max_replicas?).max(bounds.min_replicas).max(1);
    let live = || observation.all_pods().iter().filter(|pod| pod.is_live());
    let gpus: u64 = live().map(|pod| u64::from(pod.requested_gpus())).sum();
    let per_replica = (gpus * u64::from(pods_per_replica(observation))).checked_div(live().count() as u64)?;
    per_replica.checked_mul(replicas.into()).filter(|gpus| *gpus > 0)?.try_into().ok()
}

impl Shortage {
    /// `kubectl` begins the commands in its fix.
    pub fn of(status: &TriggerStatus, observation: &Observation, kubectl: &str) -> Option<Self> {
        let replicas = status.replicas?;
        let needed = replicas as usize * pods_per_replica(observation) as usize;
        let waiting = |kind| Self::of_waiting_pods(observation, kind, needed, kubectl);
        let kinds = [TroubleKind::Unscheduled, TroubleKind::Queued, TroubleKind::Gated];
        let shortage =
            kinds.into_iter().find_map(waiting).or_else(|| Self::of_missing_pods(observation, needed, kubectl))?;

        let measured = status.decision.as_ref().filter(|decision| decision.silent_pods == 0 && decision.load.is_some());
        let counts = measured.and_then(|decision| Some((decision.wanted?.max(1), status.serving?)));
        let enough = counts.filter(|(wanted, serving)| wanted <= serving && shortage.reason != Reason::RollOutPending);
        let Some((wanted, serving)) = enough else { return Some(shortage) };
        let fix = match replicas <= observation.hpa_settings.min_replicas {
            true => format!("lower minReplicaCount to {serving}"),
            false => "the HPA should soon remove those pods, and `gpu-scaler explain` shows what keeps them".into(),
        };
        let load = format!("This trigger's load needs {}, with {serving} serving", counted(wanted.into(), "replica"));
        Some(Self { cause: format!("{}. {load}", shortage.cause), fix, is_harmless: true, ..shortage })
    }

    fn of_waiting_pods(observation: &Observation, kind: TroubleKind, needed: usize, kubectl: &str) -> Option<Self> {
        let troubled =
            observation.all_pods().iter().filter(|pod| pod.is_live()).filter_map(|pod| Some((pod, pod.trouble()?)));
        let waiting: Vec<_> = troubled.filter(|(_, trouble)| trouble.kind == kind).collect();
        let (pods, detail) = (format!("{} of {needed} pods", waiting.len()), &waiting.first()?.1.detail);
        let (reason, what, fix) = match kind {
            TroubleKind::Queued => (
                Reason::PodsQueued,
                format!("{pods} are {detail}"),
                format!(
                    "raise that queue's quota, or wait for it; {kubectl} describe workloads.kueue.x-k8s.io says what is lacking"
                ),
            ),
            TroubleKind::Gated => (
                Reason::PodsQueued,
                format!("{pods} are {detail}"),
                "see the log of the controller that sets that gate".into(),
            ),
            _ => (
                Reason::PodsPending,
                format!("no node takes {pods} ({detail})"),
                format!("add GPU nodes, or free some of the GPUs held by {HOLDERS}"),
            ),
        };
        let gpus: u64 = waiting.iter().map(|(pod, _)| u64::from(pod.requested_gpus())).sum();
        let placed = present_pods(observation).filter(|pod| pod.node().is_some()).count();
        Some(Self {
            reason: if placed >= needed { Reason::RollOutPending } else { reason },
            cause: if gpus > 0 { format!("it is short of {}: {what}", counted(gpus, "GPU")) } else { what },
            fix,
            is_harmless: placed >= needed,
            since: waiting.iter().filter_map(|(_, trouble)| trouble.since).min(),
        })
    }

    /// A ResourceQuota stops a pod before it exists. A StatefulSet makes its next pod only when the others are Ready.
    fn of_missing_pods(observation: &Observation, needed: usize, kubectl: &str) -> Option<Self> {
        let missing = needed.checked_sub(present_pods(observation).count()).filter(|missing| *missing > 0)?;
        present_pods(observation).all(|pod| pod.is_serving()).then(|| Self {
            reason: Reason::PodsNotCreated,
            cause: format!("{missing} of {needed} pods have not been created"),
            fix: format!("look for an exceeded quota, in {kubectl} describe resourcequota and the workload's Events"),
            is_harmless: false,
            since: None,
        })
    }
}

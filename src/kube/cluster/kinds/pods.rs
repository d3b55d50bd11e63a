//! Pods.

use std::{
    num::NonZeroU32,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{ContainerPort, ContainerState, PodSchedulingGate};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Item, Kind,
    gpu_resources::{self, Resources},
    shutdown::{self, Lifecycle, Variable},
};
use crate::{
    kube::{
        cluster::index::{Namespace, PodUpdate},
        deletion_cost,
    },
    model::{
        arguments::Arguments,
        drain::Shutdown,
        pod::{KubernetesPod, PodNetwork, PodTrouble, TroubleKind},
        recommendation::Program,
        text::printable,
        time::Moment,
    },
};

pub struct Pods;

const DEFAULT_GRACE_SECONDS: i64 = 30;
const KUEUE_GATE: &str = "kueue.x-k8s.io/admission";
const KUEUE_QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const GROVE_SIZE_VARIABLE: &str = "GROVE_PCSG_TEMPLATE_NUM_PODS";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node_name: String,
    host_network: bool,
    termination_grace_period_seconds: Option<i64>,
    scheduling_gates: Vec<PodSchedulingGate>,
    containers: Vec<ContainerSpec>,
    init_containers: Vec<ContainerSpec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerSpec {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<Variable>,
    pub env_from: Option<IgnoredAny>,
    pub lifecycle: Option<Lifecycle>,
    pub readiness_probe: Option<IgnoredAny>,
    ports: Vec<ContainerPort>,
    resources: Resources,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[serde(rename = "hostIP")]
    host_ip: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    last_transition_time: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
    #[serde(rename = "restartCount")]
    restarts: u32,
    ready: bool,
    state: ContainerState,
    #[serde(rename = "lastState")]
    last_state: ContainerState,
}

impl Kind for Pods {
    const API: &str = "/api/v1";
    const RESOURCE: &str = "pods";
    const FIELD_SELECTOR: Option<&str> = Some("status.phase!=Succeeded,status.phase!=Failed");
    type Spec = Spec;
    type Status = Status;

    fn key(pod: &Item<Self>) -> &str {
        // Static pods on different nodes have different hashes, so this is as unique as a UID.
        let mirror = pod.metadata.annotations.mirror_of.as_deref();
        mirror.filter(|hash| hash.len() == 32).unwrap_or(&pod.metadata.uid)
    }

    fn apply(namespace: &mut Namespace, pod: Item<Self>, now: Moment) {
        let uid = Self::key(&pod).into();
        let (network, trouble, group_size) = (network(&pod), trouble(&pod, now).map(Box::new), group_size(&pod));
        let Status { phase, conditions, container_statuses, init_container_statuses, .. } = pod.status;
        let condition = conditions.iter().find(|condition| condition.r#type == "Ready");
        let ready = phase == "Running" && condition.is_some_and(|condition| condition.status == "True");
        let changed = condition.and_then(|condition| timestamp(condition.last_transition_time.as_deref()));
        let first_time = ready && container_statuses.iter().all(|container| container.restarts == 0);
        let start_up = timestamp(pod.metadata.creation_timestamp.as_deref()).zip(changed).filter(|_| first_time);
        let containers = container_statuses.into_iter().chain(init_container_statuses);
        let grace = pod.spec.termination_grace_period_seconds;
        let terminating = pod.metadata.deletion_timestamp.is_some();
        let has_whole_grace = pod.metadata.deletion_grace_period_seconds.is_none_or(|given| Some(given) >= grace);
        let details = KubernetesPod {
            shutdown: grace.and_then(|grace| shutdown::read(grace, &pod.spec.containers)).map(Into::into),
            deletion_cost: deletion_cost::read(&pod.metadata.annotations).map(Box::new),
            deleted_at: (terminating && has_whole_grace).then_some(now),
            ended_at: None,
            network,
            trouble,
            group_size: group_size.unwrap_or(0),
            gpus: pod.spec.gpus(),
            batch_limit: pod.spec.containers.iter().find_map(ContainerSpec::batch_limit),
            program: Program::among(pod.spec.containers.iter().map(|own| (&*own.image, &*own.command, &*own.args)))
                .map(|(_, program)| program),
            node: Some(pod.spec.node_name).filter(|node| !node.is_empty()).map(Into::into),
            labels: pod.metadata.labels.iter().collect(),
            containers: containers.filter_map(|c| Some((c.name, c.id.split_once("://")?.1.to_owned()))).collect(),
        };
        let record = PodUpdate {
            name: pod.metadata.name.as_str().into(),
            uid,
            details,
            ready,
            ready_changed: changed.map(|changed| moment(changed, now)),
            start_up: start_up.and_then(|(made, ready)| ready.duration_since(made).ok()),
            terminating,
        };
        namespace.pods.apply(record, now);
    }

    fn remove(namespace: &mut Namespace, uid: &str, now: Moment) {
        namespace.pods.leave(uid, now);
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        namespace.pods.uids().map(Into::into).collect()
    }
}

impl ContainerSpec {
    fn batch_limit(&self) -> Option<NonZeroU32> {
        Arguments::of(&self.command, &self.args).batch_limit()
    }
}

/// Of a workload's pod template. `None` if it has no container, or is not a template.
pub fn shutdown_of_template(template: &serde_json::Value) -> Option<Shutdown> {
    let spec = Spec::deserialize(&template["spec"]).ok()?;
    shutdown::read(spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS), &spec.containers)
}

impl Spec {
    pub fn gpus(&self) -> u16 {
        requested_gpus(&self.containers)
    }
}

pub(super) fn requested_gpus(containers: &[ContainerSpec]) -> u16 {
    gpu_resources::count(containers.iter().map(|container| &container.resources))
}

/// A LeaderWorkerSet gives it in an annotation, and Grove in a variable.
fn group_size(pod: &Item<Pods>) -> Option<u16> {
    let mut variables = pod.spec.containers.iter().flat_map(|container| &container.env);
    let from_grove = || variables.find(|own| own.name == GROVE_SIZE_VARIABLE).map(|own| &own.value);
    pod.metadata.annotations.group_size.as_ref().or_else(from_grove)?.parse().ok()
}

/// The scheduler does not look at a pod that has a gate, so its condition tells nothing of the nodes.
fn gate(pod: &Item<Pods>, now: Moment) -> Option<PodTrouble> {
    let gates = &pod.spec.scheduling_gates;
    let gate = gates.iter().find(|gate| gate.name == KUEUE_GATE).or(gates.first())?;
    let (kind, detail) = match (gate.name == KUEUE_GATE, pod.metadata.labels.get(KUEUE_QUEUE_LABEL)) {
        (true, Some(queue)) => (TroubleKind::Queued, format!("waiting for quota in Kueue's queue {queue}")),
        (true, None) => (TroubleKind::Queued, "waiting for quota in Kueue".into()),
        (false, _) => (TroubleKind::Gated, format!("waiting at the scheduling gate {}", gate.name)),
    };
    let since = timestamp(pod.metadata.creation_timestamp.as_deref()).map(|created| moment(created, now));
    Some(PodTrouble { kind, detail: printable(&detail, 300), since })
}

/// Why a pod is not on its way to being Ready.
pub fn trouble(pod: &Item<Pods>, now: Moment) -> Option<PodTrouble> {
    gate(pod, now).or_else(|| trouble_in_status(&pod.status, now))
}

fn trouble_in_status(status: &Status, now: Moment) -> Option<PodTrouble> {
    let failed = |kind: &str| status.conditions.iter().find(|own| own.r#type == kind && own.status != "True");
    let trouble = |kind, detail: &str, condition: Option<&Condition>| {
        let changed = condition.and_then(|condition| timestamp(condition.last_transition_time.as_deref()));
        PodTrouble { kind, detail: printable(detail, 300), since: changed.map(|changed| moment(changed, now)) }
    };
    if let Some(scheduled) = failed("PodScheduled") {
        // The rest is about the claims that the scheduler could not free, and the pods that it could not preempt.
        let before_preemption = scheduled.message.split(" preemption:").next().unwrap_or_default();
        let why = before_preemption.split(" no new claims").next().filter(|why| !why.is_empty());
        return Some(trouble(TroubleKind::Unscheduled, why.unwrap_or("no node has room"), Some(scheduled)));
    }
    let ready = failed("Ready")?;
    let failure = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses)
        .filter(|own| !own.ready)
        .find_map(Container::failure)?;
    Some(trouble(TroubleKind::Failing, &failure, Some(ready)))
}

impl Container {
    /// A crash loop goes round between waiting, running and having ended, and is one failure throughout.
    fn failure(&self) -> Option<String> {
        let waiting = self.state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
        let stuck = waiting.filter(|reason| ["BackOff", "Err", "Invalid"].iter().any(|word| reason.contains(word)));
        let ending = self.state.terminated.as_ref().or(self.last_state.terminated.as_ref());
        let has_crashed = self.state.terminated.as_ref().is_some_and(|ending| ending.exit_code != 0);
        let is_looping = self.restarts >= 2 && ending.is_some_and(|ending| ending.exit_code != 0);
        let reason = stuck.or((has_crashed || is_looping).then_some("it has crashed"))?;
        Some(match ending {
            Some(ending) => {
                let how = ending.reason.as_deref().unwrap_or("Error");
                format!("{reason}: {how}, exit code {}, restart count {}", ending.exit_code, self.restarts)
            }
            None => reason.into(),
        })
    }
}

fn network(pod: &Item<Pods>) -> PodNetwork {
    let ports = pod.spec.containers.iter().chain(&pod.spec.init_containers).flat_map(|container| &container.ports);
    let tcp = ports.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"));
    let annotations = &pod.metadata.annotations;
    PodNetwork {
        ip: pod.status.pod_ip.parse().ok(),
        on_host: pod.spec.host_network || !pod.status.pod_ip.is_empty() && pod.status.pod_ip == pod.status.host_ip,
        ports: tcp
            .filter_map(|port| {
                Some((port.name.as_deref().unwrap_or_default().into(), port.container_port.try_into().ok()?))
            })
            .collect(),
        annotated_port: annotations.scrape_port.as_ref().and_then(|port| port.trim().parse().ok()),
        annotated_path: annotations.scrape_path.as_deref().map(Into::into),
    }
}

fn timestamp(text: Option<&str>) -> Option<SystemTime> {
    humantime::parse_rfc3339(text?).ok()
}

/// The API cuts times to the second. This takes the second's end, so that no start-up work counts as load.
fn moment(timestamp: SystemTime, now: Moment) -> Moment {
    now - SystemTime::now().duration_since(timestamp + Duration::from_secs(1)).unwrap_or_default()
}

//! Pods.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::ContainerPort;
use serde::Deserialize;

use super::{Item, Kind};
use crate::{
    core::{
        pod::{KubernetesPod, PodNetwork},
        time::Moment,
    },
    workloads::kubernetes::index::{Namespace, PodUpdate},
};

pub struct Pods;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node_name: String,
    host_network: bool,
    containers: Vec<Ports>,
    init_containers: Vec<Ports>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Ports {
    ports: Vec<ContainerPort>,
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
        let network = network(&pod);
        let Status { phase, conditions, container_statuses, init_container_statuses, .. } = pod.status;
        let condition = conditions.iter().find(|condition| condition.r#type == "Ready");
        let ready = phase == "Running" && condition.is_some_and(|condition| condition.status == "True");
        let changed = condition.and_then(|condition| timestamp(condition.last_transition_time.as_deref()));
        let first_time = ready && container_statuses.iter().all(|container| container.restarts == 0);
        let start_up = timestamp(pod.metadata.creation_timestamp.as_deref()).zip(changed).filter(|_| first_time);
        let containers = container_statuses.into_iter().chain(init_container_statuses);
        let details = KubernetesPod {
            network,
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
            terminating: pod.metadata.deletion_timestamp.is_some(),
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

//! Nodes and their GPUs, described for `top` and `explain`.

use serde::{Deserialize, Serialize};

use super::store::{RECENT, SenderHistory, SharedSnapshots, SnapshotStore};
use crate::{
    model::{
        gpu::{
            counts::{GpuCounts, IDLE_PERCENT},
            packed::Packed,
            snapshot::{Device, Missing},
        },
        metric::GpuMetric,
        pod::{Pod, PodOrigin},
        time::{Moment, STEP},
        units::Milli,
    },
    runtime::clock,
};

/// The senders that are current. Unless `namespace` is empty, each has only the GPUs that its pods hold.
///
/// The store is locked for one sender at a time, since calls wait behind any report that waits for the lock.
pub fn describe_nodes(snapshots: &SharedSnapshots, namespace: &str) -> Vec<NodeStatus> {
    let senders: Vec<String> = snapshots.read().iter().map(|(sender, _)| sender.into()).collect();
    let describe = |sender: &String| snapshots.read().describe_node(sender, namespace, clock::now());
    let mut nodes: Vec<_> = senders.iter().filter_map(describe).collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes
}

impl SnapshotStore {
    fn describe_node(&self, sender: &str, namespace: &str, now: Moment) -> Option<NodeStatus> {
        let history = self.of(sender)?;
        let snapshot = history.fresh(now)?.to_snapshot();
        let is_sidecar = snapshot.pod.is_some();
        let wanted = |device: &&Device| {
            namespace.is_empty() || is_sidecar || device.claims.iter().any(|claim| claim.namespace == namespace)
        };
        let gpus = snapshot.devices().unwrap_or_default().iter().filter(wanted).map(|device| gpu(device, history, now));
        Some(NodeStatus {
            name: if is_sidecar { format!("sidecar-{sender:.6}") } else { sender.into() },
            fault: snapshot.devices.as_ref().err().map(ToString::to_string),
            gpus: gpus.collect(),
        })
    }

    pub fn gpus_of(&self, namespace: &str, pod: &Pod, now: Moment) -> Vec<String> {
        self.devices_of(namespace, pod, now).map(|(_, _, device)| device.id.to_string()).collect()
    }

    /// `None` unless an agent sees GPUs that are the pod's.
    pub fn count_gpus(&self, namespace: &str, pod: &Pod, now: Moment) -> Option<GpuCounts> {
        let count = |(packed, row, _): (&Packed, usize, &Device)| {
            let percent = |metric| packed.reading(row, metric).ok().map(|value| f64::from(value) / 1000.0);
            let is_measured = percent(GpuMetric::Utilization).is_some();
            let uses = [GpuMetric::Utilization, GpuMetric::Encoder, GpuMetric::Decoder].into_iter().filter_map(percent);
            let is_idle = is_measured && uses.fold(0.0, f64::max) < IDLE_PERCENT;
            GpuCounts { allocated: 1.0, measured: is_measured.into(), idle: is_idle.into() }
        };
        self.devices_of(namespace, pod, now).map(count).reduce(|sum, counts| sum + counts)
    }

    /// Each with the latest snapshot of its node, and its row there.
    fn devices_of(&self, namespace: &str, pod: &Pod, now: Moment) -> impl Iterator<Item = (&Packed, usize, &Device)> {
        let is_sidecar = matches!(pod.origin, PodOrigin::Sidecar { .. });
        let sender = if is_sidecar { Some(&pod.id) } else { pod.node() };
        let latest = sender.and_then(|sender| self.of(sender)?.fresh(now));
        latest.into_iter().flat_map(move |packed| {
            let all = packed.shape.devices().unwrap_or_default().iter().enumerate();
            let own = packed.shape.devices_of(namespace, &pod.name, &pod.id);
            all.filter(move |_| is_sidecar)
                .chain(own.filter(move |_| !is_sidecar))
                .map(move |(row, device)| (packed, row, device))
        })
    }
}

fn gpu(device: &Device, history: &SenderHistory, now: Moment) -> GpuStatus {
    let percent = |device: &Device, metric| device.read(metric).ok().map(Milli::to_f64);
    let mut past = vec![None; RECENT.div_duration_f64(STEP) as usize];
    for (at, packed) in history.since(now - RECENT) {
        let row = packed.shape.devices().unwrap_or_default().iter().position(|other| other.id == device.id);
        if let Some(slot) = past.iter_mut().nth_back(now.since(*at).div_duration_f64(STEP) as usize) {
            *slot = row
                .and_then(|row| packed.reading(row, GpuMetric::Utilization).ok())
                .map(|value| f64::from(value) / 1000.0);
        }
    }
    let utilization = percent(device, GpuMetric::Utilization);
    // The agent is holding these seconds back, since they are like its latest.
    let held = history.silence(now).div_duration_f64(STEP) as usize;
    past.iter_mut().rev().take(held).for_each(|slot| *slot = utilization);
    let missing = |why| GpuMetric::ALL.into_iter().filter(move |metric| device.readings[*metric] == Err(why));
    let coding = [GpuMetric::Encoder, GpuMetric::Decoder].into_iter().filter_map(|metric| percent(device, metric));
    let mut holders: Vec<_> = device.claims.iter().map(|claim| format!("{}/{}", claim.namespace, claim.pod)).collect();
    holders.dedup();
    GpuStatus {
        id: device.id.to_string(),
        utilization,
        memory_used: percent(device, GpuMetric::MemoryUsed),
        idle: !holders.is_empty()
            && utilization.is_some()
            && past.iter().flatten().copied().chain(coding).all(|used| used < IDLE_PERCENT),
        lost: missing(Missing::Lost).next().is_some(),
        unsupported: missing(Missing::Unsupported)
            .chain(missing(Missing::NoPermission))
            .map(|metric| metric.to_string())
            .collect(),
        history: past,
        holders,
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: String,
    pub fault: Option<String>,
    pub gpus: Vec<GpuStatus>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuStatus {
    pub id: String,
    pub utilization: Option<f64>,
    pub memory_used: Option<f64>,
    /// `namespace/pod`.
    pub holders: Vec<String>,
    /// Allocated, and all but unused for as much of the last minute as is known.
    pub idle: bool,
    pub lost: bool,
    pub unsupported: Vec<String>,
    pub history: Vec<Option<f64>>,
}

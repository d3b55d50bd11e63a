//! The engine's state, described for `explain`, `doctor` and `top`.

use std::collections::BTreeMap;

use super::{Scaler, ScalerError};
use crate::{
    core::{
        metric::GpuMetric,
        observation::{Observation, ObservedPod, Phase, Replicas},
        policy::decide,
        scaled_object::ObjectName,
        status,
        status::{Gpu, Node, Pod, Workload},
        time::{Moment, STEP},
        trigger::{Metadata, Source, Trigger},
        units::Milli,
        window,
    },
    gpu::snapshot::{Device, Missing},
    runtime::clock,
    sources::agents::store::{RECENT, SenderHistory, SnapshotStore},
    workloads::kubernetes::index::{NotFound, TriggerRequest},
};

const IDLE_PERCENT: f64 = 2.0;

/// What is asked for. An empty part stands for all.
#[derive(Default)]
pub struct Filter {
    pub namespace: String,
    pub name: String,
}

impl Filter {
    fn admits(&self, object: &ObjectName) -> bool {
        let fits = |wanted: &str, own: &str| wanted.is_empty() || wanted == own;
        fits(&self.namespace, &object.namespace) && fits(&self.name, &object.name)
    }
}

fn without_env(metadata: &Metadata) -> Metadata {
    let plain = metadata.iter().filter(|(key, _)| !key.trim().to_ascii_lowercase().ends_with("fromenv"));
    plain.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Scaler {
    pub fn workloads(&self, filter: &Filter) -> Vec<Workload> {
        let told = self.told.lock().all();
        let mut known = self.view.requests();
        known.retain(|request| !request.depends_on_environment());
        // A sidecar can only guess at its trigger until it is asked, and may answer for any name.
        known.retain(|guess| {
            !guess.metadata.is_empty() || !told.iter().any(|(asked, _)| asked.object.name == guess.object.name)
        });
        if self.view.answers_any_name() && !told.iter().any(|(request, _)| filter.admits(&request.object)) {
            let name = if filter.name.is_empty() { "this-workload" } else { &filter.name };
            known.extend(self.request(ObjectName::new(&filter.namespace, name), Metadata::new()).ok());
        }
        // What KEDA really sent comes last and wins, as only that has the values from the environment.
        let all = known
            .into_iter()
            .map(|request| (request, None))
            .chain(told.into_iter().map(|(request, told)| (request, Some(told))));
        let all = all.filter(|(request, _)| filter.admits(&request.object));
        let distinct: BTreeMap<_, _> = all
            .map(|(request, told)| ((request.object.clone(), without_env(&request.metadata)), (request, told)))
            .collect();
        distinct
            .into_values()
            .filter_map(|(request, last_told)| Some(Workload { last_told, ..self.workload(&request)? }))
            .collect()
    }

    /// `None` for an object that has been deleted since it was asked about.
    fn workload(&self, request: &TriggerRequest) -> Option<Workload> {
        let trigger = &request.trigger;
        let mut workload = Workload {
            namespace: request.object.namespace.clone(),
            name: request.object.name.clone(),
            metadata: without_env(&request.metadata),
            metric: trigger.name.clone(),
            source: format!("{:?}", trigger.source).to_lowercase(),
            target: trigger.target.to_f64(),
            window_seconds: trigger.window.as_secs_f64(),
            ..Workload::default()
        };
        // Agents' history is there in any case, but the other sources keep only what the window needs.
        let span = if trigger.source == Source::Nvml { trigger.window.max(RECENT) } else { trigger.window };
        let observation = match self
            .observe(&TriggerRequest { trigger: Trigger { window: span, ..trigger.clone() }, ..request.clone() })
        {
            Ok(observation) => observation,
            Err(ScalerError::NotFound(NotFound::Object(_))) => return None,
            Err(reason) => return Some(Workload { error: Some(reason.to_string()), ..workload }),
        };
        if let Replicas::Scale { spec, .. } = observation.replicas {
            workload.replicas = Some(spec);
        }
        let totals = window::summarize(&observation.pods, observation.now, span.min(RECENT), None).totals;
        workload.history = totals.into_iter().rev().map(|total| total.map(Milli::to_f64)).collect();
        workload.pods = pods(&observation, request, &self.view.snapshots().read());
        match decide(trigger, &observation) {
            Ok(decision) => {
                let value = decision.value.map(|value| value.exact);
                workload.decision = Some(status::Decision {
                    value: value.map(Milli::to_f64),
                    active: decision.activity.is_active(),
                    activity: decision.activity.to_string(),
                    rule: decision.rule.to_string(),
                    arithmetic: decision.arithmetic(trigger),
                    proposal: decision.proposal,
                    within_tolerance: decision
                        .proposal
                        .and(value)
                        .is_some_and(|value| decision.formula.tolerates(value, trigger.target)),
                })
            }
            Err(reason) => workload.error = Some(reason.to_string()),
        }
        Some(workload)
    }

    /// The senders that are current. Under a filter, only the GPUs that its namespace holds.
    pub fn nodes(&self, filter: &Filter) -> Vec<Node> {
        let (snapshots, now) = (self.view.snapshots().read(), clock::now());
        let node = |(name, history): (&str, &SenderHistory)| {
            let snapshot = history.fresh(now)?.to_snapshot();
            let wanted = |device: &&Device| {
                filter.namespace.is_empty()
                    || snapshot.pod.is_some()
                    || device.claims.iter().any(|claim| claim.namespace == filter.namespace)
            };
            let gpus =
                snapshot.devices().unwrap_or_default().iter().filter(wanted).map(|device| gpu(device, history, now));
            let name = if snapshot.pod.is_some() { format!("sidecar-{name:.6}") } else { name.into() };
            Some(Node { name, fault: snapshot.devices.as_ref().err().map(ToString::to_string), gpus: gpus.collect() })
        };
        let mut nodes: Vec<_> = snapshots.iter().filter_map(node).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }
}

fn pods(observation: &Observation, request: &TriggerRequest, snapshots: &SnapshotStore) -> Vec<Pod> {
    let means = window::summarize(&observation.pods, observation.now, request.trigger.window, None).pods;
    let counts =
        |pod: &ObservedPod| pod.phase != Phase::Gone || pod.ready.held_after(observation.now - request.trigger.window);
    let describe = |(pod, mean): (&ObservedPod, Result<Milli, _>)| {
        let name = pod.name.strip_prefix("pod ").unwrap_or(&pod.name);
        let snapshot =
            snapshots.of(&pod.node).and_then(|history| history.fresh(observation.now)).map(|packed| &*packed.shape);
        let is_sidecar = pod.uid.is_empty();
        let own = |device: &&Device| {
            is_sidecar
                || device.claims.iter().any(|claim| claim.pod == name && claim.namespace == request.object.namespace)
                || device.users.iter().any(|user| *user.pod_uid == *pod.uid)
        };
        let state = match (pod.phase, pod.ready.holds(), &mean) {
            (Phase::Gone, ..) => "gone",
            (Phase::Terminating, ..) => "draining",
            (_, false, _) => "starting",
            (_, _, Ok(_)) => "measured",
            (_, _, Err(_)) => "silent",
        };
        Pod {
            name: name.into(),
            node: if is_sidecar { String::new() } else { pod.node.to_string() },
            gpus: snapshot
                .iter()
                .flat_map(|observation| observation.devices().unwrap_or_default())
                .filter(own)
                .map(|gpu| gpu.id.to_string())
                .collect(),
            state: state.into(),
            value: mean.as_ref().ok().map(|mean| mean.to_f64()),
            age_seconds: pod
                .readings
                .samples
                .iter()
                .rfind(|(_, value)| value.is_ok())
                .map(|(at, _)| observation.now.since(*at).as_secs_f64()),
            reason: mean.err().filter(|_| state == "silent").as_ref().map(ToString::to_string),
        }
    };
    let mut pods: Vec<_> = observation.pods.iter().zip(means).filter(|(pod, _)| counts(pod)).map(describe).collect();
    pods.sort_by(|a, b| a.name.cmp(&b.name));
    pods
}

fn gpu(device: &Device, history: &SenderHistory, now: Moment) -> Gpu {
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
    let missing = |why| GpuMetric::ALL.into_iter().filter(move |metric| device.readings[*metric] == Err(why));
    let coding = [GpuMetric::Encoder, GpuMetric::Decoder].into_iter().filter_map(|metric| percent(device, metric));
    let mut holders: Vec<_> = device.claims.iter().map(|claim| format!("{}/{}", claim.namespace, claim.pod)).collect();
    holders.dedup();
    Gpu {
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

//! The demo's simulated workloads, GPUs and HPA, on a clock that is quicker than a real cluster's.

use std::{f64::consts::TAU, sync::Arc, time::Duration};

use parking_lot::RwLock;
use serde_json::json;

use crate::{
    kube::cluster::index::{Index, PodUpdate, Scale},
    model::{
        error::ScalerError,
        gpu::snapshot::{Claim, Device, Missing, Readings, Snapshot},
        hpa::{Controller, HpaFormula},
        metric::GpuMetric::*,
        pod::KubernetesPod,
        scaled_object::{ObjectName, ScaleTarget, ScaledObject},
        time::Moment,
        trigger::{Metadata, TriggerRequest, sources},
    },
    policy::Decision,
    runtime::clock,
    scaler::{Scaler, Subscription},
};

pub const NAMESPACE: &str = "demo";
pub const NODES: [&str; 2] = ["node-a", "node-b"];
pub const SYNC: Duration = Duration::from_secs(3);
pub const START_UP: Duration = Duration::from_secs(8);
pub const STABILIZATION: Duration = Duration::from_secs(12);

/// A name, and the demand at each second, in percent of one GPU.
type Demand = (&'static str, fn(u64) -> f64);
pub const WORKLOADS: [Demand; 3] = [
    ("chat", |second| 290.0 - 170.0 * (second as f64 * TAU / 90.0).cos()),
    ("render", |second| if second % 70 < 35 { 190.0 } else { 40.0 }),
    ("idle", |_| 0.0),
];

/// The trigger of every workload.
pub fn metadata() -> Metadata {
    Metadata::from([("targetValue".into(), "70".into()), ("window".into(), "3s".into())])
}

pub struct Row {
    pub second: u64,
    pub name: &'static str,
    pub demand: f64,
    pub ready: u32,
    pub answer: Result<Decision, ScalerError>,
    pub replicas: (u32, u32),
}

struct DemoWorkload {
    demand: Demand,
    subscription: Arc<Subscription>,
    hpa: Controller,
    /// When each pod becomes Ready.
    pods: Vec<Moment>,
}

pub struct DemoCluster {
    index: Arc<RwLock<Index>>,
    scaler: Arc<Scaler>,
    workloads: Vec<DemoWorkload>,
}

impl DemoCluster {
    pub fn new(index: Arc<RwLock<Index>>, scaler: Arc<Scaler>) -> Result<Self, ScalerError> {
        let workload = |demand: Demand| {
            let manifest = json!({"spec": {"scaleTargetRef": {"name": demand.0}, "triggers": [{"type": "external-push", "metadata": metadata()}]}});
            index
                .write()
                .namespace(NAMESPACE)
                .objects
                .insert(demand.0.into(), ScaledObject::parse(&manifest, &sources::built_in()));
            let subscription = scaler.subscribe(TriggerRequest {
                object: ObjectName::new(NAMESPACE, demand.0),
                metadata: metadata().into(),
            })?;
            Ok(DemoWorkload {
                demand,
                subscription,
                hpa: Controller::new(1..=10, STABILIZATION),
                pods: vec![Moment(0); 2],
            })
        };
        let workloads = WORKLOADS.into_iter().map(workload).collect::<Result<_, ScalerError>>()?;
        Ok(Self { index, scaler, workloads })
    }

    /// One round of the HPA.
    pub fn sync(&mut self, second: u64) -> Vec<Row> {
        let now = clock::now();
        let sync = |workload: &mut DemoWorkload| {
            let (before, ready) = (workload.pods.len() as u32, workload.ready(now));
            let formula = HpaFormula {
                spec_replicas: before,
                status_replicas: before,
                ready_pods: ready,
                ..HpaFormula::default()
            };
            let answer = self.scaler.answer_now(&workload.subscription);
            self.scaler.note_response(&workload.subscription, &answer);
            let value = answer.as_ref().ok().and_then(|decision| decision.value);
            let proposal = value.map(|value| formula.propose(value.exact, workload.subscription.trigger.target));
            let after = workload.hpa.sync(now, before, proposal);
            workload.pods.resize(after as usize, now + START_UP);
            Row {
                second,
                name: workload.demand.0,
                demand: workload.demand.1(second),
                ready,
                answer,
                replicas: (before, after),
            }
        };
        self.workloads.iter_mut().map(sync).collect()
    }

    /// Brings the index up to date, and returns what each node's GPUs read.
    pub fn step(&self, second: u64) -> [Snapshot; NODES.len()] {
        let now = clock::now();
        let mut devices = NODES.map(|_| Vec::new());
        let mut index = self.index.write();
        index.expire(now);
        let namespace = index.namespace(NAMESPACE);
        let mut present = Vec::new();
        for workload in &self.workloads {
            let (name, count) = (workload.demand.0, workload.pods.len() as u32);
            let target = ScaleTarget::apps("Deployment", name);
            let scale = Scale { spec: count, status: count, selector: format!("app={name}").parse().ok() };
            namespace.scales.insert(target, scale);

            let share = (workload.demand.1(second) / f64::from(workload.ready(now).max(1))).min(100.0).round();
            for (number, ready_at) in workload.pods.iter().enumerate() {
                let (pod, node, ready) = (format!("{name}-{number}"), number % NODES.len(), *ready_at <= now);
                // Loading a model keeps a GPU busy, and must not count as load.
                devices[node].push(gpu(&pod, if ready { share } else { 100.0 }));
                let labels = [("app", name)].into_iter().collect();
                let details = KubernetesPod { node: Some(NODES[node].into()), labels, ..KubernetesPod::default() };
                let record = PodUpdate {
                    name: pod.as_str().into(),
                    uid: pod.as_str().into(),
                    details,
                    ready,
                    ..PodUpdate::default()
                };
                namespace.pods.apply(record, now);
                present.push(pod);
            }
        }
        let gone: Vec<String> = namespace.pods.uids().map(Into::into).filter(|uid| !present.contains(uid)).collect();
        gone.iter().for_each(|uid| namespace.pods.leave(uid, now));
        devices.map(|devices| Snapshot { devices: Ok(devices), pod: None, page: None })
    }
}

impl DemoWorkload {
    fn ready(&self, now: Moment) -> u32 {
        self.pods.iter().filter(|ready_at| **ready_at <= now).count() as u32
    }
}

fn gpu(pod: &str, percent: f64) -> Device {
    let mut readings = Readings::all(Missing::Unsupported);
    // The metric, what it reads when idle, and what each percent of use adds.
    for (metric, idle, slope) in [
        (Utilization, 0.0, 1.0),
        (SmActivity, 0.0, 0.8),
        (TensorActivity, 0.0, 0.4),
        (MemoryBandwidth, 0.0, 0.6),
        (MemoryUsed, 50.0, 0.25),
        (MemoryUsedMib, 40_960.0, 204.8),
        (Encoder, 0.0, 0.1),
        (Decoder, 0.0, 0.1),
        (PowerWatts, 70.0, 6.0),
        (TemperatureCelsius, 32.0, 0.45),
        (PcieMibps, 0.0, 20.0),
        (NvlinkMibps, 0.0, 300.0),
    ] {
        readings[metric] = Ok(((idle + slope * percent) * 1000.0) as u32);
    }
    let mut device = Device::new(format!("GPU-simulated-{pod}").into(), false, readings);
    device.claims.push(Claim {
        namespace: NAMESPACE.into(),
        pod: pod.into(),
        container: "main".into(),
        doubtful: false,
        slot: String::new(),
    });
    device
}

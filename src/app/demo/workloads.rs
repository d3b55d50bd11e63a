//! The demo's workloads, as the simulator plays them.

use std::{f64::consts::TAU, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    model::{
        gpu::snapshot::{Claim, Device, Missing, Readings},
        metric::GpuMetric,
        time::{Moment, STEP},
    },
    simulation::{
        Model,
        cluster::SimulatedCluster,
        engines::{batching::BatchingModel, timings::Timings},
        fleet::Fleet,
        keda::SimulatedKeda,
        load::{Load, Pattern, Shape, SizeMix, Tokens},
        manifest::Manifest,
        run::{Autoscaler, first_fleet},
    },
};

pub const NAMESPACE: &str = "demo";
pub const SYNC: Duration = Duration::from_secs(3);
pub const START_UP: Duration = Duration::from_secs(8);
pub const STABILIZATION: Duration = Duration::from_secs(12);
/// Requests a second that keep one GPU busy.
pub const GPU_CAPACITY: u32 = 10;
/// After this many real seconds the traffic ends.
const SECONDS: u32 = 3600;

/// A name, and the demand at each second, in percent of one GPU.
type Demand = (&'static str, fn(f64) -> f64);
pub const GPU_WORKLOADS: [Demand; 3] = [
    ("chat", |second| 290.0 - 170.0 * (second * TAU / 90.0).cos()),
    ("render", |second| if second % 70.0 < 35.0 { 190.0 } else { 40.0 }),
    ("idle", |_| 0.0),
];

pub const GOAL_WORKLOAD: &str = "llm";
/// It has the same traffic on a fixed fleet, and the annotation that previews the same goal.
pub const FIXED_WORKLOAD: &str = "fixed";
pub const PREVIEW: &str = "ttft=2s";
const FIXED_REPLICAS: u32 = 10;
/// Simulated seconds in a real one. A goal is learned over minutes.
pub const GOAL_SPEED_UP: u32 = 40;
/// Requests a second. The load goes from one to the other in half an hour.
const GOAL_RATES: [f64; 2] = [4.0, 9.0];

/// The trigger of every GPU workload.
pub fn gpu_trigger() -> Value {
    json!({"targetValue": "70", "window": "3s"})
}

/// What a playing workload borrows.
pub struct Scenario {
    pub manifest: Manifest,
    pub model: Model,
    load: Load,
}

impl Scenario {
    /// Its requests are evenly spaced, so that the rows are easy to follow.
    pub fn on_gpus((name, percent): Demand) -> Result<Self> {
        let requests_in = |second: f64| {
            let count = (percent(second) * f64::from(GPU_CAPACITY) / 100.0).round();
            (0..count as u32).map(move |nth| (second + f64::from(nth) / count, 1.0))
        };
        let each: Vec<_> = (0..SECONDS).map(f64::from).flat_map(requests_in).collect();
        let load = match each.is_empty() {
            true => Load { requests: Vec::new(), seconds: SECONDS },
            false => Pattern::Requests { each, tokens: Vec::new(), grain: 0.0 }.play(1.0, None, 1)?,
        };
        let slots = Model::with_slots(GPU_CAPACITY.into(), GPU_CAPACITY);
        let model = Model { start_up: START_UP, sync_period: SYNC, replicas: Some(2), ..slots };
        let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": STABILIZATION.as_secs()}});
        Ok(Self { manifest: manifest(name, gpu_trigger(), behavior)?, model, load })
    }

    pub fn with_a_goal() -> Result<Self> {
        let length = STEP * SECONDS * GOAL_SPEED_UP;
        let rates = GOAL_RATES.into_iter().cycle().take(length.as_secs() as usize / 1800 + 1).collect();
        let mut load = Shape::Ramp(rates).pattern(Some(length))?.play(1.0, None, 1)?;
        load.draw_sizes(&[SizeMix::Around(Tokens { input: 2000, output: 100 })], 1);
        let batching = BatchingModel::new(Timings::Mock);
        let model = Model { replicas: Some(8), ..Model::with_batching(batching, 32, &load) };
        Ok(Self { manifest: manifest(GOAL_WORKLOAD, json!({"ttft": "2s"}), Value::Null)?, model, load })
    }

    pub fn on_a_fixed_fleet() -> Result<Self> {
        let Self { model, load, .. } = Self::with_a_goal()?;
        let mut manifest =
            manifest(FIXED_WORKLOAD, json!({"metric": "request_rate", "targetValue": "1"}), Value::Null)?;
        (manifest.object.min_replicas, manifest.object.max_replicas) = (FIXED_REPLICAS, FIXED_REPLICAS);
        Ok(Self { manifest, model: Model { replicas: Some(FIXED_REPLICAS), ..model }, load })
    }

    pub fn start<'a>(&'a self, cluster: impl FnOnce(&Fleet<'a>) -> SimulatedCluster<'a>) -> Playing<'a> {
        let fleet = first_fleet(&self.load, &self.model, 1..=self.manifest.object.max_replicas);
        let keda = SimulatedKeda::around(&self.manifest, &self.model, cluster(&fleet));
        Playing { manifest: &self.manifest, keda, shown: (Moment(0), 0, fleet.size()), fleet, now: Moment(0) }
    }
}

fn manifest(name: &str, metadata: Value, behavior: Value) -> Result<Manifest> {
    let spec = json!({
        "scaleTargetRef": {"name": name},
        "minReplicaCount": 1,
        "maxReplicaCount": 12,
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
        "triggers": [{"type": "external-push", "metadata": metadata}],
    });
    Manifest::pick(&[json!({"kind": "ScaledObject", "metadata": {"name": name}, "spec": spec})])
}

pub struct Playing<'a> {
    pub manifest: &'a Manifest,
    pub keda: SimulatedKeda<'a>,
    fleet: Fleet<'a>,
    now: Moment,
    /// At the last row: its time, the requests so far, and the replicas.
    shown: (Moment, usize, u32),
}

/// What has happened to a workload since its last row.
pub struct Row {
    pub name: String,
    pub simulated: Duration,
    pub requests_per_second: f64,
    pub ready: u32,
    pub replicas: (u32, u32),
}

impl Playing<'_> {
    /// Returns whether the HPA acted.
    pub fn play_until(&mut self, until: Moment) -> bool {
        let mut synced = false;
        while self.now + STEP <= until {
            self.fleet.play(self.now);
            self.now = self.now + STEP;
            self.keda.act(&mut self.fleet, self.now);
            synced |= self.keda.syncs_at(self.now);
        }
        synced
    }

    pub fn row(&mut self) -> Row {
        let (then, arrived, replicas) =
            std::mem::replace(&mut self.shown, (self.now, self.fleet.arrived, self.fleet.size()));
        Row {
            name: self.manifest.name.clone(),
            simulated: self.now.since(Moment(0)),
            requests_per_second: (self.fleet.arrived - arrived) as f64 / self.now.since(then).max(STEP).as_secs_f64(),
            ready: self.fleet.serving(),
            replicas: (replicas, self.fleet.size()),
        }
    }

    /// Each replica's number, and what its GPU reads.
    pub fn gpus(&self) -> impl Iterator<Item = (usize, Device)> {
        self.fleet.present.iter().map(|number| {
            let replica = &self.fleet.replicas[*number];
            // Loading a model keeps a GPU busy, and must not count as load.
            let percent = if replica.is_ready(self.now) { replica.utilization.round() } else { 100.0 };
            (*number, gpu(&self.keda.cluster.pod_name(*number), percent))
        })
    }
}

fn gpu(pod: &str, percent: f64) -> Device {
    let mut readings = Readings::all(Missing::Unsupported);
    for metric in GpuMetric::ALL {
        readings[metric] = metric.reading(crate::simulation::gpu::reading(metric, percent, false));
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

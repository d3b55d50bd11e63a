//! The demo's LLM workload. A goal is learned over minutes, so it runs in the simulator, on a faster clock.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::json;

use crate::{
    model::time::{Moment, STEP},
    scaler::Scaler,
    simulation::{
        Model,
        engines::batching::BatchingModel,
        fleet::Fleet,
        keda::SimulatedKeda,
        load::{Load, Shape, SizeMix, Tokens},
        manifest::Manifest,
        run::{Autoscaler, first_fleet},
    },
    status::live::WorkloadStatus,
};

pub const GOAL_WORKLOAD: &str = "llm";
/// Simulated seconds in a real one.
pub const GOAL_SPEED_UP: u32 = 40;
/// After this much simulated time the traffic ends.
const LENGTH: Duration = Duration::from_secs(24 * 3600);
/// Requests a second. The load goes from one to the other in half an hour.
const RATES: [f64; 2] = [4.0, 9.0];

/// What the simulation borrows.
pub struct GoalScenario {
    manifest: Manifest,
    load: Load,
    model: Model,
}

pub struct GoalDemo<'a> {
    keda: SimulatedKeda<'a>,
    fleet: Fleet<'a>,
    now: Moment,
    /// At the last row: its time, the requests so far, and the replicas.
    shown: (Moment, usize, u32),
}

pub struct GoalRow {
    pub simulated: Duration,
    pub requests_per_second: f64,
    pub ready: u32,
    pub replicas: (u32, u32),
    pub status: WorkloadStatus,
}

impl GoalScenario {
    pub fn new() -> Result<Self> {
        let triggers = [json!({"type": "external-push", "metadata": {"ttft": "2s"}})];
        let spec = json!({"minReplicaCount": 1, "maxReplicaCount": 12, "triggers": triggers});
        let manifest =
            Manifest::pick(&[json!({"kind": "ScaledObject", "metadata": {"name": GOAL_WORKLOAD}, "spec": spec})])?;
        let rates = RATES.into_iter().cycle().take(LENGTH.as_secs() as usize / 1800 + 1).collect();
        let mut load = Shape::Ramp(rates).pattern(Some(LENGTH))?.play(1.0, None, 1)?;
        load.draw_sizes(&[SizeMix::Around(Tokens { input: 2000, output: 100 })], 1);
        let batching = BatchingModel::new(vec![0.25], BatchingModel::DEFAULT_KV_CACHE_TOKENS);
        let model = Model { replicas: Some(8), ..Model::with_batching(batching, 32, &load) };
        Ok(Self { manifest, load, model })
    }

    pub fn start(&self) -> GoalDemo<'_> {
        let fleet = first_fleet(&self.load, &self.model, 1..=self.manifest.object.max_replicas);
        let keda = SimulatedKeda::new(&self.manifest, &self.model, &fleet);
        GoalDemo { keda, shown: (Moment(0), 0, fleet.size()), fleet, now: Moment(0) }
    }
}

impl GoalDemo<'_> {
    pub fn scaler(&self) -> Arc<Scaler> {
        self.keda.scaler()
    }

    /// Plays one real second.
    pub fn step(&mut self) {
        for _ in 0..GOAL_SPEED_UP {
            self.fleet.play(self.now);
            self.now = self.now + STEP;
            self.keda.act(&mut self.fleet, self.now);
        }
    }

    /// What has happened since the last row.
    pub fn row(&mut self) -> Option<GoalRow> {
        let (then, arrived, replicas) =
            std::mem::replace(&mut self.shown, (self.now, self.fleet.arrived, self.fleet.size()));
        Some(GoalRow {
            simulated: self.now.since(Moment(0)),
            requests_per_second: (self.fleet.arrived - arrived) as f64 / self.now.since(then).max(STEP).as_secs_f64(),
            ready: self.fleet.serving(),
            replicas: (replicas, self.fleet.size()),
            status: self.keda.status()?,
        })
    }
}

//! What the scaler knows beside a trigger's own metric, and corrects that metric by.

use std::sync::Arc;

use crate::model::{time::Moment, units::Milli};

/// The parts of a page that tell how much any engine has in hand.
#[derive(Clone, Debug)]
pub struct Occupancy {
    pub at: Moment,
    pub engine: Arc<str>,
    /// Only an engine that keeps a batch of running requests has this.
    pub running: Option<f64>,
    pub waiting: f64,
    /// From 0 to 1, or 0 where the page does not tell.
    pub kv_share: f64,
    /// A counter of the requests that have left the queue.
    pub served: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub enum EngineWork {
    /// No pod has the page of a known engine, or the trigger needs none.
    #[default]
    Absent,
    /// The pages are on their way, or have only just ceased to come.
    Awaited,
    Measured(Work),
}

/// Amounts are in full replicas.
#[derive(Clone, Debug)]
pub struct Work {
    pub engine: Arc<str>,
    /// It decodes in batches, so its GPU is as busy with one request as with many.
    pub batches: bool,
    /// The work lies between these two. They differ where the engine has gauges and no histograms.
    pub least: f64,
    pub most: f64,
    /// That of the requests which arrive, served or not. `None` for an engine that does not count them.
    pub offered: Option<f64>,
    /// The replicas of stuck pods.
    pub lost: f64,
    /// With fewer replicas than this, the workload would have to grow again.
    pub replicas_needed: f64,
    /// Requests have been waiting at most of the replicas, or in front of them.
    pub is_saturated: bool,
}

impl EngineWork {
    pub fn measured(&self) -> Option<&Work> {
        if let Self::Measured(work) = self { Some(work) } else { None }
    }
}

/// Whether more replicas lower a metric that is above its target, and that is not 0 on an idle GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Response {
    #[default]
    NotInDoubt,
    /// The next replicas will tell.
    OnTrial(Level),
    Flat {
        before: Level,
        after: Level,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Level {
    pub replicas: u32,
    /// What each of them reads.
    pub mean: Milli,
}

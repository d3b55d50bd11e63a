//! How many GPUs a pod holds, and how many of them are idle.

use std::ops;

use crate::model::{
    metric::{EngineMetric, GpuMetric},
    observation::ObservedPod,
    pod::Phase,
    time::Moment,
    trigger::Signal,
};

/// A GPU that is used less than this is idle.
pub const IDLE_PERCENT: f64 = 2.0;

/// GPUs at one moment, or GPU-seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuCounts {
    pub allocated: f64,
    /// The part of `allocated` that is known to be either busy or idle.
    pub measured: f64,
    pub idle: f64,
}

impl ops::Add for GpuCounts {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            allocated: self.allocated + other.allocated,
            measured: self.measured + other.measured,
            idle: self.idle + other.idle,
        }
    }
}

impl ops::Mul<f64> for GpuCounts {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self { allocated: self.allocated * factor, measured: self.measured * factor, idle: self.idle * factor }
    }
}

impl GpuCounts {
    /// `on_node` is what an agent sees of the pod's GPUs. Without one, the trigger's own reading tells what it can.
    pub fn of_pod(pod: &ObservedPod, on_node: Option<Self>, signal: Option<&Signal>, now: Moment) -> Self {
        if pod.phase == Phase::Gone || pod.node().is_none() {
            return Self::default();
        }
        let allocated = f64::from(pod.requested_gpus());
        match (on_node, signal.and_then(|signal| is_idle_by_trigger(pod, signal, now))) {
            (Some(seen), _) if seen.allocated >= allocated => seen,
            (_, Some(is_idle)) => Self { allocated, measured: allocated, idle: if is_idle { allocated } else { 0.0 } },
            (_, None) => Self { allocated, ..Self::default() },
        }
    }
}

fn is_idle_by_trigger(pod: &ObservedPod, signal: &Signal, now: Moment) -> Option<bool> {
    let latest = pod.readings.value_at(now)?.to_f64();
    match signal {
        Signal::Gpu(GpuMetric::Utilization | GpuMetric::SmActivity) => Some(latest < IDLE_PERCENT),
        Signal::Engine(EngineMetric::Requests) | Signal::Goal(_) => Some(latest == 0.0),
        _ => None,
    }
}

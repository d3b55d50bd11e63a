//! How far a trigger's metric can be taken at its word.

use super::{Aggregation, Policy, Role, Signal, SourceKind, Trigger};
use crate::model::{
    metric::{EngineMetric, GpuMetric},
    observation::Observation,
    units::Milli,
};

impl Signal {
    /// Whether it can read alike on a replica that has room and on one that is full, so that the engine's page is read too.
    pub fn needs_engine_work(&self) -> bool {
        use EngineMetric::*;
        match self {
            Self::Gpu(metric) => !matches!(metric, GpuMetric::Encoder | GpuMetric::Decoder),
            other => matches!(other, Self::Engine(Requests | KvCacheUsed | RequestsWaiting | QueueWaitMs)),
        }
    }

    /// Whether a replica with no work reads above 0. Of any other metric, one that does not fall shows an overload.
    pub fn has_resting_level(&self) -> bool {
        use GpuMetric::*;
        matches!(self, Self::Gpu(MemoryUsed | MemoryUsedMib | PowerWatts | TemperatureCelsius))
    }
}

impl Trigger {
    /// The trigger by which `source` is asked for the work of this one's engines.
    pub fn for_engine_work(&self, source: &'static SourceKind) -> Self {
        let signal = Signal::Engine(EngineMetric::Requests);
        let role = if self.signal.is_from_gpus() { Role::BesideGpus } else { Role::BesidePages };
        Self { signal, source, window: source.default_window, policy: Policy::Plain, role, ..self.clone() }
    }

    /// What a replica reads when it is full, if the metric stops there and its GPUs can be counted.
    pub fn highest_reading(&self, observation: &Observation) -> Option<Milli> {
        let of_pod = match self.signal {
            Signal::Engine(EngineMetric::QueueWaitMs) => self.target * 2,
            _ if !self.signal.is_percent() => return None,
            _ if self.optional_keys().aggregation() != Aggregation::Sum => Milli::whole(100),
            // A pod's DRA claims count as one GPU, however many they are for.
            _ => {
                let gpus = observation.all_pods().iter().map(|pod| pod.requested_gpus()).max();
                let pods = observation.groups.as_ref().map_or(1, |groups| groups.size);
                Milli::whole(100) * gpus.filter(|gpus| *gpus > 1)?.into() * pods
            }
        };
        Some(of_pod * observation.pods_per_replica)
    }

    /// Why no load would ever add a replica.
    pub fn why_out_of_reach(&self, observation: &Observation) -> Option<String> {
        let is_counted = self.optional_keys().pod_selector().is_none() || observation.serving_replicas() > 0;
        let highest = self.highest_reading(observation).filter(|highest| self.target >= *highest && is_counted)?;
        let (name, usual) = (self.signal.name(), highest * 7 / 10);
        Some(format!(
            "{name} stops at {highest} for one replica, so this target would never add any; set targetValue below \
             {highest}, such as {usual}"
        ))
    }
}

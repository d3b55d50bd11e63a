//! The view of the demo's cluster, which is always current.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{ScalerError, SharedSnapshots, View};
use crate::{
    core::{
        observation::Observation,
        time::Moment,
        trigger::{Signal, Source},
    },
    workloads::kubernetes::index::{Index, TriggerRequest},
};

pub struct DemoView {
    pub index: Arc<RwLock<Index>>,
    pub snapshots: SharedSnapshots,
}

impl View for DemoView {
    fn snapshots(&self) -> &SharedSnapshots {
        &self.snapshots
    }

    fn requests(&self) -> Vec<TriggerRequest> {
        self.index.read().requests(Source::Nvml)
    }

    fn observe(&self, request: &TriggerRequest, now: Moment) -> Result<Observation, ScalerError> {
        let trigger = &request.trigger;
        let (Signal::Gpu(metric), Source::Nvml, false) = (&trigger.signal, trigger.source, trigger.can_wake()) else {
            return Err(ScalerError::NotSetUp("the demo has only GPU metrics, from source: nvml".into()));
        };
        let snapshots = self.snapshots.read();
        Ok(self.index.read().observe(request, now, |pod| pod.gpu_track(request, *metric, &snapshots, now))?)
    }
}

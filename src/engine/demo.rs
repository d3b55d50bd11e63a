//! The view of the demo's cluster, which is always current.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{NoAnswer, SharedReports, View};
use crate::core::{
    index::{Index, Question},
    observation::Observation,
    time::Moment,
    trigger::{Signal, Source},
};

pub struct DemoView {
    pub index: Arc<RwLock<Index>>,
    pub reports: SharedReports,
}

impl View for DemoView {
    fn reports(&self) -> &SharedReports {
        &self.reports
    }

    fn questions(&self) -> Vec<Question> {
        self.index.read().questions(Source::Nvml)
    }

    fn observe(&self, question: &Question, now: Moment) -> Result<Observation, NoAnswer> {
        let trigger = &question.trigger;
        let (Signal::Gpu(metric), Source::Nvml, false) = (&trigger.signal, trigger.source, trigger.can_wake()) else {
            return Err(NoAnswer::NotSetUp("the demo has only GPU metrics, from source: nvml".into()));
        };
        let reports = self.reports.read();
        Ok(self.index.read().observe(question, now, |pod| pod.gpu_track(question, *metric, &reports, now))?)
    }
}

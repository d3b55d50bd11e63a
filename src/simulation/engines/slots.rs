//! A replica with a fixed number of slots, in which a request runs as fast when it is full as when it is empty.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use super::{
    BusyTime, ENGINE_NAME, Job, Latencies, Micros,
    histograms::{DURATION_BOUNDS, HistogramRecorder},
};
use crate::{model::page::EngineMetrics, simulation::Model};

pub struct SlotEngine {
    slots: usize,
    /// How long a request of average size runs.
    service_seconds: f64,
    waiting: VecDeque<Job>,
    /// Each with the request's position, and when it was received.
    ends: BinaryHeap<Reverse<(Micros, usize, Micros)>>,
    pub(super) durations: HistogramRecorder,
    started: u64,
    finished: u64,
    waited: Micros,
    busy: BusyTime,
    utilization: f64,
}

impl SlotEngine {
    pub fn new(model: &Model) -> Self {
        Self {
            slots: model.concurrency as usize,
            service_seconds: model.service_seconds(),
            waiting: VecDeque::new(),
            ends: BinaryHeap::new(),
            durations: HistogramRecorder::new(DURATION_BOUNDS),
            started: 0,
            finished: 0,
            waited: 0,
            busy: BusyTime::default(),
            utilization: 0.0,
        }
    }

    pub fn accept(&mut self, job: Job, now: Micros, latencies: &mut Latencies) {
        self.waiting.push_back(job);
        self.start_next(now, latencies);
    }

    pub fn advance(&mut self, until: Micros, latencies: &mut Latencies) -> Option<Micros> {
        loop {
            let Reverse((end, _, received)) = *self.ends.peek()?;
            if end > until {
                return Some(end);
            }
            self.ends.pop();
            self.finished += 1;
            self.durations.record(end - received, 1);
            self.start_next(end, latencies);
        }
    }

    fn start_next(&mut self, now: Micros, latencies: &mut Latencies) {
        if let Some(job) = self.waiting.pop_front_if(|_| self.ends.len() < self.slots) {
            latencies.record_wait(&job, now);
            (self.started, self.waited) = (self.started + 1, self.waited.saturating_add(now - job.received));
            let runs_for_ms = (f64::from(job.request.size) * self.service_seconds * 1000.0).round() as i64;
            self.ends.push(Reverse((now.saturating_add(runs_for_ms.saturating_mul(1000)), job.position, job.received)));
        }
        self.busy.set(self.ends.len() as f64 / self.slots as f64, now);
    }

    pub fn outstanding(&self) -> usize {
        self.ends.len() + self.waiting.len()
    }

    pub fn positions(&self) -> Vec<usize> {
        let running = self.ends.iter().map(|Reverse((_, position, _))| *position);
        running.chain(self.waiting.iter().map(|job| job.position)).collect()
    }

    pub fn take_utilization(&mut self, now: Micros) -> f64 {
        self.utilization = self.busy.take(now);
        self.utilization
    }

    /// The share of its slots in use stands for its KV cache too.
    pub fn page(&self) -> EngineMetrics {
        EngineMetrics {
            engine: ENGINE_NAME.clone(),
            running: Some(self.ends.len() as f64),
            waiting: Some(self.waiting.len() as f64),
            kv_cache: Some(self.utilization),
            requests: Some(self.finished as f64),
            wait_ms: Some(self.waited as f64 / 1000.0),
            waited: Some(self.started as f64),
            ..EngineMetrics::default()
        }
    }
}

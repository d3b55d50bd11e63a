//! Replicas that serve requests, behind a balancer that picks the one with the fewest.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use super::{Model, load::Load};
use crate::{
    core::{pod::Phase, time::Moment},
    engines::page::EngineMetrics,
};

/// The wait of a request that no replica has taken.
pub const UNSERVED: u32 = u32::MAX;

pub struct Replica {
    pub phase: Phase,
    pub ready_at: Moment,
    pub running: u32,
    /// Positions in the load. A request stays in the queue that it joined.
    pub waiting: VecDeque<usize>,
    pub started: u64,
    pub finished: u64,
    pub waited_ms: u64,
    /// The share of its slots that were in use over the last second, in percent.
    pub utilization: f64,
    busy_ms: i64,
    changed: Moment,
}

impl Replica {
    pub fn is_ready(&self, now: Moment) -> bool {
        self.phase != Phase::Gone && self.ready_at <= now
    }

    /// The share of its slots in use stands for its KV cache too.
    pub fn page(&self) -> EngineMetrics {
        EngineMetrics {
            engine: "vLLM".into(),
            running: Some(self.running.into()),
            waiting: Some(self.waiting.len() as f64),
            kv_cache: Some(self.utilization),
            requests: Some(self.finished as f64),
            wait_ms: Some(self.waited_ms as f64),
            waited: Some(self.started as f64),
        }
    }

    fn account(&mut self, now: Moment) {
        self.busy_ms += i64::from(self.running) * (now.0 - self.changed.0);
        self.changed = now;
    }
}

pub struct Fleet<'a> {
    load: &'a Load,
    model: &'a Model,
    /// Every one that there has been, oldest first.
    pub replicas: Vec<Replica>,
    /// Those that hold a GPU.
    pub present: Vec<usize>,
    /// Those that get new requests, and how many each has.
    routes: Vec<usize>,
    outstanding: Vec<u32>,
    ends: BinaryHeap<Reverse<(Moment, usize)>>,
    /// How many requests have arrived, and how many of these a replica was there for.
    pub arrived: usize,
    routed: usize,
    /// For each request, in milliseconds.
    pub waits: Vec<u32>,
}

impl<'a> Fleet<'a> {
    pub fn new(load: &'a Load, model: &'a Model) -> Self {
        Self {
            load,
            model,
            replicas: Vec::new(),
            present: Vec::new(),
            routes: Vec::new(),
            outstanding: Vec::new(),
            ends: BinaryHeap::new(),
            arrived: 0,
            routed: 0,
            waits: vec![UNSERVED; load.requests.len()],
        }
    }

    fn live(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.present.iter().copied().filter(|id| self.replicas[*id].phase == Phase::Live)
    }

    pub fn size(&self) -> u32 {
        self.live().count() as u32
    }

    pub fn serving(&self) -> u32 {
        self.routes.len() as u32
    }

    /// Requests that wait at the balancer, because no replica is Ready.
    pub fn held(&self) -> usize {
        self.arrived - self.routed
    }

    /// Like a ReplicaSet, it gives up the newest pods first, and so those that are still starting.
    pub fn resize(&mut self, size: u32, now: Moment, start_up: Duration) {
        for _ in self.size()..size {
            self.present.push(self.replicas.len());
            self.replicas.push(Replica {
                phase: Phase::Live,
                ready_at: now + start_up,
                running: 0,
                waiting: VecDeque::new(),
                started: 0,
                finished: 0,
                waited_ms: 0,
                utilization: 0.0,
                busy_ms: 0,
                changed: now,
            });
        }
        for id in self.live().skip(size as usize).collect::<Vec<_>>() {
            self.replicas[id].phase = Phase::Terminating;
        }
    }

    /// Plays the second that begins at `from`.
    pub fn play(&mut self, from: Moment) {
        let until = Moment(from.0 + 1000);
        self.routes = self.live().filter(|id| self.replicas[*id].is_ready(from)).collect();
        let count = |id: &usize| self.replicas[*id].running + self.replicas[*id].waiting.len() as u32;
        self.outstanding = self.routes.iter().map(count).collect();

        self.route(from);
        while let Some(at) = self.load.requests.get(self.arrived).map(|next| next.at()).filter(|at| *at < until) {
            self.finish_until(at);
            self.arrived += 1;
            self.route(at);
        }
        self.finish_until(until);

        self.present.retain(|id| {
            let replica = &mut self.replicas[*id];
            replica.account(until);
            replica.utilization =
                std::mem::take(&mut replica.busy_ms) as f64 / 10.0 / f64::from(self.model.concurrency);
            if replica.phase == Phase::Terminating && replica.running == 0 {
                replica.phase = Phase::Gone;
            }
            replica.phase != Phase::Gone
        });
    }

    /// Lets the queues run empty, so that every request in them has its true wait.
    pub fn drain(&mut self) {
        self.finish_until(Moment::NEVER);
    }

    fn route(&mut self, now: Moment) {
        while self.routed < self.arrived
            && let Some(fewest) = self.outstanding.iter().copied().min()
            && let Some(route) = self.outstanding.iter().position(|count| *count == fewest)
        {
            self.outstanding[route] += 1;
            self.replicas[self.routes[route]].waiting.push_back(self.routed);
            self.routed += 1;
            self.start_next(self.routes[route], now);
        }
    }

    fn finish_until(&mut self, until: Moment) {
        while let Some(Reverse((at, id))) = self.ends.peek().copied().filter(|Reverse((at, _))| *at <= until) {
            self.ends.pop();
            let replica = &mut self.replicas[id];
            replica.account(at);
            (replica.running, replica.finished) = (replica.running - 1, replica.finished + 1);
            if let Ok(route) = self.routes.binary_search(&id) {
                self.outstanding[route] -= 1;
            }
            self.start_next(id, at);
        }
    }

    fn start_next(&mut self, id: usize, now: Moment) {
        let replica = &mut self.replicas[id];
        let Some(position) = replica.waiting.pop_front_if(|_| replica.running < self.model.concurrency) else { return };
        let request = self.load.requests[position];
        let wait = u32::try_from(now.0 - request.at().0).unwrap_or(UNSERVED).min(UNSERVED - 1);
        self.waits[position] = wait;
        replica.account(now);
        replica.running += 1;
        (replica.started, replica.waited_ms) = (replica.started + 1, replica.waited_ms + u64::from(wait));
        let runs_for = (f64::from(request.size) * self.model.service_seconds() * 1000.0).round() as i64;
        self.ends.push(Reverse((Moment(now.0 + runs_for), id)));
    }
}

//! Replicas that serve requests, behind a balancer.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use clap::ValueEnum;

use super::{
    Model,
    engines::{Job, Latencies, Micros, SimulatedEngine, micros},
    load::Load,
};
use crate::model::{
    drain::Shutdown,
    pod::Phase,
    time::{Moment, STEP},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Balancer {
    /// The replica with the fewest requests
    #[default]
    LeastLoaded,
    /// Each replica in turn
    RoundRobin,
    /// Any replica, as a Service picks one
    Random,
}

pub struct Replica {
    pub phase: Phase,
    /// It is Pending until then, for lack of a GPU.
    pub scheduled_at: Moment,
    pub ready_at: Moment,
    pub deleted_at: Option<Moment>,
    pub deletion_cost: Option<i32>,
    pub engine: SimulatedEngine,
    /// As a multiple of the fleet's, if it batches.
    pub speed: f64,
    /// Of its GPU over the last second, in percent.
    pub utilization: f64,
}

impl Replica {
    pub fn is_ready(&self, now: Moment) -> bool {
        self.phase != Phase::Gone && self.ready_at <= now
    }
}

/// What the balancer knows of a replica that gets new requests.
struct Route {
    replica: usize,
    outstanding: usize,
    /// `outstanding` holds until then.
    next_event: Micros,
}

pub struct Fleet<'a> {
    pub load: &'a Load,
    pub model: &'a Model,
    /// Every one that there has been, oldest first.
    pub replicas: Vec<Replica>,
    /// Those that have not ended.
    pub present: Vec<usize>,
    routes: Vec<Route>,
    /// How many requests have arrived, and how many of these a replica was there for.
    pub arrived: usize,
    routed: usize,
    random: fastrand::Rng,
    pub latencies: Latencies,
    /// With none, a replica ends when its last request does.
    pub shutdown: Option<Arc<Shutdown>>,
}

impl<'a> Fleet<'a> {
    pub fn new(load: &'a Load, model: &'a Model) -> Self {
        let latencies = Latencies::new(load.requests.len());
        Self {
            load,
            model,
            replicas: Vec::new(),
            present: Vec::new(),
            routes: Vec::new(),
            arrived: 0,
            routed: 0,
            random: fastrand::Rng::with_seed(model.seed),
            latencies,
            shutdown: None,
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

    /// Starting and draining replicas hold a GPU too, and Pending ones do not.
    pub fn gpus_held(&self, now: Moment) -> u32 {
        self.present.iter().filter(|id| self.replicas[**id].scheduled_at <= now).count() as u32
    }

    /// Requests that wait at the balancer, because no replica is Ready or has room.
    pub fn held(&self) -> usize {
        self.arrived - self.routed
    }

    /// Like a ReplicaSet, it gives up the pods that are still starting, then those with a deletion cost, then the newest.
    pub fn resize(&mut self, size: u32, now: Moment, start_up: Duration) {
        let shortage = &self.model.gpu_shortage;
        let scheduled_at = if shortage.contains(&now.since(Moment(0))) { Moment(0) + shortage.end } else { now };
        for _ in self.size()..size {
            let speeds = self.model.batching.as_ref().map_or(&[1.0][..], |batching| &batching.replica_speeds);
            let speed = speeds[self.replicas.len() % speeds.len()];
            self.present.push(self.replicas.len());
            let (ready_at, engine) = (scheduled_at + start_up, SimulatedEngine::new(self.model));
            self.replicas.push(Replica {
                phase: Phase::Live,
                scheduled_at,
                ready_at,
                deleted_at: None,
                deletion_cost: None,
                engine,
                speed,
                utilization: 0.0,
            });
        }
        let mut live: Vec<_> = self.live().collect();
        if live.iter().any(|id| self.replicas[*id].deletion_cost.is_some()) {
            live.sort_by_key(|id| {
                Reverse((self.replicas[*id].is_ready(now), self.replicas[*id].deletion_cost.unwrap_or(0)))
            });
        }
        for id in live.into_iter().skip(size as usize) {
            (self.replicas[id].phase, self.replicas[id].deleted_at) = (Phase::Terminating, Some(now));
        }
    }

    /// Plays the second that begins at `from`.
    pub fn play(&mut self, from: Moment) {
        let until = from + STEP;
        self.set_speeds(from);
        let ready = self.live().filter(|id| self.replicas[*id].is_ready(from));
        self.routes = ready.map(|replica| Route { replica, outstanding: 0, next_event: 0 }).collect();

        self.route(micros(from));
        while let Some(at) = self.load.requests.get(self.arrived).map(|next| next.at()).filter(|at| *at < until) {
            self.release_held(micros(at));
            self.arrived += 1;
            self.route(micros(at));
        }
        self.release_held(micros(until));

        self.present.retain(|id| {
            let replica = &mut self.replicas[*id];
            let ending = replica.deleted_at.zip(self.shutdown.as_deref());
            if ending.is_some_and(|(deleted, shutdown)| from >= deleted + shutdown.drain_time()) {
                self.latencies.cut.extend(replica.engine.positions());
                replica.phase = Phase::Gone;
                return false;
            }
            let is_in_hook =
                ending.is_some_and(|(deleted, own)| until.since(deleted).as_secs() < own.pre_stop.seconds().into());
            replica.engine.advance(micros(until), &mut self.latencies);
            replica.utilization = replica.engine.take_utilization(micros(until));
            if replica.phase == Phase::Terminating && replica.engine.outstanding() == 0 && !is_in_hook {
                replica.phase = Phase::Gone;
            }
            replica.phase != Phase::Gone
        });
    }

    /// Which of the run's speeds holds.
    pub fn speed_stage(&self, now: Moment) -> usize {
        self.model.batching.as_ref().map_or(0, |batching| self.load.stage_at(now, batching.speeds.len()))
    }

    fn set_speeds(&mut self, now: Moment) {
        let Some(batching) = &self.model.batching else { return };
        let speed = batching.speeds[self.speed_stage(now)];
        for id in &self.present {
            let replica = &mut self.replicas[*id];
            if let SimulatedEngine::Batching(engine) = &mut replica.engine {
                engine.speed = speed * replica.speed;
            }
        }
    }

    /// Lets the queues run empty, so that every request in them has its true wait.
    pub fn drain(&mut self) {
        self.release_held(Micros::MAX);
        for id in &self.present {
            self.replicas[*id].engine.advance(Micros::MAX, &mut self.latencies);
        }
    }

    /// A gateway sends a held request on as soon as a replica has room.
    fn release_held(&mut self, until: Micros) {
        while self.model.gateway_limit.is_some() && self.held() > 0 {
            let Some(next) = self.routes.iter().map(|route| route.next_event).min().filter(|next| *next < until) else {
                return;
            };
            self.route(next);
        }
    }

    fn route(&mut self, now: Micros) {
        while self.routed < self.arrived {
            // A gateway that holds requests, like a client that waits for its turn, knows what each replica has.
            let is_blind =
                self.model.gateway_limit.is_none() && self.model.clients.is_none() && !self.routes.is_empty();
            let picked = match self.model.balancer {
                Balancer::RoundRobin if is_blind => Some(self.routed % self.routes.len()),
                Balancer::Random if is_blind => Some(self.random.usize(..self.routes.len())),
                _ => None,
            };
            let candidates = picked.map_or(0..self.routes.len(), |picked| picked..picked + 1);
            for route in self.routes[candidates.clone()].iter_mut().filter(|route| route.next_event <= now) {
                let engine = &mut self.replicas[route.replica].engine;
                route.next_event = engine.advance(now, &mut self.latencies).unwrap_or(Micros::MAX);
                route.outstanding = engine.outstanding();
            }
            let in_flight = || self.routes.iter().map(|route| route.outstanding).sum::<usize>();
            if self.model.clients.is_some_and(|clients| in_flight() >= clients as usize) {
                return;
            }
            let Some(route) = self.routes[candidates].iter_mut().min_by_key(|route| route.outstanding) else { return };
            if self.model.gateway_limit.is_some_and(|limit| route.outstanding >= limit as usize) {
                return;
            }
            let request = self.load.requests[self.routed];
            let sent = if self.model.clients.is_some() { now } else { micros(request.at()) };
            self.replicas[route.replica].engine.accept(
                Job { position: self.routed, sent, received: now, request },
                now,
                &mut self.latencies,
            );
            route.next_event = now;
            self.routed += 1;
        }
    }
}

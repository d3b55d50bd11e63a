//! Adds a block's replicas up: the requests that arrived, and the work that they are.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Capacity, fading,
    health::{Fault, Health, StuckPod},
    replica::ReplicaModel,
};
use crate::model::block::{BLOCK, ReplicaBlock, WorkloadBlock};

/// Replicas that are this full have no room for what waits.
pub(super) const FULL: f64 = 0.8;
/// The work of a request follows a change of sizes in about this time.
pub(super) const WORK_MEMORY: Duration = Duration::from_secs(60);
/// With fewer gaps than this for each request, decoding is too small a part of the work to measure it by.
const MIN_GAPS_PER_REQUEST: f64 = 3.0;

#[derive(Default)]
pub struct TrafficMeter {
    pub model: ReplicaModel,
    /// The pod templates that serve. The last is the newest, and only its pods are learned from.
    pub templates: Vec<Arc<str>>,
    previous: BTreeMap<Arc<str>, ReplicaBlock>,
    health: Health,
    work: Work,
    /// The gateway's queue at the end of the last block, and its growth a second in that block.
    gateway: Option<(f64, f64)>,
    declared_limit: Option<f64>,
}

/// Fading sums over healthy replicas. They fade only while there is traffic.
#[derive(Default)]
struct Work {
    replica_seconds: f64,
    /// The same, if no batch larger than those seen could run.
    proven_replica_seconds: f64,
    requests: f64,
    gaps: f64,
    /// Of the two gauges, times the seconds.
    running: f64,
    kv_cache: f64,
}

/// One block of the whole workload. Amounts of work are in full replicas.
#[derive(Default)]
pub struct Traffic {
    /// Requests a second.
    pub arrivals: f64,
    pub first_tokens: f64,
    pub demand: f64,
    pub healthy_replicas: f64,
    pub carried: f64,
    /// The requests that wait for room. What a gateway holds in front of replicas with room is not among them.
    pub queue: f64,
    pub has_standing_queue: bool,
    /// Each replica's, in the order of the block's.
    pub faults: Vec<Option<Fault>>,
    pub stuck: Vec<StuckPod>,
}

impl Traffic {
    pub fn is_full(&self) -> bool {
        self.healthy_replicas > 0.0 && self.carried >= FULL * self.healthy_replicas
    }
}

impl TrafficMeter {
    /// With `most_running`, a replica is full at that many requests, if its own limit is not lower.
    pub fn measure(&mut self, block: &WorkloadBlock, most_running: Option<f64>) -> Traffic {
        self.follow_templates(&block.replicas);
        let fullness = |meter: &Self, replica: &ReplicaBlock, most: Option<f64>| {
            let cache = (replica.kv_cache.mean > 0.0).then(|| replica.running.mean / replica.kv_cache.mean);
            let places = meter.model.limit(replica.declared_batch_limit, cache).requests;
            let ceiling = most_running.map_or(1.0, |most| (places / most).max(1.0));
            let places = [most, most_running].into_iter().flatten().fold(places, f64::min);
            meter.model.fullness(replica, places).min(ceiling)
        };
        let at_first: Vec<_> = block.replicas.iter().map(|replica| (replica, fullness(self, replica, None))).collect();
        let (faults, stuck) = self.health.check(&at_first);
        let healthy = || block.replicas.iter().zip(&faults).filter(|(_, fault)| fault.is_none()).map(|(own, _)| own);
        let newest = self.templates.last().cloned();
        let is_evidence = |replica: &ReplicaBlock| !replica.is_repeated && Some(&replica.template) == newest.as_ref();
        // A slow pod has the same limit as the others.
        for replica in block.replicas.iter().filter(|replica| is_evidence(replica) && replica.gap().is_some()) {
            self.model.learn_limit(replica);
            self.declared_limit = replica.declared_batch_limit;
        }
        for replica in healthy().filter(|replica| is_evidence(replica)) {
            self.model.learn_step_time(replica, self.previous.get(&replica.pod));
        }
        self.previous = healthy().map(|replica| (replica.pod.clone(), replica.clone())).collect();

        let (held_before, growth_before) = self.gateway.unwrap_or((block.gateway.held, 0.0));
        let held_growth = (block.gateway.held - held_before) / BLOCK.as_secs_f64();
        self.gateway = Some((block.gateway.held, held_growth));
        let largest = healthy().map(|own| own.running.most.max(own.batch())).reduce(f64::max);
        if let Some(batch) = largest.filter(|_| held_growth > 0.0 && healthy().all(ReplicaBlock::had_constant_batch)) {
            self.model.learn_gateway_limit(batch);
        }

        let (mut traffic, mut work, mut admitted) = (Traffic::default(), Work::default(), 0.0);
        for (replica, fault) in block.replicas.iter().zip(&faults) {
            // Work that moves to a pod which became Ready within the block is counted once.
            let seconds =
                if replica.seconds < BLOCK.as_secs_f64() / 2.0 { BLOCK.as_secs_f64() } else { replica.seconds };
            traffic.first_tokens += replica.first_tokens.count / seconds;
            traffic.arrivals += (replica.first_tokens.count + replica.waiting.last - replica.waiting.first) / seconds;
            if fault.is_some() {
                continue;
            }
            let [own, proven] = [None, Some(self.model.largest_batch)].map(|most| fullness(self, replica, most));
            traffic.carried += own * replica.share * replica.seconds / seconds;
            traffic.healthy_replicas += replica.share;
            traffic.queue += replica.queue();
            traffic.has_standing_queue |= replica.had_queue_throughout();
            admitted += replica.first_tokens.count / seconds;
            if is_evidence(replica) {
                work.replica_seconds += own * replica.share * replica.seconds;
                work.proven_replica_seconds += proven * replica.share * replica.seconds;
                // A request's work lies between its first token and its end, so half of each counts.
                work.requests += replica.first_tokens.count - (replica.running.last - replica.running.first) / 2.0;
                work.gaps += replica.gaps.count;
                work.running += replica.running.mean * replica.seconds;
                work.kv_cache += replica.kv_cache.mean * replica.seconds;
            }
        }
        self.work.add(&work);

        // In front of replicas with room, one jump of a gateway's gauge is no traffic, though lasting growth is.
        let held_growth = if traffic.is_full() { held_growth } else { held_growth.min(growth_before).max(0.0) };
        traffic.arrivals = (traffic.arrivals + held_growth + block.gateway.refused_per_second).max(0.0);
        traffic.queue += if traffic.is_full() { block.gateway.held } else { 0.0 };
        // Arrivals lead the batch by a whole answer. What is carried shows a change of sizes at once.
        let per_request = self.seconds_per_request().unwrap_or_default();
        let by_occupancy = traffic.carried + (traffic.arrivals - admitted) * per_request;
        traffic.demand = (traffic.arrivals * per_request + by_occupancy.max(0.0)) / 2.0;
        Traffic { faults, stuck, ..traffic }
    }

    /// After a gap, nothing is known of how the gateway's queue has changed.
    pub fn skip_gap(&mut self) {
        self.gateway = None;
        self.previous.clear();
    }

    fn follow_templates(&mut self, replicas: &[ReplicaBlock]) {
        let newest = self.templates.last().cloned();
        self.templates.retain(|template| replicas.iter().any(|replica| replica.template == *template));
        for replica in replicas {
            if !self.templates.contains(&replica.template) {
                self.templates.push(replica.template.clone());
            }
        }
        if newest.is_some_and(|newest| self.templates.last() != Some(&newest)) {
            self.model.reset_for_new_template();
            self.work = Work::default();
        }
    }

    /// On a full replica.
    pub fn seconds_per_request(&self) -> Option<f64> {
        (self.work.replica_seconds > 0.0).then(|| self.work.replica_seconds / self.work.requests.max(1.0))
    }

    /// How many times as much the demand would be, if no batch larger than those seen could run.
    pub fn unproven_factor(&self) -> f64 {
        if self.work.replica_seconds > 0.0 { self.work.proven_replica_seconds / self.work.replica_seconds } else { 1.0 }
    }

    pub fn capacity(&self) -> Capacity {
        let kv_cache_requests = (self.work.kv_cache > 0.0).then(|| self.work.running / self.work.kv_cache);
        let batch = self.previous.values().map(ReplicaBlock::batch).fold(0.0, f64::max);
        let hardly_decodes = self.work.requests >= 1.0 && self.work.gaps < MIN_GAPS_PER_REQUEST * self.work.requests;
        Capacity {
            requests_per_second: self.seconds_per_request().filter(|_| !hardly_decodes).map(f64::recip),
            limit: self.model.limit(self.declared_limit, kv_cache_requests),
            kv_cache_requests,
            largest_batch: self.model.largest_batch,
            idle_gap: self.model.idle_gap(),
            confidence: self.model.confidence(batch),
            hardly_decodes,
        }
    }
}

impl Work {
    fn add(&mut self, block: &Self) {
        if block.replica_seconds > 0.0 {
            let kept = fading(WORK_MEMORY);
            *self = Self {
                replica_seconds: self.replica_seconds * kept + block.replica_seconds,
                proven_replica_seconds: self.proven_replica_seconds * kept + block.proven_replica_seconds,
                requests: self.requests * kept + block.requests,
                gaps: self.gaps * kept + block.gaps,
                running: self.running * kept + block.running,
                kv_cache: self.kv_cache * kept + block.kv_cache,
            };
        }
    }
}

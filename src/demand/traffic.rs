//! Adds a block's replicas up: the requests that arrived, and the demand that they are.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    BatchLimit, Capacity, Settings,
    descent::usual_limit,
    health::{Fault, Health, StuckPod},
    lateness_curve::equivalent_batch,
    pools::Role,
    replica::ReplicaModel,
    work::Work,
};
use crate::model::{
    block::{BLOCK, ReplicaBlock, WorkloadBlock},
    goal::Goal,
};

/// Replicas that are this full have no room for what waits.
pub(super) const FULL: f64 = 0.8;

#[derive(Default)]
pub struct TrafficMeter {
    pub model: ReplicaModel,
    /// The pod templates that have served. The last is the newest, and its pods are learned from.
    pub templates: Vec<Arc<str>>,
    previous: BTreeMap<Arc<str>, ReplicaBlock>,
    health: Health,
    pub work: Work,
    /// From the times when every replica had a queue. That is a load test, where the rest is an extrapolation.
    work_when_full: Work,
    /// The gateway's queue at the end of the last block, and its growth a second in that block.
    gateway: Option<(f64, f64)>,
    /// Requests a second, evened out: all that arrived, and those that no healthy replica took up.
    rates: Option<[f64; 2]>,
    declared_limit: Option<f64>,
    last_seen_limit: Option<f64>,
    goal: Option<Goal>,
    /// Only a goal tells roles apart.
    role: Role,
}

/// One block of the whole workload. Amounts of work are in full replicas.
#[derive(Default)]
pub struct Traffic {
    /// Requests a second.
    pub arrivals: f64,
    pub first_tokens: f64,
    /// `None` while requests arrive, and none has been served to tell their work.
    pub demand: Option<f64>,
    pub healthy_replicas: f64,
    pub carried: f64,
    /// The requests that wait for room. What a gateway holds in front of replicas with room is not among them.
    pub queue: f64,
    /// On some replica, and on all of them or in front.
    pub has_standing_queue: bool,
    pub is_saturated: bool,
    /// A queue has just shown a batch limit far below the one that was taken for granted.
    pub has_found_limit: bool,
    pub role: Role,
    /// This is a prefill pool, and its decode pool holds it up.
    pub waits_for_decode: bool,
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
    pub fn measure(&mut self, block: &WorkloadBlock, settings: &Settings) -> Traffic {
        self.goal = settings.goal;
        self.role = self.goal.map_or(Role::Both, |_| Role::of(self.work, &block.replicas));
        let (role, own_part) = (self.role, self.role.own_part(block));
        let waits_for_decode = block.replicas.iter().any(|replica| role.waits_for_decode(replica));
        Traffic { role, waits_for_decode, ..self.add_up(&own_part, settings.most_running) }
    }

    fn reads_prompts(&self) -> bool {
        self.role == Role::Prompts
    }

    /// With `most_running`, a replica is full at that many requests, if its own limit is not lower.
    fn add_up(&mut self, block: &WorkloadBlock, most_running: Option<f64>) -> Traffic {
        let at_first: Vec<_> = block.replicas.iter().map(|own| (own, self.fullness(own, most_running, None))).collect();
        let (faults, stuck) = self.health.check(&at_first, self.reads_prompts());
        let healthy: Vec<_> =
            block.replicas.iter().zip(&faults).filter(|(_, fault)| fault.is_none()).map(|(own, _)| own).collect();
        let (held_before, growth_before) = self.gateway.unwrap_or((block.gateway.held, 0.0));
        let held_growth = (block.gateway.held - held_before) / BLOCK.as_secs_f64();
        self.gateway = Some((block.gateway.held, held_growth));

        let limit_before = self.model.seen_limit.or(self.last_seen_limit).unwrap_or(self.capacity().limit.requests);
        let evidence = self.learn(block, &healthy);
        if held_growth > 0.0 && !self.reads_prompts() {
            self.model.learn_gateway_limit(&healthy, growth_before > 0.0);
        }
        let has_found_limit = self.model.seen_limit.is_some_and(|limit| limit < limit_before / 2.0);
        self.last_seen_limit = self.model.seen_limit.or(self.last_seen_limit);
        self.learn_work(&evidence, most_running, has_found_limit);

        // Work that moves to a pod which became Ready within the block is counted once.
        let seconds = |own: &ReplicaBlock| {
            if own.seconds < BLOCK.as_secs_f64() / 2.0 { BLOCK.as_secs_f64() } else { own.seconds }
        };
        let (mut traffic, mut unserved) = (Traffic { has_found_limit, stuck, ..Traffic::default() }, 0.0);
        for (replica, fault) in block.replicas.iter().zip(&faults) {
            let first_tokens = replica.first_tokens.count / seconds(replica);
            traffic.first_tokens += first_tokens;
            unserved += replica.queue_growth() / seconds(replica);
            if fault.is_some() {
                unserved += first_tokens;
                continue;
            }
            traffic.arrivals += first_tokens;
            traffic.carried +=
                self.fullness(replica, most_running, None) * replica.share * replica.seconds / seconds(replica);
            traffic.healthy_replicas += replica.share;
            traffic.queue += replica.queue();
            traffic.has_standing_queue |= replica.had_queue_throughout();
        }
        // In front of replicas with room, one jump of a gateway's gauge is no traffic, though lasting growth is.
        let (held, held_growth) = match traffic.is_full() {
            true => (block.gateway.held, held_growth),
            false => (0.0, held_growth.min(growth_before).max(0.0)),
        };
        traffic.has_standing_queue |= held > 0.0;
        traffic.is_saturated = held > 0.0 || healthy.iter().all(|replica| replica.had_queue_throughout());
        unserved += held_growth + block.gateway.refused_per_second;
        (traffic.arrivals, traffic.queue) = ((traffic.arrivals + unserved).max(0.0), traffic.queue + held);
        Traffic { demand: self.demand(traffic.arrivals, unserved, traffic.carried), faults, ..traffic }
    }

    /// Arrivals lead the batch by a whole answer, and what is carried shows a change of sizes at once. Each counts half.
    fn demand(&mut self, arrivals: f64, unserved: f64, carried: f64) -> Option<f64> {
        // One request that runs for minutes is no burst of work in the block in which it arrives.
        let kept = (-2.0 * BLOCK.as_secs_f64() / self.work.lifetime()).exp();
        let [arrivals_before, unserved_before] = self.rates.unwrap_or([arrivals, unserved]);
        let [arrivals, unserved] = *self
            .rates
            .insert([arrivals + (arrivals_before - arrivals) * kept, unserved + (unserved_before - unserved) * kept]);
        let Some((per_request, measured)) = self.seconds_per_request().zip(self.work.seconds_per_request()) else {
            return (arrivals == 0.0).then_some(carried);
        };
        Some((arrivals * per_request + (carried * per_request / measured + unserved * per_request).max(0.0)) / 2.0)
    }

    fn fullness(&self, replica: &ReplicaBlock, most_running: Option<f64>, most_places: Option<f64>) -> f64 {
        if self.reads_prompts() {
            return self.model.prompts.fullness(replica);
        }
        // No prompt lengthens a decode pod's steps, so all its gaps are late from one batch on. There it is full.
        let itl = self.goal.and_then(|goal| goal.itl).filter(|_| self.role == Role::Decode);
        let most_running = most_running.or_else(|| self.model.batch_with_gap(replica, itl?.as_secs_f64()));
        let cache = (replica.kv_cache.mean > 0.0).then(|| replica.running.mean / replica.kv_cache.mean);
        let places = self.model.limit(replica.declared_batch_limit, cache).requests;
        let ceiling = most_running.map_or(1.0, |most| (places / most).max(1.0));
        self.model
            .fullness(replica, [most_running, most_places].into_iter().flatten().fold(places, f64::min))
            .min(ceiling)
    }

    /// Returns the healthy blocks that are evidence: the new ones of the newest template, or of any while that is idle.
    fn learn<'a>(&mut self, block: &WorkloadBlock, healthy: &[&'a ReplicaBlock]) -> Vec<&'a ReplicaBlock> {
        let newest = self.templates.last().cloned();
        self.templates.retain(|template| block.replicas.iter().any(|replica| replica.template == *template));
        // A canary that gets next to no traffic tells nothing of its model.
        let reads_prompts = self.reads_prompts();
        let load = |own: &ReplicaBlock| if reads_prompts { own.first_tokens.count / own.seconds } else { own.batch() };
        let mean_load = healthy.iter().map(|own| load(own)).sum::<f64>() / healthy.len() as f64;
        let serving = || healthy.iter().filter(|own| load(own) > mean_load / 4.0);
        for replica in serving() {
            if !self.templates.contains(&replica.template) {
                self.templates.push(replica.template.clone());
            }
        }
        if self.templates.is_empty() {
            self.templates.extend(newest);
        } else if newest.is_some_and(|newest| self.templates.last() != Some(&newest)) {
            self.model.reset_for_new_template();
            (self.work, self.work_when_full) = Default::default();
        }
        let learned_from = self.templates.last().filter(|newest| serving().any(|own| own.template == **newest));
        let is_evidence =
            |own: &ReplicaBlock| !own.is_repeated && learned_from.is_none_or(|newest| own.template == *newest);
        // A slow pod has the same limit as the others.
        for replica in block.replicas.iter().filter(|replica| is_evidence(replica) && replica.gap().is_some()) {
            self.model.learn_limit(replica);
            self.declared_limit = replica.declared_batch_limit;
        }
        let evidence: Vec<_> = healthy.iter().copied().filter(|replica| is_evidence(replica)).collect();
        evidence.iter().for_each(|replica| self.model.learn_step_time(replica, self.previous.get(&replica.pod)));
        evidence.iter().filter(|_| reads_prompts).for_each(|replica| self.model.prompts.learn(replica));
        self.previous = healthy.iter().map(|replica| (replica.pod.clone(), (*replica).clone())).collect();
        evidence
    }

    fn learn_work(&mut self, evidence: &[&ReplicaBlock], most_running: Option<f64>, has_found_limit: bool) {
        let next_usual_limit = usual_limit(self.model.largest_batch);
        let mut work = Work::default();
        for replica in evidence {
            let [own, cautious] = [None, Some(next_usual_limit)].map(|most| self.fullness(replica, most_running, most));
            let cautious = if self.reads_prompts() { self.model.prompts.proven_fullness(replica) } else { cautious };
            work.count(replica, own, cautious);
        }
        if work.seconds_per_request().is_some() {
            self.work = if has_found_limit { Work::default() } else { self.work };
            self.work.add_fading(&work);
            if most_running.is_none() && evidence.iter().all(|replica| replica.had_queue_throughout()) {
                self.work_when_full.add_fading(&work);
            }
        }
    }

    /// After a gap, nothing is known of how the queues have changed.
    pub fn skip_gap(&mut self) {
        (self.gateway, self.rates) = (None, None);
        self.previous.clear();
    }

    /// On a full replica.
    pub fn seconds_per_request(&self) -> Option<f64> {
        let measured = self.work.seconds_per_request()?;
        Some(self.work_when_full.bound_for(&self.work).map_or(measured, |bound| measured.min(bound)))
    }

    pub fn capacity(&self) -> Capacity {
        if self.reads_prompts() {
            let requests_per_second = self.seconds_per_request().map(f64::recip);
            let patience = self.goal.and_then(|goal| goal.ttft).unwrap_or(BLOCK);
            let requests = equivalent_batch(requests_per_second.unwrap_or_default(), patience);
            return Capacity {
                requests_per_second,
                limit: BatchLimit { requests, ..BatchLimit::default() },
                prompt_tokens_per_second: self.model.prompts.speed,
                ..Capacity::default()
            };
        }
        let (kv_cache_requests, hardly_decodes) = (self.work.kv_cache_requests(), self.work.hardly_decodes());
        Capacity {
            requests_per_second: self.seconds_per_request().filter(|_| !hardly_decodes).map(f64::recip),
            limit: self.model.limit(self.declared_limit, kv_cache_requests),
            kv_cache_requests,
            largest_batch: self.model.largest_batch,
            idle_gap: self.model.idle_gap(),
            confidence: self.model.confidence(self.previous.values().map(ReplicaBlock::batch).fold(0.0, f64::max)),
            hardly_decodes,
            ..Capacity::default()
        }
    }
}

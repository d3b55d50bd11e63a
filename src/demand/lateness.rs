//! What was late in one block.

use super::{Attainment, Fault, pools::Role, traffic::Traffic};
use crate::model::{
    block::{BLOCK, ReplicaBlock, WorkloadBlock},
    goal::LatencyKind,
};

pub struct BlockLateness {
    /// As clients saw it. A request that was refused, or that queues at a stuck pod, is late.
    pub seen: Attainment,
    /// The part that more replicas could have changed.
    pub by_load: Attainment,
}

impl BlockLateness {
    pub fn of(kind: LatencyKind, goal: f64, block: &WorkloadBlock, traffic: &Traffic) -> Self {
        let with = |fits: fn(&Option<Fault>) -> bool| {
            let replicas = block.replicas.iter().zip(&traffic.faults);
            replicas.filter(move |(replica, fault)| !replica.is_repeated && fits(fault)).map(|(replica, _)| replica)
        };
        if kind == LatencyKind::Itl {
            let count = |fits| Attainment::count(with(fits).map(|own| (own.gaps.clone(), own.had_queue())), 0.0, goal);
            return Self { seen: count(|_| true), by_load: count(Option::is_none) };
        }
        // A wait for the step in front is in no gauge.
        let had_queue = |own: &ReplicaBlock| own.had_queue() || traffic.role == Role::Prompts && own.prefilling() > 1.0;
        let count = |fits, wait: f64, lost| {
            let delayed = |own: &ReplicaBlock| match wait > 0.0 {
                true => (own.first_tokens.delayed(wait), true),
                false => (own.first_tokens.clone(), had_queue(own)),
            };
            Attainment::count(with(fits).map(delayed), lost, goal)
        };
        let refused = block.gateway.refused_per_second * BLOCK.as_secs_f64();
        let lost = refused + with(Option::is_some).map(|own| own.queue_growth().max(0.0)).sum::<f64>();
        // By Little's law, the wait at a gateway is what it holds over what it passes on.
        let wait = if traffic.first_tokens > 0.0 { block.gateway.held / traffic.first_tokens } else { 0.0 };
        let seen = match &block.gateway.first_tokens[..] {
            [] => count(|_| true, wait, lost),
            own => Attainment::count(own.iter().map(|own| (own.clone(), true)), lost, goal),
        };
        // A gateway may record a first token only when the request ends, so its histogram says nothing of this block's load.
        let (wait, refused) = if traffic.is_full() { (wait, refused) } else { (0.0, 0.0) };
        let by_load =
            if traffic.waits_for_decode { Attainment::default() } else { count(Option::is_none, wait, refused) };
        Self { seen: seen.with_unqueued_of(&by_load), by_load }
    }
}

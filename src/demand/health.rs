//! Finds the replicas that are hung, or far slower than their peers. They are lost capacity, and no evidence.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::block::ReplicaBlock;

/// A full replica is slow if it makes fewer tokens than its peers could by this factor.
const SLOW_FACTOR: f64 = 3.0;
/// A run of long prompts can hold up a healthy replica for less than this many seconds.
const STUCK_SECONDS: f64 = 40.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    /// It has requests, and makes no token.
    Hung,
    Slow,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StuckPod {
    pub name: Arc<str>,
    pub fault: Fault,
    /// Running and waiting.
    pub requests: f64,
    /// Of a replica.
    pub share: f64,
}

/// For how many seconds each pod has had a fault.
#[derive(Default)]
pub struct Health(BTreeMap<Arc<str>, f64>);

impl Health {
    /// `replicas` has each block with its fullness. Returns each one's fault, and the pods in which it has lasted.
    pub fn check(
        &mut self,
        replicas: &[(&ReplicaBlock, f64)],
        reads_prompts: bool,
    ) -> (Vec<Option<Fault>>, Vec<StuckPod>) {
        let tokens = |block: &ReplicaBlock| {
            block.prompt_tokens.filter(|_| reads_prompts).unwrap_or(block.gaps.count) / block.seconds
        };
        // A nearly empty replica's fullness is too rough to divide by.
        let credit = |fullness: f64| fullness.clamp(1.0 / SLOW_FACTOR, 1.0);
        let mut totals: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
        for (block, fullness) in replicas.iter().filter(|(block, _)| tokens(block) > 0.0) {
            let (all_tokens, all_fullness) = totals.entry(&block.template).or_default();
            (*all_tokens, *all_fullness) = (*all_tokens + tokens(block), *all_fullness + credit(*fullness));
        }
        let fault = |(block, fullness): &(&ReplicaBlock, f64)| {
            if tokens(block) == 0.0 {
                let has_requests = block.running.least + block.waiting.least > 0.0;
                return (has_requests && block.first_tokens.count == 0.0).then_some(Fault::Hung);
            }
            let (all_tokens, all_fullness) = totals[&*block.template];
            let (of_peers, peers_fullness) = (all_tokens - tokens(block), all_fullness - credit(*fullness));
            let is_slow = tokens(block) * SLOW_FACTOR * peers_fullness < of_peers;
            (is_slow && *fullness >= super::traffic::FULL).then_some(Fault::Slow)
        };
        let faults: Vec<_> = replicas.iter().map(fault).collect();
        let (before, mut stuck) = (std::mem::take(&mut self.0), Vec::new());
        for (block, fault) in replicas.iter().zip(&faults).filter_map(|((block, _), fault)| Some((block, (*fault)?))) {
            let seconds = before.get(&block.pod).unwrap_or(&0.0) + if block.is_repeated { 0.0 } else { block.seconds };
            self.0.insert(block.pod.clone(), seconds);
            if seconds >= STUCK_SECONDS {
                let requests = block.running.last + block.waiting.last;
                stuck.push(StuckPod { name: block.pod.clone(), fault, requests, share: block.share });
            }
        }
        (faults, stuck)
    }
}

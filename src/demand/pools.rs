//! Which part of a request the replicas do, and what one of a prefill and a decode pool owes to the other's backlog.
//!
//! A prefill pod keeps a prompt's cache until a decode pod fetches it, and a decode pod may set cache aside before the
//! prompt has been read. So a slow pool fills the other's cache, and a queue forms where more replicas would not help.

use std::borrow::Cow;

use super::{traffic::FULL, work::Work};
use crate::model::block::{FULL_CACHE, Gauge, PASSING_THROUGH, ReplicaBlock, WorkloadBlock};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Both,
    /// A prefill pool, or a server of embeddings or scores.
    Prompts,
    Decode,
}

impl Role {
    /// By what they have done lately: the `work` so far, and these blocks.
    pub fn of(mut work: Work, replicas: &[ReplicaBlock]) -> Self {
        let mut latest = Work::default();
        replicas.iter().filter(|own| own.first_tokens.count > 0.0).for_each(|own| latest.count(own, 0.0, 0.0));
        work.add_fading(&latest);
        match () {
            _ if work.only_reads_prompts() => Self::Prompts,
            _ if work.only_decodes() && replicas.iter().all(|own| own.prompt_tokens.is_some()) => Self::Decode,
            _ => Self::Both,
        }
    }

    /// The share of the cache in use that the replica's own work holds, where that is not all of it.
    fn own_share(self, replica: &ReplicaBlock) -> Option<f64> {
        let (running, deferred) = (replica.running.mean, replica.deferred.mean);
        match self {
            Self::Both => None,
            Self::Prompts => Some(0.0),
            Self::Decode => (deferred > 0.0).then(|| running / (running + deferred)),
        }
    }

    /// Whether it is late for want of decode replicas.
    pub fn waits_for_decode(self, replica: &ReplicaBlock) -> bool {
        self == Self::Prompts && (is_cache_taken(replica, 0.0) || replica.deferred.least > PASSING_THROUGH)
    }

    pub fn own_part(self, block: &WorkloadBlock) -> Cow<'_, WorkloadBlock> {
        let mut own = Cow::Borrowed(block);
        for (number, replica) in block.replicas.iter().enumerate() {
            let Some(share) = self.own_share(replica) else { continue };
            let own = &mut own.to_mut().replicas[number];
            own.kv_cache.mean *= share;
            if is_cache_taken(replica, share) {
                own.waiting = Gauge::default();
            }
        }
        own
    }
}

fn is_cache_taken(replica: &ReplicaBlock, own_share: f64) -> bool {
    replica.kv_cache.mean >= FULL_CACHE && replica.kv_cache.mean * own_share < FULL
}

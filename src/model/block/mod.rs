//! What a workload's replicas did in about 15 s, whichever engine and source that came from.
//!
//! Blocks are all that `demand` reads, so a file of them can be played again.

mod cutter;
mod sample;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::{cutter::BlockCutter, sample::BatchSample};
use super::{histogram::Histogram, time::Moment};

pub const BLOCK: Duration = Duration::from_secs(15);
/// How many seconds of pages it takes to cut a block.
pub const PAGES_NEEDED: Duration = Duration::from_secs(25);
/// A request shows as waiting for the step in which it is admitted, so this many are no queue.
pub const PASSING_THROUGH: f64 = 2.0;
/// From this share on, the KV cache decides what is admitted.
pub const FULL_CACHE: f64 = 0.9;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadBlock {
    pub end: Moment,
    /// Those that serve, and have been read.
    pub replicas: Vec<ReplicaBlock>,
    /// How many serve, and have given no block lately. An earlier one of theirs may be among the `replicas`.
    pub unread_replicas: f64,
    pub gateway: GatewayBlock,
    /// From a pod's creation until it is Ready.
    pub start_up_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaBlock {
    pub pod: Arc<str>,
    /// Equal for the pods of one pod template.
    pub template: Arc<str>,
    /// How much of a replica it stands for. That is less than 1 where each of a replica's pods has a batch of its own.
    pub share: f64,
    /// It has been given before, and stands in for a pod that has no new page.
    pub is_repeated: bool,
    /// It may begin before the pod's first scrape, so its length and its batch are guesses.
    pub is_length_guessed: bool,
    pub seconds: f64,
    pub running: Gauge,
    /// For room on this replica.
    pub waiting: Gauge,
    /// For something else, such as another pool.
    #[serde(default)]
    pub deferred: Gauge,
    /// The share of the KV cache in use, or 0 where the page does not tell.
    pub kv_cache: Gauge,
    /// Requests waited, on several pages, while the batch was at its largest and the cache had room.
    pub was_at_batch_limit: bool,
    /// From the server's arguments.
    pub declared_batch_limit: Option<f64>,
    /// What the histograms gained.
    pub first_tokens: Histogram,
    pub gaps: Histogram,
    /// The requests that it turned away. The workload's `refused_per_second` includes them.
    #[serde(default)]
    pub refused: f64,
    /// Those that it computed itself, where the page tells.
    pub prompt_tokens: Option<f64>,
    /// Those in which a batch decoded, oldest first.
    #[serde(default)]
    pub stretches: Vec<Stretch>,
}

/// The means between two pages.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stretch {
    pub batch: f64,
    /// In seconds.
    pub gap: f64,
    /// As [`ReplicaBlock::prompt_work`] counts it.
    pub prompt_work_per_step: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Gauge {
    pub first: f64,
    pub last: f64,
    pub least: f64,
    pub mean: f64,
    pub most: f64,
}

/// What did not reach an engine's queue.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayBlock {
    /// At the block's end.
    pub held: f64,
    /// By the gateway, and by the engines.
    pub refused_per_second: f64,
    /// What each of its pods' histograms gained, where it has any.
    pub first_tokens: Vec<Histogram>,
}

impl ReplicaBlock {
    /// The mean number of requests that were decoding. The histogram's sum is exact, where a gauge is only sampled.
    pub fn batch(&self) -> f64 {
        self.gaps.seconds / self.seconds
    }

    /// The mean time between tokens, in seconds.
    pub fn gap(&self) -> Option<f64> {
        (self.gaps.count > 0.0).then(|| self.gaps.seconds / self.gaps.count)
    }

    /// The mean number of requests that were on the way to their first token, and not held up elsewhere.
    pub fn prefilling(&self) -> f64 {
        (self.first_tokens.seconds / self.seconds - self.deferred.mean).max(0.0)
    }

    /// The prompt tokens that it computed. Where the page does not tell, each prompt counts as one.
    pub fn prompt_work(&self) -> f64 {
        self.prompt_tokens.unwrap_or(self.first_tokens.count)
    }

    /// The requests that wait for room at its end.
    pub fn queue(&self) -> f64 {
        (self.waiting.last - PASSING_THROUGH).max(0.0)
    }

    pub fn queue_growth(&self) -> f64 {
        self.queue() - (self.waiting.first - PASSING_THROUGH).max(0.0)
    }

    pub fn had_queue(&self) -> bool {
        self.waiting.most > PASSING_THROUGH
    }

    pub fn had_queue_throughout(&self) -> bool {
        self.waiting.least > PASSING_THROUGH
    }

    /// Whether the batch hardly moved. Chance alone would move it by several times its square root.
    pub fn had_constant_batch(&self) -> bool {
        self.running.least >= 1.0 && self.running.most - self.running.least < self.running.mean.sqrt()
    }
}

//! The work of a request, learned from healthy replicas and remembered while there are none.

use std::time::Duration;

use super::fading;
use crate::model::block::ReplicaBlock;

/// It follows a change of sizes in about this time, or over this many requests where they are few.
pub const WORK_MEMORY: Duration = Duration::from_secs(60);
pub const MIN_REQUESTS: f64 = 30.0;
/// With fewer gaps than this for each request, decoding is too small a part of the work to measure it by.
const MIN_GAPS_PER_REQUEST: f64 = 3.0;
/// A decode pod computes at most a prompt's last token again. This leaves room for a block's edges.
const DECODE_PROMPT_TOKENS: f64 = 2.0;
/// A load test is of a few minutes, and has their chance in it.
const BOUND_MARGIN: f64 = 1.05;

/// Sums over replicas' blocks.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// On a full replica.
    replica_seconds: f64,
    /// The same, if a batch could not grow past the next usual limit.
    cautious_replica_seconds: f64,
    requests: f64,
    gaps: f64,
    prompt_tokens: f64,
    /// Of the blocks, and what the histograms have of the requests in them.
    seconds: f64,
    timed_seconds: f64,
    /// Of the two gauges, times the seconds.
    running: f64,
    kv_cache: f64,
}

impl Work {
    pub fn count(&mut self, replica: &ReplicaBlock, fullness: f64, cautious_fullness: f64) {
        self.replica_seconds += fullness * replica.share * replica.seconds;
        self.cautious_replica_seconds += cautious_fullness * replica.share * replica.seconds;
        // A request's work lies between its first token and its end, so half of each counts.
        self.requests += replica.first_tokens.count - (replica.running.last - replica.running.first) / 2.0;
        self.gaps += replica.gaps.count;
        self.prompt_tokens += replica.prompt_tokens.unwrap_or(0.0);
        self.seconds += replica.seconds;
        self.timed_seconds += replica.first_tokens.seconds + replica.gaps.seconds;
        self.running += replica.running.mean * replica.seconds;
        self.kv_cache += replica.kv_cache.mean * replica.seconds;
    }

    pub fn add_fading(&mut self, block: &Self) {
        let kept = fading(WORK_MEMORY).max(1.0 - block.requests.max(0.0) / MIN_REQUESTS);
        *self = Self {
            replica_seconds: self.replica_seconds * kept + block.replica_seconds,
            cautious_replica_seconds: self.cautious_replica_seconds * kept + block.cautious_replica_seconds,
            requests: self.requests * kept + block.requests,
            gaps: self.gaps * kept + block.gaps,
            prompt_tokens: self.prompt_tokens * kept + block.prompt_tokens,
            seconds: self.seconds * kept + block.seconds,
            timed_seconds: self.timed_seconds * kept + block.timed_seconds,
            running: self.running * kept + block.running,
            kv_cache: self.kv_cache * kept + block.kv_cache,
        };
    }

    pub fn seconds_per_request(&self) -> Option<f64> {
        (self.replica_seconds > 0.0).then(|| self.replica_seconds / self.requests.max(1.0))
    }

    /// How long a request runs, by Little's law.
    pub fn lifetime(&self) -> f64 {
        self.running / self.requests.max(1.0)
    }

    pub fn cautious_factor(&self) -> f64 {
        if self.replica_seconds > 0.0 { self.cautious_replica_seconds / self.replica_seconds } else { 1.0 }
    }

    pub fn kv_cache_requests(&self) -> Option<f64> {
        (self.kv_cache > 0.0).then(|| self.running / self.kv_cache)
    }

    pub fn hardly_decodes(&self) -> bool {
        self.requests >= 1.0 && self.gaps < MIN_GAPS_PER_REQUEST * self.requests
    }

    /// Requests that run for far longer than they were timed do decode, and something drops their gaps.
    pub fn only_reads_prompts(&self) -> bool {
        self.hardly_decodes() && self.prompt_tokens > 0.0 && self.running <= 2.0 * self.timed_seconds + self.seconds
    }

    pub fn only_decodes(&self) -> bool {
        self.requests >= 1.0 && !self.hardly_decodes() && self.prompt_tokens <= DECODE_PROMPT_TOKENS * self.requests
    }

    /// The most that the requests of `present` can take, if these were measured on full replicas. Work grows no faster
    /// than a request's answer times its share of the cache.
    pub fn bound_for(&self, present: &Self) -> Option<f64> {
        let answer = (present.gaps / present.requests.max(1.0)) / (self.gaps / self.requests);
        let context = self.kv_cache_requests()? / present.kv_cache_requests()?;
        let measured =
            self.seconds_per_request().filter(|_| self.requests >= MIN_REQUESTS && !self.hardly_decodes())?;
        Some(BOUND_MARGIN * measured * answer.max(1.0) * context.max(1.0))
    }
}

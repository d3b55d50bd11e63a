//! How full a replica is that only reads prompts, as in a prefill pool or an embedding server.
//!
//! It has no batch to wait for. Its work is the prompt tokens that it computed, over the most that a busy replica computes.

use super::{
    fading,
    work::{MIN_REQUESTS, WORK_MEMORY},
};
use crate::model::block::ReplicaBlock;

/// A step reads the model's weights, however few tokens it has. Below about this many, more requests fit into its time.
const EFFICIENT_STEP: f64 = 512.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PromptModel {
    /// Tokens a second. Replicas have shown that they can do this much, so it errs towards more of them.
    pub speed: Option<f64>,
    /// A queue has stood, so the speed is also the most that they can do.
    pub is_load_tested: bool,
    /// The tokens, busy seconds and requests that are still too few to show a speed.
    pending: [f64; 3],
}

/// The seconds that requests spent on the replica. It was busy for no longer, and for about as long at a light load.
/// The gauge has a long prompt that has yet to end.
fn request_seconds(block: &ReplicaBlock) -> f64 {
    (block.first_tokens.seconds + block.gaps.seconds).max(block.running.mean * block.seconds)
}

impl PromptModel {
    pub fn new(speed: Option<f64>, is_load_tested: bool) -> Self {
        Self { speed, is_load_tested, ..Self::default() }
    }

    /// Any block can show that a replica is faster than was known. Only a standing queue shows that it is slower.
    pub fn learn(&mut self, block: &ReplicaBlock) {
        let requests = block.first_tokens.count;
        let Some(tokens) = block.prompt_tokens.filter(|tokens| *tokens > 0.0 && requests > 0.0) else { return };
        if block.had_queue_throughout() {
            let (measured, kept) = (tokens / block.seconds, fading(WORK_MEMORY));
            *self = Self::new(Some(self.speed.map_or(measured, |speed| speed * kept + measured * (1.0 - kept))), true);
            return;
        }
        // A prompt may be counted at its end, so some of the work was done before the block began.
        let busy = request_seconds(block).min(block.seconds + block.first_tokens.seconds / requests);
        let [tokens, busy, requests] = [self.pending[0] + tokens, self.pending[1] + busy, self.pending[2] + requests];
        self.pending = [tokens, busy, requests];
        if requests >= MIN_REQUESTS {
            *self = Self::new(Some(self.speed.unwrap_or_default().max(tokens / busy)), self.is_load_tested);
        }
    }

    /// Short prompts keep a replica busy long before it is full. If 5 of them share a step for free, then with 4 in
    /// flight it is 4 / (4 + 4) full. That is a guess, which a load test replaces.
    pub fn fullness(&self, block: &ReplicaBlock) -> f64 {
        let (proven, in_flight) = (self.proven_fullness(block), request_seconds(block) / block.seconds);
        let tokens = block.prompt_tokens.filter(|tokens| *tokens > 0.0 && !self.is_load_tested);
        let more_in_step = tokens.map_or(0.0, |tokens| EFFICIENT_STEP * block.first_tokens.count / tokens - 1.0);
        if more_in_step > 0.0 { proven.min(in_flight / (in_flight + more_in_step)) } else { proven }
    }

    /// If it could do no more than replicas have shown.
    pub fn proven_fullness(&self, block: &ReplicaBlock) -> f64 {
        if block.had_queue_throughout() {
            return 1.0;
        }
        let needed = block.prompt_tokens.zip(self.speed).map_or(f64::MAX, |(tokens, speed)| tokens / speed);
        (needed.min(request_seconds(block)) / block.seconds).min(1.0)
    }
}

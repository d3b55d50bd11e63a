//! How full a replica is, from its time between tokens and its batch.
//!
//! Near any batch, the time between tokens is a fixed part plus a part that grows with the traffic. The fixed part
//! belongs to the model and the GPU, so it is remembered. The rest belongs to the requests' sizes, and each block shows
//! its own. Step time is concave in the batch, so the fixed part is larger for larger batches, and is learned for each
//! doubling of the batch.

use serde::{Deserialize, Serialize};

use super::{prefill::Prefill, prompts::PromptModel};
use crate::model::block::{FULL_CACHE, ReplicaBlock};

/// vLLM's default on today's GPUs.
const DEFAULT_BATCH_LIMIT: f64 = 1024.0;
pub(super) const DOUBLINGS: usize = 11;
/// Evidence is the square of a relative change of the batch, so this is about one change of a quarter.
const PRIOR_EVIDENCE: f64 = 0.05;
/// Beyond this much, new evidence replaces old. Idle time unlearns nothing.
pub(super) const MAX_EVIDENCE: f64 = 2.0;
/// Chance moves a block's mean gap by about this share.
const GAP_NOISE: f64 = 0.025;
/// With no evidence, this share of a gap is taken to be fixed. It errs towards more replicas.
const ASSUMED_FIXED_SHARE: f64 = 0.3;
/// A small step does some arithmetic while it waits for the weights. A full one cannot hide this share of its work.
const HIDDEN_WORK: f64 = 0.1;
/// Until a batch has taken half the places, a full one is taken to decode at most this many times as slowly as one request.
const MAX_SLOWDOWN: f64 = 6.0;
/// A steady count stays within a range of this many standard deviations.
pub(super) const STEADY_RANGE: f64 = 6.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaModel {
    pub fixed_parts: [FixedPart; DOUBLINGS],
    /// The batch at which a queue has formed.
    pub seen_limit: Option<f64>,
    pub largest_batch: f64,
    pub prefill: Prefill,
    pub prompts: PromptModel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct FixedPart {
    pub seconds: f64,
    pub evidence: f64,
}

/// The most requests that a replica runs at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchLimit {
    pub requests: f64,
    pub source: LimitSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum LimitSource {
    Queue,
    Arguments,
    KvCache,
    #[default]
    Assumed,
}

impl Default for BatchLimit {
    fn default() -> Self {
        Self { requests: DEFAULT_BATCH_LIMIT, source: LimitSource::Assumed }
    }
}

fn doubling(batch: f64) -> usize {
    (batch.max(1.0).log2() as usize).min(DOUBLINGS - 1)
}

impl ReplicaModel {
    pub fn learn_limit(&mut self, block: &ReplicaBlock) {
        // A gauge that the histograms do not bear out proves no batch.
        let largest = block.running.most.min(2.0 * (block.batch() + block.prefilling() + 2.0)).max(block.batch());
        let has_stood = block.had_queue_throughout() && block.had_constant_batch();
        if block.was_at_batch_limit && largest >= 1.0 && (has_stood || largest >= self.largest_batch) {
            (self.seen_limit, self.largest_batch) = (Some(largest), largest);
        }
        self.largest_batch = self.largest_batch.max(largest);
        self.seen_limit.take_if(|limit| self.largest_batch > *limit * 1.02 + 0.5);
    }

    /// `previous` is the same pod's block before this one.
    pub fn learn_step_time(&mut self, block: &ReplicaBlock, previous: Option<&ReplicaBlock>) {
        let Some(gap) = block.gap() else { return };
        self.prefill.learn(block, previous);
        // No step is much shorter than its fixed part. So this is of another model, or from a report that is wrong.
        let smaller = self.fixed_parts[..=doubling(block.batch())].iter_mut();
        smaller.filter(|part| part.seconds > 2.0 * gap).for_each(|part| *part = FixedPart::default());
        // A batch trails its prompts, so they would pass for a fixed part.
        if let Some(pair) = previous.map(|previous| [previous, block]) {
            let prompts = self.prefill.shares(pair);
            let decoding = |at: usize| steady_step(pair[at]).map(|(batch, gap)| (batch, gap * (1.0 - prompts[at])));
            if let [Some(earlier), Some(later)] = [0, 1].map(decoding) {
                self.add_pair(earlier, later);
            }
        }
        // Chance takes a batch further between two pages than in a block. But of longer requests it is the young ones
        // that come and go, and their contexts are short.
        let turns_over = block.first_tokens.count >= 2.0 * block.batch();
        for pair in block.stretches.windows(2).filter(|_| turns_over && steady_step(block).is_some()) {
            if let [Some(earlier), Some(later)] = [0, 1].map(|at| self.prefill.decoding(&pair[at])) {
                self.add_pair(earlier, later);
            }
        }
    }

    /// Gaps of 50 ms at a batch of 2 and 70 ms at 4 put the fixed part at 30 ms. Two batches tell more of it the
    /// further apart they are.
    fn add_pair(&mut self, (batch, gap): (f64, f64), (next_batch, next_gap): (f64, f64)) {
        let (middle, mean_gap) = ((batch + next_batch) / 2.0, (gap + next_gap) / 2.0);
        let evidence = ((next_batch - batch) / (middle + 1.0)).powi(2).min(2.0 * PRIOR_EVIDENCE);
        if evidence > 0.0 {
            // Sizes that changed between the two can give any figure.
            let seconds =
                ((gap * next_batch - next_gap * batch) / (next_batch - batch)).clamp(-mean_gap, 2.0 * mean_gap);
            let part = &mut self.fixed_parts[doubling(middle)];
            part.seconds += (seconds - part.seconds) * evidence / (part.evidence + evidence);
            part.evidence = (part.evidence + evidence).min(MAX_EVIDENCE);
        }
    }

    /// For when a gateway's queue grows. It may hold requests at a limit of its own, below the engine's.
    pub fn learn_gateway_limit(&mut self, replicas: &[&ReplicaBlock], has_grown_before: bool) {
        // A gauge that lags shows a constant batch too.
        let is_at_limit = |own: &&ReplicaBlock| own.had_constant_batch() && own.batch() <= own.running.most + 1.0;
        let largest =
            replicas.iter().map(|own| own.running.most).reduce(f64::max).filter(|_| replicas.iter().all(is_at_limit));
        if let Some(batch) = largest.filter(|batch| has_grown_before || *batch >= self.largest_batch) {
            (self.seen_limit, self.largest_batch) = (Some(batch), batch);
        }
    }

    /// Each doubling starts from the figure of the one below, which errs towards more replicas.
    fn fixed_part(&self, batch: f64, gap: f64) -> f64 {
        let refine = |below: f64, part: &FixedPart| {
            (below * PRIOR_EVIDENCE + part.seconds * part.evidence) / (PRIOR_EVIDENCE + part.evidence)
        };
        self.fixed_parts[..=doubling(batch)].iter().fold(gap * ASSUMED_FIXED_SHARE, refine).clamp(0.0, gap)
    }

    /// The fixed part and the slope near a batch of `places`, where the gap is `gap` at `batch`. Each doubling on the way
    /// bends the line as far as its figure is beyond chance, so what fuller replicas did counts on emptier ones.
    fn line_near(&self, places: f64, batch: f64, gap: f64) -> (f64, f64) {
        let mut fixed = self.fixed_part(batch, gap);
        let mut slope = (gap - fixed) / batch;
        for larger in doubling(batch) + 1..=doubling(places) {
            let (part, from) = (self.fixed_parts[larger], f64::from(1 << larger));
            if part.evidence >= PRIOR_EVIDENCE {
                let error = GAP_NOISE * (fixed + slope * from) / part.evidence.sqrt();
                let bend = (part.seconds - fixed - error).min(slope * from).max(0.0);
                (fixed, slope) = (fixed + bend, slope - bend / from);
            }
        }
        (fixed, slope)
    }

    /// The mean batch at which the block's requests would begin to have gaps of `goal` seconds, unless even one alone
    /// has. Chance moves a batch by its square root. The slope is known only nearby, so it is followed down to half.
    pub fn batch_with_gap(&self, block: &ReplicaBlock, goal: f64) -> Option<f64> {
        let (batch, gap) = (block.batch(), block.gap().filter(|_| self.idle_gap().is_none_or(|idle| idle < goal))?);
        let fixed = self.fixed_part(batch, gap);
        let at_goal = batch * ((goal - fixed) / (gap - fixed)).max(0.5);
        Some((at_goal.sqrt() * (at_goal.sqrt() - 1.0)).max(1.0))
    }

    pub fn idle_gap(&self) -> Option<f64> {
        self.fixed_parts
            .iter()
            .find(|part| part.evidence >= PRIOR_EVIDENCE && part.seconds > 0.0)
            .map(|part| part.seconds)
    }

    pub fn confidence(&self, batch: f64) -> f64 {
        let evidence: f64 = self.fixed_parts[..=doubling(batch)].iter().rev().take(2).map(|part| part.evidence).sum();
        evidence / (evidence + PRIOR_EVIDENCE)
    }

    /// The lesser of the batch limit and `kv_cache_requests`, which is what fits into the cache.
    pub fn limit(&self, declared: Option<f64>, kv_cache_requests: Option<f64>) -> BatchLimit {
        // A page may add up several engines, each with the declared limit.
        let declared = declared.filter(|declared| self.largest_batch <= declared + declared.sqrt());
        let assumed = DEFAULT_BATCH_LIMIT.max(2.0 * self.largest_batch);
        let limits = [
            (self.seen_limit, LimitSource::Queue),
            (declared, LimitSource::Arguments),
            (kv_cache_requests, LimitSource::KvCache),
            (self.seen_limit.or(declared).is_none().then_some(assumed), LimitSource::Assumed),
        ];
        let known =
            limits.into_iter().filter_map(|(requests, source)| Some(BatchLimit { requests: requests?, source }));
        known.min_by(|a, b| a.requests.total_cmp(&b.requests)).unwrap_or_default()
    }

    /// The share of a full replica's throughput that the block's work took, if a full one runs `places` requests.
    ///
    /// A pod with a gap of 90 ms, of which 30 are fixed, spends two thirds of its time on work that grows with the
    /// traffic. A full batch shares out the other third best: with 8 of 32 places taken, a quarter of it is needed. So
    /// the pod is 2/3 + 1/3 x 1/4 = 75% full, although its batch is 25% full.
    pub fn fullness(&self, block: &ReplicaBlock, places: f64) -> f64 {
        let (batch, prefilling) = (block.batch(), block.prefilling().min(1.0));
        let busy = (batch + prefilling).min(1.0);
        let Some(gap) = block.gap() else { return busy };
        let taken = (batch + prefilling) / places.max(1.0);
        let [nearby, further] = [batch, places].map(|towards| {
            let (fixed, slope) = self.line_near(towards, batch, gap);
            (slope * batch + fixed * taken) / gap
        });
        // What larger batches showed may be of other sizes, so it halves the figure at most.
        let decoding = further.max(nearby.min(1.0) / 2.0);
        // A prompt that is read while nothing decodes lengthens no gap.
        let mut fullness = decoding * busy + prefilling * (-batch).exp() * (1.0 - decoding).max(0.0);
        if taken < 1.0 {
            fullness *= 1.0 + HIDDEN_WORK * (1.0 - taken).powi(2);
            // A mixture of experts slows steeply on small batches, and then flattens. Only a larger batch can show that,
            // so the replicas must be allowed to get there.
            if self.largest_batch < places / 2.0 {
                let most_decoding = MAX_SLOWDOWN * taken / (1.0 + (MAX_SLOWDOWN - 1.0) * taken);
                let prompts = self.prefill.share(block);
                fullness = fullness.min(prompts + (1.0 - prompts) * most_decoding);
            }
        }
        if block.had_queue_throughout() { fullness.max(1.0) } else { fullness }
    }

    /// A new pod template may be another model or GPU. The old figures serve only until the first new evidence, and the
    /// old limit until a larger batch runs or a queue stands at a smaller one.
    pub fn reset_for_new_template(&mut self) {
        self.fixed_parts.iter_mut().for_each(|part| part.evidence = part.evidence.min(PRIOR_EVIDENCE / 2.0));
        (self.prefill, self.prompts) = Default::default();
    }
}

/// The batch and the gap, unless the batch filled or drained, as on a new pod or in a pause of the traffic. A full cache
/// tells nothing either: there a larger batch is one of shorter contexts, and takes no longer.
fn steady_step(block: &ReplicaBlock) -> Option<(f64, f64)> {
    let is_steady = block.running.most - block.running.least <= STEADY_RANGE * (block.running.mean + 1.0).sqrt();
    let is_evidence = is_steady && !block.is_length_guessed && block.kv_cache.most < FULL_CACHE;
    block.gap().filter(|_| is_evidence).map(|gap| (block.batch(), gap))
}

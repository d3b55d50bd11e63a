//! What a replica can do, learned from its pods' blocks.
//!
//! The time between tokens is about `idle_gap + slope x batch`. The idle gap belongs to the model and the GPU, so it is
//! remembered for long. The slope belongs to the traffic, so it is not remembered at all: each block shows its own.

use std::time::Duration;

use super::{
    block::{Decoding, PodBlock},
    fading,
    stored::StoredReplica,
};

const IDLE_GAP_MEMORY: Duration = Duration::from_secs(3600);
/// The weight of evidence, as in `IdleGapFit::add`, from which the idle gap is used and from which it is called sure.
const USABLE_EVIDENCE: f64 = 0.005;
const SURE_EVIDENCE: f64 = 0.5;
/// One pair of blocks can put the idle gap at no more than this many times their own gap, either way from zero.
const MAX_PAIR_ERROR: f64 = 3.0;
/// With fewer gaps in a block, its mean is mostly chance.
const MIN_GAPS: f64 = 20.0;
/// With the cache fuller than this, a queue says nothing of the batch limit.
const KV_FULL: f64 = 0.85;
/// Until a queue has shown the limit, a replica is taken to hold this many times the largest batch seen, and this
/// many more. So a nearly empty fleet comes down in large steps, and a nearly full one in small steps.
const UNSEEN_FACTOR: f64 = 1.25;
const UNSEEN_PLACES: f64 = 8.0;
/// With fewer gaps than this for each request, decoding is too small a part of the work to measure it by.
const MIN_GAPS_PER_REQUEST: f64 = 3.0;
/// About how many requests that is judged over, and the fewest that tell.
const DECODING_MEMORY: f64 = 200.0;
const MIN_REQUESTS: f64 = 5.0;
/// An `itl` goal counts a pod as at most this many full replicas.
const MAX_FULLNESS: f64 = 3.0;
/// No engine is outside these.
const POSSIBLE_IDLE_GAPS: std::ops::RangeInclusive<f64> = 1e-4..=10.0;
const MAX_BATCH: f64 = 16_384.0;
/// With this much new evidence, a stored idle gap that is off by more than this factor is given up.
const CONTRADICTING_EVIDENCE: f64 = 0.05;
const MAX_STORED_ERROR: f64 = 2.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaModel {
    fit: IdleGapFit,
    /// While a stored fit is on trial: the fit of only what has been read since.
    new_evidence: Option<IdleGapFit>,
    /// The batch at which a queue last stood.
    full_batch: Option<f64>,
    /// Since then.
    largest_batch: f64,
    /// Fading counts of first tokens and of gaps between tokens.
    requests: f64,
    gaps: f64,
}

/// What the trigger allows a replica, beside what it can hold.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub in_flight: Option<f64>,
    /// How far the mean gap may be above the idle gap, in seconds.
    pub slowdown: Option<f64>,
}

/// Least squares over pairs of one pod's consecutive blocks, which are taken to share a slope.
#[derive(Clone, Debug, Default, PartialEq)]
struct IdleGapFit {
    weighted_sum: f64,
    evidence: f64,
}

impl IdleGapFit {
    /// Gaps of 50 ms at a batch of 2 and 70 ms at 4 put the idle gap at 30 ms. Two batches tell more of it the further
    /// apart and the smaller they are.
    fn add(&mut self, earlier: Decoding, later: Decoding) {
        let spread = later.batch - earlier.batch;
        let weight = ((1.0 + earlier.batch) * (1.0 + later.batch)).powf(-1.5);
        let idle_gap_times_spread = earlier.gap * later.batch - later.gap * earlier.batch;
        // Traffic that changed between the two can give any figure.
        let limit = spread * spread * earlier.gap.max(later.gap) * MAX_PAIR_ERROR;
        self.weighted_sum += weight * (spread * idle_gap_times_spread).clamp(-limit, limit);
        self.evidence += weight * spread * spread;
    }

    fn scale(&mut self, factor: f64) {
        self.weighted_sum *= factor;
        self.evidence *= factor;
    }
}

impl ReplicaModel {
    /// The time between tokens on an otherwise empty replica, in seconds. `None` until there is a good fit.
    pub fn idle_gap(&self) -> Option<f64> {
        let IdleGapFit { weighted_sum, evidence } = self.fit;
        (evidence >= USABLE_EVIDENCE && weighted_sum > 0.0 && !self.hardly_decodes()).then(|| weighted_sum / evidence)
    }

    pub fn is_sure(&self) -> bool {
        self.idle_gap().is_some() && self.fit.evidence >= SURE_EVIDENCE
    }

    pub fn hardly_decodes(&self) -> bool {
        self.requests >= MIN_REQUESTS && self.gaps < MIN_GAPS_PER_REQUEST * self.requests
    }

    /// The batch at which a queue has stood, unless larger ones have run since.
    pub fn seen_limit(&self) -> Option<f64> {
        self.full_batch.filter(|full| self.largest_batch <= full * 1.1)
    }

    pub fn batch_limit(&self) -> f64 {
        self.seen_limit().unwrap_or(UNSEEN_FACTOR * self.largest_batch + UNSEEN_PLACES).max(1.0)
    }

    /// `previous` is the same pod's block before this one.
    pub(super) fn learn(&mut self, block: &PodBlock, previous: Option<&PodBlock>) {
        self.largest_batch = self.largest_batch.max(block.most_running);
        let is_largest = block.most_running >= super::block::CEILING_SHARE * self.largest_batch;
        let is_full = block.least_queue > 0.0 || block.was_at_ceiling && is_largest;
        if is_full && block.most_kv_share < KV_FULL && block.most_running >= 1.0 {
            (self.full_batch, self.largest_batch) = (Some(block.most_running), block.most_running);
        }
        let Some(counted) = &block.counted else { return };
        let kept = (-counted.first_token.count / DECODING_MEMORY).exp();
        self.requests = self.requests * kept + counted.first_token.count;
        self.gaps = self.gaps * kept + counted.between_tokens.count;

        let telling = |block: &PodBlock| {
            let has_enough_gaps = |decoding: &Decoding| decoding.batch * block.seconds / decoding.gap >= MIN_GAPS;
            block.decoding().filter(|decoding| has_enough_gaps(decoding) && !block.is_transient)
        };
        if let Some((earlier, later)) = previous.and_then(telling).zip(telling(block)) {
            self.fit.add(earlier, later);
            self.new_evidence.iter_mut().for_each(|fit| fit.add(earlier, later));
        }
    }

    pub(super) fn to_stored(&self) -> StoredReplica {
        let Self { full_batch, largest_batch, .. } = *self;
        StoredReplica { idle_gap_seconds: self.idle_gap(), evidence: self.fit.evidence, full_batch, largest_batch }
    }

    /// `None` for figures that cannot be true.
    pub(super) fn from_stored(stored: &StoredReplica) -> Option<Self> {
        let StoredReplica { idle_gap_seconds, evidence, full_batch, largest_batch } = *stored;
        let is_possible = idle_gap_seconds.is_none_or(|gap| POSSIBLE_IDLE_GAPS.contains(&gap))
            && evidence >= 0.0
            && full_batch.is_none_or(|batch| (1.0..=MAX_BATCH).contains(&batch))
            && (0.0..=MAX_BATCH).contains(&largest_batch);
        let evidence = evidence.min(SURE_EVIDENCE);
        let fit = idle_gap_seconds.map(|gap| IdleGapFit { weighted_sum: gap * evidence, evidence }).unwrap_or_default();
        let new_evidence = Some(IdleGapFit::default());
        is_possible.then_some(Self { fit, new_evidence, full_batch, largest_batch, ..Self::default() })
    }

    /// Gives up a stored model that the readings contradict, and returns whether it did. `shortest_gap` is the least
    /// of the pods' mean gaps in the last block, which cannot be far below that of an idle replica.
    pub(super) fn reject_if_contradicted(&mut self, shortest_gap: Option<f64>) -> bool {
        let Some((idle_gap, new)) = self.idle_gap().zip(self.new_evidence.clone()) else { return false };
        let ratio = new.weighted_sum / new.evidence / idle_gap;
        let is_contradicted = shortest_gap.is_some_and(|gap| gap * MAX_STORED_ERROR < idle_gap)
            || new.evidence >= CONTRADICTING_EVIDENCE && !(1.0 / MAX_STORED_ERROR..=MAX_STORED_ERROR).contains(&ratio);
        if is_contradicted {
            *self = Self { fit: new, requests: self.requests, gaps: self.gaps, ..Self::default() };
        } else if new.evidence >= SURE_EVIDENCE {
            self.new_evidence = None;
        }
        is_contradicted
    }

    /// To be called once a block. Only what has been replaced by newer evidence fades, so idle time unlearns nothing.
    pub(super) fn fade(&mut self) {
        if self.fit.evidence > 2.0 * SURE_EVIDENCE {
            self.fit.scale(fading(IDLE_GAP_MEMORY));
        }
    }

    /// A new pod template may be another model or GPU. The old idle gap serves until the first new evidence.
    pub(super) fn doubt(&mut self) {
        if self.fit.evidence > 2.0 * USABLE_EVIDENCE {
            self.fit.scale(2.0 * USABLE_EVIDENCE / self.fit.evidence);
        }
        (self.full_batch, self.largest_batch) = (None, 0.0);
    }

    /// The share of one full replica's throughput that the block's work took. `None` where the model cannot tell.
    ///
    /// A pod with a gap of 90 ms, and an idle gap of 30 ms, spends two thirds of its time on work that grows with the
    /// traffic. The other third is the cost of a step, which a full batch shares out best: with 8 of 32 places taken,
    /// a quarter of it is needed. So the pod is 2/3 + 1/3 x 1/4 = 75% full, although its batch is 25% full.
    pub fn fullness(&self, block: &PodBlock, allowance: Allowance) -> Option<f64> {
        let (idle_gap, Decoding { batch, gap }) = self.idle_gap().zip(block.decoding())?;
        let traffic_share = (1.0 - idle_gap / gap).max(0.0);
        let places = self.batch_limit().min(allowance.in_flight.unwrap_or(f64::MAX));
        // Of the requests that have no first token yet, those that only queue take no place.
        let places_taken = (batch + block.prefilling().min(block.waiting + 1.0)).min(self.batch_limit());
        let room_taken = (places_taken / places).max(block.kv_share);
        // More replicas cannot speed up a request that already runs alone.
        let company = (batch - 1.0).clamp(0.0, 1.0);
        let slowdown_taken = allowance.slowdown.map_or(0.0, |allowed| company * (gap - idle_gap) / allowed);
        Some((traffic_share + (1.0 - traffic_share) * room_taken.max(slowdown_taken)).min(MAX_FULLNESS))
    }
}

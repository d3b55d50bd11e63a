//! How full the replicas of any engine are, by its gauges and its count of requests alone.
//!
//! A batch's share of its limit is the least that a replica can be full. It may be fuller, since a small batch runs faster.
//! The requests that it served while it could not keep up tell by how much.

use crate::{
    demand::forecast::mean,
    model::{block::PASSING_THROUGH, observation::ObservedPod},
};

/// Until a queue shows its limit, a replica is taken to bear this many times what one has been seen to.
const UNPROVEN: f64 = 1.5;
/// A queue shows the limit only at this share of the peak, or more.
const NEAR_PEAK: f64 = 0.9;
/// The weight of one block.
const SMOOTHING: f64 = 0.25;
/// A full batch runs at most this many times as slowly as one request.
const MAX_SLOWDOWN: f64 = 6.0;

#[derive(Default)]
pub struct GaugeMeter {
    batch: Peak,
    /// Requests a second.
    rate: Peak,
    /// Over about a minute, so that chance sets no peak.
    smooth_rate: f64,
}

/// The most that one pod has carried.
#[derive(Default)]
struct Peak {
    most: f64,
    is_limit: bool,
}

/// In full pods, for each pod on average.
pub struct Fullness {
    pub least: f64,
    pub most: f64,
    pub offered: Option<f64>,
    pub is_saturated: bool,
}

impl Peak {
    /// What `has_stood` replaces a higher peak, since requests may have become larger.
    fn note(&mut self, carried: f64, was_too_much: bool, has_stood: bool) {
        if carried * NEAR_PEAK > self.most {
            self.is_limit = false;
        }
        self.most = if has_stood && carried > 0.0 { carried } else { self.most.max(carried) };
        self.is_limit |= was_too_much && carried > 0.0 && carried >= NEAR_PEAK * self.most;
    }

    fn share(&self, carried: f64) -> f64 {
        if self.most > 0.0 { carried / self.most / if self.is_limit { 1.0 } else { UNPROVEN } } else { 0.0 }
    }
}

fn has_standing_queue(pod: &ObservedPod) -> bool {
    pod.readings.occupancy.iter().all(|page| page.waiting > PASSING_THROUGH)
}

fn rate(pod: &ObservedPod) -> Option<f64> {
    let (first, last) = pod.readings.occupancy.first().zip(pod.readings.occupancy.last())?;
    Some((last.served? - first.served?) / last.at.since(first.at).as_secs_f64())
        .filter(|rate| rate.is_finite() && *rate >= 0.0)
}

fn queue_growth(pod: &ObservedPod) -> Option<f64> {
    let (first, last) = pod.readings.occupancy.first().zip(pod.readings.occupancy.last())?;
    Some((last.waiting - first.waiting) / last.at.since(first.at).as_secs_f64()).filter(|growth| growth.is_finite())
}

impl GaugeMeter {
    /// Each of the `pods` has pages. `is_short` says that the trigger asks for more replicas, and `is_held_up` that a
    /// gateway holds requests for them.
    pub fn measure(&mut self, pods: &[&ObservedPod], is_short: bool, is_held_up: bool) -> Fullness {
        let pages = || pods.iter().flat_map(|pod| &pod.readings.occupancy);
        let is_saturated = is_held_up || pods.iter().filter(|pod| has_standing_queue(pod)).count() * 2 > pods.len();
        let has_batch = pages().any(|page| page.running.is_some());
        if is_saturated {
            self.batch.note(pages().filter_map(|page| page.running).fold(0.0, f64::max), true, !is_held_up);
        }
        for page in pages() {
            self.batch.note(page.running.unwrap_or_default(), page.waiting > PASSING_THROUGH, false);
        }
        let rates: Vec<f64> = pods.iter().filter_map(|pod| rate(pod)).collect();
        // Without a batch of running requests, some always wait for the next one to be formed.
        let was_too_much = is_short || has_batch && is_saturated;
        let (has_stood, was_known) = (was_too_much && is_saturated, self.rate.is_limit);
        let weight = if has_stood || self.rate.most == 0.0 { 1.0 } else { SMOOTHING };
        self.smooth_rate += (mean(&rates) - self.smooth_rate) * weight;
        self.rate.note(self.smooth_rate, was_too_much, has_stood);
        // However far off the peak is, the trigger's next shortfall makes up for that, and a step in the dark would not.
        self.rate.is_limit |= was_known || was_too_much && self.rate.most > 0.0;

        let by_rate = self.rate.share(mean(&rates));
        let growth = mean(&pods.iter().filter_map(|pod| queue_growth(pod)).collect::<Vec<_>>());
        let offered = (self.rate.most > 0.0 && !is_held_up).then(|| (mean(&rates) + growth).max(0.0) / self.rate.most);
        if !has_batch {
            return Fullness { least: 0.0, most: by_rate, offered, is_saturated: false };
        }
        let (least, taken): (Vec<f64>, Vec<f64>) = pods.iter().map(|pod| self.taken(pod)).unzip();
        let (least, taken) = (mean(&least), mean(&taken));
        let slowest = (MAX_SLOWDOWN * taken / (1.0 + (MAX_SLOWDOWN - 1.0) * taken)).max(taken);
        let most = match rates.is_empty() {
            true if self.batch.is_limit => slowest,
            false if self.rate.is_limit => by_rate.clamp(taken, slowest),
            _ => taken,
        };
        Fullness { least, most, offered, is_saturated }
    }

    /// The share of its places that a pod surely uses, and the share that it may.
    fn taken(&self, pod: &ObservedPod) -> (f64, f64) {
        let pages = &pod.readings.occupancy;
        let running = mean(&pages.iter().filter_map(|page| page.running).collect::<Vec<_>>());
        let cache = mean(&pages.iter().map(|page| page.kv_share).collect::<Vec<_>>());
        let declared = pod.kubernetes().and_then(|details| details.batch_limit).map(|own| f64::from(own.get()));
        let (batch, is_known) = match declared.filter(|declared| !self.batch.is_limit && self.batch.most <= *declared) {
            Some(declared) => (running / declared, true),
            None => (self.batch.share(running), self.batch.is_limit),
        };
        let full = if has_standing_queue(pod) { 1.0 } else { cache };
        (if is_known { full.max(batch) } else { full }, full.max(batch))
    }
}

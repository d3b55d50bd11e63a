//! What one pod did between two of its pages.

use std::time::Duration;

use crate::model::{
    block::{BatchSample, MAX_REQUESTS},
    histogram::Histogram,
};

/// A queue that has not been empty for this long is standing.
const STANDING_TIME: Duration = Duration::from_secs(10);
/// Over a shorter time, single steps of the engine would show.
const MIN_BLOCK: Duration = Duration::from_secs(5);
/// A batch this close to the largest is at the ceiling. One page can show that by chance, but this many do not.
pub const CEILING_SHARE: f64 = 0.9;
const CEILING_SAMPLES: usize = 3;
/// Chance moves a steady batch by about its square root. A change of this many times as much is no chance.
const STEADY_DRIFT: f64 = 4.0;
/// No replica starts more requests in a second.
const MAX_ADMISSIONS: f64 = 1e4;

/// The least that a pod's queue has been lately. `samples` are oldest first.
pub fn standing_queue(samples: &[BatchSample]) -> f64 {
    let Some(latest) = samples.last() else { return 0.0 };
    let first = samples.iter().rposition(|sample| sample.at <= latest.at - STANDING_TIME).unwrap_or(0);
    samples[first..].iter().map(BatchSample::queue).fold(f64::MAX, f64::min)
}

#[derive(Clone, Debug)]
pub struct PodBlock {
    pub seconds: f64,
    /// Means of the gauges.
    pub in_flight: f64,
    pub waiting: f64,
    pub kv_share: f64,
    pub most_running: f64,
    pub most_kv_share: f64,
    pub least_queue: f64,
    /// For some seconds, requests waited while the batch stayed at its largest.
    pub was_at_ceiling: bool,
    /// The batch grew or shrank a lot, as on a new pod, so its prompts are out of proportion to its decoding.
    pub is_transient: bool,
    pub most_queue: f64,
    pub final_queue: f64,
    /// Requests a second.
    pub queue_growth: f64,
    /// `None` after a restart of the engine, or if they cannot be true.
    pub counted: Option<Counted>,
}

/// What the histograms gained in a block.
#[derive(Clone, Debug)]
pub struct Counted {
    pub first_token: Histogram,
    pub between_tokens: Histogram,
}

/// A block's decoding, from the exact sum and count of the time between tokens.
#[derive(Clone, Copy, Debug)]
pub struct Decoding {
    /// The mean number of requests that were decoding.
    pub batch: f64,
    /// The mean time between tokens, in seconds.
    pub gap: f64,
}

impl PodBlock {
    /// `samples` are those after `start`, oldest first.
    pub fn between(start: &BatchSample, samples: &[BatchSample]) -> Option<Self> {
        let end = samples.last().filter(|end| end.at.since(start.at) >= MIN_BLOCK)?;
        let seconds = end.at.since(start.at).as_secs_f64();
        let gauge = |read: fn(&BatchSample) -> f64| std::iter::once(start).chain(samples).map(read);
        let mean = |read| gauge(read).sum::<f64>() / (samples.len() + 1) as f64;
        let most = |read| gauge(read).fold(0.0, f64::max);
        let histograms = end.first_token.since(&start.first_token).zip(end.between_tokens.since(&start.between_tokens));
        let counted = histograms.map(|(first_token, between_tokens)| Counted { first_token, between_tokens });
        let most_running = most(|sample| sample.running);
        let chance_drift = mean(|sample| sample.running).max(1.0).sqrt();
        let at_ceiling =
            samples.iter().filter(|sample| sample.queue() > 0.0 && sample.running >= CEILING_SHARE * most_running);
        Some(Self {
            seconds,
            was_at_ceiling: at_ceiling.count() >= CEILING_SAMPLES,
            is_transient: (end.running - start.running).abs() > STEADY_DRIFT * chance_drift,
            in_flight: mean(|sample| sample.running + sample.waiting),
            waiting: mean(|sample| sample.waiting),
            kv_share: mean(|sample| sample.kv_share),
            most_running,
            most_kv_share: most(|sample| sample.kv_share),
            least_queue: gauge(BatchSample::queue).fold(f64::MAX, f64::min),
            most_queue: most(BatchSample::queue),
            final_queue: end.queue(),
            queue_growth: (end.queue() - start.queue()) / seconds,
            counted: counted
                .filter(|counted| counted.agrees_with(most(|sample| sample.running + sample.waiting), seconds)),
        })
    }

    pub fn decoding(&self) -> Option<Decoding> {
        let gaps = &self.counted.as_ref()?.between_tokens;
        (gaps.count >= 1.0 && gaps.seconds > 0.0)
            .then(|| Decoding { batch: gaps.seconds / self.seconds, gap: gaps.seconds / gaps.count })
    }

    /// The mean number of requests that were on the way to their first token.
    pub fn prefilling(&self) -> f64 {
        self.counted.as_ref().map_or(0.0, |counted| counted.first_token.seconds / self.seconds)
    }

    /// First tokens a second.
    pub fn admissions(&self) -> f64 {
        self.counted.as_ref().map_or(0.0, |counted| counted.first_token.count / self.seconds)
    }
}

impl Counted {
    /// The gauges can miss a short burst, but they cannot miss many times the work that they show.
    fn agrees_with(&self, most_in_flight: f64, seconds: f64) -> bool {
        let is_absurd =
            self.first_token.count > MAX_ADMISSIONS * seconds || self.between_tokens.count > MAX_REQUESTS * seconds;
        let decoding_fits = self.between_tokens.seconds / seconds <= 4.0 * (most_in_flight + 1.0);
        let waiting_fits = self.first_token.seconds / seconds <= 20.0 * (most_in_flight + 1.0);
        !is_absurd && decoding_fits && waiting_fits
    }
}

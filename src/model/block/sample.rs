//! From one pod's pages to a block.

use std::time::Duration;

use super::{FULL_CACHE, Gauge, PASSING_THROUGH, ReplicaBlock, Stretch};
use crate::model::{histogram::Histogram, time::Moment};

/// Over a shorter time, single steps of the engine would show.
const MIN_BLOCK: Duration = Duration::from_secs(5);
/// No replica has more requests than this, starts more in a second, or makes a token sooner.
const MAX_REQUESTS: f64 = 1e6;
const MAX_ADMISSIONS: f64 = 1e4;
const MIN_GAP: f64 = 1e-4;
/// SGLang records no gap before this token of a request that is not streamed.
const UNTIMED_TOKENS: f64 = 50.0;

/// The parts of a page that tell how full a batching engine is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchSample {
    pub at: Moment,
    pub running: f64,
    pub waiting: f64,
    pub deferred: f64,
    /// From 0 to 1, or 0 where the page does not tell.
    pub kv_share: f64,
    /// Counters, as in `EngineMetrics`.
    pub refused: f64,
    pub prompt_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    pub unstreamed: f64,
    pub first_token: Histogram,
    pub between_tokens: Histogram,
    /// Its first tokens include requests that are not streamed, whose first token is recorded late.
    pub mixes_unstreamed: bool,
}

impl BatchSample {
    pub fn is_plausible(&self) -> bool {
        [self.running, self.waiting, self.deferred].iter().all(|gauge| (0.0..=MAX_REQUESTS).contains(gauge))
    }

    /// Adds the part of the batch that another pod of the replica shows. `pods` have been added up so far.
    pub fn add_follower(&mut self, follower: &Self, pods: u32) {
        self.running += follower.running;
        self.waiting += follower.waiting;
        self.deferred += follower.deferred;
        self.kv_share += (follower.kv_share - self.kv_share) / f64::from(pods + 1);
        self.prompt_tokens = self.prompt_tokens.map(|own| own + follower.prompt_tokens.unwrap_or(0.0));
    }

    /// The requests that wait for room.
    pub fn queue(&self) -> f64 {
        (self.waiting - PASSING_THROUGH).max(0.0)
    }

    /// Whether a few more requests, of the size of those that it runs, would fit.
    fn has_room_in_cache(&self) -> bool {
        self.kv_share * (1.0 + PASSING_THROUGH / self.running.max(1.0)) < FULL_CACHE
    }

    fn stretch_until(&self, end: &Self) -> Option<Stretch> {
        let (gaps, seconds) = (&end.between_tokens, end.at.since(self.at).as_secs_f64());
        let (decoding, tokens) = (gaps.seconds - self.between_tokens.seconds, gaps.count - self.between_tokens.count);
        let (batch, gap) = (decoding / seconds, decoding / tokens);
        let prompt_work = match end.prompt_tokens {
            Some(tokens) => tokens - self.prompt_tokens?,
            None => end.first_token.count - self.first_token.count,
        };
        let prompt_work_per_step = prompt_work / seconds * gap;
        let is_possible = (1.0..MAX_REQUESTS).contains(&batch) && (0.0..MAX_REQUESTS).contains(&prompt_work_per_step);
        (is_possible && (MIN_GAP..seconds).contains(&gap)).then_some(Stretch { batch, gap, prompt_work_per_step })
    }

    pub(super) fn is_block_after(&self, start: &Self) -> bool {
        self.at.since(start.at) >= MIN_BLOCK
    }
}

impl ReplicaBlock {
    /// `later` are oldest first. `None` after a restart of the engine, and for figures that cannot all be true.
    pub(super) fn between(start: &BatchSample, later: &[BatchSample]) -> Option<Self> {
        let (end, samples) = (later.last()?, || std::iter::once(start).chain(later));
        let seconds = end.at.since(start.at).as_secs_f64();
        // Pages come more often while there is a queue, so the mean is over time and not over pages.
        let gauge = |read: fn(&BatchSample) -> f64| Gauge {
            first: read(start),
            last: read(end),
            least: samples().map(read).fold(f64::MAX, f64::min),
            mean: samples()
                .zip(later)
                .map(|(a, b)| (read(a) + read(b)) / 2.0 * b.at.since(a.at).as_secs_f64())
                .sum::<f64>()
                / seconds,
            most: samples().map(read).fold(0.0, f64::max),
        };
        let running = gauge(|sample| sample.running);
        // A page is written after the step's finished requests have left, so a full batch can read a little low.
        let is_at_limit = |sample: &&BatchSample| {
            sample.queue() > 0.0 && sample.running >= (0.98 * running.most).floor() && sample.has_room_in_cache()
        };
        // People choose powers of two, so less proves such a limit.
        let touches = samples().filter(|sample| sample.running == running.most && sample.waiting > 0.0).count();
        let touches_usual_limit = touches >= 2 && running.most >= 16.0 && (running.most as u32).is_power_of_two();
        let rise = |counter: fn(&BatchSample) -> Option<f64>| {
            Some(counter(end)? - counter(start).unwrap_or(0.0)).filter(|rise| rise.is_finite() && *rise >= 0.0)
        };
        let mut block = Self {
            seconds,
            running,
            waiting: gauge(|sample| sample.waiting),
            deferred: gauge(|sample| sample.deferred),
            kv_cache: gauge(|sample| sample.kv_share),
            was_at_batch_limit: touches_usual_limit || samples().filter(is_at_limit).count() >= 3.min(later.len() + 1),
            first_tokens: end.first_token.since(&start.first_token)?,
            gaps: end.between_tokens.since(&start.between_tokens)?,
            refused: rise(|sample| Some(sample.refused)).unwrap_or(0.0),
            prompt_tokens: rise(|sample| sample.prompt_tokens),
            stretches: samples().zip(later).filter_map(|(start, end)| start.stretch_until(end)).collect(),
            ..Self::default()
        };
        let unstreamed = rise(|sample| Some(sample.unstreamed)).unwrap_or(0.0);
        block.add_untimed_gaps(unstreamed, rise(|sample| sample.output_tokens));
        block.is_consistent().then_some(block)
    }

    /// A running request is always in some gap. So the time that the gauge shows beyond the histogram was spent in
    /// gaps that were not recorded, as far as the `unstreamed` requests can have had such.
    fn add_untimed_gaps(&mut self, unstreamed: f64, output_tokens: Option<f64>) {
        let running_time = self.running.mean * self.seconds;
        // Short answers leave no gap at all, but their tokens are counted when they end.
        let by_tokens = || Some(running_time / output_tokens.filter(|tokens| *tokens > self.first_tokens.count)?);
        let Some(gap) = self.gap().or_else(by_tokens).filter(|gap| *gap > 0.0) else { return };
        let untimed = ((running_time - self.gaps.seconds) / gap).min(unstreamed * UNTIMED_TOKENS);
        if untimed > 0.0 {
            self.gaps = match self.gaps.count > 0.0 {
                true => self.gaps.times(1.0 + untimed / self.gaps.count),
                false => Histogram { seconds: untimed * gap, count: untimed, buckets: None },
            };
        }
    }

    /// The gauges can miss a short burst, but they cannot miss many times the work that they show.
    fn is_consistent(&self) -> bool {
        let in_flight = self.running.most + self.waiting.most + 1.0;
        self.batch() <= 4.0 * in_flight
            && self.prefilling() <= 20.0 * in_flight
            && self.first_tokens.count.max(self.refused) <= MAX_ADMISSIONS * self.seconds
            && self.gap().is_none_or(|gap| gap >= MIN_GAP)
            && (self.gaps.count > 0.0 || self.gaps.seconds == 0.0)
            && (self.first_tokens.count == 0.0 || self.first_tokens.seconds + self.gaps.seconds > 0.0)
            && self.gaps.agrees_with_buckets()
    }
}

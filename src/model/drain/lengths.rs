//! How long a workload's requests take, from their arrival to their end.

use std::time::Duration;

use crate::model::histogram::{Bucket, Histogram};

/// About how far back it looks.
const MEMORY: Duration = Duration::from_secs(3600);
/// A histogram of fewer requests lacks the long ones, which have not ended yet.
const MIN_TIMED: f64 = 20.0;
/// Where lengths are exponential, 1 in 400 is longer than this many times the mean.
const TAIL_FACTOR: f64 = 6.0;

/// Sums that fade.
#[derive(Clone, Debug, Default)]
pub struct RequestLengths {
    /// From the servers' own histograms, where they have one.
    timed: Histogram,
    /// The rest is for Little's law.
    pub(super) seconds_in_flight: f64,
    pub(super) finished: f64,
    pub(super) unfinished: f64,
}

impl RequestLengths {
    pub(super) fn decay(&mut self, elapsed: Duration) {
        let kept = (-elapsed.div_duration_f64(MEMORY)).exp();
        for sum in [&mut self.seconds_in_flight, &mut self.finished, &mut self.timed.seconds, &mut self.timed.count] {
            *sum *= kept;
        }
        let faded = |bucket: &Bucket| Bucket { count: bucket.count * kept, ..*bucket };
        self.timed.buckets = self.timed.buckets.as_ref().map(|buckets| buckets.iter().map(faded).collect());
    }

    /// A histogram with other bounds, as from a new version of the server, takes the place of the old one.
    pub(super) fn add(&mut self, gained: Histogram) {
        let Some(new) = gained.buckets.as_deref().filter(|_| gained.count > 0.0) else { return };
        let old = self.timed.buckets.as_deref().unwrap_or_default();
        if !old.iter().map(|bucket| bucket.bound).eq(new.iter().map(|bucket| bucket.bound)) {
            self.timed = gained;
            return;
        }
        let buckets = old.iter().zip(new).map(|(old, new)| Bucket { count: old.count + new.count, ..*old }).collect();
        let (seconds, count) = (self.timed.seconds + gained.seconds, self.timed.count + gained.count);
        self.timed = Histogram { seconds, count, buckets: Some(buckets) };
    }

    /// In seconds. Requests that are still in flight count with their age, so it errs on the short side.
    pub fn mean(&self) -> Option<f64> {
        if self.timed.count >= MIN_TIMED {
            return Some(self.timed.seconds / self.timed.count);
        }
        (self.seconds_in_flight > 0.0).then(|| self.seconds_in_flight / (self.finished + self.unfinished).max(1.0))
    }

    /// `None` without a histogram.
    pub fn share_longer_than(&self, time: Duration) -> Option<f64> {
        let (lateness, bounds) = self.timed.lateness(time.as_secs_f64()).filter(|(own, _)| own.total > 0.0)?;
        // Nothing is known of how far beyond the last bound a request went.
        let longer = if bounds.above.is_finite() { lateness.estimate(time.as_secs_f64(), bounds) } else { 0.0 };
        Some(longer / lateness.total)
    }

    /// The seconds within which nearly every request ends. `None` until enough of them have.
    pub fn longest(&self) -> Option<f64> {
        let buckets = self.timed.buckets.as_deref().filter(|_| self.timed.count >= MIN_TIMED).unwrap_or_default();
        let finite = || buckets.iter().filter(|bucket| bucket.bound.is_finite());
        let covering = finite().find(|bucket| bucket.count >= 0.999 * self.timed.count).map(|bucket| bucket.bound);
        let last_bound = finite().next_back().map_or(0.0, |bucket| bucket.bound);
        let is_enough = self.timed.count.max(self.finished) >= MIN_TIMED;
        covering.or_else(|| Some(self.longest_by_mean().filter(|_| is_enough)?.max(last_bound)))
    }

    pub fn longest_by_mean(&self) -> Option<f64> {
        Some(self.mean()? * TAIL_FACTOR)
    }
}

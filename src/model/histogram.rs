//! A latency histogram on an engine's page. All its numbers count up from the engine's start.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

/// However few are beyond a bucket, at least this share of its own count is taken to be, so that its tail is not nil.
const MIN_TAIL: f64 = 0.003;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Histogram {
    pub seconds: f64,
    pub count: f64,
    /// In the order of their bounds, ending with the one that has none. Only some scrapes read them.
    pub buckets: Option<Arc<[Bucket]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Bucket {
    /// In seconds. JSON has `null` for infinity.
    #[serde(deserialize_with = "bound_or_infinity")]
    pub bound: f64,
    /// How many took that long or less.
    pub count: f64,
}

/// How many of some requests or gaps took longer than a goal, as far as the buckets around the goal tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lateness {
    pub total: f64,
    /// Beyond the nearest bound above the goal.
    pub surely_late: f64,
    /// Beyond the nearest bound below the goal.
    pub possibly_late: f64,
}

/// The bucket bounds around a goal, in seconds. They are equal if the goal is on one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NearestBounds {
    pub below: f64,
    pub above: f64,
}

fn bound_or_infinity<'de, D: Deserializer<'de>>(bound: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(bound)?.unwrap_or(f64::INFINITY))
}

impl Histogram {
    /// What was counted after `earlier`. `None` after a reset, and for numbers that cannot be true.
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        let rise = |now: f64, before: f64| Some(now - before).filter(|rise| rise.is_finite() && *rise >= 0.0);
        let buckets = || {
            let (now, before) = (self.buckets.as_ref()?, earlier.buckets.as_ref());
            let before = |position: usize, bucket: &Bucket| match before {
                Some(before) => before.get(position).filter(|same| same.bound == bucket.bound).map(|same| same.count),
                None => (earlier.count == 0.0).then_some(0.0),
            };
            let since = |(position, bucket): (usize, &Bucket)| {
                Some(Bucket { count: rise(bucket.count, before(position, bucket)?)?, ..*bucket })
            };
            now.iter().enumerate().map(since).collect()
        };
        Some(Self {
            seconds: rise(self.seconds, earlier.seconds)?,
            count: rise(self.count, earlier.count)?,
            buckets: buckets(),
        })
    }

    /// Whether the sum is, within a factor of two, one that the buckets allow.
    pub fn agrees_with_buckets(&self) -> bool {
        let Some(buckets) = self.buckets.as_deref().filter(|all| all.last().is_some_and(|last| last.count > 0.0))
        else {
            return true;
        };
        let counted = buckets.windows(2).map(|pair| (pair[1].count - pair[0].count, pair[0].bound));
        let least: f64 = counted.map(|(count, above)| count * above).sum();
        let longest = buckets.iter().find(|bucket| bucket.count >= self.count).map_or(f64::INFINITY, |own| own.bound);
        least / 2.0 <= self.seconds && self.seconds <= 2.0 * longest * self.count
    }

    /// As if there had been this many times as many.
    pub fn times(&self, factor: f64) -> Self {
        let more = |bucket: &Bucket| Bucket { count: bucket.count * factor, ..*bucket };
        let buckets = self.buckets.as_ref().map(|buckets| buckets.iter().map(more).collect());
        Self { seconds: self.seconds * factor, count: self.count * factor, buckets }
    }

    /// As if each had taken this many seconds longer.
    pub fn delayed(&self, delay: f64) -> Self {
        let later = |bucket: &Bucket| Bucket { bound: bucket.bound + delay, ..*bucket };
        let buckets = self.buckets.as_ref().map(|buckets| {
            // None took less than the delay.
            [Bucket { bound: delay, count: 0.0 }].into_iter().chain(buckets.iter().map(later)).collect()
        });
        Self { seconds: self.seconds + self.count * delay, count: self.count, buckets }
    }

    /// `None` without buckets, or with some that contradict each other.
    pub fn lateness(&self, goal: f64) -> Option<(Lateness, NearestBounds)> {
        let buckets = self.buckets.as_deref()?;
        let total = buckets.last().filter(|last| last.bound == f64::INFINITY)?.count;
        let below = buckets.iter().rfind(|bucket| bucket.bound <= goal).unwrap_or(&Bucket { bound: 0.0, count: 0.0 });
        let above = buckets.iter().find(|bucket| bucket.bound >= goal)?;
        let lateness = Lateness { total, surely_late: total - above.count, possibly_late: total - below.count };
        let is_consistent = (0.0..=lateness.possibly_late).contains(&lateness.surely_late);
        is_consistent.then_some((lateness, NearestBounds { below: below.bound, above: above.bound }))
    }
}

impl Lateness {
    /// A latency's tail falls about exponentially. So with 80 beyond 1 s and 10 beyond 2.5 s, 20 are beyond 2 s.
    pub fn estimate(&self, goal: f64, bounds: NearestBounds) -> f64 {
        if bounds.above == bounds.below || self.possibly_late == 0.0 {
            return self.possibly_late;
        }
        let way_up = (goal - bounds.below) / (bounds.above - bounds.below);
        self.possibly_late * (self.surely_late / self.possibly_late).max(MIN_TAIL).powf(way_up)
    }
}

impl std::ops::AddAssign for Lateness {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.surely_late += other.surely_late;
        self.possibly_late += other.possibly_late;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(counts: [f64; 3]) -> Histogram {
        let buckets = [1.0, 2.5, f64::INFINITY].into_iter().zip(counts).map(|(bound, count)| Bucket { bound, count });
        Histogram { seconds: counts[2], count: counts[2], buckets: Some(buckets.collect()) }
    }

    #[test]
    fn a_goal_between_two_bounds_is_interpolated_and_one_on_a_bound_is_exact() {
        let late = |goal| {
            let (lateness, bounds) = histogram([920.0, 990.0, 1000.0]).lateness(goal).unwrap();
            (lateness.surely_late, lateness.estimate(goal, bounds).round(), lateness.possibly_late)
        };
        assert_eq!(late(2.0), (10.0, 20.0, 80.0));
        assert_eq!(late(2.5), (10.0, 10.0, 10.0));
        assert_eq!(late(60.0), (0.0, 10.0, 10.0));
    }

    #[test]
    fn a_reset_or_a_nan_gives_no_difference() {
        let before = histogram([5.0, 8.0, 9.0]);
        assert_eq!(histogram([6.0, 10.0, 12.0]).since(&before), Some(histogram([1.0, 2.0, 3.0])));
        assert_eq!(histogram([1.0, 1.0, 1.0]).since(&before), None);
        assert_eq!(histogram([6.0, 10.0, f64::NAN]).since(&before), None);
    }
}

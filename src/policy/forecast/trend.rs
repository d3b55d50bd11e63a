//! Tells a series' level and slope from its noise.

use std::ops::RangeInclusive;

use super::mean;

const FEWEST_FOR_TREND: usize = 4;
/// One block may be off by this many times the noise, or by this many times the largest burst.
const NOISE_ERROR: f64 = 2.0;
const BURST_ERROR: f64 = 1.4;
/// This many times its noise is taken off a slope.
const DOUBT: f64 = 2.0;

#[derive(Debug, PartialEq)]
pub struct Trend {
    /// The mean of the latest `blocks`.
    pub level: f64,
    pub blocks: usize,
    /// From one block to the next.
    pub rise: f64,
    pub noise: f64,
}

impl Trend {
    /// `series` is latest first. `span` bounds the blocks of the level, and its start wins over its end.
    pub fn of(series: &[f64], span: RangeInclusive<usize>) -> Self {
        let noise = noise(series);
        let error = (NOISE_ERROR * noise).max(BURST_ERROR * largest_burst(series));
        let blocks = steady_blocks(series, error).min(*span.end()).max(*span.start()).min(series.len());
        let rise = if series.len() >= FEWEST_FOR_TREND { rise(series, noise) } else { 0.0 };
        Self { level: mean(&series[..blocks]), blocks, rise, noise }
    }
}

/// The usual change between two blocks. The largest is left out, as it may be a true step.
fn noise(series: &[f64]) -> f64 {
    let mut changes: Vec<_> = series.windows(2).map(|pair| (pair[0] - pair[1]).abs()).collect();
    changes.sort_by(f64::total_cmp);
    changes.pop();
    mean(&changes)
}

/// How far the series has gone both up and down. A change of that size may well be over soon.
fn largest_burst(series: &[f64]) -> f64 {
    let (mut lowest, mut highest, mut up, mut down) = (f64::MAX, f64::MIN, 0_f64, 0_f64);
    for value in series {
        (lowest, highest) = (lowest.min(*value), highest.max(*value));
        (up, down) = (up.max(value - lowest), down.max(highest - value));
    }
    up.min(down)
}

/// The longest mean that agrees with every shorter one. That is long under steady noise, and short after a step.
fn steady_blocks(series: &[f64], error: f64) -> usize {
    let (mut low, mut high) = (f64::MIN, f64::MAX);
    let agrees = |blocks: &usize| {
        let (mean, error) = (mean(&series[..*blocks]), error / (*blocks as f64).sqrt());
        (low, high) = (low.max(mean - error), high.min(mean + error));
        low <= high
    };
    (1..=series.len()).take_while(agrees).count()
}

/// The lesser of the changes between the medians of the series' thirds, if both go the same way. So a step is no trend.
fn rise(series: &[f64], noise: f64) -> f64 {
    let third = series.len() / 3;
    let [last, middle, first] = [0, 1, 2].map(|number| {
        let mut part = series[number * third..][..third].to_vec();
        *part.select_nth_unstable_by(third / 2, f64::total_cmp).1
    });
    let (later, earlier, third) = (last - middle, middle - first, third as f64);
    let lesser = if later * earlier > 0.0 { later.abs().min(earlier.abs()) } else { 0.0 };
    (lesser - DOUBT * noise / third.sqrt()).max(0.0).copysign(later) / third
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(value: impl Fn(usize) -> f64) -> Trend {
        Trend::of(&(0..20).map(value).collect::<Vec<_>>(), 1..=12)
    }

    #[test]
    fn noise_is_averaged_over_the_longest_time() {
        let noisy = trend(|ago| if ago % 2 == 0 { 120.0 } else { 80.0 });
        assert_eq!(noisy, Trend { level: 100.0, blocks: 12, rise: 0.0, noise: 40.0 });
    }

    #[test]
    fn a_step_is_believed_at_once_and_is_no_trend() {
        for since in 1..20 {
            let step = trend(|ago| if ago < since { 300.0 } else { 100.0 });
            assert_eq!((step.level, step.rise, step.noise), (300.0, 0.0, 0.0), "{since}");
        }
    }

    #[test]
    fn a_second_burst_is_not_taken_for_a_step() {
        assert_eq!(trend(|ago| if ago < 2 || ago == 15 { 700.0 } else { 100.0 }).level, 200.0);
    }

    #[test]
    fn a_ramp_is_a_trend_in_either_direction() {
        assert!((8.0..=10.0).contains(&trend(|ago| 500.0 - 10.0 * ago as f64).rise));
        assert!((-10.0..=-8.0).contains(&trend(|ago| 100.0 + 10.0 * ago as f64).rise));
    }

    #[test]
    fn a_short_series_has_a_level_and_no_trend() {
        assert_eq!(Trend::of(&[3.0, 2.0, 1.0], 1..=12), Trend { level: 2.0, blocks: 3, rise: 0.0, noise: 1.0 });
    }
}

//! The load that a replica started now will meet: the level of the last minutes, its rise, and what clears a backlog.
//!
//! A goal and `policy: forecast` share it, each with a series in its own units.

use std::time::Duration;

use super::replica::STEADY_RANGE;
use crate::model::time::MAX_WINDOW;

/// A longer mean is used only while it stays within this many times the noise of every shorter one. The HPA keeps its
/// highest proposal for minutes, so a quick level costs little.
const STEADY_ERROR: f64 = 0.7;
/// A trend is fitted to this many parts of the series, and has to exceed this many of its standard errors.
const TREND_PARTS: usize = 5;
const TREND_ERRORS: f64 = 2.0;
/// A backlog is cleared in a start-up and this many seconds, by at most this share of the level.
const CLEARING_SECONDS: f64 = 60.0;
const MAX_CLEARING: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    /// The mean for as long as the series has been steady.
    pub level: f64,
    pub steady_for: Duration,
    /// What a lasting rise adds until a new replica is Ready.
    pub rise: f64,
    /// The usual change between two blocks.
    pub noise: f64,
    pub start_up: Duration,
}

impl Forecast {
    /// `series` is latest first, with one value for each `block`. The level is a mean over `window` at least.
    pub fn of(series: &[f64], block: Duration, window: Duration, start_up: Duration) -> Self {
        let noise = noise(series);
        let fewest = (window.div_duration_f64(block) as usize).max(1);
        let blocks = steady_blocks(series, STEADY_ERROR * noise).max(fewest).min(series.len());
        let (level, steady_for) = (mean(&series[..blocks]), block * blocks as u32);
        Self { level, steady_for, rise: 0.0, noise, start_up }.rising_as(series, block)
    }

    /// With the rise of another series in the same units.
    pub(super) fn rising_as(self, series: &[f64], block: Duration) -> Self {
        // A mean lags by half its length, and the HPA by a block. A history says nothing of a time that is much further ahead than it is long.
        let ahead = (self.start_up.min(MAX_WINDOW * 2) + self.steady_for / 2 + block).div_duration_f64(block);
        Self { rise: (slope(series) * ahead).min(self.level), ..self }
    }

    /// What it takes to clear a backlog soon after new replicas are Ready. `backlog` is in the series' units times seconds.
    pub fn clearing(&self, backlog: f64) -> f64 {
        (backlog / (CLEARING_SECONDS + self.start_up.as_secs_f64())).min(MAX_CLEARING * self.level)
    }
}

/// How far apart the arrivals of the two oldest minutes are, beyond chance, as a share of the larger. By then the level
/// has followed the step. A pause of the traffic is no step.
pub(super) fn step(arrivals: &[f64], block: Duration) -> f64 {
    let minute = Duration::from_secs(60).div_duration_f64(block) as usize;
    let mut counts = arrivals.rchunks_exact(minute).map(|rates| mean(rates) * 60.0);
    let Some((before, last)) = counts.next().zip(counts.next()).filter(|_| !arrivals.contains(&0.0)) else {
        return 0.0;
    };
    (((last - before).abs() - STEADY_RANGE * (last + before).sqrt()) / last.max(before).max(1.0)).max(0.0)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The largest change is left out, as it may be a true step.
fn noise(series: &[f64]) -> f64 {
    let mut changes: Vec<_> = series.windows(2).map(|pair| (pair[0] - pair[1]).abs()).collect();
    changes.sort_by(f64::total_cmp);
    changes.pop();
    mean(&changes)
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

/// The rise for each block, of a line through the means of the series' parts. Their scatter around the line counts
/// against it, so traffic that moves from minute to minute is no trend.
fn slope(series: &[f64]) -> f64 {
    let blocks = (series.len() / TREND_PARTS).max(1);
    let parts: Vec<_> = series.chunks_exact(blocks).map(mean).collect();
    if parts.len() < TREND_PARTS {
        return 0.0;
    }
    let (count, level) = (parts.len() as f64, mean(&parts));
    let points = || parts.iter().zip(0..).map(|(part, age)| ((count - 1.0) / 2.0 - f64::from(age), part - level));
    let spread: f64 = points().map(|(time, _)| time * time).sum();
    let slope = points().map(|(time, part)| time * part).sum::<f64>() / spread;
    let scatter = points().map(|(time, part)| (part - slope * time).powi(2)).sum::<f64>() / (count - 2.0);
    // So few parts can lie on a line by chance.
    let chance = TREND_ERRORS * (scatter.max(noise(series).powi(2) / blocks as f64) / spread).sqrt();
    // It takes a rise in each half. The median of the middle part is on one side of a step.
    let mut middle = series[parts.len() / 2 * blocks..][..blocks].to_vec();
    middle.sort_by(f64::total_cmp);
    let lesser_half = (parts[0] - middle[blocks / 2]).min(middle[blocks / 2] - parts[parts.len() - 1]);
    let most = 2.0 * lesser_half.max(0.0) / ((count - 1.0) / 2.0);
    if slope > chance { (slope - chance * chance / slope).min(most) / blocks as f64 } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_rise_is_a_trend_and_neither_a_step_nor_a_zigzag_is() {
        let of = |minutes: [f64; 5]| slope(&minutes.map(|rate| [rate; 4]).concat());
        assert!((0.95..=1.0).contains(&of([28.0, 24.0, 20.0, 16.0, 12.0])));
        assert_eq!(of([27.0, 19.0, 24.0, 18.0, 20.0]), 0.0);
        for age in 1..20 {
            assert_eq!(slope(&[vec![30.0; age], vec![10.0; 20 - age]].concat()), 0.0, "{age}");
        }
    }

    #[test]
    fn a_step_either_way_counts_and_chance_does_not() {
        let between = |before: f64, after: f64| step(&[[after; 4], [before; 4]].concat(), Duration::from_secs(15));
        assert!(between(30.0, 15.0) > 0.3 && between(15.0, 30.0) == between(30.0, 15.0));
        assert_eq!((between(30.0, 33.0), between(0.1, 0.2), between(30.0, 0.0)), (0.0, 0.0, 0.0));
    }
}

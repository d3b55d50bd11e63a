//! The latency histograms on a simulated page, with vLLM's coarse buckets.

use super::Micros;
use crate::model::histogram::{Bucket, Histogram};

pub const FIRST_TOKEN_BOUNDS: &[f64] = &[
    0.001,
    0.005,
    0.01,
    0.02,
    0.04,
    0.06,
    0.08,
    0.1,
    0.25,
    0.5,
    0.75,
    1.0,
    2.5,
    5.0,
    7.5,
    10.0,
    20.0,
    40.0,
    80.0,
    160.0,
    640.0,
    2560.0,
    f64::INFINITY,
];
pub const DURATION_BOUNDS: &[f64] = &[
    1.0,
    2.0,
    5.0,
    10.0,
    15.0,
    20.0,
    30.0,
    40.0,
    50.0,
    60.0,
    120.0,
    240.0,
    480.0,
    960.0,
    1920.0,
    7680.0,
    f64::INFINITY,
];
pub const BETWEEN_TOKENS_BOUNDS: &[f64] = &[
    0.01,
    0.025,
    0.05,
    0.075,
    0.1,
    0.15,
    0.2,
    0.3,
    0.4,
    0.5,
    0.75,
    1.0,
    2.5,
    5.0,
    7.5,
    10.0,
    20.0,
    40.0,
    80.0,
    f64::INFINITY,
];

#[derive(Debug, PartialEq)]
pub struct HistogramRecorder {
    bounds: &'static [f64],
    /// For each bucket alone.
    counts: Vec<u64>,
    count: u64,
    total: Micros,
}

impl HistogramRecorder {
    pub fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: vec![0; bounds.len()], count: 0, total: 0 }
    }

    pub fn record(&mut self, time: Micros, count: usize) {
        let seconds = time as f64 * 1e-6;
        self.counts[self.bounds.iter().take_while(|bound| **bound < seconds).count()] += count as u64;
        self.count += count as u64;
        self.total = self.total.saturating_add(time * count as i64);
    }

    pub fn export(&self, with_buckets: bool) -> Histogram {
        let mut so_far = 0;
        let buckets = self.bounds.iter().zip(&self.counts).map(|(bound, count)| {
            so_far += count;
            Bucket { bound: *bound, count: so_far as f64 }
        });
        Histogram {
            seconds: self.total as f64 * 1e-6,
            count: self.count as f64,
            buckets: with_buckets.then(|| buckets.collect()),
        }
    }
}

//! A latency histogram on an engine's page. All its numbers count up from the engine's start.

use std::{sync::Arc, time::Duration};

/// Buckets are most of the lines that are read from a page, and lateness is judged over minutes.
pub const BUCKET_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    pub seconds: f64,
    pub count: f64,
    /// In the order of their bounds, ending with the one that has none. Only some scrapes read them, and only for a goal.
    pub buckets: Option<Arc<[Bucket]>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    /// In seconds.
    pub bound: f64,
    /// How many took that long or less.
    pub count: f64,
}

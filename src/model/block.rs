//! What one replica did in about 15 s.

use std::time::Duration;

use super::{histogram::Histogram, time::Moment};

/// How often the learner looks, and so about how long a block is.
pub const BLOCK: Duration = Duration::from_secs(15);

/// How many seconds of pages it needs for that.
pub const PAGES_NEEDED: Duration = Duration::from_secs(25);

/// A request shows as waiting for the step in which it is admitted, so this many are no queue.
const PASSING_THROUGH: f64 = 2.0;

/// No replica has more requests than this.
pub const MAX_REQUESTS: f64 = 1e6;

/// The parts of a page that tell how full a batching engine is.
#[derive(Clone, Debug, PartialEq)]
pub struct BatchSample {
    pub at: Moment,
    pub running: f64,
    pub waiting: f64,
    /// From 0 to 1, or 0 where the page does not tell.
    pub kv_share: f64,
    pub first_token: Histogram,
    pub between_tokens: Histogram,
    /// Its first tokens include requests that are not streamed, whose first token is recorded late.
    pub mixes_unstreamed: bool,
}

impl BatchSample {
    pub fn is_plausible(&self) -> bool {
        [self.running, self.waiting].iter().all(|gauge| (0.0..=MAX_REQUESTS).contains(gauge))
    }

    /// The requests that wait for room.
    pub fn queue(&self) -> f64 {
        (self.waiting - PASSING_THROUGH).max(0.0)
    }
}

//! Pauses between the attempts at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Gentle, so that the end of a short outage is noticed within about half its length.
const GROWTH: f32 = 1.3;

pub struct Backoff {
    plan: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    /// Pauses grow from `first` to `last`. Jitter makes each up to twice as long.
    pub fn new(first: Duration, last: Duration) -> Self {
        let plan = ExponentialBuilder::new().with_min_delay(first).with_max_delay(last).with_factor(GROWTH);
        let plan = plan.with_jitter().without_max_times();
        Self { plan, pauses: plan.build() }
    }

    /// The pause after one more failure. It is longer than the server's `Retry-After`, by a random part, so that the
    /// clients which were all told the same do not all come back at once.
    pub fn next(&mut self, retry_after: Option<Duration>) -> Duration {
        self.pauses.next().unwrap_or_default() + retry_after.unwrap_or_default()
    }

    pub fn reset(&mut self) {
        self.pauses = self.plan.build();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn pauses_grow_to_a_limit_with_jitter_and_reset() {
        let mut backoff = Backoff::new(SECOND, SECOND * 10);
        let pauses: Vec<_> = (0..100).map(|_| backoff.next(None)).collect();
        assert!(pauses[10..].iter().all(|pause| (SECOND * 10..=SECOND * 20).contains(pause)), "{pauses:?}");
        assert!(pauses[10..].iter().any(|pause| *pause != pauses[10]));
        backoff.reset();
        assert!((SECOND..=SECOND * 2).contains(&backoff.next(None)));
        assert!(backoff.next(Some(SECOND * 30)) > SECOND * 30);
    }
}

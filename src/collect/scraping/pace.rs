//! How often a page is fetched: as often as its triggers need, unless that would burden its server.

use std::{collections::VecDeque, time::Duration};

use crate::model::time::{FRESH, STEP};

/// A page may take one part in this many of its server's time.
const SERVER_SHARE: u32 = 20;
/// A very slow page is waiting for its engine more than it is working, and its value is still needed.
const MAX_REST: Duration = Duration::from_secs(5);
/// The quickest of this many tells what a page costs. The others may have waited for a busy server or scaler.
const REMEMBERED: usize = 3;

#[derive(Default)]
pub struct Pace {
    /// How long the latest pages took.
    times: VecDeque<Duration>,
}

/// How long a page stands for the present, if one comes every `period`.
pub fn fresh_at(period: Duration) -> Duration {
    FRESH + period.saturating_sub(STEP)
}

impl Pace {
    pub fn note(&mut self, took: Duration) {
        self.times.push_front(took);
        self.times.truncate(REMEMBERED);
    }

    /// From the start of one fetch to that of the next.
    pub fn period(&self, wanted: Duration) -> Duration {
        let cost = self.times.iter().min().copied().unwrap_or_default();
        wanted.max((cost * SERVER_SHARE).min(cost + MAX_REST))
    }

    pub fn fresh(&self, wanted: Duration) -> Duration {
        fresh_at(self.period(wanted) + self.times.iter().max().copied().filter(|time| *time > STEP).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The period and the freshness in milliseconds, where four pages a second are wanted.
    fn after(times: &[u64]) -> [u128; 2] {
        let (mut pace, wanted) = (Pace::default(), STEP / 4);
        times.iter().for_each(|time| pace.note(Duration::from_millis(*time)));
        [pace.period(wanted), pace.fresh(wanted)].map(|time| time.as_millis())
    }

    #[test]
    fn a_page_takes_a_twentieth_of_its_servers_time_at_most() {
        assert_eq!([after(&[5]), after(&[100; 3])], [[250, 5000], [2000, 6000]]);
    }

    #[test]
    fn one_late_page_slows_no_scrape_and_a_slow_server_stays_fresh() {
        assert_eq!([after(&[5, 4500]), after(&[4500; 3])], [[250, 8750], [9500, 18_000]]);
    }
}

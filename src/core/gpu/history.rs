//! The recent snapshots of every node or sibling.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use super::snapshot::{PodState, Snapshot};
use crate::core::time::{FRESH, HISTORY, Moment};

/// Snapshots closer than this are one and the same: history sent again, or two agents during a roll-out.
/// It also bounds what a sender can make us keep.
const SPACING: Duration = Duration::from_millis(450);
const OVERLAP: Duration = Duration::from_secs(2);
pub const MOST_REPORTERS: usize = 10_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this scaler already holds readings from {MOST_REPORTERS} senders, which is its limit")]
pub struct TooManyReporters;

/// Streams only ever add to it, so a dying one cannot erase its successor's data.
#[derive(Default)]
pub struct Reports(HashMap<String, History>);

#[derive(Default)]
pub struct History {
    /// Oldest first.
    entries: VecDeque<(Moment, Snapshot)>,
    /// When readings last came, and on which stream.
    healthy: Option<(Moment, u64)>,
}

impl Reports {
    pub fn record(
        &mut self,
        reporter: &str,
        stream: u64,
        at: Moment,
        snapshot: Snapshot,
    ) -> Result<(), TooManyReporters> {
        if let Some(history) = self.0.get_mut(reporter) {
            history.record(stream, at, snapshot);
        } else if self.0.len() < MOST_REPORTERS {
            self.0.entry(reporter.into()).or_default().record(stream, at, snapshot);
        } else {
            return Err(TooManyReporters);
        }
        Ok(())
    }

    pub fn of(&self, reporter: &str) -> Option<&History> {
        self.0.get(reporter)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &History)> {
        self.0.iter().map(|(reporter, history)| (reporter.as_str(), history))
    }

    pub fn expire(&mut self, now: Moment) {
        self.0.retain(|_, history| history.latest().is_some_and(|(at, _)| now.since(*at) <= HISTORY));
    }
}

impl History {
    fn record(&mut self, stream: u64, at: Moment, snapshot: Snapshot) {
        let leaving = snapshot.pod == Some(PodState::Leaving) && !self.has_left();
        if snapshot.devices.is_ok() {
            self.healthy = self.healthy.max(Some((at, stream)));
        } else if !leaving && self.healthy.is_some_and(|(when, other)| other != stream && at.since(when) < OVERLAP) {
            // A new agent that is still starting must not talk over the one that it is about to replace.
            return;
        }
        let place = self.entries.partition_point(|(taken, _)| *taken <= at - SPACING);
        match self.entries.get(place) {
            _ if leaving => self.entries.push_back((self.latest().map_or(at, |(last, _)| at.max(*last)), snapshot)),
            Some((taken, _)) if *taken < at + SPACING => {}
            _ => self.entries.insert(place, (at, snapshot)),
        }
        let oldest = self.latest().map_or(at, |(latest, _)| *latest) - HISTORY;
        self.entries.drain(..self.entries.partition_point(|(taken, _)| *taken < oldest));
    }

    pub fn since(&self, from: Moment) -> impl Iterator<Item = &(Moment, Snapshot)> {
        self.entries.range(self.entries.partition_point(|(taken, _)| *taken < from)..)
    }

    pub fn fresh(&self, now: Moment) -> Option<&Snapshot> {
        self.latest().filter(|(at, _)| now.since(*at) <= FRESH).map(|(_, snapshot)| snapshot)
    }

    pub fn has_left(&self) -> bool {
        self.latest().is_some_and(|(_, snapshot)| snapshot.pod == Some(PodState::Leaving))
    }

    fn latest(&self) -> Option<&(Moment, Snapshot)> {
        self.entries.back()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn good() -> Snapshot {
        Snapshot { devices: Ok(vec![]), pod: None, page: None }
    }

    fn times(history: &History) -> Vec<i64> {
        history.since(Moment(i64::MIN)).map(|(at, _)| at.0).collect()
    }

    #[test]
    fn history_sent_again_fills_only_the_gaps() {
        let mut history = History::default();
        for (stream, at) in [(1, 0), (1, 1000), (2, 4000), (2, 10), (2, 990), (2, 2000), (1, 3000)] {
            history.record(stream, Moment(at), good());
        }
        assert_eq!(times(&history), [0, 1000, 2000, 3000, 4000]);
    }

    #[test]
    fn a_starting_agent_does_not_talk_over_its_predecessor() {
        let mut history = History::default();
        let starting = Snapshot { devices: Err("starting".into()), pod: None, page: None };
        history.record(1, Moment(0), good());
        history.record(2, Moment(600), starting.clone());
        assert_eq!(history.fresh(Moment(700)), Some(&good()));
        history.record(1, Moment(1000), starting.clone());
        assert_eq!(history.fresh(Moment(1000)), Some(&starting));
    }

    #[test]
    fn a_flood_is_kept_within_bounds_and_then_forgotten() {
        let mut reports = Reports::default();
        for at in (0..900_000).step_by(10) {
            reports.record("node", 1, Moment(at), good()).unwrap();
        }
        assert!(times(reports.of("node").unwrap()).len() < 700);
        for n in 1..MOST_REPORTERS {
            reports.record(&n.to_string(), 1, Moment(0), good()).unwrap();
        }
        assert_eq!(reports.record("one more", 1, Moment(0), good()), Err(TooManyReporters));
        reports.expire(Moment(900_000));
        assert_eq!(reports.iter().count(), 1);
    }
}

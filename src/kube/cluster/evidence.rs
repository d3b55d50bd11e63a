//! What the answers to the probes say about the watches that are open.
//!
//! Whatever made a probe fail or hang may have silenced the watches too, and a later answer does not bring them back.
//! So after any such sign, an answer only says that it is time to reopen them.

use std::{collections::BTreeSet, time::Duration};

use super::freshness::TRUST;
use crate::{kube::api::failure::Failure, model::time::Moment};

/// A probe that a later one has overtaken is taken for lost when it is this old.
const OVERTAKEN_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The watches that were open at this time were current.
    Current(Moment),
    Reopen,
}

/// Each probe is known by when it was sent.
pub struct Evidence {
    under_way: BTreeSet<Moment>,
    /// The latest probe that has been answered since the last verdict.
    answered: Option<Moment>,
    quiet_since: Moment,
    doubted_since: Option<Moment>,
}

impl Evidence {
    pub fn new(now: Moment) -> Self {
        Self { under_way: BTreeSet::new(), answered: None, quiet_since: now, doubted_since: None }
    }

    pub fn sent(&mut self, now: Moment) {
        if self.under_way.is_empty() {
            self.quiet_since = now;
        }
        self.under_way.insert(now);
    }

    pub fn ended(&mut self, asked: Moment, outcome: &Result<(), Failure>, now: Moment) {
        self.under_way.remove(&asked);
        self.quiet_since = now;
        match outcome {
            Ok(()) => self.answered = self.answered.max(Some(asked)),
            // A server that limits new requests goes on serving its watches.
            Err(Failure { code: Some(429), .. }) => self.answered = None,
            Err(_) => self.doubt_watches(now),
        }
    }

    pub fn doubt_watches(&mut self, now: Moment) {
        (self.doubted_since, self.quiet_since, self.answered) = (Some(now), now, None);
    }

    /// Probes are under way and none ends, as on a connection to a server that hangs but answers pings.
    pub fn is_silent(&self, now: Moment) -> bool {
        !self.under_way.is_empty() && now.since(self.quiet_since) > TRUST
    }

    pub fn is_overtaken(&self) -> bool {
        self.under_way.first().zip(self.answered).is_some_and(|(oldest, answered)| *oldest < answered)
    }

    pub fn take_verdict(&mut self, now: Moment) -> Option<Verdict> {
        let answered = self.answered?;
        let has_lost_one = self.is_overtaken() && now.since(*self.under_way.first()?) >= OVERTAKEN_TIME;
        if has_lost_one || self.doubted_since.is_some_and(|since| since <= answered) {
            *self = Self::new(now);
            return Some(Verdict::Reopen);
        }
        if self.is_overtaken() || self.doubted_since.is_some() {
            return None;
        }
        self.answered.take().map(Verdict::Current)
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn second(second: i64) -> Moment {
        Moment(second * 1000)
    }

    fn sent_at(seconds: &[i64]) -> Evidence {
        let mut evidence = Evidence::new(second(0));
        seconds.iter().for_each(|at| evidence.sent(second(*at)));
        evidence
    }

    fn answer(evidence: &mut Evidence, asked: i64, code: u16, now: i64) -> Option<Verdict> {
        let outcome = if code == 200 { Ok(()) } else { Err(Status { code, ..Status::default() }.into()) };
        evidence.ended(second(asked), &outcome, second(now));
        evidence.take_verdict(second(now))
    }

    #[test]
    fn the_first_answer_after_an_outage_reopens_the_watches_and_proves_nothing() {
        for (code, expected) in [(502, Verdict::Reopen), (429, Verdict::Current(second(4)))] {
            let mut evidence = sent_at(&[0]);
            assert_eq!(answer(&mut evidence, 0, code, 0), None);
            evidence.sent(second(4));
            assert_eq!(answer(&mut evidence, 4, 200, 4), Some(expected));
        }
    }

    #[test]
    fn an_answer_waits_for_an_earlier_probe_until_that_is_lost() {
        let mut evidence = sent_at(&[0, 1]);
        assert_eq!(answer(&mut evidence, 1, 200, 1), None);
        assert_eq!(answer(&mut evidence, 0, 200, 4), Some(Verdict::Current(second(1))));

        let mut evidence = sent_at(&[0, 4]);
        assert_eq!(answer(&mut evidence, 4, 200, 4), None);
        assert_eq!(evidence.take_verdict(second(5)), Some(Verdict::Reopen));
    }

    #[test]
    fn a_slow_server_is_not_silent_but_one_that_hangs_is() {
        let mut evidence = sent_at(&[0, 4, 8]);
        assert!(evidence.is_silent(second(12)));
        assert_eq!(answer(&mut evidence, 0, 200, 9), Some(Verdict::Current(second(0))));
        assert!(!evidence.is_silent(second(12)));
    }
}

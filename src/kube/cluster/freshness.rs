//! How far what was read from the API server can still be relied on.

use std::{fmt::Display, time::Duration};

use crate::{kube::api::failure::Failure, model::time::Moment};

/// What was last confirmed longer ago than this is stale.
pub const TRUST: Duration = Duration::from_secs(10);
/// So is what comes from a watch that last had all its events longer ago than this.
const MAX_LAG: Duration = Duration::from_secs(28);
/// A hold starts no `fallback`, so after this long it becomes an error.
const MAX_STALENESS: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outdated {
    /// It was right not long ago, so the replicas can be held.
    #[error("{0}")]
    Stale(String),
    /// It was never known, is too old, or will not be known again until someone acts.
    #[error("{0}")]
    Unknown(String),
}

#[derive(Clone, Default)]
pub struct Freshness {
    /// When it was last known to be current.
    pub current_at: Option<Moment>,
    /// The last attempt's, if that failed.
    pub failure: Option<Failure>,
}

impl Freshness {
    pub fn check(&self, what: impl Display, now: Moment) -> Result<(), Outdated> {
        let age = self.current_at.map(|at| now.since(at));
        if age.is_some_and(|age| age <= TRUST) {
            return Ok(());
        }
        let reason = match (&self.failure, age) {
            (Some(failure), _) => format!("cannot read {what}: {failure}"),
            (None, Some(_)) => format!("the API server is slow: it has not confirmed {what} for more than {TRUST:?}"),
            (None, None) => format!("still waiting for the API server's first word on {what}"),
        };
        let may_pass = !self.failure.as_ref().is_some_and(Failure::is_lasting);
        let is_recent = age.is_some_and(|age| age <= MAX_STALENESS);
        Err(if may_pass && is_recent { Outdated::Stale(reason) } else { Outdated::Unknown(reason) })
    }
}

/// The latest word from the probe.
#[derive(Clone, Default)]
pub struct Proof {
    /// When the last probe that was answered had been sent.
    pub asked: Option<Moment>,
    /// The last probe's, if that failed.
    pub failure: Option<Failure>,
}

/// One resource in one scope. It is current as of the last probe that was sent while it was listed and watched,
/// as long as its events keep up.
#[derive(Default)]
pub struct WatchFreshness {
    /// As of the last list, or the last time that the watch ended.
    settled: Freshness,
    is_listed: bool,
    watched_since: Option<Moment>,
    /// It has had every event up to this time.
    caught_up_at: Option<Moment>,
}

impl WatchFreshness {
    pub fn as_of(&self, proof: &Proof) -> Freshness {
        let is_live = |asked: &Moment| self.is_listed && self.watched_since.is_some_and(|since| since <= *asked);
        let answered = self.settled.current_at.max(proof.asked.filter(is_live));
        let current_at = answered.min(self.caught_up_at.map(|at| at + (MAX_LAG - TRUST)));
        let failure = proof.failure.clone().or_else(|| self.settled.failure.clone());
        Freshness { current_at, failure: failure.or_else(|| (current_at < answered).then(Failure::behind)) }
    }

    /// The index holds every object, as they were at `asked` or later.
    pub fn listed(&mut self, asked: Moment) {
        self.is_listed = true;
        self.caught_up(Some(asked));
        self.settled = Freshness { current_at: self.settled.current_at.max(Some(asked)), failure: None };
    }

    /// Returns the latest such time.
    pub fn caught_up(&mut self, at: Option<Moment>) -> Option<Moment> {
        self.caught_up_at = self.caught_up_at.max(at);
        self.caught_up_at
    }

    /// The watch's place in the history is lost, and the objects have to be listed again.
    pub fn lost(&mut self) {
        (self.is_listed, self.watched_since) = (false, None);
    }

    pub fn watch_opened(&mut self, now: Moment) {
        (self.watched_since, self.settled.failure) = (Some(now), None);
    }

    /// Events after `last_sure` may have been missed, whatever the probe says.
    pub fn watch_ended(&mut self, proof: &Proof, last_sure: Moment) {
        let proved = self.as_of(proof).current_at.map(|at| at.min(last_sure));
        self.settled.current_at = self.settled.current_at.max(proved);
        self.watched_since = None;
    }

    pub fn failed(&mut self, failure: Failure) {
        self.settled.failure = Some(failure);
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    fn second(second: i64) -> Moment {
        Moment(second * 1000)
    }

    fn proof(asked: i64) -> Proof {
        Proof { asked: Some(second(asked)), failure: None }
    }

    #[test]
    fn a_probe_vouches_only_for_a_complete_list_whose_watch_was_open_when_it_was_sent() {
        let mut watch = WatchFreshness::default();
        watch.watch_opened(second(1));
        assert_eq!(watch.as_of(&proof(50)).current_at, None);
        watch.listed(second(0));
        assert_eq!(watch.as_of(&proof(80)).current_at, Some(second(18)));
        watch.caught_up(Some(second(100)));
        assert_eq!(watch.as_of(&proof(80)).current_at, Some(second(80)));

        watch.watch_ended(&proof(100), second(95));
        assert_eq!(watch.as_of(&proof(104)).current_at, Some(second(95)));
        watch.watch_opened(second(110));
        assert_eq!(watch.as_of(&proof(108)).current_at, Some(second(95)));
        assert_eq!(watch.as_of(&proof(111)).current_at, Some(second(111)));
    }

    #[test]
    fn what_is_not_confirmed_goes_stale_and_then_unknown() {
        let failing = |code| Freshness {
            current_at: Some(second(0)),
            failure: Some(Status { code, ..Status::default() }.into()),
        };
        assert_eq!(failing(429).check("pods", second(10)), Ok(()));
        let stale = failing(429).check("pods", second(11));
        assert!(matches!(&stale, Err(Outdated::Stale(reason)) if reason.contains("limiting requests")), "{stale:?}");
        assert!(matches!(failing(429).check("pods", second(301)), Err(Outdated::Unknown(_))));
        assert!(matches!(failing(403).check("pods", second(11)), Err(Outdated::Unknown(_))));
        assert!(matches!(Freshness::default().check("pods", second(0)), Err(Outdated::Unknown(_))));
    }
}

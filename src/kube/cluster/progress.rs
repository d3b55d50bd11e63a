//! The proof that one watch keeps up. The probe shows only that the API server answers.
//!
//! A watch that has passed the version which a probe saw has every event up to that probe, so a busy one costs nothing
//! more. A quiet one looks like one that has stalled. For that, a second watch asks for a moment whether anything comes
//! after the version of the first.

use std::{collections::VecDeque, pin::pin, time::Duration};

use futures::StreamExt;
use kube::core::WatchEvent;
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::{
    freshness::TRUST,
    kinds::{Kind, Object},
    watch::Watch,
};
use crate::{
    kube::api::failure::Failure,
    model::time::Moment,
    runtime::{backoff::Backoff, clock},
};

/// A little longer than the probe takes to come back to a resource.
const PERIOD: Duration = Duration::from_secs(18);
/// For a watch to bring what the second one has.
const GRACE: Duration = Duration::from_secs(2);
/// Those of about 5 minutes, after which a watch that has passed none of them gives errors anyway.
const MAX_CHECKPOINTS: usize = 80;

/// The versions that the probes saw, each with its resource and when it was asked for. Those of two resources cannot
/// be compared, since each may have an etcd of its own.
#[derive(Default)]
pub struct Checkpoints(VecDeque<(&'static str, u64, Moment)>);

impl Checkpoints {
    pub fn add(&mut self, resource: &'static str, version: &str, asked: Moment) {
        self.0.extend(version.parse().map(|version| (resource, version, asked)));
        self.0.drain(..self.0.len().saturating_sub(MAX_CHECKPOINTS));
    }

    pub fn last_passed(&self, resource: &str, version: &str) -> Option<Moment> {
        let reached: u64 = version.parse().ok()?;
        self.0.iter().filter(|(own, version, _)| *own == resource && *version <= reached).map(|(.., at)| *at).max()
    }
}

impl Watch {
    /// Runs beside an open watch. It returns when that has to be reopened.
    pub(super) async fn keep_confirming<K: Kind>(&self) -> Failure {
        let mut backoff = Backoff::new(GRACE, TRUST);
        loop {
            let (now, version) = (clock::now(), self.version());
            let is_needed = self.cluster.state.read().decides_replicas(K::RESOURCE, &self.scope.namespace);
            let passed = if is_needed { self.scope.probe.last_passed(K::RESOURCE, &version) } else { Some(now) };
            let caught_up_at = self.note(|freshness| freshness.caught_up(passed));
            if let Some(due) = caught_up_at.map(|at| at + PERIOD).filter(|due| *due > now) {
                backoff.reset();
                sleep(due.since(now)).await;
                continue;
            }
            if self.scope.probe.until_answered().await {
                continue;
            }
            match self.last_event_after::<K>(&version).await {
                Ok(None) => _ = self.note(|freshness| freshness.caught_up(Some(now))),
                Ok(Some(last)) => {
                    sleep(backoff.next(None)).await;
                    if self.version().parse().is_ok_and(|reached: u64| reached < last) {
                        return Failure::behind();
                    }
                }
                Err(expired @ Failure { code: Some(410), .. }) => return expired,
                Err(failure) => sleep(backoff.next(failure.retry_after)).await,
            }
        }
    }

    /// The version of the last event that a watch of one second brings. `None` only if it ends without any.
    async fn last_event_after<K: Kind>(&self, version: &str) -> Result<Option<u64>, Failure> {
        let mut last = None;
        let reading = async {
            let path = self.watch_path::<K>(version, ("timeoutSeconds", "1"));
            let mut events = pin!(self.scope.api.events::<Object<IgnoredAny, IgnoredAny>>(path, TRUST).await?);
            while let Some(event) = events.next().await {
                match event? {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                        last = Some(object.metadata.resource_version.parse().unwrap_or(0));
                    }
                    WatchEvent::Bookmark(_) => {}
                    WatchEvent::Error(status) => return Err(Failure::from(*status)),
                }
            }
            Ok(())
        };
        let outcome = timeout(TRUST, reading).await.unwrap_or_else(|_| Err(Failure::late()));
        if last.is_some() { Ok(last) } else { outcome.map(|()| None) }
    }
}

//! Tells from a pod's last pages how many requests it cut.
//!
//! A server that drains exits with its last request, so its last page shows one too. Requests therefore count as cut
//! only if their time ran out, or if they vanished sooner than they could have finished.

use std::time::Duration;

use super::InFlight;
use crate::model::{pod::Pod, time::Moment};

/// The kubelet may send a signal this much later than the API server shows.
const SIGNAL_LAG: Duration = Duration::from_secs(3);
/// Requests run up to about this much faster while their batch empties.
const SPEED_UP: f64 = 2.0;
/// They were aborted if the chance that all of them finished is below this.
const MAX_CHANCE: f64 = 0.01;
/// Where no deletion was seen, fewer than this may be the last of a drain.
const MIN_UNANNOUNCED: f64 = 3.0;
const PEAK_MEMORY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default)]
pub struct Ending {
    at_sigterm: Option<InFlight>,
    /// The first page after that with no request.
    emptied: Option<Moment>,
    /// The last page before its time ran out.
    last: Option<InFlight>,
    recent_peak: f64,
}

/// Of a pod that was deleted with its whole grace period.
struct Schedule {
    deleted: Moment,
    sigterm: Moment,
    deadline: Moment,
}

impl Ending {
    fn schedule(&self, pod: &Pod) -> Option<Schedule> {
        let (deleted, shutdown) = pod.kubernetes()?.deleted_at.zip(pod.shutdown())?;
        let after = |seconds: u32| deleted + Duration::from_secs(seconds.into());
        let expected = deleted + shutdown.drain_time();
        // A shell may have kept SIGTERM from the server.
        let has_outlived = self.last.is_some_and(|page| page.at > expected + SIGNAL_LAG);
        let deadline = if has_outlived { after(shutdown.grace) } else { expected };
        Some(Schedule { deleted, sigterm: after(shutdown.pre_stop.seconds()), deadline })
    }

    pub fn follow(&mut self, pod: &Pod, page: InFlight) {
        let schedule = self.schedule(pod);
        let elapsed = self.last.map_or(Duration::ZERO, |last| page.at.since(last.at));
        self.recent_peak = page.requests.max(self.recent_peak * (-elapsed.div_duration_f64(PEAK_MEMORY)).exp());
        if schedule.as_ref().is_none_or(|own| page.at <= own.sigterm) {
            self.at_sigterm = Some(page);
        } else if page.requests == 0.0 {
            self.emptied.get_or_insert(page.at);
        }
        if schedule.is_none_or(|own| page.at <= own.deadline || page.requests > 0.0) {
            self.last = Some(page);
        }
    }

    /// `mean` is the requests' mean length in seconds, and a page stands for the present for `fresh`.
    pub fn requests_cut(&self, pod: &Pod, ended: Moment, mean: f64, fresh: Duration) -> u64 {
        let Some((at_sigterm, last)) = self.at_sigterm.zip(self.last) else { return 0 };
        // A request that is in flight ends within a given time with this chance at most.
        let chance = |time: Duration| if time.is_zero() { 0.0 } else { (time.as_secs_f64() / mean).min(1.0) };
        let aborted = |page: InFlight, within: Duration| {
            let all_finished = (chance(within) * SPEED_UP).min(1.0).powf(page.requests);
            if all_finished < MAX_CHANCE { page.requests } else { 0.0 }
        };
        let cut = match self.schedule(pod) {
            None if last.requests < MIN_UNANNOUNCED.max(self.recent_peak / 2.0) => 0.0,
            None => aborted(last, ended.since(last.at)),
            Some(Schedule { deleted, .. }) if deleted.since(last.at) > fresh => 0.0,
            Some(Schedule { deleted, deadline, .. }) => {
                // Until the deletion, new requests took the place of those that finished.
                let until = |end: Moment, page: InFlight| end.since(page.at.max(deleted));
                let left = last.requests * (1.0 - chance(until(deadline, last)));
                let vanished = aborted(at_sigterm, until(self.emptied.unwrap_or(ended), at_sigterm));
                if ended >= deadline { left.max(vanished) } else { vanished }
            }
        };
        cut.round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a pod whose deletion was not seen, with a page each second, and requests that take a minute.
    fn cut(pages: &[f64], silent_seconds: i64) -> u64 {
        let (pod, mut ending) = (Pod::default(), Ending::default());
        for (second, requests) in (0..).zip(pages) {
            ending.follow(&pod, InFlight { at: Moment(second * 1000), requests: *requests, finished: None });
        }
        ending.requests_cut(&pod, Moment((pages.len() as i64 + silent_seconds) * 1000), 60.0, Duration::from_secs(5))
    }

    #[test]
    fn a_pod_that_vanishes_has_cut_its_requests_unless_it_may_have_drained() {
        assert_eq!(cut(&[20.0, 22.0, 21.0], 0), 21);
        assert_eq!(cut(&[20.0, 10.0, 4.0], 0), 0);
        assert_eq!(cut(&[20.0, 22.0, 21.0], 40), 0);
    }
}

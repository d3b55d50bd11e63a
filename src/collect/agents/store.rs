//! The recent snapshots of every node or sibling.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::model::{
    gpu::{
        packed::Packed,
        snapshot::PodState,
        subscription::{GpuSubscription, RecentSubscriptions, Terms},
    },
    metric::MetricSet,
    time::{AGENT_FRESH, FRESH, HISTORY, Moment, STEP},
};

/// Snapshots closer than this are one and the same: history sent again, or two agents during a roll-out.
/// It also bounds what a sender can make us keep.
const SPACING: Duration = Duration::from_millis(450);
/// Readings that bring no news may wait until this long before the last ones expire. That is for delays on the way.
const DELAY: Duration = Duration::from_secs(3);
/// How much of each GPU's utilization `top` can show.
pub const RECENT: Duration = Duration::from_secs(60);
/// Every metric is kept for this long, so that a new trigger has a value at once.
const WHOLE: Duration = Duration::from_millis(1500);
pub const MAX_SENDERS: usize = 10_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this scaler already holds readings from {MAX_SENDERS} senders, which is its limit")]
pub struct TooManySenders;

pub type SharedSnapshots = Arc<RwLock<SnapshotStore>>;

/// Streams only ever add to it, so a dying one cannot erase its successor's data.
#[derive(Default)]
pub struct SnapshotStore {
    histories: HashMap<String, SenderHistory>,
    /// Keep only what some trigger wants. A sidecar cannot, as it knows no trigger until it is asked.
    subscribed_only: bool,
}

#[derive(Default)]
pub struct SenderHistory {
    /// Oldest first.
    entries: VecDeque<(Moment, Packed)>,
    /// When readings last came, and on which stream.
    healthy: Option<(Moment, u64)>,
    subscriptions: RecentSubscriptions,
    /// Wakes its streams when more is wanted.
    pub wants_more: Arc<Notify>,
    is_agent: bool,
}

/// How long a sender's latest snapshot stands. A sibling's also carries a page, which is news every second.
fn fresh_for(is_agent: bool) -> Duration {
    if is_agent { AGENT_FRESH } else { FRESH }
}

impl SnapshotStore {
    pub fn subscribed_only() -> Self {
        Self { subscribed_only: true, ..Self::default() }
    }

    /// A sender that has not reported yet is left out, and the next round of subscriptions reaches it.
    pub fn subscribe<'a>(
        &mut self,
        senders: impl Iterator<Item = &'a Arc<str>>,
        subscription: GpuSubscription,
        now: Moment,
    ) {
        for sender in senders {
            if let Some(history) = self.histories.get_mut(&**sender) {
                if subscription.exceeds(history.subscriptions.current(now)) {
                    history.wants_more.notify_waiters();
                }
                history.subscriptions.add(subscription, now);
            }
        }
    }

    pub fn terms(&self, sender: &str, now: Moment) -> Terms {
        let hold = fresh_for(self.subscribed_only) - DELAY;
        Terms { subscription: self.subscription(sender, now), hold, keeps_only_wanted: self.subscribed_only }
    }

    pub fn subscription(&self, sender: &str, now: Moment) -> GpuSubscription {
        let subscription =
            self.of(sender).map_or(GpuSubscription::DEFAULT, |history| history.subscriptions.current(now));
        if self.subscribed_only { subscription } else { GpuSubscription { history: HISTORY, ..subscription } }
    }

    pub fn record(
        &mut self,
        sender: &str,
        stream: u64,
        at: Moment,
        snapshot: impl Into<Packed>,
    ) -> Result<(), TooManySenders> {
        if let Some(history) = self.histories.get_mut(sender) {
            history.record(stream, at, snapshot, self.subscribed_only);
        } else if self.histories.len() < MAX_SENDERS {
            self.histories.entry(sender.into()).or_default().record(stream, at, snapshot, self.subscribed_only);
        } else {
            return Err(TooManySenders);
        }
        Ok(())
    }

    pub fn of(&self, sender: &str) -> Option<&SenderHistory> {
        self.histories.get(sender)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &SenderHistory)> {
        self.histories.iter().map(|(sender, history)| (sender.as_str(), history))
    }

    pub fn expire(&mut self, now: Moment) {
        self.histories.retain(|_, history| history.entries.back().is_some_and(|(at, _)| now.since(*at) <= HISTORY));
    }
}

impl SenderHistory {
    fn record(&mut self, stream: u64, at: Moment, snapshot: impl Into<Packed>, subscribed_only: bool) {
        let mut packed: Packed = snapshot.into();
        self.is_agent = subscribed_only;
        // A stream that was heard this recently is still there.
        let overlap = fresh_for(self.is_agent) - STEP;
        let leaving = packed.shape.pod == Some(PodState::Leaving) && !self.has_left();
        if packed.shape.devices.is_ok() {
            self.healthy = self.healthy.max(Some((at, stream)));
        } else if !leaving && self.healthy.is_some_and(|(when, other)| other != stream && at.since(when) < overlap) {
            // A new agent that is still starting must not talk over the one that it is about to replace.
            return;
        }
        let latest = self.entries.back().map_or(at, |(last, _)| at.max(*last));
        let subscription = if subscribed_only {
            self.subscriptions.current(latest)
        } else {
            GpuSubscription { metrics: MetricSet::ALL, history: HISTORY }
        };
        let metrics = if latest.since(at) > WHOLE { subscription.metrics } else { MetricSet::ALL };
        let (at, place) = match leaving {
            true => (latest, self.entries.len()),
            false => (
                at,
                self.entries.len() - self.entries.iter().rev().take_while(|(taken, _)| *taken > at - SPACING).count(),
            ),
        };
        let neighbours = self.entries.range(place.saturating_sub(1)..).take(2).map(|(_, packed)| packed);
        packed.share_shape(neighbours);
        packed.keep(metrics);
        match self.entries.get_mut(place).filter(|(taken, _)| *taken < at + SPACING) {
            // It is sent again when a metric that was dropped is wanted after all.
            Some((_, known)) if known.metrics & subscription.metrics != subscription.metrics => *known = packed,
            Some(_) => {}
            None => {
                // Doubling would waste up to half of every node's list.
                if self.entries.len() == self.entries.capacity() {
                    self.entries.reserve_exact(8);
                }
                self.entries.insert(place, (at, packed));
            }
        }
        self.trim(latest, subscription);
    }

    fn trim(&mut self, latest: Moment, subscription: GpuSubscription) {
        let aged = self.entries.iter_mut().rev().skip_while(|(taken, _)| latest.since(*taken) <= WHOLE);
        for (_, packed) in aged.take_while(|(_, packed)| packed.metrics & subscription.metrics != packed.metrics) {
            packed.keep(subscription.metrics);
        }
        while self.entries.pop_front_if(|(taken, _)| latest.since(*taken) > subscription.history.max(RECENT)).is_some()
        {
        }
        if self.entries.capacity() > 2 * self.entries.len() + 8 {
            self.entries.shrink_to_fit();
        }
    }

    pub fn since(&self, from: Moment) -> impl ExactSizeIterator<Item = &(Moment, Packed)> {
        self.entries
            .range(self.entries.len() - self.entries.iter().rev().take_while(|(taken, _)| *taken >= from).count()..)
    }

    pub fn fresh(&self, now: Moment) -> Option<&Packed> {
        self.entries.back().filter(|(at, _)| now.since(*at) <= fresh_for(self.is_agent)).map(|(_, packed)| packed)
    }

    pub fn silence(&self, now: Moment) -> Duration {
        self.entries.back().map_or(HISTORY, |(at, _)| now.since(*at))
    }

    pub fn has_left(&self) -> bool {
        self.entries.back().is_some_and(|(_, packed)| packed.shape.pod == Some(PodState::Leaving))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{
        gpu::snapshot::{Device, Missing, Readings, Snapshot, User},
        metric::GpuMetric::*,
    };

    fn good(value: u32) -> Snapshot {
        let mut readings = Readings::all(Missing::Lost);
        (readings[Utilization], readings[Encoder], readings[Decoder]) =
            (Ok(value), Ok(value + 1), Err(Missing::Unsupported));
        let mut device = Device::new("GPU-a".into(), false, readings);
        readings[Utilization] = Ok(0);
        device.users.push(User { pod_uid: "u".into(), container_id: "c".into(), readings });
        Snapshot { devices: Ok(vec![device]), pod: None, page: None }
    }

    fn times(history: &SenderHistory) -> Vec<i64> {
        history.since(Moment(i64::MIN)).map(|(at, _)| at.0).collect()
    }

    #[test]
    fn history_sent_again_fills_only_the_gaps() {
        let mut history = SenderHistory::default();
        for (stream, at) in [(1, 0), (1, 1000), (2, 4000), (2, 10), (2, 990), (2, 2000), (1, 3000)] {
            history.record(stream, Moment(at), good(at as u32), false);
        }
        assert_eq!(times(&history), [0, 1000, 2000, 3000, 4000]);
        for (at, packed) in &history.entries {
            assert_eq!(packed.to_snapshot(), good(at.0 as u32));
            assert!(Arc::ptr_eq(&packed.shape, &history.entries[0].1.shape));
        }
    }

    #[test]
    fn a_starting_agent_does_not_talk_over_its_predecessor() {
        let mut history = SenderHistory::default();
        let starting = Snapshot { devices: Err("starting".into()), pod: None, page: None };
        history.record(1, Moment(0), good(1), true);
        history.record(2, Moment(600), starting.clone(), true);
        assert_eq!(history.fresh(Moment(700)).unwrap().to_snapshot(), good(1));
        history.record(1, Moment(1000), starting.clone(), true);
        assert_eq!(history.fresh(Moment(1000)).unwrap().to_snapshot(), starting);
    }

    #[test]
    fn only_what_is_wanted_is_kept_and_the_rest_can_be_sent_again() {
        let mut snapshots = SnapshotStore::subscribed_only();
        let send = |snapshots: &mut SnapshotStore, node, seconds: std::ops::Range<i64>| {
            seconds.for_each(|second| snapshots.record(node, 1, Moment(second * 1000), good(7)).unwrap());
            let history = snapshots.of(node).unwrap();
            (
                history.entries.len(),
                history.entries.iter().filter(|(_, packed)| packed.reading(0, Encoder) == Ok(8)).count(),
            )
        };
        assert_eq!([send(&mut snapshots, "a", 0..400), send(&mut snapshots, "b", 0..400)], [(61, 2); 2]);
        snapshots.subscribe(
            [&"a".into()].into_iter(),
            GpuSubscription::of(Encoder, Duration::from_secs(300)),
            Moment(399_000),
        );
        assert!(snapshots.subscription("a", Moment(399_000)).exceeds(GpuSubscription::DEFAULT));
        assert_eq!([send(&mut snapshots, "a", 0..400), send(&mut snapshots, "b", 0..400)], [(306, 306), (61, 2)]);
        assert_eq!(send(&mut snapshots, "a", 400..500), (61, 2));
    }

    #[test]
    fn a_flood_is_kept_within_bounds_and_then_forgotten() {
        let mut snapshots = SnapshotStore::default();
        for at in (0..900_000).step_by(50) {
            snapshots.record("node", 1, Moment(at), good(1)).unwrap();
        }
        assert!(times(snapshots.of("node").unwrap()).len() < 700);
        for n in 1..MAX_SENDERS {
            snapshots.record(&n.to_string(), 1, Moment(0), good(1)).unwrap();
        }
        assert_eq!(snapshots.record("one more", 1, Moment(0), good(1)), Err(TooManySenders));
        snapshots.expire(Moment(900_000));
        assert_eq!(snapshots.iter().count(), 1);
    }
}

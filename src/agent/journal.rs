//! The recent snapshots, kept so that a new receiver is warm at once.

use std::{collections::VecDeque, future::ready, iter::repeat_n, sync::Arc};

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;

use super::batch::Batcher;
use crate::{
    model::{
        gpu::{
            snapshot::Snapshot,
            subscription::{GpuSubscription, RecentSubscriptions, Terms},
        },
        metric::MetricSet,
        time::{HISTORY, Moment},
    },
    runtime::clock,
    wire,
    wire::{agent as pb, delta::Encoder},
};

/// Encoded, which is a tenth of the size.
type Entry = (Moment, Arc<[u8]>);

#[derive(Clone, Default)]
pub struct Journal {
    entries: watch::Sender<VecDeque<Entry>>,
    /// What any receiver has wanted lately.
    pub subscriptions: Arc<Mutex<RecentSubscriptions>>,
}

impl Journal {
    pub fn publish(&self, snapshot: &Snapshot) {
        let (now, bytes) = (clock::now(), wire::snapshot::encode(snapshot).encode_to_vec());
        self.entries.send_modify(|entries| {
            entries.drain(..entries.partition_point(|(at, _)| now.since(*at) > HISTORY));
            entries.push_back((now, bytes.into()));
        });
    }

    /// As much history as the terms ask for, oldest first, and then the latest snapshot whenever the reader is ready for
    /// one. A slow reader skips some, and delays nobody. Nothing comes before the first terms.
    pub fn follow(&self, terms: watch::Receiver<Option<Terms>>) -> impl Stream<Item = pb::Report> + use<> {
        let reader = Reader {
            entries: self.entries.subscribe(),
            subscriptions: self.subscriptions.clone(),
            terms,
            served: None,
            batcher: Batcher::default(),
        };
        let batches = stream::unfold(reader, async |mut reader| {
            let (entries, wanted) = reader.next().await?;
            let earlier = repeat_n(wanted, entries.len().saturating_sub(1));
            Some((stream::iter(entries.into_iter().zip(earlier.chain([MetricSet::ALL]))), reader))
        });
        let mut encoder = Encoder::default();
        batches.flatten().filter_map(move |((at, bytes), metrics)| {
            let age_ms = clock::now().since(at).as_millis().try_into().unwrap_or(u32::MAX);
            let snapshot = pb::Snapshot::decode(&*bytes).ok();
            ready(snapshot.map(|snapshot| stamp(encoder.encode(metrics, pb::Snapshot { age_ms, ..snapshot }))))
        })
    }
}

struct Reader {
    entries: watch::Receiver<VecDeque<Entry>>,
    subscriptions: Arc<Mutex<RecentSubscriptions>>,
    terms: watch::Receiver<Option<Terms>>,
    served: Option<GpuSubscription>,
    batcher: Batcher,
}

impl Reader {
    /// With the metrics that the receiver needs of all but the last.
    async fn next(&mut self) -> Option<(Vec<Entry>, MetricSet)> {
        let mut held = Vec::new();
        loop {
            let has_new_entry = tokio::select! {
                changed = self.terms.changed() => changed.map(|()| false),
                changed = self.entries.changed(), if self.served.is_some() => changed.map(|()| true),
            };
            let (now, has_new_entry) = (clock::now(), has_new_entry.ok()?);
            let Terms { subscription, hold, keeps_only_wanted } = (*self.terms.borrow_and_update())?;
            let needed = if keeps_only_wanted { subscription.metrics } else { MetricSet::ALL };
            self.subscriptions.lock().add(subscription, now);
            if self.served.replace(subscription).is_none_or(|served| subscription.exceeds(served)) {
                let entries = self.entries.borrow_and_update();
                let history = entries.iter().filter(|(at, _)| now.since(*at) <= subscription.history);
                return Some((history.cloned().collect(), needed));
            }
            if has_new_entry {
                let (at, bytes) = self.entries.borrow_and_update().back()?.clone();
                let snapshot = pb::Snapshot::decode(&*bytes).ok().and_then(|sent| wire::snapshot::decode(sent).ok());
                held.push((at, bytes));
                if snapshot.is_none_or(|snapshot| self.batcher.is_due(at, snapshot, subscription.metrics, hold)) {
                    return Some((held, needed));
                }
            }
        }
    }
}

pub fn stamp(body: pb::report::Body) -> pb::Report {
    pb::Report { stopwatch_ms: clock::now().0.unsigned_abs(), body: Some(body) }
}

//! The recent snapshots, kept so that a new receiver is warm at once.

use std::{collections::VecDeque, sync::Arc};

use futures::{Stream, StreamExt, stream};
use prost::Message;
use tokio::sync::watch;

use crate::{
    core::{
        gpu::snapshot::Snapshot,
        time::{HISTORY, Moment},
    },
    net::clock,
    wire::{self, agent as pb},
};

/// Encoded, which is a tenth of the size.
type Entry = (Moment, Arc<[u8]>);

#[derive(Clone, Default)]
pub struct Journal(watch::Sender<VecDeque<Entry>>);

impl Journal {
    pub fn publish(&self, snapshot: &Snapshot) {
        let (now, bytes) = (clock::now(), wire::snapshot::encode(snapshot).encode_to_vec());
        self.0.send_modify(|entries| {
            entries.drain(..entries.partition_point(|(at, _)| now.since(*at) > HISTORY));
            entries.push_back((now, bytes.into()));
        });
    }

    /// The history, oldest first, and then the latest snapshot whenever the reader is ready for one.
    /// A slow reader skips some, and delays nobody.
    pub fn follow(&self) -> impl Stream<Item = pb::Report> + use<> {
        let mut entries = self.0.subscribe();
        let history = entries.borrow_and_update().clone();
        let news = stream::unfold(entries, async |mut entries| {
            entries.changed().await.ok()?;
            let latest = entries.borrow_and_update().back().cloned()?;
            Some((latest, entries))
        });
        stream::iter(history).chain(news).filter_map(async |(at, bytes)| {
            let age_ms = clock::now().since(at).as_millis().try_into().unwrap_or(u32::MAX);
            Some(stamp(pb::report::Body::Snapshot(pb::Snapshot { age_ms, ..pb::Snapshot::decode(&*bytes).ok()? })))
        })
    }
}

pub fn stamp(body: pb::report::Body) -> pb::Report {
    pb::Report { stopwatch_ms: clock::now().0.unsigned_abs(), body: Some(body) }
}

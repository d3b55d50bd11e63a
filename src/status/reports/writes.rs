//! The writes that are under way, one at most for each namespace, and the pace at which they start.

use std::{collections::HashSet, time::Duration};

use futures::{FutureExt, StreamExt, future::RemoteHandle, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};

use super::{WRITES_PER_SECOND, events::Notice, schedule::Turn};
use crate::{kube::api::failure::Failure, model::scaled_object::ObjectName, runtime::supervisor};

pub enum Outcome {
    /// A report, with the Events that are to follow it.
    Written {
        object: ObjectName,
        uid: String,
        turn: Turn,
        notices: Vec<Notice>,
    },
    NotWritten(ObjectName, Failure),
    /// Events, with the last failure among them.
    Recorded(Option<Failure>),
}

#[derive(Default)]
pub struct Writes {
    under_way: FuturesUnordered<RemoteHandle<(String, Outcome)>>,
    busy: HashSet<String>,
    next_turn: Option<Instant>,
}

impl Writes {
    pub fn is_busy(&self, namespace: &str) -> bool {
        self.busy.contains(namespace)
    }

    pub fn start(&mut self, namespace: String, requests: u32, writing: impl Future<Output = Outcome> + Send + 'static) {
        (0..requests).for_each(|_| self.take_a_turn());
        self.busy.insert(namespace.clone());
        let (task, handle) = writing.map(|outcome| (namespace, outcome)).remote_handle();
        supervisor::spawn_for_request(task);
        self.under_way.push(handle);
    }

    pub fn take_a_turn(&mut self) {
        let from = self.next_turn.unwrap_or_else(Instant::now).max(Instant::now());
        self.next_turn = Some(from + Duration::from_secs_f64(WRITES_PER_SECOND.recip()));
    }

    /// `None` once the next write may start.
    pub async fn ended_before_next_turn(&mut self) -> Option<Outcome> {
        tokio::select! {
            biased;
            Some((namespace, outcome)) = self.under_way.next() => {
                self.busy.remove(&namespace);
                Some(outcome)
            }
            () = sleep_until(self.next_turn.unwrap_or_else(Instant::now)) => None,
        }
    }
}

//! Times to the first token as a client sees them, with the wait at a gateway.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::model::{gateway::GatewayReading, histogram::Histogram, time::Moment};

/// A gateway may record a request's first token only when the request ends, so a wait shows for this long after it.
const AFTERMATH: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct GatewayWaits {
    /// Each of the gateway's pods' histogram as of the last block.
    last: BTreeMap<Arc<str>, Histogram>,
    /// What those have gained in the last block. `None` for a gateway that has none.
    pub gained: Option<Vec<Histogram>>,
    last_queue: Option<Moment>,
    last_unserved: Option<Moment>,
}

impl GatewayWaits {
    /// To be called once a block.
    pub fn follow(&mut self, gateway: &GatewayReading, is_any_pod_serving: bool, now: Moment) {
        let before = std::mem::replace(&mut self.last, gateway.first_tokens.iter().cloned().collect());
        let gained = self.last.iter().filter_map(|(pod, histogram)| histogram.since(before.get(pod)?));
        self.gained = (!self.last.is_empty()).then(|| gained.collect());
        if !is_any_pod_serving {
            self.last_unserved = Some(now);
        }
    }

    /// Whether the block's first tokens may be of requests that waited in a queue. `has_queue` is of this block.
    pub fn may_have_queued(&mut self, has_queue: bool, now: Moment) -> bool {
        if has_queue {
            self.last_queue = Some(now);
        }
        self.last_queue.max(self.last_unserved).is_some_and(|at| now.since(at) <= AFTERMATH)
    }

    /// Whether they may be of requests that waited for the first pod, which says nothing of how full pods should be.
    pub fn may_have_waited_for_a_pod(&self, now: Moment) -> bool {
        self.last_unserved.is_some_and(|at| now.since(at) <= AFTERMATH * 2)
    }
}

//! Says which nodes fall silent and come back, and forgets those that stay away.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::sleep;
use tracing::{info, warn};

use super::store::{SharedSnapshots, SnapshotStore};
use crate::{
    model::{text::printable, time::Moment},
    runtime::clock,
};

const PERIOD: Duration = Duration::from_secs(5);
/// An agent that is being replaced is back sooner.
const SILENCE: Duration = Duration::from_secs(15);
const MAX_NAMES_IN_A_LINE: usize = 20;

/// A sidecar's siblings come and go with every change of replicas, so only nodes are logged.
pub async fn follow_senders(snapshots: SharedSnapshots, are_nodes: bool) {
    let mut silent_before = BTreeSet::new();
    loop {
        sleep(PERIOD).await;
        let now = clock::now();
        snapshots.write().expire(now);
        if are_nodes {
            silent_before = log_changes(&snapshots.read(), &silent_before, now);
        }
    }
}

fn log_changes(snapshots: &SnapshotStore, silent_before: &BTreeSet<String>, now: Moment) -> BTreeSet<String> {
    let silent = snapshots.iter().filter(|(_, history)| history.silence(now) > SILENCE);
    let silent: BTreeSet<String> = silent.map(|(node, _)| node.into()).collect();
    if let Some(nodes) = listed(silent.difference(silent_before)) {
        warn!("no agent has reported from {nodes} for {SILENCE:?}; unless the node is gone, check its agent");
    }
    if let Some(nodes) = listed(silent_before.difference(&silent).filter(|node| snapshots.of(node).is_some())) {
        info!("an agent reports from {nodes} again");
    }
    silent
}

fn listed<'a>(mut nodes: impl Iterator<Item = &'a String>) -> Option<String> {
    let named: Vec<_> = nodes.by_ref().take(MAX_NAMES_IN_A_LINE).map(|node| printable(node, 253)).collect();
    match nodes.count() {
        _ if named.is_empty() => None,
        0 => Some(named.join(", ")),
        more => Some(format!("{} and {more} more nodes", named.join(", "))),
    }
}

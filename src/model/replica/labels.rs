//! What a pod's labels say of the group that it is in: a LeaderWorkerSet's, or one that Grove runs for Dynamo's operator.

use super::groups::{GROUP_LABEL, SET_LABEL, WORKER_LABEL};
use crate::model::pairs::Pairs;

const GROVE_SET_LABEL: &str = "grove.io/podcliquescalinggroup";
const GROVE_GROUP_LABEL: &str = "grove.io/podcliquescalinggroup-replica-index";

/// The name of its set, and its group's index in that set.
pub fn group(labels: &Pairs) -> Option<(&str, &str)> {
    let under_grove =
        || grove_role(labels).and_then(|_| labels.get(GROVE_SET_LABEL).zip(labels.get(GROVE_GROUP_LABEL)));
    labels.get(SET_LABEL).and_then(|set| Some((set, labels.get(GROUP_LABEL)?))).or_else(under_grove)
}

pub fn is_worker(labels: &Pairs) -> bool {
    labels.get(WORKER_LABEL).map_or_else(|| grove_role(labels) == Some("wkr"), |index| index != "0")
}

/// Grove knows no leaders. Dynamo's operator tells them from workers by how it ends their cliques' names.
fn grove_role(labels: &Pairs) -> Option<&str> {
    labels.get("grove.io/podclique")?.rsplit('-').next().filter(|role| ["ldr", "wkr"].contains(role))
}

//! The view from beside a workload.

use std::time::Duration;

use tokio::sync::watch;

use super::{NoAnswer, View};
use crate::core::{
    gpu::history::Reports,
    index::Ask,
    object::ObjectName,
    observation::{Observation, Replicas, Setting},
    siblings::{Family, Listing},
    time::Moment,
};

/// An older list of siblings may miss pods that now carry a share of the load.
const LISTING_LIFE: Duration = Duration::from_secs(30);

pub struct SidecarView {
    pub id: String,
    /// `NAME` or `NAMESPACE/NAME`.
    pub scaled_object: Option<String>,
    /// `None` for a sidecar that is alone.
    pub peers: Option<watch::Receiver<Listing>>,
}

impl View for SidecarView {
    fn observe(&self, ask: &Ask<'_>, reports: &Reports, now: Moment) -> Result<Observation, NoAnswer> {
        if let Some(own) = self.scaled_object.as_ref().filter(|own| !names(own, ask.object)) {
            return Err(NoAnswer::OtherWorkload(own.clone()));
        }
        if ask.trigger.container.is_some() {
            return Err(NoAnswer::NotForSidecar("container"));
        }
        if ask.trigger.pod_selector.is_some() {
            return Err(NoAnswer::NotForSidecar("podSelector"));
        }

        let nobody = Listing::default();
        let listing = self.peers.as_ref().map(watch::Receiver::borrow);
        if let Some(listing) = listing.as_ref().filter(|l| l.resolved.is_none_or(|at| now.since(at) > LISTING_LIFE)) {
            let cause = listing.trouble.as_deref().unwrap_or("--peers has not been looked up yet");
            return Err(NoAnswer::Blind(format!("the sidecar does not know its siblings: {cause}")));
        }
        let listing = listing.as_deref().unwrap_or(&nobody);
        // Under --scaled-object only true siblings get in, so one counts even before DNS lists it.
        let vouched = |id: &str| self.scaled_object.is_some() || listing.met.contains_key(id);
        let family = Family { own_id: &self.id, links: &listing.links, vouched: &vouched, reports };
        Ok(Observation {
            now,
            replicas: if self.peers.is_some() { Replicas::Siblings } else { Replicas::Alone },
            // It cannot read the ScaledObject, so it has to reckon with other triggers there.
            setting: Setting { other_triggers: self.peers.is_some(), ..Setting::default() },
            pods: family.series(ask.trigger, ask.metric, now),
        })
    }
}

fn names(flag: &str, object: &ObjectName) -> bool {
    flag.split_once('/').map_or(flag == object.name, |(namespace, name)| *object == ObjectName::new(namespace, name))
}

//! The view from beside a workload.

use std::time::Duration;

use tokio::sync::watch;

use super::{ScalerError, SharedSnapshots, View};
use crate::{
    core::{
        observation::{HpaSettings, Observation, Replicas},
        scaled_object::ObjectName,
        time::Moment,
        trigger::{Metadata, Signal, Source, Trigger},
    },
    workloads::{
        kubernetes::index::TriggerRequest,
        siblings::{Family, PeerList},
    },
};

/// An older list of siblings may miss pods that now carry a share of the load.
const LISTING_LIFE: Duration = Duration::from_secs(30);

pub struct SidecarView {
    pub id: String,
    pub snapshots: SharedSnapshots,
    /// It has a `--metrics-url`.
    pub scrapes: bool,
    /// `NAME` or `NAMESPACE/NAME`.
    pub scaled_object: Option<String>,
    /// `None` for a sidecar that is alone.
    pub peers: Option<watch::Receiver<PeerList>>,
}

impl View for SidecarView {
    fn snapshots(&self) -> &SharedSnapshots {
        &self.snapshots
    }

    fn requests(&self) -> Vec<TriggerRequest> {
        let own = self.scaled_object.as_deref().map(|flag| flag.split_once('/').unwrap_or(("", flag)));
        let trigger = Trigger::parse_for(&Metadata::new(), Source::Nvml).ok();
        let request = |((namespace, name), trigger)| TriggerRequest {
            object: ObjectName::new(namespace, name),
            metadata: Metadata::new(),
            trigger,
        };
        own.zip(trigger).map(request).into_iter().collect()
    }

    fn answers_any_name(&self) -> bool {
        self.scaled_object.is_none()
    }

    fn observe(&self, ask: &TriggerRequest, now: Moment) -> Result<Observation, ScalerError> {
        if let Some(own) = self.scaled_object.as_ref().filter(|own| !names(own, &ask.object)) {
            return Err(ScalerError::OtherWorkload(own.clone()));
        }
        let trigger = &ask.trigger;
        let beyond = [
            (trigger.container.is_some(), "container"),
            (trigger.pod_selector.is_some(), "podSelector"),
            (trigger.location != Default::default(), "port or path"),
            (matches!(trigger.signal, Signal::Series(_)), "series"),
            (trigger.source == Source::Prometheus || trigger.can_wake(), "anything from Prometheus"),
        ];
        if let Some((_, what)) = beyond.into_iter().find(|(asked, _)| *asked) {
            return Err(ScalerError::NotForSidecar(what));
        }
        if trigger.source == Source::Pods && !self.scrapes {
            return Err(ScalerError::NotSetUp(
                "for engine metrics, give the sidecar its server's page with --metrics-url".into(),
            ));
        }

        let nobody = PeerList::default();
        let peer_list = self.peers.as_ref().map(watch::Receiver::borrow);
        if let Some(peer_list) = peer_list.as_ref().filter(|l| l.resolved.is_none_or(|at| now.since(at) > LISTING_LIFE))
        {
            let cause = peer_list.problem.as_deref().unwrap_or("--peers has not been looked up yet");
            return Err(ScalerError::CacheStale(format!("the sidecar does not know its siblings: {cause}")));
        }
        let peer_list = peer_list.as_deref().unwrap_or(&nobody);
        // Under --scaled-object only true siblings get in, so one counts even before DNS lists it.
        let vouched = |id: &str| self.scaled_object.is_some() || peer_list.met.contains_key(id);
        let family =
            Family { own_id: &self.id, links: &peer_list.links, vouched: &vouched, snapshots: &self.snapshots.read() };
        Ok(Observation {
            now,
            replicas: if self.peers.is_some() { Replicas::Siblings } else { Replicas::Alone },
            // It cannot read the ScaledObject, so it has to reckon with other triggers there.
            hpa_settings: HpaSettings { other_triggers: self.peers.is_some(), ..HpaSettings::default() },
            pods: family.series(trigger, now),
            demand: None,
        })
    }
}

fn names(flag: &str, object: &ObjectName) -> bool {
    flag.split_once('/').map_or(flag == object.name, |(namespace, name)| *object == ObjectName::new(namespace, name))
}

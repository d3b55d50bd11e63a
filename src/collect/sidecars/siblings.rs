//! A sidecar's view of its workload: the addresses that `--peers` lists, and what each of them reports.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    agent::discovery::PeerList,
    collect::agents::store::{SenderHistory, SharedSnapshots},
    model::{
        error::ScalerError,
        gpu::snapshot::PodState,
        observation::{HpaSettings, Replicas},
        pod::{Phase, Pod, PodOrigin},
        scaled_object::ObjectName,
        time::{FRESH, Moment, Spans},
        trigger::{KeyReader, Trigger, TriggerRequest},
        workload::{Workload, Workloads},
    },
};

/// An older list of siblings may miss pods that now carry a share of the load.
const PEER_LIST_LIFETIME: Duration = Duration::from_secs(30);

pub struct Siblings {
    pub own_id: String,
    pub snapshots: SharedSnapshots,
    /// `NAME` or `NAMESPACE/NAME`.
    pub scaled_object: Option<String>,
    /// `None` for a sidecar that is alone.
    pub peers: Option<tokio::sync::watch::Receiver<PeerList>>,
}

impl Siblings {
    /// The namespace is empty where `--scaled-object` leaves it out.
    fn own_object(&self) -> Option<ObjectName> {
        let flag = self.scaled_object.as_deref()?;
        let (namespace, name) = flag.split_once('/').unwrap_or(("", flag));
        Some(ObjectName::new(namespace, name))
    }

    fn pods(&self, peers: &PeerList, from: Moment, now: Moment) -> Vec<Arc<Pod>> {
        let mut pods = Vec::new();
        // By sidecar id: its name, and what to say if it is silent.
        let mut listed: BTreeMap<&str, (String, Option<Arc<str>>)> = BTreeMap::new();
        for (address, link) in peers.links.iter().filter(|(_, link)| !link.foreign) {
            let name = format!("sibling {address}");
            let problem = Some(link.problem.as_deref().unwrap_or("it has not reported in the last 5s").into());
            match link.peer.as_deref() {
                Some(id) => _ = listed.insert(id, (name, problem)),
                None => pods.push(unreached_pod(&name, problem, now)),
            }
        }
        listed.insert(&self.own_id, ("this pod".into(), None));

        let snapshots = self.snapshots.read();
        // Under --scaled-object only true siblings get in, so one counts even before DNS lists it.
        let is_sibling = |id: &&str| self.scaled_object.is_some() || peers.met.contains_key(*id);
        let senders = snapshots.iter().map(|(id, _)| id).filter(is_sibling);
        let members: BTreeSet<&str> = senders.chain(listed.keys().copied()).collect();
        let no_history = SenderHistory::default();
        for id in members {
            let (history, entry) = (snapshots.of(id).unwrap_or(&no_history), listed.remove(id));
            let is_present = !history.has_left() && (entry.is_some() || history.fresh(now).is_some());
            let (name, problem) = entry.unwrap_or_else(|| ("a sibling that --peers does not list".into(), None));
            pods.push(Pod {
                id: id.into(),
                name: name.into(),
                phase: if is_present { Phase::Live } else { Phase::Gone },
                ready: reported_readiness(history, is_present, from, now),
                origin: PodOrigin::Sidecar { problem },
                ..Pod::default()
            });
        }
        pods.into_iter().map(Arc::new).collect()
    }
}

impl Workloads for Siblings {
    fn check(&self, object: &ObjectName, _: &Trigger, _: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        let is_own = |own: ObjectName| {
            own.name == object.name && (own.namespace.is_empty() || own.namespace == object.namespace)
        };
        match self.own_object().is_none_or(is_own) {
            true => Ok(()),
            false => Err(ScalerError::OtherWorkload(self.scaled_object.clone().unwrap_or_default())),
        }
    }

    fn resolve(&self, _: &TriggerRequest, _: &Trigger, from: Moment, now: Moment) -> Result<Workload, ScalerError> {
        let Some(peers) = &self.peers else { return Ok(Workload::alone(self.pods(&PeerList::default(), from, now))) };
        let peers = peers.borrow();
        if peers.resolved.is_none_or(|at| now.since(at) > PEER_LIST_LIFETIME) {
            let cause = peers.problem.as_deref().unwrap_or("--peers has not been looked up yet");
            return Err(ScalerError::CacheStale(format!("the sidecar does not know its siblings: {cause}")));
        }
        Ok(Workload {
            replicas: Replicas::Siblings,
            // It cannot read the ScaledObject, so it has to reckon with other triggers there.
            hpa_settings: HpaSettings::default(),
            ..Workload::alone(self.pods(&peers, from, now))
        })
    }

    fn default_request(&self, wanted: &ObjectName) -> Option<TriggerRequest> {
        let any_name =
            || ObjectName::new(&wanted.namespace, if wanted.name.is_empty() { "this-workload" } else { &wanted.name });
        Some(TriggerRequest { object: self.own_object().unwrap_or_else(any_name), metadata: Arc::default() })
    }
}

fn reported_readiness(history: &SenderHistory, is_present: bool, from: Moment, now: Moment) -> Spans {
    let (mut ready, mut last_heard) = (Spans::default(), None);
    for (at, packed) in history.since(from) {
        ready.set(packed.shape.pod == Some(PodState::Ready), *at);
        last_heard = Some(*at);
    }
    if history.fresh(now).is_none() {
        // One that is listed but quiet may be serving. One that is neither has gone.
        ready.set(is_present, last_heard.map_or(now, |at| now.min(at + FRESH)));
    }
    ready
}

/// An address that has never answered may be a pod that is serving.
fn unreached_pod(name: &str, problem: Option<Arc<str>>, now: Moment) -> Pod {
    let mut ready = Spans::default();
    ready.set(true, now);
    Pod { id: name.into(), name: name.into(), ready, origin: PodOrigin::Sidecar { problem }, ..Pod::default() }
}

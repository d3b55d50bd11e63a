//! A sidecar's view of its workload: the addresses that `--peers` lists, and what each of them reports.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
};

use crate::{
    core::{
        metric::GpuMetric,
        observation::{NoSampleReason, ObservedPod, Phase, PodReadings},
        time::{FRESH, Moment, STEP, Spans},
        trigger::{Signal, Trigger},
        units::Milli,
        window,
    },
    engines::{page::Page, timeline},
    gpu::{
        share::combine,
        snapshot::{PodState, Snapshot},
        subscription::GpuSubscription,
    },
    sources::agents::store::{SenderHistory, SnapshotStore},
};

/// What connecting to a listed address has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerLink {
    /// The id of the last sidecar that answered there.
    pub peer: Option<String>,
    /// Why it is not connected.
    pub problem: Option<String>,
    /// It belongs to another workload.
    pub foreign: bool,
}

pub type PeerLinks = BTreeMap<SocketAddr, PeerLink>;

/// The addresses that readings are sent to.
#[derive(Clone, Debug, Default)]
pub struct PeerList {
    pub links: PeerLinks,
    /// When every name last resolved.
    pub resolved: Option<Moment>,
    pub problem: Option<String>,
    /// When each sidecar was last known at a listed address. Its past load counts after it has left the list.
    pub met: HashMap<String, Moment>,
}

pub struct Family<'a> {
    pub own_id: &'a str,
    pub links: &'a PeerLinks,
    /// Whether a sender that no address stands for now belongs to the workload all the same.
    pub vouched: &'a dyn Fn(&str) -> bool,
    pub snapshots: &'a SnapshotStore,
}

impl Family<'_> {
    pub fn series(&self, trigger: &Trigger, now: Moment) -> Vec<ObservedPod> {
        let mut listed: BTreeMap<&str, (String, Option<&PeerLink>)> = BTreeMap::new();
        let mut pods = Vec::new();
        for (address, link) in self.links.iter().filter(|(_, link)| !link.foreign) {
            let name = format!("sibling {address}");
            match link.peer.as_deref() {
                Some(id) => drop(listed.insert(id, (name, Some(link)))),
                None => pods.push(unreached(name, link, now)),
            }
        }
        listed.insert(self.own_id, ("this pod".into(), None));

        let senders = self.snapshots.iter().map(|(id, _)| id).filter(|id| (self.vouched)(id));
        let members: BTreeSet<&str> = senders.chain(listed.keys().copied()).collect();
        let sharers = self.sharers(&members, now);
        let no_history = SenderHistory::default();
        for id in members {
            let history = self.snapshots.of(id).unwrap_or(&no_history);
            let entry = listed.remove(id);
            let present = !history.has_left() && (entry.is_some() || history.fresh(now).is_some());
            let (name, link) = entry.unwrap_or_else(|| ("a sibling that --peers does not list".into(), None));

            let recent =
                history.since(window::horizon(now, trigger.history())).map(|(at, packed)| (*at, packed.to_snapshot()));
            let recent: Vec<_> = recent.collect();
            if let Signal::Gpu(metric) = trigger.signal {
                history.subscriptions.add(GpuSubscription::of(metric, trigger.history()), now);
            }
            let mut ready = Spans::default();
            recent.iter().for_each(|(at, snapshot)| ready.set(snapshot.pod == Some(PodState::Ready), *at));
            if history.fresh(now).is_none() {
                // One that is listed but quiet may be serving. One that is neither has gone.
                ready.set(present, recent.last().map_or(now, |(at, _)| *at + FRESH).min(now));
            }
            let phase = if present { Phase::Live } else { Phase::Gone };
            let readings = match trigger.signal {
                Signal::Gpu(metric) => {
                    let samples = recent.iter().map(|(at, seen)| (*at, own_gpus(seen, metric, trigger, &sharers)));
                    PodReadings { samples: samples.collect(), ..PodReadings::default() }
                }
                Signal::Engine(metric) => timeline::track(&pages(&recent), metric, trigger, now),
                _ => PodReadings::default(),
            };
            let readings = PodReadings { silence_reason: link.map_or(NoSampleReason::Pending, silence), ..readings };
            pods.push(ObservedPod { name, uid: "".into(), node: id.into(), phase, ready, start_up: None, readings });
        }
        pods
    }

    /// How many Ready siblings report each GPU, so that none is counted twice.
    fn sharers(&self, members: &BTreeSet<&str>, now: Moment) -> HashMap<&str, usize> {
        let fresh = members.iter().filter_map(|id| Some(&*self.snapshots.of(id)?.fresh(now)?.shape));
        let ready = fresh.filter(|snapshot| snapshot.pod == Some(PodState::Ready));
        let mut counts = HashMap::new();
        for device in ready.flat_map(|snapshot| snapshot.devices().unwrap_or_default()) {
            *counts.entry(&*device.id).or_default() += 1;
        }
        counts
    }
}

fn own_gpus(
    snapshot: &Snapshot,
    metric: GpuMetric,
    trigger: &Trigger,
    sharers: &HashMap<&str, usize>,
) -> Result<Milli, NoSampleReason> {
    let parts = snapshot.devices()?.iter().map(|gpu| gpu.read_part(metric, *sharers.get(&*gpu.id).unwrap_or(&1)));
    combine(parts, trigger.aggregation)?.ok_or(NoSampleReason::NoGpu)
}

/// Snapshots and scrapes keep different time, so one page can come twice.
fn pages(snapshots: &[(Moment, Snapshot)]) -> Vec<(Moment, &Page)> {
    let dated =
        snapshots.iter().filter_map(|(at, snapshot)| snapshot.page.as_deref().map(|(age, page)| (*at - *age, page)));
    let mut pages: Vec<_> = dated.collect();
    pages.dedup_by(|later, earlier| later.0.since(earlier.0) < STEP / 4);
    pages
}

fn unreached(name: String, link: &PeerLink, now: Moment) -> ObservedPod {
    let mut ready = Spans::default();
    ready.set(true, now);
    ObservedPod {
        name,
        uid: "".into(),
        node: "".into(),
        phase: Phase::Live,
        ready,
        start_up: None,
        readings: PodReadings { silence_reason: silence(link), ..PodReadings::default() },
    }
}

fn silence(link: &PeerLink) -> NoSampleReason {
    NoSampleReason::Fault(link.problem.as_deref().unwrap_or("it has not reported in the last 5s").into())
}

//! Finds the receivers through DNS, and keeps an uplink to each.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::join_all;
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use tonic::Code;

use super::uplink::Uplink;
use crate::{
    model::{
        text::printable,
        time::{HISTORY, Moment},
    },
    net::address::Address,
    runtime::{clock, error_log::ErrorLog, supervisor},
};

const LOOK_UP: Duration = Duration::from_secs(3);
const MAX_RETRY: Duration = Duration::from_secs(2);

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

pub fn start(names: Vec<Address>, uplink: Uplink) -> watch::Receiver<PeerList> {
    let (peer_list, receiver) = watch::channel(PeerList::default());
    supervisor::spawn_essential("finds the receivers", discover(names, Arc::new(uplink), peer_list));
    receiver
}

async fn discover(names: Vec<Address>, uplink: Arc<Uplink>, peer_list: watch::Sender<PeerList>) {
    let mut error_log = ErrorLog::about("finding where to send readings");
    // A name that fails to resolve keeps its last addresses.
    let mut found = vec![BTreeSet::new(); names.len()];
    let mut tasks: HashMap<SocketAddr, JoinHandle<()>> = HashMap::new();
    loop {
        let mut problem = None;
        for (addresses, outcome) in found.iter_mut().zip(join_all(names.iter().map(Address::resolve)).await) {
            match outcome {
                Ok(resolved) => *addresses = resolved,
                Err(error) => problem = Some(error),
            }
        }
        error_log.note(problem.as_deref());
        let addresses: BTreeSet<SocketAddr> = found.iter().flatten().copied().collect();
        peer_list.send_modify(|peer_list| update(peer_list, &addresses, problem));

        tasks.retain(|_, task| !task.is_finished());
        for address in addresses {
            tasks.entry(address).or_insert_with(|| {
                let (uplink, peer_list) = (uplink.clone(), peer_list.clone());
                supervisor::spawn_restarting("sends readings", move || {
                    keep_up(address, uplink.clone(), peer_list.clone())
                })
            });
        }
        sleep(if tasks.is_empty() { LOOK_UP / 3 } else { LOOK_UP }).await;
    }
}

fn update(peer_list: &mut PeerList, addresses: &BTreeSet<SocketAddr>, problem: Option<String>) {
    let now = clock::now();
    peer_list.met.extend(peer_list.links.values().filter_map(|link| Some((link.peer.clone()?, now))));
    peer_list.met.retain(|_, at| now.since(*at) <= HISTORY);
    peer_list.links.retain(|address, _| addresses.contains(address));
    for address in addresses {
        peer_list.links.entry(*address).or_default();
    }
    peer_list.resolved = if problem.is_none() { Some(now) } else { peer_list.resolved };
    peer_list.problem = problem;
}

/// A stream outlives its DNS record: a replica that is draining still needs readings.
async fn keep_up(address: SocketAddr, uplink: Arc<Uplink>, peer_list: watch::Sender<PeerList>) {
    let note = |change: &dyn Fn(&mut PeerLink)| {
        peer_list.send_modify(|all| all.links.get_mut(&address).into_iter().for_each(change))
    };
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(MAX_RETRY).with_jitter();
    let mut delays = backoff.without_max_times().build();
    let mut error_log = ErrorLog::about(format!("sending readings to {address}"));
    while peer_list.borrow().links.contains_key(&address) {
        let began = clock::now();
        let welcomed = |peer: String| {
            error_log.note(None);
            note(&|link| *link = PeerLink { peer: Some(peer.clone()), problem: None, foreign: false });
        };
        if let Err(status) = uplink.stream_to(address, welcomed).await {
            let problem = printable(status.message(), 300);
            error_log.note(Some(&problem));
            note(&|link| {
                link.problem = Some(format!("cannot exchange readings with it: {problem}"));
                link.foreign = status.code() == Code::FailedPrecondition;
            });
        }
        if clock::now().since(began) > MAX_RETRY {
            delays = backoff.without_max_times().build();
        }
        sleep(delays.next().unwrap_or(MAX_RETRY)).await;
    }
}

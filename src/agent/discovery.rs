//! Finds the receivers through DNS, and keeps an uplink to each.

use std::{
    collections::{BTreeSet, HashMap},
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
    core::{
        siblings::{Link, Listing},
        text::printable,
        time::HISTORY,
    },
    net::{address::Address, clock, trouble::Trouble},
};

const LOOK_UP: Duration = Duration::from_secs(3);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub fn start(names: Vec<Address>, uplink: Uplink) -> watch::Receiver<Listing> {
    let (listing, receiver) = watch::channel(Listing::default());
    tokio::spawn(discover(names, Arc::new(uplink), listing));
    receiver
}

async fn discover(names: Vec<Address>, uplink: Arc<Uplink>, listing: watch::Sender<Listing>) {
    let mut trouble = Trouble::about("finding where to send readings");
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
        trouble.note(problem.as_deref());
        let addresses: BTreeSet<SocketAddr> = found.iter().flatten().copied().collect();
        listing.send_modify(|listing| update(listing, &addresses, problem));

        tasks.retain(|_, task| !task.is_finished());
        for address in addresses {
            tasks.entry(address).or_insert_with(|| tokio::spawn(keep_up(address, uplink.clone(), listing.clone())));
        }
        sleep(if tasks.is_empty() { LOOK_UP / 3 } else { LOOK_UP }).await;
    }
}

fn update(listing: &mut Listing, addresses: &BTreeSet<SocketAddr>, problem: Option<String>) {
    let now = clock::now();
    listing.met.extend(listing.links.values().filter_map(|link| Some((link.peer.clone()?, now))));
    listing.met.retain(|_, at| now.since(*at) <= HISTORY);
    listing.links.retain(|address, _| addresses.contains(address));
    for address in addresses {
        listing.links.entry(*address).or_default();
    }
    listing.resolved = if problem.is_none() { Some(now) } else { listing.resolved };
    listing.trouble = problem;
}

/// A stream outlives its DNS record: a replica that is draining still needs readings.
async fn keep_up(address: SocketAddr, uplink: Arc<Uplink>, listing: watch::Sender<Listing>) {
    let note = |change: &dyn Fn(&mut Link)| {
        listing.send_modify(|all| all.links.get_mut(&address).into_iter().for_each(change))
    };
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(LONGEST_RETRY)
        .with_jitter();
    let mut delays = backoff.without_max_times().build();
    let mut trouble = Trouble::about(format!("sending readings to {address}"));
    while listing.borrow().links.contains_key(&address) {
        let began = clock::now();
        let welcomed = |peer: String| {
            trouble.note(None);
            note(&|link| *link = Link { peer: Some(peer.clone()), trouble: None, foreign: false });
        };
        if let Err(status) = uplink.stream_to(address, welcomed).await {
            let problem = printable(status.message(), 300);
            trouble.note(Some(&problem));
            note(&|link| {
                link.trouble = Some(format!("cannot exchange readings with it: {problem}"));
                link.foreign = status.code() == Code::FailedPrecondition;
            });
        }
        if clock::now().since(began) > LONGEST_RETRY {
            delays = backoff.without_max_times().build();
        }
        sleep(delays.next().unwrap_or(LONGEST_RETRY)).await;
    }
}

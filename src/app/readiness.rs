//! Readiness that serves roll-outs.
//!
//! A cold replica that is hidden while no other can answer makes KEDA lose the metric. So a replica is unready
//! only while it is cold and a warm one is there, and once ready it stays ready until it shuts down.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    kube::cluster::Cluster,
    model::{error::ScalerError, observation::ObservedPod},
    net::{address::Address, http::Prober},
    runtime::{clock, supervisor},
    scaler::{Scaler, Subscription},
};

pub const WARM_PATH: &str = "/readyz/warm";
const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// A network policy often lets a new pod through a moment late. Waiting longer could hide the only replica.
const UNREACHABLE_PEER_GRACE: Duration = Duration::from_secs(4);
const LOOKUP_TIME: Duration = Duration::from_secs(1);

type Check = watch::Receiver<Result<(), String>>;

pub struct Readiness {
    /// It has had all the data that it needs, or has given up waiting.
    pub warm: Check,
    pub ready: Check,
}

impl Readiness {
    pub fn start(
        scaler: Arc<Scaler>,
        cluster: Option<Arc<Cluster>>,
        peers: Vec<Address>,
        warm_up_timeout: Duration,
    ) -> anyhow::Result<Self> {
        let (set_warm, warm) = watch::channel(Err("starting".into()));
        supervisor::spawn_essential("waits until the scaler is warm", async move {
            let began = Instant::now();
            // This task is essential, so a bug that one tenant's trigger sets off must not end it.
            let mut waiting_for = None;
            let mut check = |cluster| {
                let checking = std::panic::AssertUnwindSafe(|| what_is_missing(&scaler, cluster, &mut waiting_for));
                std::panic::catch_unwind(checking).unwrap_or_else(|_| Some("a check has panicked".into()))
            };
            while let Some(missing) = cluster.as_deref().and_then(&mut check) {
                if began.elapsed() >= warm_up_timeout {
                    warn!("no longer waiting to be warm: {missing}");
                    break;
                }
                set_warm.send_modify(|state| *state = Err(missing));
                sleep(CHECK_PERIOD).await;
            }
            info!("warm");
            set_warm.send_modify(|state| *state = Ok(()));
        });

        let (set_ready, ready) =
            watch::channel(if peers.is_empty() { Ok(()) } else { Err("looking for a warm replica".into()) });
        let (prober, own) = (Prober::new()?, warm.clone());
        supervisor::spawn_essential("decides on readiness", async move {
            let coldness = move || own.borrow().clone();
            let mut last_sure = Instant::now();
            while let Err(missing) = coldness() {
                match any_is_warm(&prober, &peers).await {
                    Some(true) => last_sure = Instant::now(),
                    None if last_sure.elapsed() < UNREACHABLE_PEER_GRACE => {}
                    _ => break,
                }
                set_ready.send_modify(|state| *state = Err(format!("a warm replica serves meanwhile; {missing}")));
                sleep(CHECK_PERIOD).await;
            }
            set_ready.send_modify(|state| *state = Ok(()));
        });
        Ok(Self { warm, ready })
    }
}

/// The first thing that keeps this replica from answering for some trigger that is ours.
///
/// `waiting_for` is the subscription that was cold last time. While it still is, as when its node has no agent, there is
/// no need to go through a whole fleet again.
fn what_is_missing(scaler: &Scaler, cluster: &Cluster, waiting_for: &mut Option<Arc<Subscription>>) -> Option<String> {
    if let Err(problem) = cluster.check_watches(clock::now()) {
        return Some(problem);
    }
    // A pod whose node reports a fault is as silent for the other replicas, so it is not waited for.
    let is_unheard = |pod: &ObservedPod| pod.ready.holds() && pod.readings.samples.is_empty();
    let is_cold = |subscription: &Arc<Subscription>| match scaler.observe(subscription, subscription.trigger.history())
    {
        Ok(observation) => observation.staleness.is_some() || observation.pods.iter().any(is_unheard),
        Err(reason) => matches!(reason, ScalerError::CacheStale(_)),
    };
    let is_awaited =
        |subscription: &Arc<Subscription>| subscription.is_declared_for_this_scaler() && is_cold(subscription);
    if !waiting_for.as_ref().is_some_and(is_awaited) {
        // The subscription loop may not have run since the ScaledObjects arrived.
        scaler.follow_declarations(clock::now());
        *waiting_for = scaler.subscriptions().into_iter().find(is_awaited);
    }
    // The page is no place for tenants' names.
    waiting_for.is_some().then(|| "some workloads' readings have not arrived".into())
}

/// `None` when none says so, but some did not answer in time. This replica is among them, and says no.
async fn any_is_warm(prober: &Prober, peers: &[Address]) -> Option<bool> {
    let lookups = join_all(peers.iter().map(|name| timeout(LOOKUP_TIME, name.resolve()))).await;
    let urls: Vec<_> =
        lookups.iter().flatten().flatten().flatten().map(|at| format!("http://{at}{WARM_PATH}")).collect();
    let answers = join_all(urls.iter().map(|url| prober.passes(url))).await;
    let warm = answers.iter().any(|answer| matches!(answer, Ok(true)));
    (warm || lookups.iter().all(Result::is_ok) && answers.iter().all(Result::is_ok)).then_some(warm)
}

//! Restores a metric that KEDA left out of an HPA because we were unreachable during a reconcile.
//!
//! KEDA reconciles on no timer, but it does when an HPA's annotations change. A reconcile while KEDA cannot reach
//! us is what causes the loss, so this acts only on objects that KEDA has just asked about. Only the replica
//! that was asked knows of those, so it takes the Lease to act.

pub mod schedule;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;
use tracing::{info, warn};

use self::schedule::Loss;
use crate::{
    kube::{
        api::{
            client::Api,
            event::{Event, SCALED_OBJECT},
            failure::Failure,
        },
        cluster::{
            Cluster, ClusterState,
            kinds::{Hpas, ScaledObjects},
        },
        lease::Lease,
    },
    model::{
        scaled_object::{ObjectName, TriggerKey},
        time::Moment,
        trigger::Metadata,
    },
    runtime::{
        clock,
        clock::{Clock, SystemClock},
        counters::COUNTERS,
        supervisor,
    },
};

const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// How long a call shows that KEDA can reach us.
const CALL_VALIDITY: Duration = Duration::from_secs(15);
const MAX_CALLS: usize = 20_000;
const MAX_CONCURRENT_PATCHES: usize = 8;

pub struct Healer {
    cluster: Arc<Cluster>,
    lease: Option<Arc<Lease>>,
    /// KEDA's last call for each trigger. The first may come before the objects are known.
    calls: Mutex<HashMap<TriggerKey, Call>>,
}

#[derive(Clone, Copy)]
struct Call {
    at: Moment,
    /// Whether this scaler accepts the trigger.
    is_valid: bool,
}

struct Nudge {
    object: ObjectName,
    uid: String,
    position: usize,
    hpa: String,
    hpa_version: String,
}

impl Healer {
    pub fn start(cluster: Arc<Cluster>, lease: Option<Arc<Lease>>) -> Arc<Self> {
        cluster.follow::<Hpas>();
        let healer = Arc::new(Self { cluster, lease, calls: Mutex::default() });
        let running = healer.clone();
        supervisor::spawn_restarting("heals HPAs", move || running.clone().run());
        healer
    }

    pub fn keda_called(&self, object: ObjectName, metadata: &Metadata, is_valid: bool) {
        let mut calls = self.calls.lock();
        if calls.len() < MAX_CALLS && object.name.len() + object.namespace.len() <= 253 + 63 {
            calls.insert(TriggerKey::new(object, metadata), Call { at: clock::now(), is_valid });
        }
    }

    async fn run(self: Arc<Self>) {
        // By the object's UID, so that one created anew under the same name starts afresh.
        let mut losses = HashMap::new();
        loop {
            sleep(CHECK_PERIOD).await;
            self.cluster.until_answering().await;
            let due = self.due(&mut losses, clock::now());
            // A heal does not wait for a Lease that cannot be had, since its patch names the HPA's version.
            if let Some(lease) = self.lease.as_ref().filter(|_| !due.is_empty()) {
                lease.seize().await;
            }
            stream::iter(due).for_each_concurrent(MAX_CONCURRENT_PATCHES, |nudge| nudge.send(&self.cluster.api)).await;
        }
    }

    fn due(&self, losses: &mut HashMap<(ObjectName, String, usize), Loss>, now: Moment) -> Vec<Nudge> {
        let calls: Vec<_> = {
            let mut calls = self.calls.lock();
            calls.retain(|_, call| now.since(call.at) <= CALL_VALIDITY);
            calls.iter().map(|(trigger, call)| (trigger.object.clone(), trigger.clone(), call.is_valid)).collect()
        };
        let state = self.cluster.state.read();
        losses.retain(|(name, uid, position), _| {
            let object = state.index.object(name).filter(|object| object.uid == *uid);
            object.zip(state.index.hpa_of(name)).is_some_and(|(object, hpa)| hpa.lacks(object, *position, true))
        });

        let mut due = HashMap::new();
        for (name, trigger, is_valid) in calls.into_iter().filter(|(name, ..)| self.is_current(&state, name, now)) {
            let Some((object, hpa)) = state.index.object(&name).zip(state.index.hpa_of(&name)) else { continue };
            for position in
                object.positions_of(&trigger).filter(|at| !object.paused && hpa.lacks(object, *at, is_valid))
            {
                let loss = losses.entry((name.clone(), object.uid.clone(), position)).or_insert_with(|| Loss::new(now));
                if loss.take_turn(hpa.marked, now) {
                    let (uid, hpa_version) = (object.uid.clone(), hpa.version.clone());
                    due.insert(
                        name.clone(),
                        Nudge { object: name.clone(), uid, position, hpa: object.hpa.clone(), hpa_version },
                    );
                }
            }
        }
        due.into_values().collect()
    }

    fn is_current(&self, state: &ClusterState, name: &ObjectName, now: Moment) -> bool {
        let view = self.cluster.view(state, &name.namespace, now);
        view.is_some_and(|view| view.check_watch::<ScaledObjects>().is_ok() && view.check_watch::<Hpas>().is_ok())
    }
}

impl Nudge {
    async fn send(self, api: &Api) {
        let Self { object, uid, position, hpa, hpa_version } = self;
        let namespace = &object.namespace;
        let now = SystemTime::now();
        // Of two replicas that act at once, the version lets only one through.
        let mark = json!({"gpu-scaler/healed-at": humantime::format_rfc3339_millis(now).to_string()});
        let patch = json!({"metadata": {"resourceVersion": hpa_version, "annotations": mark}});
        match api
            .patch(&format!("/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers/{hpa}"), &patch)
            .await
        {
            Ok(()) => {}
            Err(Failure { code: Some(404 | 409), .. }) => return,
            Err(failure) => return warn!(%object, "cannot heal the HPA {hpa}: {failure}"),
        }

        let message = format!(
            "The HPA {hpa} lacked the metric of trigger {position}, as happens when KEDA reconciles while the scaler \
             is unreachable or refuses the trigger. Annotated the HPA, so that KEDA rebuilds it."
        );
        COUNTERS.heals.inc();
        info!(%object, "{message}");
        let time = SystemClock.wall_time();
        let (reason, time) = ("HealingHPA".into(), time.whole_second(time.now));
        let event = Event {
            object: &object,
            kind: SCALED_OBJECT,
            uid: &uid,
            name: None,
            is_warning: false,
            reason,
            message,
            time,
        };
        if let Err(failure) = event.record(api).await {
            warn!(%object, "cannot record an Event: {failure}");
        }
    }
}

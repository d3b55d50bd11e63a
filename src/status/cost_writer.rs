//! Writes the deletion costs that the tracker has planned. No answer waits for it: a guard reads the costs from the pods.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::tracker::StatusTracker;
use crate::{
    kube::{
        cluster::Cluster,
        deletion_cost,
        lease::{Lease, Role},
    },
    model::{fair_share::in_turns, scaled_object::ObjectName},
    policy::CostChange,
    runtime::{error_log::ErrorLog, supervisor},
    scaler::Subscription,
};

const PERIOD: Duration = Duration::from_secs(1);
const MAX_WRITES_IN_A_PASS: usize = 20;
/// A plan may be older than the last write, so the same write is not repeated for this long.
const REPEAT_PAUSE: Duration = Duration::from_secs(30);
/// For a namespace in which a write has failed.
const FAILURE_PAUSE: Duration = Duration::from_secs(15);
const SWEEP_PERIOD: Duration = Duration::from_secs(10);

pub struct CostWriter {
    tracker: Arc<StatusTracker>,
    cluster: Arc<Cluster>,
    lease: Option<Arc<Lease>>,
    /// By the pod's id.
    written: HashMap<Arc<str>, (Option<i32>, Instant)>,
    failed: HashMap<String, Instant>,
    error_log: ErrorLog,
}

impl CostWriter {
    pub fn start(tracker: Arc<StatusTracker>, cluster: Arc<Cluster>, lease: Option<Arc<Lease>>) {
        supervisor::spawn_restarting("writes deletion costs", move || {
            let (tracker, cluster, lease) = (tracker.clone(), cluster.clone(), lease.clone());
            let error_log = ErrorLog::about("writing pods' deletion costs");
            Self { tracker, cluster, lease, written: HashMap::new(), failed: HashMap::new(), error_log }.run()
        });
    }

    async fn run(mut self) {
        let mut swept = Instant::now();
        loop {
            sleep(PERIOD).await;
            self.cluster.until_answering().await;
            let role = self.lease.as_ref().map_or(Role::Unelected, |lease| lease.role());
            let mut changes = self.planned(role);
            if role != Role::Standby && swept.elapsed() >= SWEEP_PERIOD {
                swept = Instant::now();
                changes.extend(self.left_behind());
            }
            self.write(changes).await;
        }
    }

    /// An object's triggers may disagree about the least busy pod, so the first that reads pods decides.
    fn planned(&self, role: Role) -> Vec<(ObjectName, CostChange)> {
        let mut changes = Vec::new();
        for (object, triggers) in self.tracker.objects() {
            let reads_pods = |own: &Arc<Subscription>| own.trigger.signal.is_per_pod();
            let first = triggers.iter().find(|own| own.lock().subscription.as_ref().is_some_and(reads_pods));
            let Some(trigger) = first.or(triggers.first()).map(|own| own.lock()) else { continue };
            if trigger.is_written_as(role) {
                changes.extend(trigger.cost_changes.iter().map(|change| (object.clone(), change.clone())));
            }
        }
        changes
    }

    /// Our costs for a ScaledObject that is gone, is paused, or no longer has an external trigger.
    fn left_behind(&self) -> Vec<(ObjectName, CostChange)> {
        if self.cluster.check_watches(self.tracker.scaler.clock.now()).is_err() {
            return Vec::new();
        }
        let state = self.cluster.state.read();
        let left = state.index.all_pods().filter(|(_, pod)| pod.is_live()).filter_map(|(namespace, pod)| {
            let name = ObjectName::new(namespace, pod.deletion_cost()?.written_for.as_deref()?);
            let object = state.index.object(&name).filter(|object| !object.paused);
            let is_scaled = object.is_some_and(|object| object.triggers.iter().any(|own| own.is_external()));
            (!is_scaled).then(|| (name, CostChange { pod: pod.clone(), cost: None }))
        });
        left.collect()
    }

    async fn write(&mut self, mut changes: Vec<(ObjectName, CostChange)>) {
        self.written.retain(|_, (_, at)| at.elapsed() < REPEAT_PAUSE);
        self.failed.retain(|_, at| at.elapsed() < FAILURE_PAUSE);
        changes.retain(|(object, change)| {
            let is_repeated = self.written.get(&change.pod.id).is_some_and(|(cost, _)| *cost == change.cost);
            !is_repeated && !self.failed.contains_key(&object.namespace)
        });
        let in_turns = in_turns(changes, |(object, _)| object.namespace.clone());
        for (object, CostChange { pod, cost }) in in_turns.into_iter().take(MAX_WRITES_IN_A_PASS) {
            if self.failed.contains_key(&object.namespace) {
                continue;
            }
            match deletion_cost::write(&self.cluster.api, &object, &pod, cost).await {
                Ok(()) => {
                    self.written.insert(pod.id.clone(), (cost, Instant::now()));
                    self.error_log.note(None);
                }
                Err(failure) => {
                    self.failed.insert(object.namespace, Instant::now());
                    self.error_log.note(Some(&format!("{failure}. Until then, Kubernetes chooses which pod goes")));
                }
            }
        }
    }
}

//! Looks at every trigger every few seconds, and keeps what people are told of it: its conditions, its recent changes
//! and its GPU time. `/status`, `/metrics`, Events and reports all read this, so they agree. No call waits for it.

mod changes;
#[cfg(test)]
pub mod tests;
mod trigger;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::block_in_place, time::sleep};

pub use self::trigger::AssessedTrigger;
use crate::{
    collect::agents::store::SharedSnapshots,
    model::{
        error::ScalerError,
        scaled_object::{Fingerprint, ObjectName},
        time::Moment,
        trigger::TriggerRequest,
        workload::Place,
    },
    runtime::supervisor,
    scaler::{Scaler, Subscription},
    status::live::WorkloadStatus,
};

/// A round takes longer with more triggers, up to the HPA's own period.
const PERIOD_FOR_EACH_TRIGGER: Duration = Duration::from_millis(10);
const MIN_PERIOD: Duration = Duration::from_secs(2);
const MAX_PERIOD: Duration = Duration::from_secs(15);
/// A trigger's record outlasts the time between an edit and KEDA's next call.
const ABSENCE: Duration = Duration::from_secs(120);

pub type SharedTrigger = Arc<Mutex<AssessedTrigger>>;

/// A trigger keeps its record when it is edited, as long as it keeps its position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TriggerKey {
    Position(usize),
    Undeclared(Fingerprint),
}

pub struct Assessor {
    pub scaler: Arc<Scaler>,
    snapshots: SharedSnapshots,
    objects: Mutex<BTreeMap<ObjectName, BTreeMap<TriggerKey, SharedTrigger>>>,
}

/// A trigger that is to be assessed.
struct Subject {
    request: TriggerRequest,
    subscription: Result<Arc<Subscription>, Arc<ScalerError>>,
    /// When KEDA last asked this replica about it, if that was lately.
    asked: Option<Moment>,
}

impl Assessor {
    pub fn new(scaler: Arc<Scaler>, snapshots: SharedSnapshots) -> Self {
        Self { scaler, snapshots, objects: Mutex::default() }
    }

    pub fn start(self) -> Arc<Self> {
        let assessor = Arc::new(self);
        let running = assessor.clone();
        supervisor::spawn_restarting("assesses triggers", move || running.clone().keep_assessing());
        assessor
    }

    async fn keep_assessing(self: Arc<Self>) {
        loop {
            let count = block_in_place(|| self.assess_all());
            sleep((PERIOD_FOR_EACH_TRIGGER * count as u32).clamp(MIN_PERIOD, MAX_PERIOD)).await;
        }
    }

    /// One round. Returns the number of triggers.
    pub fn assess_all(&self) -> usize {
        let subjects = self.subjects();
        for ((object, key), subject) in &subjects {
            let position = if let TriggerKey::Position(position) = key { Some(*position) } else { None };
            let known = self.objects.lock().get(object).and_then(|triggers| triggers.get(key)).cloned();
            let trigger = known.clone().unwrap_or_else(|| Mutex::new(AssessedTrigger::new(position)).into());
            trigger.lock().assess(subject, &self.scaler, &self.snapshots);
            if known.is_none() {
                self.objects.lock().entry(object.clone()).or_default().insert(*key, trigger);
            }
        }
        let now = self.scaler.clock.now();
        self.objects.lock().retain(|object, triggers| {
            triggers.retain(|key, trigger| {
                let mut trigger = trigger.lock();
                trigger.is_asked &= subjects.contains_key(&(object.clone(), *key));
                now.since(trigger.assessed_at) <= ABSENCE
            });
            !triggers.is_empty()
        });
        subjects.len()
    }

    /// What KEDA asks this replica about, and what it may ask once another replica has gone.
    fn subjects(&self) -> BTreeMap<(ObjectName, TriggerKey), Subject> {
        let now = self.scaler.clock.now();
        let subscribed = self.scaler.subscriptions().into_iter().filter_map(|subscription| {
            let asked = subscription.last_asked(now);
            let is_ours = asked.is_some() || subscription.is_declared_for_this_scaler() && !subscription.is_provisional;
            is_ours.then(|| Subject { request: subscription.request.clone(), subscription: Ok(subscription), asked })
        });
        let refused = self.scaler.recent_refusals().into_iter().map(|(request, refusal)| Subject {
            request,
            subscription: Err(refusal.error),
            asked: Some(refusal.at),
        });
        let mut subjects: Vec<_> = subscribed.chain(refused).collect();
        // Of several forms of one trigger, the one that KEDA sent last wins.
        subjects.sort_by_key(|subject| subject.asked);
        let with_key = |subject: Subject| {
            let key = match self.scaler.place_of(&subject.request) {
                Place::Position(position) => TriggerKey::Position(position),
                Place::Unknown => TriggerKey::Undeclared(Fingerprint::of(&subject.request.metadata)),
                Place::Removed => return None,
            };
            Some(((subject.request.object.clone(), key), subject))
        };
        subjects.into_iter().filter_map(with_key).collect()
    }

    /// Each object with its triggers, in the order of their positions.
    pub fn objects(&self) -> Vec<(ObjectName, Vec<SharedTrigger>)> {
        let objects = self.objects.lock();
        objects.iter().map(|(object, triggers)| (object.clone(), triggers.values().cloned().collect())).collect()
    }

    /// Adds what one look at a trigger cannot tell.
    pub fn add_history(&self, status: &mut WorkloadStatus, with_changes: bool) {
        let object = ObjectName::new(&status.namespace, &status.name);
        let triggers = self.objects.lock().get(&object).cloned().unwrap_or_default();
        let fingerprint = Some(Fingerprint::of(&status.metadata));
        let Some(trigger) = triggers.values().map(|trigger| trigger.lock()).find(|own| own.fingerprint == fingerprint)
        else {
            return;
        };
        let time = self.scaler.clock.wall_time();
        status.conditions = trigger.tracker.conditions(time);
        status.gpu_usage = trigger.meter.add_to(trigger.stored_usage.as_ref(), time);
        status.activation.iter_mut().for_each(|activation| activation.has_matched |= trigger.has_query_matched);
        if with_changes {
            status.changes = trigger.changes.recent().cloned().collect();
        }
    }
}

/// The trigger whose pods stand for the object's. One with a `podSelector` knows the workers of a replica too.
pub fn metered(triggers: &[SharedTrigger]) -> Option<&SharedTrigger> {
    let has_pod_selector =
        |trigger: &&SharedTrigger| trigger.lock().subscription.as_ref().is_some_and(|own| own.has_pod_selector());
    triggers.iter().find(has_pod_selector).or(triggers.first())
}

//! Looks at every trigger every few seconds, and keeps its conditions, its recent changes and its GPU time. `/status`,
//! `/metrics`, Events and reports all read this, so they agree. No call waits for it.

mod listing;
#[cfg(test)]
mod removal_tests;
#[cfg(test)]
pub mod tests;
mod trigger;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::block_in_place, time::sleep};

pub use self::{
    listing::{Filter, Status},
    trigger::TrackedTrigger,
};
use super::inspection::Subject;
use crate::{
    collect::agents::store::SharedSnapshots,
    model::{
        scaled_object::{ObjectName, ScaledObject, TriggerKey},
        time::Moment,
        trigger::TriggerRequest,
    },
    runtime::supervisor,
    scaler::{Scaler, TimeSlices},
};

/// A round takes longer with more triggers, up to the HPA's own period.
const PERIOD_FOR_EACH_TRIGGER: Duration = Duration::from_millis(10);
const MIN_PERIOD: Duration = Duration::from_secs(2);
const MAX_PERIOD: Duration = Duration::from_secs(15);
/// For one namespace in one round. Its other triggers keep the status that they had.
const NAMESPACE_TIME: Duration = Duration::from_secs(2);
/// A trigger's record outlasts the time between an edit and KEDA's next call.
const ABSENCE: Duration = Duration::from_secs(120);

pub type SharedTrigger = Arc<Mutex<TrackedTrigger>>;

pub struct StatusTracker {
    pub scaler: Arc<Scaler>,
    snapshots: SharedSnapshots,
    /// The Service by which KEDA calls this install, if that is known.
    service: Option<ObjectName>,
    objects: Mutex<BTreeMap<ObjectName, Vec<SharedTrigger>>>,
}

impl StatusTracker {
    pub fn new(scaler: Arc<Scaler>, snapshots: SharedSnapshots) -> Self {
        Self { scaler, snapshots, service: None, objects: Mutex::default() }
    }

    pub fn for_service(self, service: Option<ObjectName>) -> Self {
        Self { service, ..self }
    }

    pub fn start(self) -> Arc<Self> {
        let tracker = Arc::new(self);
        let running = tracker.clone();
        supervisor::spawn_restarting("tracks the triggers' status", move || running.clone().keep_updating());
        tracker
    }

    async fn keep_updating(self: Arc<Self>) {
        loop {
            let count = block_in_place(|| self.update_all());
            sleep((PERIOD_FOR_EACH_TRIGGER * count as u32).clamp(MIN_PERIOD, MAX_PERIOD)).await;
        }
    }

    /// One round. Returns the number of triggers.
    pub fn update_all(&self) -> usize {
        let (mut subjects, began) = (self.subjects(), self.scaler.clock.now());
        let mut time = TimeSlices::new(&*self.scaler.clock, NAMESPACE_TIME);
        subjects.retain(|key, (subject, asked)| {
            time.run(&key.object.namespace, || self.update(key, subject, asked.is_some())) != Some(None)
        });
        let now = self.scaler.clock.now();
        self.objects.lock().retain(|_, triggers| {
            triggers.retain(|trigger| {
                let mut trigger = trigger.lock();
                if !subjects.contains_key(&trigger.key) {
                    (trigger.is_asked, trigger.is_sent_to_service) = (false, false);
                }
                if trigger.updated_at < began {
                    trigger.cost_changes.clear();
                }
                now.since(trigger.updated_at) <= ABSENCE
            });
            !triggers.is_empty()
        });
        subjects.len()
    }

    /// `None` for a trigger that its ScaledObject no longer has.
    fn update(&self, key: &TriggerKey, subject: &Subject, is_asked: bool) -> Option<()> {
        let object = self.scaler.workloads.scaled_object(&key.object);
        let position = match &object {
            Some(object) => Some(object.positions_of(key).next()?),
            None => None,
        };
        // A trigger keeps its record when it is edited, as long as it keeps its position.
        let is_its_record =
            |record: &TrackedTrigger| record.position == position && (position.is_some() || record.key == *key);
        let known = self.triggers_of(&key.object).into_iter().find(|record| is_its_record(&record.lock()));
        let record = known.clone().unwrap_or_else(|| Mutex::new(TrackedTrigger::new(position)).into());
        record.lock().update(subject, is_asked, &self.scaler, &self.snapshots);
        record.lock().is_sent_to_service = object.is_some_and(|object| self.is_sent_to_service(&object, key));
        if known.is_none() {
            let mut objects = self.objects.lock();
            let triggers = objects.entry(key.object.clone()).or_default();
            triggers.insert(triggers.partition_point(|other| other.lock().position <= position), record);
        }
        Some(())
    }

    /// What KEDA asks this replica about, with when it last did, and what it may ask once another replica has gone.
    fn subjects(&self) -> BTreeMap<TriggerKey, (Subject, Option<Moment>)> {
        let now = self.scaler.clock.now();
        let subscribed = self.scaler.subscriptions().into_iter().filter_map(|subscription| {
            let asked = subscription.last_asked(now);
            let is_ours = asked.is_some() || subscription.is_declared_for_this_scaler() && !subscription.is_provisional;
            is_ours.then(|| (Subject { request: subscription.request.clone(), subscription: Ok(subscription) }, asked))
        });
        let refusals = self.scaler.recent_refusals().into_iter();
        let refused = refusals.map(|(request, own)| (Subject { request, subscription: Err(own.error) }, Some(own.at)));
        let unasked = self.refused_declarations().into_iter().map(|subject| (subject, None));
        let mut subjects: Vec<_> = unasked.chain(subscribed).chain(refused).collect();
        // Of several forms of one trigger, the one that KEDA sent last wins.
        subjects.sort_by_key(|(_, asked)| *asked);
        subjects.into_iter().map(|subject| (TriggerKey::of(&subject.0.request), subject)).collect()
    }

    /// The triggers that KEDA sends to this install, and that it refuses.
    fn refused_declarations(&self) -> Vec<Subject> {
        let refused = |request: TriggerRequest| {
            let object = self.scaler.workloads.scaled_object(&request.object);
            object.filter(|object| self.is_sent_to_service(object, &TriggerKey::of(&request)))?;
            Some(Subject { subscription: Err(self.scaler.look_up(&request).err()?.into()), request })
        };
        let mut time = TimeSlices::new(&*self.scaler.clock, NAMESPACE_TIME);
        let declared = self.service.iter().flat_map(|_| self.scaler.workloads.declared());
        declared.filter_map(|own| time.run(&own.request.object.namespace.clone(), || refused(own.request))?).collect()
    }

    fn is_sent_to_service(&self, object: &ScaledObject, key: &TriggerKey) -> bool {
        let place = object.positions_of(key).next().zip(self.service.as_ref());
        place.is_some_and(|(position, service)| object.is_sent_to(position, service))
    }

    /// Each object with its triggers, in the order of their positions.
    pub fn objects(&self) -> Vec<(ObjectName, Vec<SharedTrigger>)> {
        self.objects.lock().clone().into_iter().collect()
    }

    fn triggers_of(&self, object: &ObjectName) -> Vec<SharedTrigger> {
        self.objects.lock().get(object).cloned().unwrap_or_default()
    }
}

/// The trigger whose pods stand for the object's. One with a `podSelector` knows the workers of a replica too.
pub fn metered(triggers: &[SharedTrigger]) -> Option<&SharedTrigger> {
    let has_pod_selector =
        |trigger: &&SharedTrigger| trigger.lock().subscription.as_ref().is_some_and(|own| own.has_pod_selector());
    triggers.iter().find(has_pod_selector).or(triggers.first())
}

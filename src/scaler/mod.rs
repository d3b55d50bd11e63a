//! The one pipeline: check a trigger, resolve its workload, read its pods, and decide.
//!
//! `serve`, `sidecar`, `demo` and `simulate` differ only in the `Workloads`, the sources and the clock that they give it.

mod admission;
mod corrections;
mod gate;
mod limits;
mod reconcile;
pub mod responses;
mod subscription;
mod table;
#[cfg(test)]
pub mod tests;
mod time_slices;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore};

use self::{admission::NamespaceRound, table::SubscriptionTable};
pub use self::{subscription::Subscription, time_slices::TimeSlices};
use crate::{
    collect::{SourceReadings, Sources, Unsupported},
    model::{
        error::{OverLimit, ScalerError},
        observation::{Observation, ObservedPod, PodReadings},
        push::{MIN_REFRESH, Sleep},
        replica::groups::Groups,
        scaled_object::TriggerKey,
        time::Moment,
        trigger::{Aggregation, InvalidTrigger, Metadata, ScaleToZero, Signal, Trigger, TriggerRequest},
        workload::{Workload, Workloads},
    },
    policy::{Decision, decide},
    runtime::clock::Clock,
    scaler::responses::Refusal,
};

pub struct Scaler {
    pub workloads: Arc<dyn Workloads>,
    sources: Sources,
    pub clock: Arc<dyn Clock>,
    pub started: Moment,
    subscriptions: RwLock<SubscriptionTable>,
    /// The declared triggers that KEDA has asked about lately, and that could not be subscribed to.
    refusals: Mutex<BTreeMap<TriggerKey, (TriggerRequest, Refusal)>>,
    /// Wakes the subscription loop early, for a call that is waiting.
    new_subscription: Notify,
    /// A call needs a permit to wait for its object. A caller can name any namespace, so these count for none.
    undeclared_calls: Semaphore,
    last_round: Mutex<BTreeMap<String, NamespaceRound>>,
}

impl Scaler {
    /// Nothing is collected until `reconcile` has been called, which `start` does once a second.
    pub fn new(workloads: Arc<dyn Workloads>, sources: Sources, clock: Arc<dyn Clock>) -> Self {
        Self {
            workloads,
            sources,
            started: clock.now(),
            clock,
            subscriptions: RwLock::default(),
            refusals: Mutex::default(),
            new_subscription: Notify::new(),
            undeclared_calls: Semaphore::new(limits::MAX_WAITING_CALLS),
            last_round: Mutex::default(),
        }
    }

    /// It depends on the metadata alone, so it can answer for the spec whatever else is down.
    pub fn parse(&self, metadata: &Metadata) -> Result<Trigger, InvalidTrigger> {
        Trigger::parse(metadata, &self.sources.catalog)
    }

    /// The same for metadata from a ScaledObject, in which a `…FromEnv` key has no value.
    pub fn parse_declared(&self, metadata: &Metadata) -> Result<Trigger, InvalidTrigger> {
        Trigger::declared(metadata, &self.sources.catalog)
    }

    /// The trigger's subscription, or one that is only for a look and collects nothing.
    pub fn look_up(&self, request: &TriggerRequest) -> Result<Arc<Subscription>, ScalerError> {
        let table = self.subscriptions.read();
        match table.get(request) {
            Some(subscription) => Ok(subscription.clone()),
            None if table.is_full(&request.object.namespace) => Err(OverLimit::NamespaceTriggers.into()),
            None => {
                drop(table);
                self.check(self.parse_declared(&request.metadata)?, request.clone()).map(Arc::new)
            }
        }
    }

    /// Keeps collecting for a trigger that a caller has sent, whether or not a ScaledObject declares it.
    pub fn subscribe(&self, request: TriggerRequest) -> Result<Arc<Subscription>, ScalerError> {
        let known = self.subscriptions.read().get(&request).filter(|known| !known.is_provisional).cloned();
        let subscription = match known {
            Some(subscription) => subscription,
            None => {
                let checked = self.check(self.parse(&request.metadata)?, request)?;
                let subscription = self.subscriptions.write().insert_called(checked, self.clock.now())?;
                self.new_subscription.notify_one();
                subscription
            }
        };
        self.renew(&subscription);
        Ok(subscription)
    }

    /// Notes that a caller still wants the trigger.
    pub fn renew(&self, subscription: &Subscription) {
        subscription.state.lock().last_call = Some(self.clock.now());
    }

    /// Lets the workloads and the sources take the keys that they follow, and refuses any that is left.
    fn check(&self, trigger: Trigger, request: TriggerRequest) -> Result<Subscription, ScalerError> {
        let mut keys = trigger.optional_keys();
        self.workloads.check(&request.object, &trigger, &mut keys)?;
        let queries = self.sources.check(&request.object, &trigger, &mut keys)?;
        if let Some(key) = keys.first_unread() {
            return Err(self.sources.refuse(Unsupported::Key(key)));
        }
        Ok(Subscription::new(request, trigger, queries))
    }

    fn resolve(&self, subscription: &Subscription, span: Duration, now: Moment) -> Result<Workload, ScalerError> {
        // A pod that has left is still in the others' samples until they are taken anew.
        let from = now - span - subscription.trigger.source.max_sample_age;
        self.workloads.resolve(&subscription.request, &subscription.trigger, from, now)
    }

    /// Everything that a decision needs, with the readings of the last `span`. It changes nothing.
    pub fn observe(&self, subscription: &Subscription, span: Duration) -> Result<Observation, ScalerError> {
        if let Some(limit) = subscription.state.lock().over_limit {
            return Err(limit.into());
        }
        let now = self.clock.now();
        let workload = self.resolve(subscription, span, now)?;
        let readings = subscription.queries.read(&workload, span, now);
        let selected_size = subscription.selected_size(&workload);
        let trigger = &subscription.trigger;
        let observation =
            self.assemble(workload, readings, &trigger.signal, trigger.optional_keys().aggregation(), now);
        let pods_per_replica = selected_size.unwrap_or(observation.pods_per_replica);
        let work = self.engine_work(subscription, &observation);
        let response = subscription.state.lock().response;
        let observation =
            Observation { pods_per_replica, drain: subscription.drain_history(), work, response, ..observation };
        self.require_reachable_target(subscription, &observation)?;
        Ok(observation)
    }

    /// The target's pods with no readings, for a trigger that reads none or cannot.
    pub fn observe_target(&self, request: &TriggerRequest) -> Option<Observation> {
        let now = self.clock.now();
        let workload = self.workloads.target_of(request, now)?;
        let unread = workload.pods.iter().map(|_| PodReadings::default()).collect();
        Some(self.assemble(workload, unread, &Signal::DEFAULT, Aggregation::Avg, now))
    }

    /// Joins pods with their readings, makes replicas of groups, and adds what a gateway holds.
    fn assemble(
        &self,
        workload: Workload,
        readings: SourceReadings,
        signal: &Signal,
        aggregation: Aggregation,
        now: Moment,
    ) -> Observation {
        let joined =
            workload.pods.into_iter().zip(readings.pods).map(|(record, readings)| ObservedPod { record, readings });
        let (groups, (mut pods, pods_per_replica)) = if workload.is_of_groups {
            let groups = Groups::new(joined.collect(), signal);
            let combined = groups.combine(signal, aggregation);
            (Some(groups), combined)
        } else {
            (None, (joined.collect(), 1))
        };
        let mut gateway = readings.gateway;
        gateway.iter_mut().for_each(|gateway| gateway.add_to(&mut pods, signal, now));
        Observation {
            pods_per_replica,
            hpa_settings: workload.hpa_settings,
            staleness: workload.staleness,
            pods,
            groups,
            gateway,
            pods_known_since: workload.known_since.unwrap_or(self.started),
            query_value: readings.query_value,
            activation_query: readings.activation_query,
            ..Observation::of_nothing(now, workload.replicas)
        }
    }

    /// Never waits, and changes nothing.
    pub fn answer_now(&self, subscription: &Subscription) -> Result<Decision, ScalerError> {
        let observation = self.observe(subscription, subscription.trigger.history())?;
        Ok(decide(&subscription.trigger, &observation, subscription.demand().as_deref())?)
    }

    /// Where the ScaledObject cannot be read, a trigger that is meant to sleep has to assume that KEDA drops pushes.
    pub fn sleep_state(&self, subscription: &Subscription) -> Sleep {
        let trigger = &subscription.trigger;
        let is_meant_to_sleep =
            trigger.scale_to_zero == ScaleToZero::Always || trigger.can_wake() || trigger.has_gateway();
        let assumed = Sleep::Awake { refresh: is_meant_to_sleep.then_some(MIN_REFRESH) };
        self.workloads.sleep_state(&subscription.request.object).unwrap_or(assumed)
    }

    pub fn subscription(&self, request: &TriggerRequest) -> Option<Arc<Subscription>> {
        self.subscriptions.read().get(request).cloned()
    }

    pub fn subscriptions(&self) -> Vec<Arc<Subscription>> {
        self.subscriptions.read().all().cloned().collect()
    }
}

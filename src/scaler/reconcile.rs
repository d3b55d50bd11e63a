//! The subscription loop. It alone decides what is collected: whatever ScaledObjects declare, and whatever callers
//! have asked about lately. So a standby replica is warm, and collection does not depend on how often it is read.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    task::block_in_place,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Scaler, Subscription, TimeSlices,
    admission::{Admitted, NamespaceRound, RESOLVING_TIME},
    subscription::Declaration,
};
use crate::{
    collect::Subscriber,
    model::{
        block::{BLOCK, PAGES_NEEDED},
        error::MAX_TRIGGERS_PER_NAMESPACE,
        pod::Pod,
        time::{Moment, STEP},
        trigger::{INVALID_METRIC_NAME, Trigger, TriggerRequest, depends_on_environment},
        workload::{DeclaredRequest, Workload},
    },
    policy::Decision,
    runtime::supervisor,
};

/// However many new triggers arrive, the loop rests this many times as long as it works.
const REST_FACTOR: u32 = 10;
const MIN_REST: Duration = Duration::from_millis(20);
/// With no new trigger, a round begins every second, unless that would take more than one part in this many of a core.
const QUIET_FACTOR: u32 = 100;
const MAX_PERIOD: Duration = Duration::from_secs(3);

/// Every source keeps its readings for longer than this.
const DRAIN_PERIOD: Duration = Duration::from_secs(4);

/// It sorts after every `creationTimestamp`.
const AFTER_ALL_OBJECTS: &str = "~";

/// For one namespace in one round. What is left waits for the next.
const LEARNING_TIME: Duration = Duration::from_millis(500);

impl Scaler {
    /// Runs the loop in the background.
    pub fn start(self) -> Arc<Self> {
        let scaler = Arc::new(self);
        let running = scaler.clone();
        supervisor::spawn_restarting("reconciles subscriptions", move || running.clone().keep_reconciling());
        scaler
    }

    async fn keep_reconciling(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            block_in_place(|| self.reconcile());
            let took = began.elapsed();
            sleep((took * REST_FACTOR).clamp(MIN_REST, STEP)).await;
            let period = (took * QUIET_FACTOR).clamp(STEP, MAX_PERIOD);
            let _ = timeout_at(began + period, self.new_subscription.notified()).await;
        }
    }

    /// One round of the loop.
    pub fn reconcile(&self) {
        let now = self.clock.now();
        self.follow_declarations(now);
        let namespaces = self.subscriptions.read().by_namespace();
        let mut before = std::mem::take(&mut *self.last_round.lock());
        let mut rounds = BTreeMap::new();
        for (name, subscriptions) in namespaces {
            let before = before.remove(&name).unwrap_or_default();
            rounds
                .insert(name, NamespaceRound { admitted: self.admit(subscriptions, &before.admitted, now), ..before });
        }

        let subscribers = rounds.values().flat_map(|round| &round.admitted).map(|own| Subscriber {
            namespace: &own.subscription.request.object.namespace,
            query: &own.subscription.queries,
            workload: own.workload.as_deref(),
        });
        self.sources.subscribe(&subscribers.collect::<Vec<_>>(), now);

        let mut time = TimeSlices::new(&*self.clock, LEARNING_TIME);
        for (name, NamespaceRound { admitted, next_to_remember }) in &mut rounds {
            let first = admitted.len().min(*next_to_remember);
            let is_left = |position: &usize| {
                let Admitted { subscription, workload, .. } = &admitted[*position];
                time.run(name, || workload.iter().for_each(|workload| self.remember(subscription, workload, now)))
                    .is_none()
            };
            *next_to_remember = (first..admitted.len()).chain(0..first).find(is_left).unwrap_or(first);
        }
        *self.last_round.lock() = rounds;
    }

    fn remember(&self, subscription: &Subscription, workload: &Workload, now: Moment) {
        // It bounds growth, which goes on while the pods may be out of date.
        self.measure_work(subscription, workload, now);
        if workload.staleness.is_some() {
            // Nothing else is learned from pods that may not be all there are.
            return self.confirm_scale_up(subscription, now);
        }
        if subscription.has_pod_selector() {
            subscription.state.lock().replica_size.update(&workload.pods, workload.replicas, now);
        }
        self.follow_draining(subscription, workload, now);
        if subscription.trigger.signal.is_learned() {
            self.learn(subscription, now);
        }
        if subscription.trigger.signal.has_resting_level()
            && let Ok(observation) = self.observe(subscription, subscription.trigger.history())
        {
            subscription.follow_response(&observation);
        }
    }

    fn follow_draining(&self, subscription: &Subscription, workload: &Workload, now: Moment) {
        let is_made_up = |pod: &Arc<Pod>| pod.kubernetes().is_some_and(|details| details.shutdown.is_none());
        let Trigger { signal, window, .. } = &subscription.trigger;
        // GPUs tell only who is idle, and a decision sees the last window of that by itself.
        let period = if signal.is_from_gpus() { DRAIN_PERIOD.max(*window) } else { DRAIN_PERIOD };
        let is_due = subscription.state.lock().drain_updated.is_none_or(|last| now.since(last) >= period);
        if is_due && signal.is_per_pod() && !workload.pods.iter().any(is_made_up) {
            subscription.state.lock().drain_updated = Some(now);
            if let Ok(observation) = self.observe(subscription, period + DRAIN_PERIOD) {
                subscription.follow_draining(observation);
            }
        }
    }

    /// A struggling API server is asked only about the workloads that would gain replicas from the answer.
    fn confirm_scale_up(&self, subscription: &Subscription, now: Moment) {
        let wants_more =
            |decision: Decision| decision.total > subscription.trigger.target * decision.formula.spec_replicas;
        if self.answer_now(subscription).is_ok_and(wants_more) {
            self.workloads.confirm_replicas(&subscription.request.object, now);
        }
    }

    fn learn(&self, subscription: &Subscription, now: Moment) {
        {
            let mut state = subscription.state.lock();
            let due = *state.next_block.get_or_insert(now);
            if now < due {
                return;
            }
            state.next_block = Some((due + BLOCK).max(now + BLOCK / 2));
        }
        if let Ok(observation) = self.observe(subscription, PAGES_NEEDED) {
            subscription.learn(&observation);
        }
    }

    /// Adds the triggers that ScaledObjects declare, and drops those that are neither declared nor called.
    pub fn follow_declarations(&self, now: Moment) {
        let mut declared = self.workloads.declared();
        // Where the environment says what to read, only KEDA's own request is right.
        declared.retain(|trigger| !depends_on_environment(&trigger.request.metadata));
        declared.sort_by(|a, b| (&a.created, &a.request.object.name).cmp(&(&b.created, &b.request.object.name)));

        let mut declarations: BTreeMap<&TriggerRequest, Declaration> = BTreeMap::new();
        let mut time = TimeSlices::new(&*self.clock, RESOLVING_TIME);
        for trigger in &declared {
            if let Some(declaration) = self.subscribe_declared(trigger, &mut time) {
                declarations.insert(&trigger.request, declaration);
            }
        }
        let previews = self.previews_within_limits(&declarations);
        for request in previews.iter().filter(|request| self.subscribe_preview(request).is_some()) {
            declarations.insert(request, Declaration { created: AFTER_ALL_OBJECTS.into(), is_surely_ours: false });
        }
        self.subscriptions.write().retain(|subscription| {
            let mut state = subscription.state.lock();
            state.declaration = declarations.remove(&subscription.request);
            state.is_wanted(now)
        });
    }

    /// A preview gives way to a trigger.
    fn previews_within_limits(&self, triggers: &BTreeMap<&TriggerRequest, Declaration>) -> Vec<TriggerRequest> {
        let mut previews: Vec<_> = self.workloads.previews().iter().filter_map(|own| own.request().ok()).collect();
        let mut taken: BTreeMap<String, usize> = previews.iter().map(|own| (own.object.namespace.clone(), 0)).collect();
        let mut take = |request: &TriggerRequest| {
            let count = taken.get_mut(&request.object.namespace)?;
            *count += 1;
            Some(*count <= MAX_TRIGGERS_PER_NAMESPACE)
        };
        triggers.keys().for_each(|request| _ = take(request));
        previews.retain(|request| take(request) == Some(true));
        previews
    }

    fn subscribe_preview(&self, request: &TriggerRequest) -> Option<()> {
        if self.subscriptions.read().get(request).is_none() {
            let subscription = self.check(self.parse(&request.metadata).ok()?, request.clone()).ok()?;
            self.subscriptions.write().insert(subscription).ok()?;
        }
        Some(())
    }

    /// `None` for a trigger that is invalid, past the limit, or another scaler's.
    fn subscribe_declared(&self, declared: &DeclaredRequest, time: &mut TimeSlices<'_>) -> Option<Declaration> {
        let request = &declared.request;
        let known = self.subscriptions.read().get(request).cloned();
        if let Some(subscription) = known {
            return declaration(declared, &subscription.trigger);
        }
        if self.subscriptions.read().is_full(&request.object.namespace) {
            return None;
        }
        // One that is refused is parsed again in each round.
        time.run(&request.object.namespace, || self.subscribe_new(declared))?
    }

    fn subscribe_new(&self, declared: &DeclaredRequest) -> Option<Declaration> {
        let request = &declared.request;
        let trigger = Trigger::declared(&request.metadata, &self.sources.catalog).ok()?;
        let declaration = declaration(declared, &trigger)?;
        let is_provisional = request.metadata.keys().any(|key| key.ends_with("FromEnv"));
        let subscription = Subscription { is_provisional, ..self.check(trigger, request.clone()).ok()? };
        self.subscriptions.write().insert(subscription).ok()?;
        Some(declaration)
    }
}

/// KEDA records the metric's name that it got for each trigger. A name that we would not give is another scaler's.
fn declaration(declared: &DeclaredRequest, trigger: &Trigger) -> Option<Declaration> {
    let is_surely_ours = match declared.recorded_metric.as_deref() {
        Some(name) if name == trigger.name || name == INVALID_METRIC_NAME => true,
        Some(_) => return None,
        None => declared.request.metadata.get("scalerAddress").is_none_or(|address| address.contains("gpu-scaler")),
    };
    Some(Declaration { created: declared.created.clone(), is_surely_ours })
}

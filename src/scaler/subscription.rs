//! One trigger that the scaler follows, and the little that is remembered about it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::limits::NamespaceBudget;
use crate::{
    collect::SourceQueries,
    demand::{Learned, Learner, StoredModel},
    model::{
        error::OverLimit,
        replica_size::ReplicaSize,
        time::Moment,
        trigger::{Trigger, TriggerRequest},
    },
    policy::Decision,
    scaler::responses::LastResponse,
};

/// How long a call keeps a trigger subscribed, and how long `explain` shows what KEDA was told.
pub const CALL_MEMORY: Duration = Duration::from_secs(120);

pub struct Subscription {
    pub request: TriggerRequest,
    pub trigger: Trigger,
    /// It was read from a ScaledObject that has `…FromEnv` keys. It keeps the source warm, but its target is a guess.
    pub is_provisional: bool,
    pub budget: Arc<NamespaceBudget>,
    pub(super) queries: SourceQueries,
    pub(super) state: Mutex<SubscriptionState>,
    /// No call waits for it: what it has learned is published in the state.
    pub(super) learner: Mutex<Learner>,
}

#[derive(Default)]
pub struct SubscriptionState {
    pub declaration: Option<Declaration>,
    pub last_call: Option<Moment>,
    pub over_limit: Option<OverLimit>,
    pub replica_size: ReplicaSize,
    pub learned: Option<Arc<Learned>>,
    pub next_block: Option<Moment>,
    pub last_answer: Option<(Moment, Decision)>,
    /// What KEDA was last told. It is kept for `explain`, and no decision reads it.
    pub last_response: Option<(Moment, LastResponse)>,
    /// The last few decisions that KEDA got, latest first. One of them is the reason for a change of replicas.
    pub told: VecDeque<(Moment, Decision)>,
}

/// That a ScaledObject has this trigger.
#[derive(Clone)]
pub struct Declaration {
    /// When the ScaledObject was created. Under a limit, older ones come first.
    pub created: Arc<str>,
    /// KEDA has recorded this scaler's metric for it, or else its address looks like this scaler's.
    pub is_surely_ours: bool,
}

impl Subscription {
    pub(super) fn new(request: TriggerRequest, trigger: Trigger, queries: SourceQueries) -> Self {
        Self {
            request,
            trigger,
            is_provisional: false,
            budget: Arc::default(),
            queries,
            state: Mutex::default(),
            learner: Mutex::default(),
        }
    }

    pub fn has_pod_selector(&self) -> bool {
        self.trigger.optional_keys().pod_selector().is_some()
    }

    /// Whether an HPA depends on this scaler for the trigger, as far as the ScaledObject tells.
    pub fn is_declared_for_this_scaler(&self) -> bool {
        self.state.lock().declaration.as_ref().is_some_and(|declaration| declaration.is_surely_ours)
    }

    /// When KEDA last asked this replica for the value, if that was lately.
    pub fn last_asked(&self, now: Moment) -> Option<Moment> {
        self.state.lock().last_response.as_ref().map(|(at, _)| *at).filter(|at| now.since(*at) <= CALL_MEMORY)
    }

    pub fn learned(&self) -> Option<Arc<Learned>> {
        self.state.lock().learned.clone()
    }

    pub fn told(&self) -> Vec<(Moment, Decision)> {
        self.state.lock().told.iter().cloned().collect()
    }

    /// Whether it learns, and has yet to be given what its report has kept.
    pub fn awaits_stored_model(&self) -> bool {
        self.trigger.signal.is_learned() && !self.learner.lock().has_seen_report
    }

    pub fn restore(&self, stored: Option<&StoredModel>) {
        if self.awaits_stored_model() {
            let mut learner = self.learner.lock();
            learner.restore(&self.trigger, stored);
            self.state.lock().learned = Some(learner.learned.clone());
        }
    }

    /// `value` is the latest, if that was measured.
    pub fn stored_model(&self, value: Option<f64>) -> Option<StoredModel> {
        self.trigger.signal.is_learned().then(|| self.learner.lock().to_stored(&self.trigger, value))
    }

    pub fn last_response(&self, now: Moment) -> Option<LastResponse> {
        let (at, response) = self.state.lock().last_response.clone()?;
        let age = now.since(at);
        (age <= CALL_MEMORY).then_some(LastResponse { seconds_ago: age.as_secs_f64(), ..response })
    }
}

impl SubscriptionState {
    pub fn is_wanted(&self, now: Moment) -> bool {
        self.declaration.is_some() || self.last_call.is_some_and(|at| now.since(at) <= CALL_MEMORY)
    }
}

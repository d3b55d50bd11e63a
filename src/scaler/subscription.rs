//! One trigger that the scaler follows, and the little that is remembered about it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{error::OverLimit, limits::NamespaceBudget};
use crate::{
    core::{
        batching::{Learned, Learner},
        policy::Decision,
        replica_size::ReplicaSize,
        status::LastResponse,
        time::Moment,
        trigger::{Trigger, TriggerRequest},
    },
    sources::SourceQueries,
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
    /// Only the subscription loop uses it, and publishes what it has learned in the state.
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

    pub(super) fn has_pod_selector(&self) -> bool {
        self.trigger.optional_keys().pod_selector().is_some()
    }

    /// Whether an HPA depends on this scaler for the trigger, as far as the ScaledObject tells.
    pub fn is_declared_for_this_scaler(&self) -> bool {
        self.state.lock().declaration.as_ref().is_some_and(|declaration| declaration.is_surely_ours)
    }

    pub(super) fn last_response(&self, now: Moment) -> Option<LastResponse> {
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

//! Remembers what KEDA was told, for people. No decision reads it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Scaler, Subscription, subscription::CALL_MEMORY};
use crate::{
    model::{error::ScalerError, scaled_object::TriggerKey, time::Moment, trigger::TriggerRequest},
    policy::Decision,
};

const MAX_TOLD: usize = 3;

const MAX_REFUSALS: usize = 10_000;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastResponse {
    pub seconds_ago: f64,
    pub value: Option<f64>,
    pub held: bool,
    pub error: Option<String>,
}

#[derive(Clone)]
pub struct Refusal {
    pub at: Moment,
    pub error: Arc<ScalerError>,
}

impl Scaler {
    /// Notes what KEDA was told.
    pub fn note_response(&self, subscription: &Subscription, outcome: &Result<Decision, ScalerError>) {
        let (now, decision) = (self.clock.now(), outcome.as_ref().ok());
        let response = LastResponse {
            seconds_ago: 0.0,
            value: decision.and_then(|decision| Some(decision.value?.exact.to_f64())),
            held: decision.is_some_and(|decision| decision.is_held),
            error: outcome.as_ref().err().map(ToString::to_string),
        };
        let mut state = subscription.state.lock();
        state.last_response = Some((now, response));
        if let Some(decision) = decision {
            state.told.truncate(MAX_TOLD - 1);
            state.told.push_front((now, decision.clone()));
        }
    }

    /// Notes why KEDA's request could not be subscribed to.
    pub fn note_refusal(&self, request: TriggerRequest, error: Arc<ScalerError>) {
        let (object, key) = (self.workloads.scaled_object(&request.object), TriggerKey::of(&request));
        let is_declared = object.is_some_and(|object| object.positions_of(&key).next().is_some());
        let mut refusals = self.refusals.lock();
        if is_declared && (refusals.len() < MAX_REFUSALS || refusals.contains_key(&key)) {
            refusals.insert(key, (request, Refusal { at: self.clock.now(), error }));
        }
    }

    pub fn recent_refusals(&self) -> Vec<(TriggerRequest, Refusal)> {
        let (mut refusals, now) = (self.refusals.lock(), self.clock.now());
        refusals.retain(|_, (_, refusal)| now.since(refusal.at) <= CALL_MEMORY);
        refusals.values().cloned().collect()
    }

    /// The triggers whose value KEDA has asked this replica for lately.
    pub fn asked_lately(&self) -> Vec<Arc<Subscription>> {
        let now = self.clock.now();
        self.subscriptions().into_iter().filter(|subscription| subscription.last_asked(now).is_some()).collect()
    }
}

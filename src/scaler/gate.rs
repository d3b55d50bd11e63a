//! The gate: a call waits briefly for data that is about to arrive, and otherwise fails with the reason.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Scaler, Subscription};
use crate::{
    model::{
        error::{OverLimit, ScalerError},
        trigger::TriggerRequest,
    },
    policy::Decision,
};

/// KEDA sets no deadline, and a blocked call holds one of its few workers.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// A call that may wait no longer for data still waits this long for its namespace's other calls.
const TURN_TIME: Duration = Duration::from_millis(250);
/// Waiting calls look again on a timer. Waking them on each report would cost calls × nodes.
const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// KEDA asks for the value and the activity back to back, and readings change only once a second.
const ANSWER_LIFETIME: Duration = Duration::from_millis(100);

impl Scaler {
    pub fn check_declared(&self, request: &TriggerRequest) -> Result<(), ScalerError> {
        self.workloads.check_declared(request, self.clock.now())
    }

    /// KEDA's watch may have brought it an object that ours is about to bring.
    pub async fn until_declared(&self, request: &TriggerRequest, called: Instant) -> Result<(), ScalerError> {
        let (deadline, mut place) = (called + MAX_WAIT, None);
        loop {
            let mut may_wait = || place.get_or_insert_with(|| self.undeclared_calls.try_acquire()).is_ok();
            match self.check_declared(request) {
                Err(reason) if reason.is_transient() && Instant::now() < deadline && may_wait() => {
                    sleep_until(deadline.min(Instant::now() + LOOK_AGAIN)).await
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn answer(&self, subscription: &Subscription, called: Instant) -> Result<Decision, ScalerError> {
        if let Some((at, decision)) = &subscription.state.lock().last_answer
            && self.clock.now().since(*at) < ANSWER_LIFETIME
        {
            return Ok(decision.clone());
        }
        let decision = self.wait_for_answer(subscription, called).await?;
        subscription.state.lock().last_answer = Some((self.clock.now(), decision.clone()));
        Ok(decision)
    }

    async fn wait_for_answer(&self, subscription: &Subscription, called: Instant) -> Result<Decision, ScalerError> {
        let place_at_gate = subscription.budget.waiting_calls.try_acquire();
        let is_spent = || subscription.budget.calls.last_rest().is_some_and(|at| at.elapsed() < TURN_TIME);
        if place_at_gate.is_err() && is_spent() {
            return Err(OverLimit::NamespaceCpu.into());
        }
        let deadline = if place_at_gate.is_ok() { called + MAX_WAIT } else { Instant::now() };
        loop {
            let began = Instant::now();
            match self.answer_in_turn(subscription, deadline).await {
                Err(reason) if reason.is_transient() && Instant::now() < deadline => {
                    let pause = LOOK_AGAIN.max(began.elapsed() * 10);
                    sleep_until(deadline.min(Instant::now() + pause)).await
                }
                outcome => return outcome,
            }
        }
    }

    /// It waits for no data, but until `deadline` for its namespace's CPU time.
    pub async fn answer_in_turn(
        &self,
        subscription: &Subscription,
        deadline: Instant,
    ) -> Result<Decision, ScalerError> {
        let turn = timeout_at(deadline + TURN_TIME, subscription.budget.calls.turn()).await;
        turn.map_err(|_| OverLimit::NamespaceCpu)?.run(|| self.answer_now(subscription))
    }
}

//! The gate: a call waits briefly for data that is about to arrive, and otherwise fails with the reason.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Scaler, Subscription};
use crate::{model::error::ScalerError, policy::Decision};

/// KEDA sets no deadline, and a blocked call holds one of its few workers.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// Waiting calls look again on a timer. Waking them on each report would cost calls × nodes.
const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// KEDA asks for the value and the activity back to back, and readings change only once a second.
const ANSWER_LIFETIME: Duration = Duration::from_millis(100);

impl Scaler {
    pub async fn answer(&self, subscription: &Subscription) -> Result<Decision, ScalerError> {
        if let Some((at, decision)) = &subscription.state.lock().last_answer
            && self.clock.now().since(*at) < ANSWER_LIFETIME
        {
            return Ok(decision.clone());
        }
        let decision = self.wait_for_answer(subscription).await?;
        subscription.state.lock().last_answer = Some((self.clock.now(), decision.clone()));
        Ok(decision)
    }

    async fn wait_for_answer(&self, subscription: &Subscription) -> Result<Decision, ScalerError> {
        let deadline = Instant::now() + MAX_WAIT;
        let place_at_gate = subscription.budget.waiting_calls.try_acquire();
        loop {
            let began = Instant::now();
            match self.answer_now(subscription) {
                Err(reason) if reason.is_transient() && place_at_gate.is_ok() && Instant::now() < deadline => {
                    let pause = LOOK_AGAIN.max(began.elapsed() * 10);
                    sleep_until(deadline.min(Instant::now() + pause)).await
                }
                outcome => return outcome,
            }
        }
    }
}

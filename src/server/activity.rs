//! What a `StreamIsActive` stream sends. KEDA gets only what it needs, and any other caller gets every change.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use crate::{
    model::push::{PushSchedule, Sleep},
    policy::Decision,
    runtime::clock,
    scaler::{Scaler, Subscription},
};

const LOOK: Duration = Duration::from_millis(200);
/// A large workload with a long window is looked at less often, so that it cannot hog a thread.
const MAX_REST: Duration = Duration::from_secs(2);
/// For an edit that lets a workload sleep, or that takes its replicas away.
const LOOK_AT_OBJECT: Duration = Duration::from_secs(5);
/// For a workload that is active and awake, and whose cooldown KEDA's own polls restart.
const MAX_PAUSE_WHILE_POLLED: Duration = Duration::from_secs(30);
/// Only waking is urgent, since KEDA waits out a cooldown before it acts on idleness. So an active stream pauses this
/// long for each stream that is open.
const PAUSE_WHILE_ACTIVE: Duration = Duration::from_millis(5);
/// How often a caller other than KEDA gets `true` again.
const REPEAT: Duration = Duration::from_secs(10);

pub struct ActivityWatcher {
    scaler: Arc<Scaler>,
    subscription: Arc<Subscription>,
    audience: Audience,
    next_decision: Instant,
    /// As of the last look. A change calls for a decision at once.
    sleep_state: Option<Sleep>,
}

enum Audience {
    Keda(PushSchedule),
    /// With the last state that was seen, and when it was due to be sent.
    Other(Option<(bool, Instant)>),
}

impl ActivityWatcher {
    pub fn new(scaler: Arc<Scaler>, subscription: Arc<Subscription>, is_for_keda: bool) -> Self {
        let audience = if is_for_keda { Audience::Keda(PushSchedule::default()) } else { Audience::Other(None) };
        Self { scaler, subscription, audience, next_decision: Instant::now(), sleep_state: None }
    }

    /// Waits for the next message.
    pub async fn next(&mut self, open_streams: impl Fn() -> usize) -> bool {
        loop {
            sleep_until(self.next_decision.min(clock::on_the_beat(LOOK_AT_OBJECT))).await;
            self.scaler.renew(&self.subscription);
            let sleep_state = self.scaler.sleep_state(&self.subscription);
            if self.sleep_state.replace(sleep_state) == Some(sleep_state) && Instant::now() < self.next_decision {
                continue;
            }
            if let (Audience::Keda(schedule), Sleep::Never) = (&mut self.audience, sleep_state) {
                (*schedule, self.next_decision) = (PushSchedule::default(), clock::on_the_beat(LOOK_AT_OBJECT));
                continue;
            }
            let (outcome, took) = self.subscription.budget.streams.turn().await.run(|| {
                let began = Instant::now();
                (self.scaler.answer_now(&self.subscription), began.elapsed())
            });
            let message = outcome.ok().and_then(|decision| self.audience.message(&decision, sleep_state));
            let unhurried = (PAUSE_WHILE_ACTIVE * open_streams() as u32).min(self.audience.may_wait(sleep_state));
            self.next_decision = Instant::now() + (took * 20).clamp(LOOK, MAX_REST).max(unhurried);
            if let Some(message) = message {
                return message;
            }
        }
    }
}

impl Audience {
    fn message(&mut self, decision: &Decision, sleep_state: Sleep) -> Option<bool> {
        let is_active = decision.activity.is_active();
        match self {
            Self::Keda(schedule) => schedule.take_push(is_active, sleep_state, clock::now()).then_some(true),
            Self::Other(last) => {
                let is_due = last.is_none_or(|(was, at)| was != is_active || is_active && at.elapsed() >= REPEAT);
                if is_due {
                    *last = Some((is_active, Instant::now()));
                }
                is_due.then_some(is_active)
            }
        }
    }

    /// How long it is until anything urgent could have to be sent.
    fn may_wait(&self, sleep_state: Sleep) -> Duration {
        match self {
            Self::Keda(schedule) if schedule.has_pushed() => match sleep_state {
                Sleep::Awake { refresh: None } => MAX_PAUSE_WHILE_POLLED,
                Sleep::Awake { refresh: Some(_) } => LOOK_AT_OBJECT,
                Sleep::Asleep | Sleep::Never => Duration::ZERO,
            },
            Self::Other(Some((true, at))) => REPEAT.saturating_sub(at.elapsed()),
            _ => Duration::ZERO,
        }
    }
}

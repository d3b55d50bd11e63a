//! The streams that KEDA keeps open for an `external-push` trigger.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{
    core::policy::Undecided,
    scaler::{Scaler, ScalerError, Subscription},
    wire::keda::{GetMetricSpecResponse, IsActiveResponse},
};

const MAX_STREAMS: usize = 10_000;
const LOOK: Duration = Duration::from_millis(200);
/// Only waking is urgent, since KEDA waits out a cooldown before it acts on idleness. So an active stream pauses this
/// long for each stream that is open.
const PAUSE_WHILE_ACTIVE: Duration = Duration::from_millis(5);
/// Each `true` restarts KEDA's cooldown, and KEDA drops one that comes before the HPA has the metric.
const REPEAT: Duration = Duration::from_secs(10);

pub struct Streams {
    slots: Arc<Semaphore>,
    stop: CancellationToken,
}

impl Streams {
    pub fn new(stop: CancellationToken) -> Self {
        Self { slots: Arc::new(Semaphore::new(MAX_STREAMS)), stop }
    }

    /// The spec never changes, so one message is all. Past the limit it is still sent, and the stream then ends.
    pub fn spec(&self, spec: GetMetricSpecResponse) -> BoxStream<'static, Result<GetMetricSpecResponse, Status>> {
        let (slot, stop) = (self.slots.clone().try_acquire_owned(), self.stop.clone());
        let linger = async move {
            if let Ok(_slot) = slot {
                stop.cancelled().await;
            }
        };
        stream::iter([Ok(spec)]).chain(stream::pending().take_until(linger)).boxed()
    }

    pub fn activity(
        &self,
        scaler: Arc<Scaler>,
        subscription: Arc<Subscription>,
    ) -> Result<BoxStream<'static, Result<IsActiveResponse, Status>>, Status> {
        match scaler.answer_now(&subscription) {
            // An unsupported reading goes with its pod. The rest will hold for as long as the trigger does.
            Err(ScalerError::Undecided(Undecided::Unsupported(_))) => {}
            Err(reason) if !reason.is_transient() => return Err(reason.into()),
            _ => {}
        }
        let slot = (self.slots.clone().try_acquire_owned())
            .map_err(|_| Status::resource_exhausted(format!("{MAX_STREAMS} streams are open, which is the limit")))?;
        let watcher = Watcher { scaler, subscription, slots: self.slots.clone(), last: None };
        let messages = stream::unfold((watcher, slot), async |(mut watcher, slot)| {
            let result = watcher.next().await;
            Some((Ok(IsActiveResponse { result }), (watcher, slot)))
        });
        Ok(messages.take_until(self.stop.clone().cancelled_owned()).boxed())
    }
}

struct Watcher {
    scaler: Arc<Scaler>,
    subscription: Arc<Subscription>,
    slots: Arc<Semaphore>,
    last: Option<(bool, Instant)>,
}

impl Watcher {
    async fn next(&mut self) -> bool {
        sleep(self.pause()).await;
        loop {
            self.scaler.renew(&self.subscription);
            let (outcome, took) = self.subscription.budget.in_turn(|| self.scaler.answer_now(&self.subscription)).await;
            if let Ok(answer) = outcome {
                let active = answer.decision.activity.is_active();
                if self.last.is_none_or(|(was, since)| was != active || active && since.elapsed() >= REPEAT) {
                    self.last = Some((active, Instant::now()));
                    if active || answer.may_push_inactive {
                        return active;
                    }
                }
            }
            // A large workload with a long window is looked at less often, so that it cannot hog a thread.
            sleep((took * 20).clamp(LOOK, REPEAT / 5).max(self.pause())).await;
        }
    }

    fn pause(&self) -> Duration {
        let Some((true, since)) = self.last else { return Duration::ZERO };
        let open = (MAX_STREAMS - self.slots.available_permits()) as u32;
        (PAUSE_WHILE_ACTIVE * open).min(REPEAT.saturating_sub(since.elapsed()))
    }
}

//! The streams that KEDA keeps open for an `external-push` trigger.

use std::sync::Arc;

use futures::{StreamExt, stream, stream::BoxStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::activity::ActivityWatcher;
use crate::{
    model::error::{ScalerError, Undecided},
    scaler::{Scaler, Subscription},
    wire::keda::{GetMetricSpecResponse, IsActiveResponse},
};

const MAX_STREAMS: usize = 10_000;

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
        is_for_keda: bool,
    ) -> Result<BoxStream<'static, Result<IsActiveResponse, Status>>, Status> {
        match scaler.answer_now(&subscription) {
            // An unsupported reading goes with its pod. The rest will hold for as long as the trigger does.
            Err(ScalerError::Undecided(Undecided::Unsupported(_) | Undecided::GatewayMisconfigured(_))) => {}
            Err(reason) if !reason.is_transient() => return Err(reason.into()),
            _ => {}
        }
        let slot = (self.slots.clone().try_acquire_owned())
            .map_err(|_| Status::resource_exhausted(format!("{MAX_STREAMS} streams are open, which is the limit")))?;
        let (watcher, slots) = (ActivityWatcher::new(scaler, subscription, is_for_keda), self.slots.clone());
        let messages = stream::unfold((watcher, slots, slot), async |(mut watcher, slots, slot)| {
            let result = watcher.next(|| MAX_STREAMS - slots.available_permits()).await;
            Some((Ok(IsActiveResponse { result }), (watcher, slots, slot)))
        });
        Ok(messages.take_until(self.stop.clone().cancelled_owned()).boxed())
    }
}

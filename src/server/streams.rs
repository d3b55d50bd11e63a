//! The streams that KEDA keeps open for an `external-push` trigger.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{activity::ActivityWatcher, caller::Caller};
use crate::{
    model::{
        error::{MAX_STREAMS, OverLimit, ScalerError, Undecided},
        trigger::TriggerRequest,
    },
    runtime::clock,
    scaler::Scaler,
    wire::keda::{GetMetricSpecResponse, IsActiveResponse},
};

/// With `MAX_STREAMS`, they leave room for calls on KEDA's one connection.
const MAX_UNDECLARED_STREAMS: usize = 4096;
/// A namespace may hold this many streams for each place that is free. Alone it gets 8,000, and the next 1,600.
const HELD_FOR_EACH_FREE: usize = 4;
/// After each error, KEDA waits twice as long before it opens a stream again. So a stream waits for its object.
const DECLARATION_TIME: Duration = Duration::from_secs(30);
const LOOK_FOR_DECLARATION: Duration = Duration::from_millis(250);
const LOOK_FOR_WITHDRAWAL: Duration = Duration::from_secs(5);

type Activity = BoxStream<'static, Result<IsActiveResponse, Status>>;

#[derive(Clone)]
pub struct Streams {
    scaler: Arc<Scaler>,
    open: Arc<Mutex<OpenStreams>>,
    /// A caller can name any namespace, so these count for none.
    undeclared: Arc<Semaphore>,
    stop: CancellationToken,
}

#[derive(Default)]
struct OpenStreams {
    count: usize,
    by_namespace: HashMap<String, usize>,
}

struct Place {
    open: Arc<Mutex<OpenStreams>>,
    namespace: String,
}

impl Place {
    fn take(open: &Arc<Mutex<OpenStreams>>, namespace: &str) -> Option<Self> {
        let mut streams = open.lock();
        let held = streams.by_namespace.get(namespace).copied().unwrap_or(0);
        (held < (MAX_STREAMS - streams.count) * HELD_FOR_EACH_FREE).then(|| {
            streams.count += 1;
            streams.by_namespace.insert(namespace.into(), held + 1);
            Self { open: open.clone(), namespace: namespace.into() }
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut streams = self.open.lock();
        streams.count -= 1;
        if let Some((namespace, held @ 2..)) = streams.by_namespace.remove_entry(&self.namespace) {
            streams.by_namespace.insert(namespace, held - 1);
        }
    }
}

impl Streams {
    pub fn new(scaler: Arc<Scaler>, stop: CancellationToken) -> Self {
        Self { scaler, open: Arc::default(), undeclared: Semaphore::new(MAX_UNDECLARED_STREAMS).into(), stop }
    }

    /// The spec never changes, so one message is all. Past the limit it is still sent, and the stream then ends.
    pub fn spec(
        &self,
        spec: GetMetricSpecResponse,
        request: TriggerRequest,
    ) -> BoxStream<'static, Result<GetMetricSpecResponse, Status>> {
        let Self { scaler, open, undeclared, stop } = self.clone();
        let linger = async move {
            let places = match scaler.check_declared(&request) {
                Ok(()) => (Place::take(&open, &request.object.namespace), None),
                Err(_) => (None, undeclared.try_acquire().ok()),
            };
            drop(request);
            if places.0.is_some() || places.1.is_some() {
                stop.cancelled().await;
            }
        };
        stream::iter([Ok(spec)]).chain(stream::pending().take_until(linger)).boxed()
    }

    pub async fn activity(&self, request: TriggerRequest, caller: Caller) -> Result<Activity, ScalerError> {
        let stop = self.stop.clone().cancelled_owned();
        let declared = if caller.is_local { Ok(()) } else { self.scaler.check_declared(&request) };
        let place = match declared {
            Ok(()) => return Ok(self.follow(request, caller).await?.take_until(stop).boxed()),
            Err(reason) if reason.is_transient() => self.undeclared.clone().try_acquire_owned().map_err(|_| reason)?,
            Err(reason) => return Err(reason),
        };
        let (streams, deadline) = (self.clone(), Instant::now() + DECLARATION_TIME);
        let opening = async move {
            while let Err(reason) = streams.scaler.check_declared(&request) {
                if Instant::now() >= deadline {
                    return Err(Status::from(reason));
                }
                sleep(LOOK_FOR_DECLARATION).await;
            }
            drop(place);
            Ok(streams.follow(request, caller).await?)
        };
        Ok(stream::once(opening).try_flatten().take_until(stop).boxed())
    }

    async fn follow(&self, request: TriggerRequest, caller: Caller) -> Result<Activity, ScalerError> {
        let subscription = self.scaler.subscribe(request.clone())?;
        match self.scaler.answer_in_turn(&subscription, Instant::now()).await {
            // An unsupported reading goes with its pod, and a burst of calls passes. The rest will hold for as long as
            // the trigger does.
            Err(ScalerError::Undecided(Undecided::Unsupported(_) | Undecided::GatewayMisconfigured(_))) => {}
            Err(ScalerError::OverLimit(OverLimit::NamespaceCpu)) => {}
            Err(reason) if !reason.is_transient() => return Err(reason),
            _ => {}
        }
        let place = Place::take(&self.open, &request.object.namespace).ok_or(OverLimit::NamespaceStreams)?;
        let watcher = ActivityWatcher::new(self.scaler.clone(), subscription, caller.is_keda);
        let messages = stream::unfold((watcher, place), async |(mut watcher, place)| {
            let result = watcher.next(|| place.open.lock().count).await;
            Some((Ok(IsActiveResponse { result }), (watcher, place)))
        });
        if caller.is_local {
            return Ok(messages.boxed());
        }
        let scaler = self.scaler.clone();
        let withdrawn = async move {
            while scaler.check_declared(&request).is_ok() {
                sleep_until(clock::on_the_beat(LOOK_FOR_WITHDRAWAL)).await;
            }
        };
        Ok(messages.take_until(withdrawn).boxed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_that_open_all_the_streams_they_can_leave_room_for_the_next() {
        let open = Arc::default();
        let take_all = |namespace| std::iter::from_fn(|| Place::take(&open, namespace)).collect::<Vec<_>>();
        let taken = ["a", "b", "c"].map(take_all);
        assert_eq!(taken.each_ref().map(Vec::len), [8000, 1600, 320]);
        drop(taken);
        assert!(open.lock().by_namespace.is_empty());
        assert_eq!(take_all("c").len(), 8000);
    }
}

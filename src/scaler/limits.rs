//! The work that one namespace may cause, so that no tenant slows another.

use std::time::Duration;

use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

/// A quarter of the calls that the server takes at once.
const MAX_WAITING_CALLS: usize = 256;
/// Timers are too coarse for a shorter rest.
const MIN_REST: Duration = Duration::from_millis(10);

/// Shared by all the subscriptions of one namespace.
pub struct NamespaceBudget {
    /// A call needs a permit to wait at the gate.
    pub waiting_calls: Semaphore,
    /// The time that its streams have worked since they last rested.
    stream_work: tokio::sync::Mutex<Duration>,
}

impl Default for NamespaceBudget {
    fn default() -> Self {
        Self { waiting_calls: Semaphore::new(MAX_WAITING_CALLS), stream_work: Default::default() }
    }
}

impl NamespaceBudget {
    /// A namespace's streams take turns, and rest for as long as they work, so together they use half a core at most.
    /// Returns the result, and how long the work itself took.
    pub async fn in_turn<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let mut worked = self.stream_work.lock().await;
        if *worked >= MIN_REST {
            sleep(std::mem::take(&mut *worked)).await;
        }
        let began = Instant::now();
        let result = work();
        *worked += began.elapsed();
        (result, began.elapsed())
    }
}

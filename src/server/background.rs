//! Long work for people and for monitoring. It must never delay a call from KEDA.

use std::sync::Arc;

use tokio::{
    sync::Mutex,
    task::{JoinError, spawn_blocking},
    time::{Instant, sleep_until},
};

/// Jobs run one at a time, off the threads that answer calls. After each, the queue rests for as long as the job took,
/// so any number of callers together use half a core at most, and the memory of one.
pub struct BackgroundQueue {
    rested_at: Arc<Mutex<Instant>>,
}

impl Default for BackgroundQueue {
    fn default() -> Self {
        Self { rested_at: Arc::new(Mutex::new(Instant::now())) }
    }
}

impl BackgroundQueue {
    /// The error is a panic.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
        let mut rested_at = self.rested_at.clone().lock_owned().await;
        sleep_until(*rested_at).await;
        // The job keeps the turn, since it goes on when its caller hangs up.
        spawn_blocking(move || {
            let began = Instant::now();
            let result = job();
            *rested_at = Instant::now() + began.elapsed();
            result
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn jobs_run_one_at_a_time_and_off_the_callers_thread() {
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        let (queue, caller) = (BackgroundQueue::default(), std::thread::current().id());
        let job = move || {
            let others = RUNNING.fetch_add(1, SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(10));
            RUNNING.fetch_sub(1, SeqCst);
            (others, std::thread::current().id() == caller)
        };
        let outcomes = futures::future::try_join_all([job; 3].map(|job| queue.run(job))).await.unwrap();
        assert_eq!(outcomes, [(0, false); 3]);
    }
}

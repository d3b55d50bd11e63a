//! Starts every background task. One that panics is restarted, or ends the process.
//!
//! A bare `tokio::spawn` would leave the pod live and Ready with a part missing, so clippy.toml bans it elsewhere.
#![allow(clippy::disallowed_methods)]

use std::{panic::AssertUnwindSafe, sync::LazyLock, time::Duration};

use futures::FutureExt;
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use tracing::error;

use super::counters::COUNTERS;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// The name of an essential task that has panicked.
static FAILED_TASK: LazyLock<watch::Sender<Option<&'static str>>> = LazyLock::new(watch::Sender::default);

/// For a task that owns something which cannot be made again, such as a socket. Its panic ends the process.
pub fn spawn_essential(name: &'static str, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(async move {
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            FAILED_TASK.send_replace(Some(name));
        }
    })
}

/// For a task that handles tenants' input, which must never be able to end the process. `start` makes it afresh.
pub fn spawn_restarting<Task>(name: &'static str, start: impl Fn() -> Task + Send + 'static) -> JoinHandle<()>
where
    Task: Future<Output = ()> + Send,
{
    tokio::spawn(async move {
        while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
            error!("the task that {name} has panicked, and will be restarted; please report this bug");
            COUNTERS.task_restarts.inc();
            sleep(RESTART_DELAY).await;
        }
    })
}

/// For the work of one connection or one request. Its caller sees it fail, and nothing else depends on it.
pub fn spawn_for_request(task: impl Future<Output: Send> + Send + 'static) {
    tokio::spawn(task);
}

/// Returns when an essential task has panicked.
pub async fn essential_task_failed() -> anyhow::Error {
    let mut failures = FAILED_TASK.subscribe();
    let name = failures.wait_for(Option::is_some).await.ok().and_then(|name| *name).unwrap_or_default();
    anyhow::anyhow!("the task that {name} has panicked, so the process ends; please report this bug")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_is_restarted_until_it_works() {
        static STARTS: AtomicU32 = AtomicU32::new(0);
        let task = async || assert!(STARTS.fetch_add(1, Ordering::Relaxed) >= 2, "a bug");
        spawn_restarting("fails twice", task).await.unwrap();
        assert_eq!(STARTS.load(Ordering::Relaxed), 3);
        assert!(COUNTERS.task_restarts.get() >= 2);
    }
}

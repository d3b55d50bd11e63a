//! A thread for thousands of connections that each say little, and can wait a moment.
//!
//! Waking a thread, with cold caches, costs more than reading such a message. So this one pauses whenever it runs out of
//! work, and then reads all that has come.

use std::{thread, time::Duration};

use anyhow::Context;
use tokio::{runtime::Builder, sync::oneshot};

const PAUSE: Duration = Duration::from_millis(40);

/// The tasks that `server` spawns run on the same thread, and end with it.
pub async fn run(name: &str, server: impl Future<Output = anyhow::Result<()>> + Send + 'static) -> anyhow::Result<()> {
    let (ended, outcome) = oneshot::channel();
    thread::Builder::new().name(name.into()).spawn(move || {
        let runtime = Builder::new_current_thread().enable_all().on_thread_park(|| thread::sleep(PAUSE)).build();
        ended.send(runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(server)))
    })?;
    outcome.await.with_context(|| format!("the {name} thread has panicked"))?
}

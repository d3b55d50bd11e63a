//! A sidecar's scrapes of the server beside it.

use tokio::{sync::watch, time::interval};

use crate::{
    core::{
        exposition::Names,
        observation::NoSampleReason,
        time::{Moment, STEP},
    },
    engines::{fetch::Fetcher, page, page::Page, table},
    runtime::{clock, supervisor},
};

pub type Latest = watch::Receiver<Option<(Moment, Page)>>;

pub fn follow(url: String) -> reqwest::Result<Latest> {
    let (fetcher, names) = (Fetcher::new()?, Names::new(table::all_names()));
    let (latest, receiver) = watch::channel(None);
    supervisor::spawn_essential("scrapes --metrics-url", async move {
        let mut ticks = interval(STEP);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !latest.is_closed() {
            ticks.tick().await;
            let samples = fetcher
                .fetch(&url, &names)
                .await
                .map_err(|failure| NoSampleReason::Fault(format!("--metrics-url {failure}").into()));
            let page = samples.and_then(|samples| page::interpret(&samples, None));
            latest.send_replace(Some((clock::now(), page)));
        }
    });
    Ok(receiver)
}

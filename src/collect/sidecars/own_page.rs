//! A sidecar's scrapes of the server beside it.

use std::time::Duration;

use reqwest::Url;
use tokio::{sync::watch, time::interval};

use crate::{
    agent::own_pod::LatestPage,
    collect::{
        engines::{latency::BUCKET_PERIOD, page, table},
        scraping::{
            budget::{Allowance, ScrapeBudget},
            connection::IdleConnections,
            fetch::{Fetcher, Visit},
        },
    },
    model::{
        exposition::{Names, Parser},
        observation::NoSampleReason,
        time::STEP,
    },
    runtime::{clock, supervisor},
};

pub const NO_PAGE_ADVICE: &str = "for engine metrics, give the sidecar its server's page with --metrics-url";
const UNKNOWN_PAGE_ADVICE: &str =
    "turn on the server's metrics and point --metrics-url at their page, or scale on a GPU metric";
/// A page that was only guessed, and is not there, is tried again after half the time that it has been missing.
const MAX_PAUSE: Duration = Duration::from_secs(600);

pub enum OwnPage {
    Given(String),
    /// `/metrics` on the server that answers `--ready-url`, while that passes.
    Guessed {
        url: String,
        ready: watch::Receiver<bool>,
    },
}

impl OwnPage {
    pub fn beside(ready_url: &str, ready: watch::Receiver<bool>) -> Option<Self> {
        Some(Self::Guessed { url: Url::parse(ready_url).ok()?.join("/metrics").ok()?.into(), ready })
    }

    pub fn follow(self) -> std::io::Result<LatestPage> {
        let fetcher = Fetcher::new()?;
        // A sibling may be asked about a goal at any time.
        let [names, names_with_buckets] = [false, true].map(|with_buckets| Names::new(table::all_names(with_buckets)));
        let (latest, receiver) = watch::channel(None);
        supervisor::spawn_essential("scrapes the server's metrics", async move {
            let (budget, connections) = (ScrapeBudget::default(), IdleConnections::default());
            let mut ticks = interval(STEP);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            let (mut found, mut due) = (clock::now(), clock::now());
            for round in (0_u64..).take_while(|_| !latest.is_closed()) {
                ticks.tick().await;
                let names = if round.is_multiple_of(BUCKET_PERIOD.as_secs()) { &names_with_buckets } else { &names };
                let read = async |url| {
                    let visit = Visit { connections: &connections, allowance: Allowance::new(&budget) };
                    let samples = fetcher.fetch(url, Parser::new(names), &visit).await;
                    let samples =
                        samples.map_err(|why| NoSampleReason::Fault(format!("--metrics-url {why}").into()))?;
                    page::interpret(&samples, None, UNKNOWN_PAGE_ADVICE)
                };
                let (now, missing) = (clock::now(), || NoSampleReason::Fault(NO_PAGE_ADVICE.into()));
                let page = match &self {
                    Self::Given(url) => read(url).await,
                    Self::Guessed { ready, .. } if !*ready.borrow() => {
                        (found, due) = (now, now);
                        continue;
                    }
                    Self::Guessed { .. } if now < due => Err(missing()),
                    Self::Guessed { url, .. } => {
                        let page = read(url).await.map_err(|_| missing());
                        found = if page.is_ok() { now } else { found };
                        due = now + (now.since(found) / 2).min(MAX_PAUSE);
                        page
                    }
                };
                latest.send_replace(Some((clock::now(), page)));
            }
        });
        Ok(receiver)
    }
}

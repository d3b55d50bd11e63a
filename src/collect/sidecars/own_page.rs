//! A sidecar's scrapes of the server beside it.

use tokio::{sync::watch, time::interval};

use crate::{
    agent::own_pod::LatestPage,
    collect::{
        engines::{page, table},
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

const UNKNOWN_PAGE_ADVICE: &str =
    "turn on the server's metrics and point --metrics-url at their page, or scale on a GPU metric";

pub fn follow(url: String) -> std::io::Result<LatestPage> {
    let fetcher = Fetcher::new()?;
    // A sibling may be asked about a goal at any time.
    let [names, names_with_buckets] = [false, true].map(|with_buckets| Names::new(table::all_names(with_buckets)));
    let (latest, receiver) = watch::channel(None);
    supervisor::spawn_essential("scrapes --metrics-url", async move {
        let (budget, connections) = (ScrapeBudget::default(), IdleConnections::default());
        let mut ticks = interval(STEP);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for round in (0_u64..).take_while(|_| !latest.is_closed()) {
            ticks.tick().await;
            let with_buckets = round.is_multiple_of(crate::collect::engines::latency::BUCKET_PERIOD.as_secs());
            let parser = Parser::new(if with_buckets { &names_with_buckets } else { &names });
            let samples = fetcher
                .fetch(&url, parser, &Visit { connections: &connections, allowance: Allowance::new(&budget) })
                .await
                .map_err(|failure| NoSampleReason::Fault(format!("--metrics-url {failure}").into()));
            let page = samples.and_then(|samples| page::interpret(&samples, None, UNKNOWN_PAGE_ADVICE));
            latest.send_replace(Some((clock::now(), page)));
        }
    });
    Ok(receiver)
}

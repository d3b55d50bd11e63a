//! A workload's past, as the blocks that a goal would have seen. It is read in two passes: which pods there were, and
//! then their series. Only one stretch of time is in memory at once.

mod lifetimes;
mod pager;
mod replay;
mod search;

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Context, ensure};

use self::{lifetimes::Lifetimes, pager::Pager, replay::Replay};
use super::{
    clusters, config, pages,
    scrapes::TARGET_POD_LABELS,
    server::{Asker, Server},
};
use crate::{
    collect::engines::page,
    model::{block::WorkloadBlock, scaled_object::ScaleTarget, trigger::Trigger},
    runtime::clock,
};

/// The share of the work that the first pass is.
const FIRST_PASS: f64 = 0.1;

pub struct HistoryRequest<'a> {
    pub namespace: &'a str,
    pub target: &'a ScaleTarget,
    /// It has a goal.
    pub trigger: &'a Trigger,
    pub since: Duration,
    pub start_up: Duration,
    pub batch_limit: Option<NonZeroU32>,
}

/// Gives `take` each block, oldest first, with the replicas that the workload had then. `progress` gets the share done.
pub async fn read_history(
    config: config::Server,
    request: &HistoryRequest<'_>,
    progress: &dyn Fn(f64),
    take: &mut dyn FnMut(&WorkloadBlock, f64),
) -> anyhow::Result<()> {
    let goal = request.trigger.signal.goal().context("a preview needs a goal")?;
    let (server, namespace) = (Server::new(config), request.namespace.into());
    let asker = Asker { server: &server, namespace: &namespace };
    let found = search::find(asker, request).await?;
    let period = clock::now() - request.since..clock::now();

    let mut lifetimes = Lifetimes::new(request);
    let mut pager = Pager::new(asker, &found, period.clone());
    while let Some((stretch, series)) = pager.next(None).await? {
        let ambiguous = clusters::ambiguous_pods(&series, |series| Some(series.first_of(&TARGET_POD_LABELS)));
        if let Some((pod, reason)) = ambiguous.into_iter().next() {
            anyhow::bail!("pod {pod}: {reason}");
        }
        lifetimes.add(&series, &stretch);
        progress(FIRST_PASS * pager.share_done());
    }
    let lifetimes = lifetimes.finish();
    let first = lifetimes.iter().map(|pod| pod.scraped.start).min().context("its pods have no samples in that time")?;

    let mut replay = Replay::new(request, &lifetimes, first);
    let mut pager = Pager::new(asker, &found, first..period.end).for_pods(lifetimes::most_at_once(&lifetimes));
    while let Some((stretch, series)) = pager.next(Some(goal)).await? {
        let advice = "have Prometheus keep the engine's series";
        let pages = pages::read(&series, request.namespace, |samples| page::interpret(samples, None, advice));
        replay.play(stretch.end, &pages, take)?;
        progress(FIRST_PASS + (1.0 - FIRST_PASS) * pager.share_done());
    }
    let problem = replay.problem.filter(|_| replay.blocks == 0).map(|problem| problem.to_string());
    ensure!(problem.is_none(), "no pod could be read: {}", problem.unwrap_or_default());
    Ok(())
}

//! Fetches a long period in stretches that a busy server can bear, one query at a time.

use std::{ops::Range, time::Duration};

use tokio::time::{Instant, sleep};

use super::search::Found;
use crate::{
    collect::{
        engines::table::ENGINES,
        prometheus::{answer::QueryError, promql, scrapes::RawSeries, selection::SeriesName, server::Asker},
    },
    model::{goal::Goal, time::Moment},
    runtime::{backoff::Backoff, clock},
};

/// A stretch has the samples of about this many hours of one pod. It is halved each time that the server cannot answer.
const POD_HOURS: u32 = 120;
const LONGEST: Duration = Duration::from_secs(6 * 3600);
const SHORTEST: Duration = Duration::from_secs(300);
/// Each stretch comes with this much before and after it. That covers the scrapes that a block begins with, and the
/// time between the queries of one stretch.
const MARGIN: Duration = Duration::from_secs(180);
const PATIENCE: Duration = Duration::from_secs(120);

/// How long a server may stay unavailable.
pub struct Patience {
    backoff: Backoff,
    limit: Duration,
    failing_since: Option<Instant>,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { backoff: Backoff::new(Duration::from_millis(500), limit / 6), limit, failing_since: None }
    }

    /// Fails unless another try may help.
    pub async fn wait_after(&mut self, error: QueryError) -> anyhow::Result<()> {
        let has_run_out = self.failing_since.get_or_insert_with(Instant::now).elapsed() >= self.limit;
        if has_run_out || !matches!(error, QueryError::Unavailable(_)) {
            anyhow::bail!("cannot use Prometheus: {error}");
        }
        sleep(self.backoff.next(None)).await;
        Ok(())
    }
}

pub struct Pager<'a> {
    asker: Asker<'a>,
    found: &'a Found,
    period: Range<Moment>,
    next: Moment,
    length: Duration,
}

impl<'a> Pager<'a> {
    pub fn new(asker: Asker<'a>, found: &'a Found, period: Range<Moment>) -> Self {
        Self { asker, found, next: period.start, period, length: LONGEST }
    }

    pub fn for_pods(self, pods: usize) -> Self {
        Self { length: (Duration::from_secs(3600) * POD_HOURS / pods.max(1) as u32).clamp(SHORTEST, LONGEST), ..self }
    }

    pub fn share_done(&self) -> f64 {
        self.next.since(self.period.start).div_duration_f64(self.period.end.since(self.period.start))
    }

    /// The next stretch, with what `goal` reads. With none, it has only the gauge that shows the pods.
    pub async fn next(&mut self, goal: Option<&Goal>) -> anyhow::Result<Option<(Range<Moment>, Vec<RawSeries>)>> {
        let mut patience = Patience::new(PATIENCE);
        while self.next < self.period.end {
            let stretch = self.next..(self.next + self.length).min(self.period.end);
            match self.fetch(&stretch, goal).await {
                Ok(series) => {
                    self.next = stretch.end;
                    return Ok(Some((stretch, series)));
                }
                Err(error) => {
                    let was_long = std::mem::replace(&mut self.length, SHORTEST) > SHORTEST;
                    self.length = (stretch.end.since(stretch.start) / 2).max(SHORTEST);
                    if !was_long || matches!(error, QueryError::Unavailable(_)) {
                        patience.wait_after(error).await?;
                    }
                }
            }
        }
        Ok(None)
    }

    async fn fetch(&self, stretch: &Range<Moment>, goal: Option<&Goal>) -> Result<Vec<RawSeries>, QueryError> {
        let (range, mut series) = (stretch.start - MARGIN..stretch.end + MARGIN, Vec::new());
        for name in self.found.names.iter().take(if goal.is_some() { usize::MAX } else { 1 }) {
            let bounds = match goal.filter(|_| name.listed.ends_with("_bucket")).map(|goal| time_for(goal, name)) {
                None => String::new(),
                Some(None) => continue,
                Some(Some(time)) => around(time, &self.samples(name, "", &(stretch.end - MARGIN..stretch.end)).await?),
            };
            series.extend(self.samples(name, &bounds, &range).await?);
        }
        // The queries began at slightly different times, so the first scrape may be in only some answers.
        let whole = range.start + MARGIN / 4;
        series.iter_mut().for_each(|series| series.samples.retain(|(at, _)| *at >= whole));
        series.retain(|series| !series.samples.is_empty());
        Ok(series)
    }

    async fn samples(
        &self,
        name: &SeriesName,
        more: &str,
        range: &Range<Moment>,
    ) -> Result<Vec<RawSeries>, QueryError> {
        let (now, matchers) = (clock::now(), format!("{}{more}", self.found.matchers));
        let selector = promql::samples(&name.stored, &matchers, range.end.min(now).since(range.start));
        let query = match now.since(range.end).as_secs() {
            0 => selector,
            seconds => format!("{selector} offset {seconds}s"),
        };
        let mut series = self.asker.query(&query, true).await?.series;
        series.iter_mut().for_each(|series| series.rename(&name.listed));
        Ok(series)
    }
}

/// The time of the goal that these buckets judge, if any.
fn time_for(goal: &Goal, buckets: &SeriesName) -> Option<Duration> {
    let first_tokens = ENGINES.iter().flat_map(|engine| &engine.latency).flat_map(|latency| latency.first_token);
    if first_tokens.into_iter().any(|names| names.bucket == buckets.listed) { goal.ttft } else { goal.itl }
}

/// A matcher for the buckets next to `time`, and the last. The others are most of an engine's samples.
fn around(time: Duration, buckets: &[RawSeries]) -> String {
    let bounds = || buckets.iter().filter_map(|own| Some((own.label("le").parse::<f64>().ok()?, own.label("le"))));
    let (values, time) = (|| bounds().map(|(bound, _)| bound), time.as_secs_f64());
    let below = values().filter(|bound| *bound <= time).reduce(f64::max);
    let above = values().filter(|bound| *bound >= time).reduce(f64::min);
    let wanted = bounds().filter(|(bound, _)| [below, above, Some(f64::INFINITY)].contains(&Some(*bound)));
    let wanted: std::collections::BTreeSet<_> = wanted.map(|(_, text)| text).collect();
    if wanted.is_empty() { String::new() } else { format!(",le=~{}", promql::one_of(wanted.into_iter())) }
}

//! From one pod's pages over time to the samples of one metric.

use std::time::Duration;

use super::models;
use crate::model::{
    block::BatchSample,
    drain::InFlight,
    metric::{EngineMetric, Metric},
    observation::{NoSampleReason, PodReadings, Queue, Samples},
    page::{EngineMetrics, LatencyHistograms, Page},
    series_selector::SeriesSelector,
    time::Moment,
    trigger::{Policy, Signal, Trigger},
    units::Milli,
};

/// What a trigger wants from pods' pages, whichever source fetches them.
#[derive(Clone)]
pub struct PageQuery {
    metric: EngineMetric,
    /// The trigger's own series, in place of the engine's.
    pub series: Option<SeriesSelector>,
    triton_models: Vec<String>,
    window: Duration,
    /// How long pages have to be kept.
    pub history: Duration,
    /// For a forecast of `requests`, which counts only the waiting requests beyond this as a backlog.
    forecast_target: Option<Milli>,
    is_learned: bool,
    /// A goal needs the latency histograms, with their buckets.
    pub is_goal: bool,
}

impl PageQuery {
    /// `None` for a trigger that reads no pages.
    pub fn of(trigger: &Trigger) -> Option<Self> {
        let (metric, series) = match &trigger.signal {
            Signal::Engine(metric) => (*metric, None),
            Signal::Series(series) if series.is_rate => (EngineMetric::RequestRate, Some(series.clone())),
            Signal::Series(series) => (EngineMetric::RequestsWaiting, Some(series.clone())),
            Signal::Goal(_) => (EngineMetric::Requests, None),
            Signal::Gpu(_) | Signal::Query(_) => return None,
        };
        let forecasts_requests = trigger.policy == Policy::Forecast && metric == EngineMetric::Requests;
        let forecast_target = forecasts_requests.then_some(trigger.target);
        let (is_learned, is_goal) = (trigger.signal.is_learned(), matches!(trigger.signal, Signal::Goal(_)));
        Some(Self {
            metric,
            series,
            triton_models: trigger.triton_models.clone(),
            window: trigger.window,
            history: trigger.history(),
            forecast_target,
            is_learned,
            is_goal,
        })
    }

    /// `pages` are one pod's, oldest first.
    pub fn readings<'a>(&self, pages: impl IntoIterator<Item = &'a (Moment, Page)>, now: Moment) -> PodReadings {
        let pages: Vec<(Moment, &Page)> = pages.into_iter().map(|(at, page)| (*at, page)).collect();
        let read = |metric| self.samples(&pages, metric, now);
        let mut samples = read(self.metric);
        if self.is_goal {
            for ((_, sample), (_, page)) in samples.iter_mut().zip(&pages) {
                if let Some(metrics) = page.as_ref().ok().filter(|metrics| metrics.latency.is_none()) {
                    *sample = Err(without_latency(metrics));
                }
            }
        }
        let batch = if self.is_learned { batch_samples(&pages, now) } else { Vec::new() };
        let queue = self.forecast_target.map(|target| {
            // A replica that runs fewer requests than the target is meant to have the rest waiting.
            let excess = samples
                .iter()
                .zip(read(EngineMetric::RequestsWaiting))
                .map(|((at, all), (_, waiting))| (*at, all.clone().and_then(|all| Ok(waiting?.min(all - target)))));
            Box::new(Queue { excess: excess.collect(), finishing: read(EngineMetric::RequestRate) })
        });
        let in_flight = if self.series.is_none() { in_flight(&pages, now) } else { Vec::new() };
        let durations = pages.iter().rev().find_map(|(_, page)| page.as_ref().ok()?.durations.as_deref()).cloned();
        PodReadings { samples, queue, batch, in_flight, durations, ..PodReadings::default() }
    }

    fn samples(&self, pages: &[(Moment, &Page)], metric: EngineMetric, now: Moment) -> Samples {
        if !metric.counts_requests_served() {
            return samples(pages, metric, now - self.window);
        }
        let recount = |(_, page): &(Moment, &Page)| models::counted_once(page.as_ref().ok()?, &self.triton_models);
        let recounted: Vec<Option<Page>> = pages.iter().map(recount).collect();
        let pages =
            pages.iter().zip(&recounted).map(|((at, page), recounted)| (*at, recounted.as_ref().unwrap_or(page)));
        samples(&pages.collect::<Vec<_>>(), metric, now - self.window)
    }
}

fn in_flight(pages: &[(Moment, &Page)], now: Moment) -> Vec<InFlight> {
    let recent = pages.partition_point(|(at, _)| *at < now - crate::model::block::PAGES_NEEDED);
    let mut counted_before = None;
    let read = |(at, page): &(Moment, &Page)| {
        let metrics = page.as_ref().ok()?;
        let requests = metrics.running.unwrap_or_default() + metrics.waiting?;
        let counted = metrics.requests.filter(|count| count.is_finite());
        let before = std::mem::replace(&mut counted_before, counted);
        let finished = counted.map(|count| (count - before.unwrap_or(count)).max(0.0));
        requests.is_finite().then_some(InFlight { at: *at, requests, finished })
    };
    pages[recent.saturating_sub(2)..].iter().filter_map(read).collect()
}

/// The latest pages, with the last one before them, which a slow Prometheus makes necessary.
fn batch_samples(pages: &[(Moment, &Page)], now: Moment) -> Vec<BatchSample> {
    let recent = pages.partition_point(|(at, _)| *at < now - crate::model::block::PAGES_NEEDED);
    let sample = |(at, page): &(Moment, &Page)| {
        let metrics = page.as_ref().ok()?;
        let LatencyHistograms { first_token, between_tokens, mixes_unstreamed } = metrics.latency.clone()?;
        let kv_share =
            metrics.kv_cache.filter(|percent| percent.is_finite()).map_or(0.0, |percent| (percent / 100.0).min(1.0));
        Some(BatchSample {
            at: *at,
            running: metrics.running?,
            waiting: metrics.waiting?,
            kv_share,
            first_token,
            between_tokens,
            mixes_unstreamed,
        })
    };
    let first = recent.saturating_sub(1).min(pages.len().saturating_sub(2));
    pages[first..].iter().filter_map(sample).filter(BatchSample::is_plausible).collect()
}

/// An engine that never has the histograms is an error. One that only has not shown them is silent.
fn without_latency(metrics: &EngineMetrics) -> NoSampleReason {
    let engine = &metrics.engine;
    let known = super::table::ENGINES.iter().find(|known| *known.name == **engine);
    if let Some(series) = known.and_then(|known| known.latency.as_ref()) {
        let name = series.first_token[0].count;
        return NoSampleReason::Fault(
            format!("its {engine} has requests, but no {name}; check that nothing drops that histogram").into(),
        );
    }
    let instead = if metrics.running.is_some() { "requests" } else { "queue_wait_ms" };
    let fix = format!("use metric: {instead} with a targetValue");
    NoSampleReason::NotOffered(
        format!("a latency goal needs the histograms of vLLM or SGLang, which its {engine} lacks; {fix}").into(),
    )
}

/// `from` is where the window begins.
pub fn samples(pages: &[(Moment, &Page)], metric: EngineMetric, from: Moment) -> Samples {
    let wait = (metric == EngineMetric::QueueWaitMs).then(|| mean_wait(pages, from)).flatten();
    let mut before: Option<(Moment, f64)> = None;
    let samples = pages.iter().filter_map(|(at, page)| {
        let value = page
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|figures| figure(figures, metric).ok_or_else(|| absence(figures, metric)));
        let value = match (value, metric) {
            (Err(reason), _) => return Some((*at, Err(reason))),
            (Ok(count), EngineMetric::RequestRate) => {
                // After a reset there is no telling how much was counted, so that step is skipped.
                let (then, earlier) = before
                    .replace((*at, count))
                    .filter(|(then, earlier)| then < at && (count >= *earlier || count.is_nan()))?;
                (count - earlier) / at.since(then).as_secs_f64()
            }
            (Ok(_), EngineMetric::QueueWaitMs) => wait?,
            (Ok(value), _) => value,
        };
        let impossible = || NoSampleReason::Fault("its metrics give an impossible value".into());
        Some((*at, Milli::from_f64(value).filter(|value| *value <= Milli::LARGEST).ok_or_else(impossible)))
    });
    let mut samples: Samples = samples.collect();
    if let Some((at, _)) = pages.last().filter(|_| samples.is_empty()) {
        samples.push((*at, Err(NoSampleReason::Pending)));
    }
    samples
}

fn figure(figures: &EngineMetrics, metric: EngineMetric) -> Option<f64> {
    match metric {
        EngineMetric::Requests => Some(figures.running? + figures.waiting?),
        EngineMetric::RequestsWaiting => figures.waiting,
        EngineMetric::RequestRate => figures.requests,
        EngineMetric::QueueWaitMs => figures.waited.and(figures.wait_ms),
        EngineMetric::KvCacheUsed => figures.kv_cache,
    }
}

/// What the engine never offers is an error. What it only has not shown yet is silence.
fn absence(figures: &EngineMetrics, metric: EngineMetric) -> NoSampleReason {
    let engine = super::table::ENGINES.iter().find(|engine| *engine.name == *figures.engine);
    let in_table = engine.is_some_and(|engine| match metric {
        EngineMetric::Requests => !engine.running.is_empty(),
        EngineMetric::RequestsWaiting => true,
        EngineMetric::RequestRate => !engine.requests.is_empty(),
        EngineMetric::QueueWaitMs => engine.wait.is_some(),
        // A gauge that some versions lack.
        EngineMetric::KvCacheUsed => false,
    });
    let offered: Vec<_> = EngineMetric::ALL
        .into_iter()
        .filter(|other| figure(figures, *other).is_some())
        .map(|m| Metric::Engine(m).name())
        .collect();
    let offered = if offered.is_empty() { "none so far".into() } else { offered.join(", ") };
    let text = format!("its {} does not offer {}; it has {offered}", figures.engine, Metric::Engine(metric)).into();
    if in_table { NoSampleReason::Fault(text) } else { NoSampleReason::NotOffered(text) }
}

/// One figure for the whole window: a mean of each second's ratio would count the seconds with no request.
fn mean_wait(pages: &[(Moment, &Page)], from: Moment) -> Option<f64> {
    let counters = |(at, page): &(Moment, &Page)| {
        let figures = page.as_ref().ok()?;
        Some((*at, figures.wait_ms?, figures.waited?, figures.waiting.is_some_and(|waiting| waiting > 0.0)))
    };
    let known: Vec<_> = pages.iter().filter_map(counters).collect();
    let first = known.iter().rposition(|(at, ..)| *at <= from).unwrap_or(0).min(known.len().checked_sub(2)?);
    let steps = known[first..].windows(2).map(|pair| (pair[1].1 - pair[0].1, pair[1].2 - pair[0].2));
    let (time, count) =
        steps.filter(|(time, count)| *time >= 0.0 && *count >= 0.0).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    if count > 0.0 {
        return Some(time / count);
    }
    // Nothing was counted. With an empty queue that is no traffic; otherwise the queue has stood for this long.
    let standing = known.iter().rev().take_while(|(.., queued)| *queued).last();
    Some(standing.map_or(Duration::ZERO, |(since, ..)| known[known.len() - 1].0.since(*since)).as_secs_f64() * 1000.0)
}

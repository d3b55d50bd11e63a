//! From one pod's pages over time to the samples of one metric.

use std::time::Duration;

use super::{
    arrivals,
    arrivals::RateMeter,
    flaws, models, occupancy,
    table::{Engine, Flaw},
    waits,
};
use crate::model::{
    block::{BLOCK, BatchSample},
    drain::InFlight,
    metric::{EngineMetric, Metric},
    observation::{NoSampleReason, PodReadings, Queue, Samples},
    page::{EngineMetrics, LatencyHistograms, Page},
    recommendation::Recommendation,
    series_selector::SeriesSelector,
    time::{Moment, STEP},
    trigger::{Policy, Role, Signal, Trigger},
    units::Milli,
};

/// It divides a block, so that blocks are of one length. At a third, the server would have closed the connection.
const MAX_PERIOD: Duration = Duration::from_millis(BLOCK.as_millis() as u64 / 4);
/// A mean of gauges needs many readings in a window. A goal rests on sums that the engine keeps itself.
const GAUGE_READINGS: u32 = 15;
const GOAL_READINGS: u32 = 3;

pub type Dated<'a> = (Moment, &'a Page);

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
    /// How often a page is needed, while it shows no queue.
    pub period: Duration,
    /// For a forecast of `requests`, which counts only the waiting requests beyond this as a backlog.
    forecast_target: Option<Milli>,
    is_learned: bool,
    /// It is read beside a trigger's own metric.
    is_for_work: bool,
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
        let is_for_work = trigger.role != Role::Own;
        let readings = if is_goal || is_for_work { GOAL_READINGS } else { GAUGE_READINGS };
        let period = match trigger.has_gateway() {
            // What a gateway holds is told from what the engines have in the same second.
            true => STEP,
            false => (trigger.window / readings).clamp(STEP, MAX_PERIOD),
        };
        Some(Self {
            period,
            metric,
            series,
            triton_models: trigger.triton_models.clone(),
            window: trigger.window,
            history: trigger.history(),
            forecast_target,
            is_learned,
            is_for_work,
            is_goal,
        })
    }

    /// `pages` are one pod's, oldest first.
    pub fn readings<'a>(&self, pages: impl IntoIterator<Item = &'a (Moment, Page)>, now: Moment) -> PodReadings {
        let pages: Vec<Dated<'_>> = pages.into_iter().map(|(at, page)| (*at, page)).collect();
        let corrected = flaws::without_last_step(&pages);
        let pages = corrected.as_ref().map_or(pages, |own| own.iter().map(|(at, page)| (*at, page)).collect());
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
            Box::new(Queue { excess: excess.collect(), finishing: rates(&pages, |_, finished| finished) })
        });
        let in_flight = if self.series.is_none() { in_flight(&pages, now) } else { Vec::new() };
        let durations = pages.iter().rev().find_map(|(_, page)| page.as_ref().ok()?.durations.as_deref()).cloned();
        let is_follower =
            pages.iter().rev().find_map(|(_, page)| page.as_ref().ok()).is_some_and(|page| page.is_follower);
        let occupancy = if self.is_for_work { occupancy::of(&pages, now) } else { Vec::new() };
        PodReadings { samples, queue, batch, in_flight, occupancy, durations, is_follower, ..PodReadings::default() }
    }

    fn samples(&self, pages: &[Dated<'_>], metric: EngineMetric, now: Moment) -> Samples {
        if !metric.counts_requests_served() {
            return samples(pages, metric, now - self.window);
        }
        let models = || pages.iter().filter_map(|(_, page)| Some(&page.as_ref().ok()?.models[..]));
        let are_chained =
            models::seem_chained(models().next().unwrap_or_default(), models().next_back().unwrap_or_default());
        let recount =
            |(_, page): &Dated<'_>| models::counted_once(page.as_ref().ok()?, &self.triton_models, are_chained);
        let recounted: Vec<Option<Page>> = pages.iter().map(recount).collect();
        let pages =
            pages.iter().zip(&recounted).map(|((at, page), recounted)| (*at, recounted.as_ref().unwrap_or(page)));
        samples(&pages.collect::<Vec<_>>(), metric, now - self.window)
    }
}

fn in_flight(pages: &[Dated<'_>], now: Moment) -> Vec<InFlight> {
    let recent = pages.partition_point(|(at, _)| *at < now - crate::model::block::PAGES_NEEDED);
    let mut counted_before = None;
    let read = |(at, page): &Dated<'_>| {
        let metrics = page.as_ref().ok()?;
        let requests = metrics.running.unwrap_or_default() + metrics.waiting? + metrics.deferred;
        let counted = metrics.requests.filter(|count| count.is_finite());
        let before = std::mem::replace(&mut counted_before, counted);
        let finished = counted.map(|count| (count - before.unwrap_or(count)).max(0.0));
        requests.is_finite().then_some(InFlight { at: *at, requests, finished })
    };
    pages[recent.saturating_sub(2)..].iter().filter_map(read).collect()
}

/// The latest pages, with the last one before them, which a slow Prometheus makes necessary.
fn batch_samples(pages: &[Dated<'_>], now: Moment) -> Vec<BatchSample> {
    let recent = pages.partition_point(|(at, _)| *at < now - crate::model::block::PAGES_NEEDED);
    let sample = |(at, page): &Dated<'_>| {
        let metrics = page.as_ref().ok()?;
        let LatencyHistograms { first_token, between_tokens, mixes_unstreamed, unstreamed } =
            metrics.latency.clone()?;
        let kv_share =
            metrics.kv_cache.filter(|percent| percent.is_finite()).map_or(0.0, |percent| (percent / 100.0).min(1.0));
        Some(BatchSample {
            at: *at,
            running: metrics.running?,
            waiting: metrics.waiting?,
            deferred: metrics.deferred,
            kv_share,
            refused: metrics.refused,
            prompt_tokens: metrics.prompt_tokens,
            output_tokens: metrics.output_tokens,
            first_token,
            between_tokens,
            mixes_unstreamed,
            unstreamed,
        })
    };
    let first = recent.saturating_sub(1).min(pages.len().saturating_sub(2));
    pages[first..].iter().filter_map(sample).filter(BatchSample::is_plausible).collect()
}

/// An engine that never has the histograms is an error. One that only has not shown them is silent.
fn without_latency(metrics: &EngineMetrics) -> NoSampleReason {
    let engine = &metrics.engine;
    if let Some(series) = Engine::named(engine).and_then(|known| known.latency.as_ref()) {
        let name = series.first_token[0].count;
        return NoSampleReason::Fault(
            format!("its {engine} has requests, but no {name}; check that nothing drops that histogram").into(),
        );
    }
    let fix = Recommendation::fix_for(engine);
    NoSampleReason::NotOffered(
        format!("a latency goal needs the histograms of vLLM or SGLang, which its {engine} lacks; {fix}").into(),
    )
}

/// The pages that `fit`, from the last one before the window that begins at `from`. They are two or more, if it can be.
pub fn in_window<'a>(
    pages: &[Dated<'a>],
    from: Moment,
    fit: impl Fn(&EngineMetrics) -> bool,
) -> Vec<(Moment, &'a EngineMetrics)> {
    let mut known: Vec<_> =
        pages.iter().filter_map(|(at, page)| Some((*at, page.as_ref().ok().filter(|own| fit(own))?))).collect();
    let first = known.iter().rposition(|(at, _)| *at <= from).unwrap_or(0);
    known.split_off(first.min(known.len().saturating_sub(2)))
}

/// `from` is where the window begins.
pub fn samples(pages: &[Dated<'_>], metric: EngineMetric, from: Moment) -> Samples {
    match metric {
        EngineMetric::RequestRate => {
            let mut samples = rates(pages, arrivals::taken_up);
            if let Some((since, more)) = arrivals::not_taken_up(pages, from) {
                let values = samples.iter_mut().filter(|(at, _)| *at > since).filter_map(|(_, own)| own.as_mut().ok());
                values.for_each(|value| {
                    *value = (*value + Milli::from_f64(more).unwrap_or_default()).min(Milli::LARGEST)
                });
            }
            samples
        }
        EngineMetric::QueueWaitMs => {
            let wait = waits::mean_ms(pages, from);
            each_page(pages, metric, |_, _, _| wait)
        }
        EngineMetric::RequestsWaiting if let Some(why) = flaws::missed_queue(pages, from) => {
            pages.iter().map(|(at, _)| (*at, Err(why.clone()))).collect()
        }
        _ => each_page(pages, metric, |_, _, value| Some(value)),
    }
}

/// Of what `count` makes of each page and its counter of requests.
fn rates(pages: &[Dated<'_>], count: fn(&EngineMetrics, f64) -> f64) -> Samples {
    let mut meter = RateMeter::default();
    each_page(pages, EngineMetric::RequestRate, |at, page, counter| meter.step(at, counter, count(page, counter)))
}

/// `value` is given the page's own figure for the metric. Where it returns `None`, the page has no sample.
fn each_page(
    pages: &[Dated<'_>],
    metric: EngineMetric,
    mut value: impl FnMut(Moment, &EngineMetrics, f64) -> Option<f64>,
) -> Samples {
    let samples = pages.iter().filter_map(|(at, page)| {
        let value = match page.as_ref().map(|figures| (figures, figure(figures, metric))) {
            Err(reason) => return Some((*at, Err(reason.clone()))),
            Ok((figures, None)) => return Some((*at, Err(absence(figures, metric)))),
            Ok((figures, Some(own))) => value(*at, figures, own)?,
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
    let engine = Engine::named(&figures.engine);
    // Some versions lack the gauge of the KV cache.
    let in_table = metric != EngineMetric::KvCacheUsed && engine.is_some_and(|engine| engine.offers(metric));
    let offered: Vec<_> = EngineMetric::ALL
        .into_iter()
        .filter(|other| figure(figures, *other).is_some())
        .map(|m| Metric::Engine(m).name())
        .collect();
    let offered = if offered.is_empty() { "none so far".into() } else { offered.join(", ") };
    let why = match engine.and_then(|engine| engine.flaw) {
        Some(Flaw::HidesQueueOf(inner)) => {
            format!(", since requests wait in {inner}'s own queue, which its page hides")
        }
        _ => String::new(),
    };
    let text = format!("its {} does not offer {}{why}; it has {offered}", figures.engine, Metric::Engine(metric));
    match in_table {
        true => NoSampleReason::Fault(text.into()),
        false => NoSampleReason::NotOffered(format!("{text}; {}", Recommendation::fix_for(&figures.engine)).into()),
    }
}

//! Reads one metrics page by its engine's row in the table.

use super::{
    latency, models,
    ranks::RankedSamples,
    table::{ENGINES, Engine, Flaw},
    unused,
};
use crate::model::{
    exposition::Sample,
    observation::NoSampleReason,
    page::{EngineMetrics, Page, plausible},
    series_selector::SeriesSelector,
};

pub fn recognize(samples: &[Sample]) -> Option<&'static Engine> {
    ENGINES.iter().find(|engine| {
        samples.iter().any(|sample| engine.is_sign(&sample.name))
            && engine.only_with.is_none_or(|name| samples.iter().any(|sample| sample.is_named(name)))
    })
}

/// `None` when no engine is recognized.
pub fn read(samples: &[Sample]) -> Option<EngineMetrics> {
    let Some(engine) = recognize(samples) else { return unused::dynamo_worker(samples) };
    let own_model = models::running_the_engine(engine, samples);
    let samples = own_model.as_deref().unwrap_or(samples);
    let page = RankedSamples::new(engine, samples);
    let (running, not_for_room) = (page.running(), page.gauge(engine.deferred_among_waiting).unwrap_or(0.0));
    // The two gauges are set one after the other, so the part can be ahead of the whole. NaN stays NaN.
    let beyond = |whole: f64, part: f64| if whole < part { 0.0 } else { whole - part };
    let durations = engine.durations.iter().find_map(|names| latency::histogram(samples, names, None));
    let mut figures = EngineMetrics {
        engine: engine.name.into(),
        running,
        waiting: page.gauge(engine.waiting).map(|all| beyond(all, not_for_room)),
        deferred: not_for_room
            + page.gauge(engine.deferred).unwrap_or(0.0)
            + beyond(page.gauge(engine.deferred_among_running).unwrap_or(0.0), running.unwrap_or(0.0)),
        kv_cache: page.mean(engine.kv_cache).map(|share| if share <= 1.005 { share * 100.0 } else { f64::NAN }),
        requests: engine.requests.iter().find_map(|terms| page.counter(terms)),
        refused: page.counter(engine.refused).unwrap_or(0.0),
        prompt_tokens: latency::has_role(engine, samples, "decode")
            .then_some(0.0)
            .or(page.counter(engine.prompt_tokens)),
        output_tokens: page.counter(engine.output_tokens),
        wait_ms: engine.wait.and_then(|(time, unit, _)| Some(page.counter(&[(time, None)])? * unit)),
        waited: engine.wait.and_then(|(_, _, count)| page.counter(&[(count, None)])),
        latency: None,
        durations: durations.filter(|histogram| histogram.buckets.is_some()).map(Box::new),
        models: if own_model.is_some() { Vec::new() } else { models::counters(engine, samples) },
        last_step: engine.last_step().and_then(|name| page.gauge(&[(name, None)])),
        is_follower: page.is_follower,
    };
    if matches!(engine.flaw, Some(Flaw::Resampled { .. })) && figures.running.or(figures.waiting).is_none() {
        (figures.running, figures.waiting, figures.kv_cache) = (Some(0.0), Some(0.0), Some(0.0));
    }

    // Many counters first appear with the first request. Once there has been one, an absent counter is unknown.
    let has_counted_none = page.is_follower || figures.running.unwrap_or(0.0) == 0.0 && figures.waiting == Some(0.0);
    figures.latency = latency::read(engine, samples, &figures, has_counted_none);
    if has_counted_none && figures.requests.is_none_or(|count| count == 0.0) {
        figures.requests = (!engine.requests.is_empty()).then_some(0.0);
        let none_yet = engine.wait.map(|_| 0.0);
        (figures.wait_ms, figures.waited) = (figures.wait_ms.or(none_yet), figures.waited.or(none_yet));
    }
    Some(figures)
}

/// What a scrape's samples say: of the trigger's own `series` if it has one, and otherwise of the engine.
/// `advice` is for a page of no known engine. Each source gives its own, as each accepts other keys.
pub fn interpret(samples: &[Sample], series: Option<&SeriesSelector>, advice: &str) -> Page {
    let Some(series) = series else { return read(samples).ok_or_else(|| unrecognized(advice)) };
    let matching = samples.iter().filter(|sample| series.matches(sample));
    let sum = matching.map(|sample| plausible(sample.value)).reduce(|sum, value| sum + value);
    sum.ok_or_else(|| NoSampleReason::NoSeries("its metrics have nothing that matches the trigger's series".into()))?;
    // A gauge is read like a queue's length, and a counter like a count of requests.
    Ok(match series.is_rate {
        true => EngineMetrics { requests: sum, ..EngineMetrics::default() },
        false => EngineMetrics { waiting: sum, ..EngineMetrics::default() },
    })
}

fn unrecognized(advice: &str) -> NoSampleReason {
    let names: Vec<_> = ENGINES.iter().filter_map(|engine| Some(engine.waiting.first()?.0)).collect();
    NoSampleReason::NoSeries(
        format!("no known engine's metrics were found (looked for {}); {advice}", names.join(", ")).into(),
    )
}

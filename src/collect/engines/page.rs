//! Reads one metrics page by its engine's row in the table.

use std::collections::BTreeMap;

use super::{
    models,
    table::{ENGINES, Engine, Term},
    unused,
};
use crate::model::{
    exposition::{Sample, same_name},
    observation::NoSampleReason,
    page::{EngineMetrics, Page, plausible},
    series_selector::SeriesSelector,
};

/// `None` when no engine is recognized.
pub fn read(samples: &[Sample]) -> Option<EngineMetrics> {
    let present = |name: &str| samples.iter().any(|sample| same_name(sample.name.as_bytes(), name.as_bytes()));
    let engine = ENGINES.iter().find(|engine| match engine.signs {
        [] => engine.names().any(present),
        signs => signs.iter().copied().any(present),
    });
    let Some(engine) = engine else { return unused::dynamo_worker(samples) };
    let own_model = models::running_the_engine(engine, samples);
    let samples = own_model.as_deref().unwrap_or(samples);
    let total = |terms: &[Term]| engine.total(samples, terms, None);
    let counter = |name| total(&[(name, None)]);
    // With data parallelism each engine has a cache of its own.
    let caches =
        engine.kv_cache.iter().map(|term| engine.values(samples, term, None)).find(|caches| !caches.is_empty());
    let mut figures = EngineMetrics {
        engine: engine.name.into(),
        running: engine.total(samples, engine.running, engine.pipeline_stage),
        waiting: total(engine.waiting),
        kv_cache: caches.map(|caches| caches.iter().sum::<f64>() / caches.len() as f64 * 100.0),
        requests: engine.requests.iter().find_map(|terms| total(terms)),
        wait_ms: engine.wait.and_then(|(time, unit, _)| Some(counter(time)? * unit)),
        waited: engine.wait.and_then(|(_, _, count)| counter(count)),
        latency: None,
        durations: engine
            .durations
            .iter()
            .find_map(|names| super::latency::histogram(samples, names, None))
            .filter(|histogram| histogram.buckets.is_some())
            .map(Box::new),
        models: if own_model.is_some() { Vec::new() } else { models::counters(engine, samples) },
    };
    figures.kv_cache = figures.kv_cache.map(|percent| if percent <= 100.5 { percent } else { f64::NAN });

    // Many counters first appear with the first request. Once there has been one, an absent counter is unknown.
    let idle = figures.running.unwrap_or(0.0) == 0.0 && figures.waiting == Some(0.0);
    figures.latency = super::latency::read(engine, samples, idle);
    if idle && figures.requests.is_none_or(|count| count == 0.0) {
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
    Ok(EngineMetrics { waiting: sum, requests: sum, ..EngineMetrics::default() })
}

fn unrecognized(advice: &str) -> NoSampleReason {
    let names: Vec<_> = ENGINES.iter().filter_map(|engine| Some(engine.waiting.first()?.0)).collect();
    NoSampleReason::NoSeries(
        format!("no known engine's metrics were found (looked for {}); {advice}", names.join(", ")).into(),
    )
}

impl Engine {
    fn total(&self, samples: &[Sample], terms: &[Term], split_by: Option<&str>) -> Option<f64> {
        terms.iter().flat_map(|term| self.values(samples, term, split_by)).reduce(|sum, value| sum + value)
    }

    /// One for each series that is not a copy or a part of another. Series that differ in `split_by` are no copies.
    fn values(&self, samples: &[Sample], (name, label): &Term, split_by: Option<&str>) -> Vec<f64> {
        let marks_copies = |key: &str| self.repeats.contains(&key) && split_by != Some(key);
        let fits = |sample: &&Sample| {
            same_name(sample.name.as_bytes(), name.as_bytes())
                && label.is_none_or(|(key, value)| sample.label(key) == value)
        };
        let is_total = |sample: &Sample| self.parts.is_none_or(|label| sample.label(label).is_empty());
        let has_total = samples.iter().filter(fits).any(is_total);
        let mut distinct: BTreeMap<Vec<_>, f64> = BTreeMap::new();
        for sample in samples.iter().filter(fits).filter(|sample| !has_total || is_total(sample)) {
            let identity = sample.labels.iter().filter(|(key, _)| !marks_copies(key)).collect();
            let value = plausible(sample.value);
            distinct
                .entry(identity)
                .and_modify(|most| *most = if value.is_nan() { value } else { most.max(value) })
                .or_insert(value);
        }
        distinct.into_values().collect()
    }
}

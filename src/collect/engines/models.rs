//! Triton counts a request once in every model that it passes through: in an ensemble, and in each of its steps.
//!
//! Its page does not say which models clients call. Where they seem to be chained, the trigger has to name them.

use std::collections::BTreeMap;

use super::table::Engine;
use crate::model::{
    exposition::Sample,
    observation::NoSampleReason,
    page::{EngineMetrics, MAX_MODELS, ModelCounters, Page, plausible},
    text::{quoted, some_of},
};

/// An ensemble has no queue, so its requests wait for a microsecond or two. A real scheduler takes ten times as long.
const ENSEMBLE_WAIT_MS: f64 = 0.005;
/// Two models get the same requests if, after this many, their counts are this close and rise alike.
const LOCKSTEP_REQUESTS: f64 = 20.0;
const LOCKSTEP_SHARE: f64 = 0.98;
const LOCKSTEP_RISE_SHARE: f64 = 0.95;

/// TensorRT-LLM's series name the one model that each request passes through once. This is the page without the other
/// models' counts of requests. Their time in queues stays, as a request waits in all of them.
pub fn running_the_engine(engine: &Engine, samples: &[Sample]) -> Option<Vec<Sample>> {
    let (label, (wait_time, ..)) = engine.chained_models.zip(engine.wait)?;
    let mut models =
        samples.iter().filter(|sample| engine.signs.contains(&&*sample.name)).map(|sample| sample.label(label));
    let model = models.next().filter(|first| models.all(|other| other == *first))?;
    let is_kept = |sample: &&Sample| sample.label(label) == model || sample.name == wait_time;
    Some(samples.iter().filter(is_kept).cloned().collect())
}

pub fn counters(engine: &Engine, samples: &[Sample]) -> Vec<ModelCounters> {
    let Some(label) = engine.chained_models else { return Vec::new() };
    let (wait_time, unit, wait_count) = engine.wait.unwrap_or_default();
    let counts_requests = |name: &str| engine.requests.iter().copied().flatten().any(|(counter, _)| *counter == name);
    let mut models: BTreeMap<&str, ModelCounters> = BTreeMap::new();
    for sample in samples {
        let (model, value) = (models.entry(sample.label(label)).or_default(), plausible(sample.value));
        model.requests += if counts_requests(&sample.name) { value } else { 0.0 };
        model.waited += if sample.name == wait_count { value } else { 0.0 };
        model.wait_ms += if sample.name == wait_time { value * unit } else { 0.0 };
    }
    models
        .into_iter()
        .take(MAX_MODELS)
        .map(|(name, counters)| ModelCounters { name: name.into(), ..counters })
        .collect()
}

/// The page with each request counted once, if that is not how it is already. `called` is the trigger's `tritonModel`.
pub fn counted_once(metrics: &EngineMetrics, called: &[String], are_chained: bool) -> Option<Page> {
    let names = || some_of(&metrics.models.iter().map(|model| quoted(&model.name)).collect::<Vec<_>>());
    let refuse = |text: String| Some(Err(NoSampleReason::NotOffered(text.into())));
    if called.is_empty() {
        return are_chained.then(names).and_then(|names| {
            refuse(format!(
                "its Triton seems to pass each request through several models ({names}), and counts it in each; set \
                 tritonModel to the model that clients call"
            ))
        });
    }
    if metrics.models.is_empty() {
        return refuse(format!("its {} counts each request once by itself; remove tritonModel", metrics.engine));
    }
    let mut counted = EngineMetrics { requests: Some(0.0), waited: metrics.waited.and(Some(0.0)), ..metrics.clone() };
    for name in called {
        // The model may still be loading, so this is no lasting error.
        let Some(model) = metrics.models.iter().find(|model| model.name == *name) else {
            let problem = format!("its Triton has no model {}, but {}; check tritonModel", quoted(name), names());
            return Some(Err(NoSampleReason::Fault(problem.into())));
        };
        counted.requests = counted.requests.map(|sum| sum + model.requests);
        counted.waited = counted.waited.map(|sum| sum + model.waited);
    }
    Some(Ok(counted))
}

/// By a pod's earliest and latest page. The counts of independent models can cross, but do not stay together.
pub fn seem_chained(earliest: &[ModelCounters], latest: &[ModelCounters]) -> bool {
    let rise = |model: &ModelCounters| {
        let before = earliest.iter().find(|own| own.name == model.name);
        model.requests - before.map_or(0.0, |own| own.requests)
    };
    let mut used: Vec<&ModelCounters> = latest.iter().filter(|model| model.requests > 0.0).collect();
    used.sort_by(|a, b| a.requests.total_cmp(&b.requests));
    let has_ensemble = used.iter().any(|model| model.wait_ms / model.waited < ENSEMBLE_WAIT_MS);
    // One request may be between the two.
    let rise_alike = |a: f64, b: f64| a.min(b) > 0.0 && a.min(b) + 1.0 >= a.max(b) * LOCKSTEP_RISE_SHARE;
    let in_lockstep = |pair: &[&ModelCounters]| {
        pair[0].requests >= LOCKSTEP_REQUESTS.max(pair[1].requests * LOCKSTEP_SHARE)
            && rise_alike(rise(pair[0]), rise(pair[1]))
    };
    used.len() > 1 && (has_ensemble || used.windows(2).any(in_lockstep))
}

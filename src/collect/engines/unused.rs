//! Some servers show no series until their first request. Such a pod is idle, but only where something proves that.

use crate::model::{
    exposition::Sample,
    page::{EngineMetrics, LatencyHistograms, ModelCounters},
};

/// What a Dynamo worker counts itself, whichever engine it runs.
pub const DYNAMO_NAMES: [&str; 2] = ["dynamo_component_inflight_requests", "dynamo_component_requests_total"];

/// For a page with no engine's series.
pub fn dynamo_worker(samples: &[Sample]) -> Option<EngineMetrics> {
    let is_generating =
        |sample: &&Sample| DYNAMO_NAMES.contains(&&*sample.name) && sample.label("dynamo_endpoint") == "generate";
    let mut counts = samples.iter().filter(is_generating).peekable();
    (counts.peek().is_some() && counts.all(|sample| sample.value == 0.0)).then(|| {
        let zero = Some(0.0);
        EngineMetrics {
            engine: "Dynamo worker".into(),
            running: zero,
            waiting: zero,
            kv_cache: zero,
            requests: zero,
            wait_ms: zero,
            waited: zero,
            latency: Some(LatencyHistograms::default()),
            ..EngineMetrics::default()
        }
    })
}

/// The page that a pod would show before its first request, going by a sibling's.
pub fn like(sibling: &EngineMetrics) -> EngineMetrics {
    let zero = |figure: Option<f64>| figure.and(Some(0.0));
    EngineMetrics {
        engine: sibling.engine.clone(),
        running: zero(sibling.running),
        waiting: zero(sibling.waiting),
        kv_cache: zero(sibling.kv_cache),
        requests: zero(sibling.requests),
        wait_ms: zero(sibling.wait_ms),
        waited: zero(sibling.waited),
        latency: sibling.latency.as_ref().map(|_| LatencyHistograms::default()),
        prompt_tokens: zero(sibling.prompt_tokens),
        output_tokens: zero(sibling.output_tokens),
        models: sibling
            .models
            .iter()
            .map(|model| ModelCounters { name: model.name.clone(), ..Default::default() })
            .collect(),
        ..EngineMetrics::default()
    }
}

//! A sidecar's metrics page, to and from the agent protocol.

use std::time::Duration;

use super::agent as pb;
use crate::model::{
    histogram::{Bucket, Histogram},
    observation::NoSampleReason,
    page::{EngineMetrics, LatencyHistograms, MAX_BUCKETS, MAX_MODELS, ModelCounters, Page, plausible},
    text::printable,
};

pub fn encode_page((age, page): &(Duration, Page)) -> pb::Page {
    let metrics = page.clone().unwrap_or_default();
    let latency = metrics.latency.as_ref();
    let fault = page.as_ref().err().map(ToString::to_string).unwrap_or_default();
    let age_ms = age.as_millis().try_into().unwrap_or(u32::MAX);
    pb::Page {
        age_ms,
        fault,
        engine: metrics.engine.to_string(),
        running: metrics.running,
        waiting: metrics.waiting,
        deferred: metrics.deferred,
        kv_cache_percent: metrics.kv_cache,
        requests: metrics.requests,
        refused: metrics.refused,
        prompt_tokens: metrics.prompt_tokens,
        output_tokens: metrics.output_tokens,
        wait_ms: metrics.wait_ms,
        waited: metrics.waited,
        first_token: latency.map(|latency| encode_histogram(&latency.first_token)),
        between_tokens: latency.map(|latency| encode_histogram(&latency.between_tokens)),
        mixes_unstreamed: latency.is_some_and(|latency| latency.mixes_unstreamed),
        unstreamed: latency.map_or(0.0, |latency| latency.unstreamed),
        models: metrics.models.into_iter().map(encode_model).collect(),
        last_step: metrics.last_step,
        is_follower: metrics.is_follower,
    }
}

pub fn decode_page(page: pb::Page) -> (Duration, Page) {
    let numbers = [page.running, page.waiting, page.kv_cache_percent, page.requests, page.wait_ms, page.waited];
    let [running, waiting, kv_cache, requests, wait_ms, waited] = numbers.map(|number| number.map(plausible));
    let figures = match page.fault.as_str() {
        "" => Ok(EngineMetrics {
            engine: printable(&page.engine, 40).into(),
            running,
            waiting,
            kv_cache,
            requests,
            wait_ms,
            waited,
            deferred: plausible(page.deferred),
            refused: plausible(page.refused),
            prompt_tokens: page.prompt_tokens.map(plausible),
            output_tokens: page.output_tokens.map(plausible),
            last_step: page.last_step,
            is_follower: page.is_follower,
            latency: page.first_token.zip(page.between_tokens).map(|(first_token, between_tokens)| LatencyHistograms {
                first_token: decode_histogram(first_token),
                between_tokens: decode_histogram(between_tokens),
                mixes_unstreamed: page.mixes_unstreamed,
                unstreamed: plausible(page.unstreamed),
            }),
            durations: None,
            models: page.models.into_iter().take(MAX_MODELS).map(decode_model).collect(),
        }),
        fault => Err(NoSampleReason::Fault(printable(fault, 500).into())),
    };
    (Duration::from_millis(page.age_ms.into()), figures)
}

fn encode_model(ModelCounters { name, requests, wait_ms, waited }: ModelCounters) -> pb::ModelCounters {
    pb::ModelCounters { name, requests, wait_ms, waited }
}

fn decode_model(model: pb::ModelCounters) -> ModelCounters {
    let [requests, wait_ms, waited] = [model.requests, model.wait_ms, model.waited].map(plausible);
    ModelCounters { name: printable(&model.name, 200), requests, wait_ms, waited }
}

fn encode_histogram(histogram: &Histogram) -> pb::Histogram {
    let buckets = histogram.buckets.as_deref().unwrap_or_default();
    let (bounds, counts) = buckets.iter().map(|bucket| (bucket.bound, bucket.count)).unzip();
    pb::Histogram { seconds: histogram.seconds, count: histogram.count, bounds, counts }
}

fn decode_histogram(histogram: pb::Histogram) -> Histogram {
    let pb::Histogram { seconds, count, bounds, counts } = histogram;
    let is_usable = (1..=MAX_BUCKETS).contains(&bounds.len()) && bounds.len() == counts.len() && bounds.is_sorted();
    let buckets = bounds.into_iter().zip(counts).map(|(bound, count)| Bucket { bound, count: plausible(count) });
    Histogram { seconds: plausible(seconds), count: plausible(count), buckets: is_usable.then(|| buckets.collect()) }
}

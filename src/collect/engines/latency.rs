//! Reads an engine's latency histograms from the samples of one page.

use std::time::Duration;

use super::table::{Engine, HistogramNames};
use crate::model::{
    exposition::Sample,
    histogram::{Bucket, Histogram},
    page::{EngineMetrics, LatencyHistograms, MAX_BUCKETS, plausible},
};

/// Parsing buckets costs more than the rest of a page, and lateness is judged over minutes.
pub const BUCKET_PERIOD: Duration = Duration::from_secs(5);

/// Without a goal, buckets only tell how long requests take.
pub const SLOW_BUCKET_PERIOD: Duration = Duration::from_secs(30);

/// `None` for a page that should have them by now, and for an engine that never does.
pub fn read(
    engine: &Engine,
    samples: &[Sample],
    figures: &EngineMetrics,
    has_counted_none: bool,
) -> Option<LatencyHistograms> {
    let series = engine.latency.as_ref()?;
    let first_of = |names: &[HistogramNames], label| names.iter().find_map(|names| histogram(samples, names, label));
    // A request with one token or none is timed rightly, streamed or not. On a prefill pod, it ends with its first.
    let decodes =
        figures.output_tokens.zip(figures.requests).is_none_or(|(tokens, ended)| ended == 0.0 || tokens > ended);
    let streaming_label = series.streaming_label.filter(|_| decodes);
    let first_token = match has_role(engine, samples, "prefill") {
        true => first_of(engine.durations, None),
        false => first_of(series.first_token, streaming_label),
    };
    let not_streamed = || {
        let counts = streaming_label.into_iter().flat_map(|label| {
            named(samples, series.first_token[0].count).map(move |sample| (sample.label(label), sample.value))
        });
        counts.filter(|(is_streamed, _)| !is_streamed.eq_ignore_ascii_case("true"))
    };
    Some(LatencyHistograms {
        // Some engines show a histogram only from its first observation on, which a prefill pool never has for gaps.
        first_token: first_token.or_else(|| has_counted_none.then(Histogram::default))?,
        between_tokens: first_of(series.between_tokens, None).unwrap_or_default(),
        mixes_unstreamed: not_streamed().any(|(label, _)| label.is_empty()),
        unstreamed: not_streamed().fold(0.0, |sum, (_, count)| sum + plausible(count)),
    })
}

pub fn has_role(engine: &Engine, samples: &[Sample], role: &str) -> bool {
    let label = engine.latency.as_ref().and_then(|series| series.role_label);
    label.is_some_and(|label| samples.iter().any(|sample| sample.label(label) == role))
}

fn named<'a>(samples: &'a [Sample], name: &'a str) -> impl Iterator<Item = &'a Sample> {
    samples.iter().filter(|sample| sample.is_named(name))
}

/// All its series added up. A request that is not streamed is counted, but its time is left out.
pub fn histogram(samples: &[Sample], names: &HistogramNames, streaming_label: Option<&str>) -> Option<Histogram> {
    let is_timed =
        |sample: &&Sample| streaming_label.is_none_or(|label| !sample.label(label).eq_ignore_ascii_case("false"));
    let count = named(samples, names.count).map(|sample| plausible(sample.value)).reduce(|sum, count| sum + count)?;
    let seconds = named(samples, names.sum).filter(is_timed).map(|sample| plausible(sample.value)).sum();

    let mut buckets: Vec<Bucket> = Vec::new();
    for sample in named(samples, names.bucket).filter(is_timed) {
        let Some(bound) = sample.label("le").parse().ok().filter(|bound: &f64| *bound >= 0.0) else { continue };
        match buckets.binary_search_by(|bucket| bucket.bound.total_cmp(&bound)) {
            Ok(position) => buckets[position].count += plausible(sample.value),
            Err(position) => buckets.insert(position, Bucket { bound, count: plausible(sample.value) }),
        }
    }
    Some(Histogram { seconds, count, buckets: (1..=MAX_BUCKETS).contains(&buckets.len()).then(|| buckets.into()) })
}

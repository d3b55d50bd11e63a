//! Engines' pages, put together again from Prometheus's series.

use std::collections::BTreeMap;

use super::{
    scrapes,
    scrapes::{ByPod, PodScrapes, RawSeries, TARGET_NAMESPACE_LABELS, TARGET_POD_LABELS},
};
use crate::model::{exposition::Sample, page::Page};

pub fn read(series: &[RawSeries], namespace: &str, page: impl Fn(&[Sample]) -> Page) -> ByPod<Page> {
    let pods = scrapes::by_pod(series, |samples| {
        let mut pods: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (series, value) in
            samples.iter().filter(|(series, _)| series.first_of(&TARGET_NAMESPACE_LABELS) == namespace)
        {
            pods.entry(series.first_of(&TARGET_POD_LABELS)).or_default().push((&series.labels, *value));
        }
        let sample = |(labels, value): (&BTreeMap<String, String>, f64)| Sample {
            name: labels.get("__name__").cloned().unwrap_or_default(),
            labels: labels.clone().into_iter().collect(),
            value,
        };
        pods.into_iter()
            .map(|(pod, series)| (pod.into(), page(&series.into_iter().map(sample).collect::<Vec<_>>())))
            .collect()
    });
    pods.into_iter().filter_map(|(pod, streams)| Some((pod, one_of(streams)?))).collect()
}

/// Counters can be compared only within one stream. It is always the same one, for as long as that one works.
fn one_of(streams: Vec<PodScrapes<Page>>) -> Option<PodScrapes<Page>> {
    let newest = streams.iter().filter_map(|stream| stream.scrapes.last()).map(|(at, _)| *at).max()?;
    streams.into_iter().min_by_key(|stream| {
        stream.scrapes.last().map(|(at, page)| (newest.since(*at) > stream.interval * 3 / 2, page.is_err()))
    })
}

//! Engines' pages, put together again from Prometheus's series.

use std::collections::BTreeMap;

use super::scrapes::{self, ByPod, NAMESPACE_LABELS, POD_LABELS, Series};
use crate::core::engines::{exposition::Sample, figures::Page};

pub fn read(series: &[Series], namespace: &str, page: impl Fn(&[Sample]) -> Page) -> ByPod<Page> {
    scrapes::by_pod(series, |samples| {
        let mut pods: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (series, value) in samples.iter().filter(|(series, _)| series.first_of(&NAMESPACE_LABELS) == namespace) {
            pods.entry(series.first_of(&POD_LABELS)).or_default().push((&series.labels, *value));
        }
        let sample = |(labels, value): (&BTreeMap<String, String>, f64)| Sample {
            name: labels.get("__name__").cloned().unwrap_or_default(),
            labels: labels.clone().into_iter().collect(),
            value,
        };
        pods.into_iter()
            .map(|(pod, series)| (pod.into(), page(&series.into_iter().map(sample).collect::<Vec<_>>())))
            .collect()
    })
}

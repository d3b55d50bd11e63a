//! Engines' pages, put together again from Prometheus's series.

use std::collections::BTreeMap;

use super::{
    scrapes,
    scrapes::{ByPod, PodScrapes, RawSeries, TARGET_NAMESPACE_LABELS, TARGET_POD_LABELS},
};
use crate::{
    collect::engines::ranks,
    model::{exposition::Sample, observation::NoSampleReason, page::Page, time::Moment},
};

/// One pod's part of the scrapes of one target by one scraper.
type Stream<'a> = PodScrapes<Vec<(&'a RawSeries, f64)>>;

pub fn read(series: &[RawSeries], namespace: &str, page: impl Fn(&[Sample]) -> Page) -> ByPod<Page> {
    let pods = scrapes::by_pod(series, |samples| {
        let mut pods: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for sample in samples.iter().filter(|(series, _)| series.first_of(&TARGET_NAMESPACE_LABELS) == namespace) {
            pods.entry(sample.0.first_of(&TARGET_POD_LABELS)).or_default().push(*sample);
        }
        pods.into_iter().map(|(pod, samples)| (pod.into(), samples)).collect()
    });
    pods.into_iter().filter_map(|(pod, streams)| Some((pod, as_one(&without_copies(streams, &page), &page)?))).collect()
}

fn to_samples(scrape: &[(&RawSeries, f64)]) -> Vec<Sample> {
    let sample = |(series, value): &(&RawSeries, f64)| Sample {
        name: series.name().into(),
        labels: series.labels.clone().into_iter().collect(),
        value: *value,
    };
    scrape.iter().map(sample).collect()
}

/// Counters can be compared only within one stream. So it is always the same one, for as long as that one works, and
/// one more for each page with other data-parallel ranks.
fn without_copies<'a>(mut streams: Vec<Stream<'a>>, page: impl Fn(&[Sample]) -> Page) -> Vec<Stream<'a>> {
    if streams.len() < 2 {
        return streams;
    }
    let ended = |stream: &Stream<'_>| stream.scrapes.last().map(|(at, _)| *at).unwrap_or_default();
    let latest = |stream: &Stream<'_>| stream.scrapes.last().map(|(_, own)| to_samples(own)).unwrap_or_default();
    let newest = streams.iter().map(ended).max().unwrap_or_default();
    streams.sort_by_cached_key(|own| (newest.since(ended(own)) > own.interval * 3 / 2, page(&latest(own)).is_err()));
    let (mut seen, others) = (ranks::on_page(&latest(&streams[0])), streams.split_off(1));
    streams.extend(others.into_iter().filter(|other| ranks::adds_to(&mut seen, &latest(other))));
    streams
}

/// Each of the first stream's scrapes with the latest of every other, from when all of them have one.
fn as_one(streams: &[Stream<'_>], page: impl Fn(&[Sample]) -> Page) -> Option<PodScrapes<Page>> {
    let (first, others) = streams.split_first()?;
    let whole = |(at, own): &(Moment, Vec<_>)| {
        let mut samples = to_samples(own);
        for other in others {
            let (taken, more) = other.scrapes.iter().rfind(|(taken, _)| taken <= at)?;
            if at.since(*taken) > other.fresh() {
                let why = "Prometheus has no recent scrape of one of its data-parallel ranks";
                return Some((*at, Err(NoSampleReason::Fault(why.into()))));
            }
            samples.extend(to_samples(more));
        }
        Some((*at, page(&samples)))
    };
    Some(PodScrapes { interval: first.interval, scrapes: first.scrapes.iter().filter_map(whole).collect() })
}

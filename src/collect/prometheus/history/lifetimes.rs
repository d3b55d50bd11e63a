//! When each pod of a workload was there. That tells a pod that was not scraped from one that had ended.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use super::HistoryRequest;
use crate::{
    collect::prometheus::scrapes::{RawSeries, TARGET_POD_LABELS},
    model::{
        pod::{KubernetesPod, Pod, PodOrigin},
        time::Moment,
        trigger::sources::MAX_SCRAPE_AGE,
    },
};

/// A StatefulSet gives a new pod an old one's name. After this long, the name is taken for a new pod's.
const NAME_REUSED_AFTER: Duration = Duration::from_secs(300);

pub struct Lifetime {
    pub pod: Arc<Pod>,
    /// From its first scrape until the one after its last was due.
    pub scraped: Range<Moment>,
}

pub struct Lifetimes<'a> {
    request: &'a HistoryRequest<'a>,
    /// By the pod's name: its first and last scrapes, and the time between its last two.
    seen: BTreeMap<String, Vec<(Range<Moment>, Duration)>>,
}

impl<'a> Lifetimes<'a> {
    pub fn new(request: &'a HistoryRequest<'a>) -> Self {
        Self { request, seen: BTreeMap::new() }
    }

    /// Stretches come oldest first.
    pub fn add(&mut self, series: &[RawSeries], stretch: &Range<Moment>) {
        let mut scrapes: BTreeMap<&str, Vec<Moment>> = BTreeMap::new();
        for series in series {
            let times = series.samples.iter().map(|(at, _)| *at).filter(|at| stretch.contains(at));
            scrapes.entry(series.first_of(&TARGET_POD_LABELS)).or_default().extend(times);
        }
        let reuses_names = self.request.target.kind == "StatefulSet";
        for (name, mut times) in scrapes {
            times.sort();
            times.dedup();
            let seen = self.seen.entry(name.into()).or_default();
            for at in times {
                match seen.last_mut().filter(|(own, _)| !reuses_names || at.since(own.end) <= NAME_REUSED_AFTER) {
                    Some((own, interval)) => (*interval, own.end) = (at.since(own.end), at),
                    None => seen.push((at..at, Duration::ZERO)),
                }
            }
        }
    }

    pub fn finish(self) -> Vec<Lifetime> {
        let Self { request, seen } = self;
        let lifetime = |name: &str, (scraped, interval): &(Range<Moment>, Duration)| {
            let template = name.strip_prefix(&request.target.name).and_then(|rest| rest.rsplit_once('-'));
            let labels = [("pod-template-hash", template.map_or("", |(hash, _)| hash))].into_iter().collect();
            let mut pod = Pod {
                id: format!("{name} {}", scraped.start.0).into(),
                name: name.into(),
                start_up: Some(request.start_up),
                origin: PodOrigin::Kubernetes(KubernetesPod {
                    labels,
                    batch_limit: request.batch_limit,
                    ..KubernetesPod::default()
                }),
                ..Pod::default()
            };
            pod.ready.set(true, scraped.start - MAX_SCRAPE_AGE);
            Lifetime { pod: pod.into(), scraped: scraped.start..scraped.end + MAX_SCRAPE_AGE.min(*interval) }
        };
        seen.iter().flat_map(|(name, all)| all.iter().map(|own| lifetime(name, own))).collect()
    }
}

pub fn most_at_once(lifetimes: &[Lifetime]) -> usize {
    let mut changes: Vec<_> =
        lifetimes.iter().flat_map(|own| [(own.scraped.start, 1), (own.scraped.end, -1)]).collect();
    changes.sort();
    let present = changes.iter().scan(0_i64, |present, (_, change)| {
        *present += change;
        Some(*present)
    });
    present.max().unwrap_or(0) as usize
}

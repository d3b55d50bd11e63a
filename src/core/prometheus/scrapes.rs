//! Raw series, regrouped into the scrapes that they came from, and those into each pod's history.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use crate::core::time::Moment;

/// The labels that may name a workload's pod and namespace, most specific first. When a target has a `pod` label
/// of its own, Prometheus moves the exporter's to `exported_pod`, and it does so label by label.
pub const POD_LABELS: [&str; 4] = ["exported_pod", "pod_name", "pod", "kubernetes_pod_name"];
pub const NAMESPACE_LABELS: [&str; 4] = ["exported_namespace", "pod_namespace", "namespace", "kubernetes_namespace"];
pub const CONTAINER_LABELS: [&str; 3] = ["exported_container", "container_name", "container"];

/// For a target that has been scraped only once.
const USUAL_INTERVAL: Duration = Duration::from_secs(30);
/// For a scrape to be stored, and for us to ask.
const SLACK: Duration = Duration::from_secs(5);
pub const LONGEST_FRESH: Duration = Duration::from_secs(125);

pub struct Series {
    pub labels: BTreeMap<String, String>,
    pub samples: Vec<(Moment, f64)>,
}

impl Series {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    pub fn first_of(&self, names: &[&str]) -> &str {
        names.iter().map(|name| self.label(name)).find(|value| !value.is_empty()).unwrap_or_default()
    }
}

/// One pod's part of each scrape, oldest first.
pub struct PodScrapes<T> {
    pub interval: Duration,
    pub scrapes: Vec<(Moment, T)>,
}

impl<T> PodScrapes<T> {
    /// From its first scrape until the next would be overdue.
    pub fn span(&self) -> Option<std::ops::Range<Moment>> {
        Some(self.scrapes.first()?.0..self.scrapes.last()?.0 + self.interval + SLACK)
    }

    /// One scrape may be missed.
    pub fn fresh(&self) -> Duration {
        (self.interval * 2 + SLACK).min(LONGEST_FRESH)
    }
}

pub type ByPod<T> = HashMap<String, PodScrapes<T>>;

/// `read` gets the samples of one scrape, and says what they mean for which pods.
///
/// Two jobs that scrape one exporter give two scrapes, each whole, so nothing is ever added to its own copy.
pub fn by_pod<T>(series: &[Series], read: impl Fn(&[(&Series, f64)]) -> Vec<(String, T)>) -> ByPod<T> {
    const TARGET_LABELS: [&str; 5] = ["job", "instance", "prometheus", "prometheus_replica", "replica"];
    let mut targets: BTreeMap<_, BTreeMap<Moment, Vec<_>>> = BTreeMap::new();
    for series in series {
        let scrapes = targets.entry(TARGET_LABELS.map(|label| series.label(label))).or_default();
        series.samples.iter().for_each(|(at, value)| scrapes.entry(*at).or_default().push((series, *value)));
    }

    let mut pods = ByPod::new();
    for scrapes in targets.into_values() {
        let mut steps: Vec<_> =
            scrapes.keys().zip(scrapes.keys().skip(1)).map(|(earlier, later)| later.since(*earlier)).collect();
        steps.sort();
        let interval = steps.get(steps.len() / 2).copied().unwrap_or(USUAL_INTERVAL);
        for (at, samples) in scrapes {
            for (pod, part) in read(&samples) {
                let pod = pods.entry(pod).or_insert(PodScrapes { interval, scrapes: Vec::new() });
                pod.interval = pod.interval.max(interval);
                pod.scrapes.push((at, part));
            }
        }
    }
    pods.values_mut().for_each(|pod| pod.scrapes.sort_by_key(|(at, _)| *at));
    pods
}

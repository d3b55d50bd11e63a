//! Raw series, regrouped into the scrapes that they came from, and those into each pod's history.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use crate::model::{time::Moment, trigger::sources::MAX_SCRAPE_AGE};

/// The labels that may name a workload's pod and namespace, most specific first. When a target has a `pod` label
/// of its own, Prometheus moves the exporter's to `exported_pod`, and it does so label by label. The last spelling is
/// OpenTelemetry's.
pub const POD_LABELS: [&str; 5] = ["exported_pod", "pod_name", "pod", "kubernetes_pod_name", "k8s_pod_name"];
pub const NAMESPACE_LABELS: [&str; 5] =
    ["exported_namespace", "pod_namespace", "namespace", "kubernetes_namespace", "k8s_namespace_name"];
/// For a pod's own metrics only its target's labels count. Any page can put what it likes into `exported_*`.
pub const TARGET_POD_LABELS: [&str; 3] = ["pod", "kubernetes_pod_name", "k8s_pod_name"];
pub const TARGET_NAMESPACE_LABELS: [&str; 3] = ["namespace", "kubernetes_namespace", "k8s_namespace_name"];
pub const CONTAINER_LABELS: [&str; 4] = ["exported_container", "container_name", "container", "k8s_container_name"];

/// The labels by which the scrapers of one target differ: jobs, and the usual ones of an HA pair.
const SCRAPER_LABELS: [&str; 9] = [
    "job",
    "instance",
    "prometheus",
    "replica",
    "__replica__",
    "prometheus_replica",
    "agent_replica",
    "vmagent_replica",
    "receive_replica",
];

/// For a target that has been scraped only once.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
/// For a scrape to be stored, and for us to ask.
const SLACK: Duration = Duration::from_secs(5);

pub struct RawSeries {
    pub labels: BTreeMap<String, String>,
    pub samples: Vec<(Moment, f64)>,
}

impl RawSeries {
    pub fn name(&self) -> &str {
        self.label("__name__")
    }

    pub fn rename(&mut self, name: &str) {
        self.labels.insert("__name__".into(), name.into());
    }

    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// On Ray's series, `replica` is one of a deployment's.
    fn names_scraper(&self, label: &str) -> bool {
        let is_rays_own = label == "replica" && self.name().starts_with("ray_");
        SCRAPER_LABELS.contains(&label) && !is_rays_own || label.ends_with("_ha")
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
    /// From before its first scrape until the next would be overdue.
    pub fn span(&self) -> Option<std::ops::Range<Moment>> {
        Some(self.scrapes.first()?.0 - MAX_SCRAPE_AGE..self.scrapes.last()?.0 + self.interval + SLACK)
    }

    /// One scrape may be missed.
    pub fn fresh(&self) -> Duration {
        (self.interval * 2 + SLACK).min(MAX_SCRAPE_AGE)
    }
}

pub type ByPod<T> = HashMap<String, PodScrapes<T>>;

type Scrapes<'a> = BTreeMap<Moment, Vec<(&'a RawSeries, f64)>>;

/// The scrapes of one target by one scraper. Two jobs or an HA pair give two of these, each whole, so that nothing
/// is ever added to its own copy, or subtracted from it.
fn streams(series: &[RawSeries]) -> impl Iterator<Item = Scrapes<'_>> {
    let mut targets: BTreeMap<Vec<_>, Vec<Scrapes<'_>>> = BTreeMap::new();
    for series in series {
        let streams =
            targets.entry(series.labels.iter().filter(|(label, _)| series.names_scraper(label)).collect()).or_default();
        // Scrapers that no known label tells apart still keep their own times.
        let own = streams
            .iter()
            .position(|stream| series.samples.iter().any(|(at, _)| stream.contains_key(at)))
            .unwrap_or(streams.len());
        streams.resize_with(streams.len().max(own + 1), Scrapes::new);
        series.samples.iter().for_each(|(at, value)| streams[own].entry(*at).or_default().push((series, *value)));
    }
    targets.into_values().flatten().map(without_partial_scrapes)
}

/// Each name is fetched by a query of its own, so a scrape that is stored meanwhile shows in only some answers. Such a
/// scrape waits for the next fetch. One whose series have really ended is read two scrapes late.
fn without_partial_scrapes(mut scrapes: Scrapes<'_>) -> Scrapes<'_> {
    fn names<'a>(scrape: &[(&'a RawSeries, f64)]) -> BTreeSet<&'a str> {
        scrape.iter().map(|(series, _)| series.name()).collect()
    }
    let recent: BTreeSet<&str> = scrapes.values().rev().take(3).flat_map(|scrape| names(scrape)).collect();
    for _ in 0..2 {
        if scrapes.len() > 1 && scrapes.values().next_back().is_some_and(|last| names(last) != recent) {
            scrapes.pop_last();
        }
    }
    scrapes
}

/// For each pod, its part of each stream. `read` gets the samples of one scrape, and says what they mean for which pods.
pub fn by_pod<'a, T>(
    series: &'a [RawSeries],
    read: impl Fn(&[(&'a RawSeries, f64)]) -> Vec<(String, T)>,
) -> HashMap<String, Vec<PodScrapes<T>>> {
    let mut pods: HashMap<_, Vec<_>> = HashMap::new();
    for scrapes in streams(series) {
        let mut steps: Vec<_> =
            scrapes.keys().zip(scrapes.keys().skip(1)).map(|(earlier, later)| later.since(*earlier)).collect();
        steps.sort();
        let interval = steps.get(steps.len() / 2).copied().unwrap_or(DEFAULT_INTERVAL);
        let mut own = ByPod::new();
        for (at, samples) in scrapes {
            for (pod, part) in read(&samples) {
                own.entry(pod).or_insert(PodScrapes { interval, scrapes: Vec::new() }).scrapes.push((at, part));
            }
        }
        own.into_iter().for_each(|(pod, scrapes)| pods.entry(pod).or_default().push(scrapes));
    }
    pods
}

//! The queries behind each kind of question, and what their answers become.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{
    answer::QueryError,
    clusters, ended_pods,
    ended_pods::PodLister,
    families, gpus, pages, promql,
    scrapes::{ByPod, NAMESPACE_LABELS, POD_LABELS, RawSeries, TARGET_NAMESPACE_LABELS, TARGET_POD_LABELS},
    selection,
    selection::Selection,
    server::Asker,
};
use crate::{
    collect::{engines::page, exporters::usual_names},
    model::{
        gpu::snapshot::Snapshot, metric::GpuMetric, observation::NoSampleReason, page::Page,
        series_selector::SeriesSelector,
    },
};

/// VictoriaMetrics refuses a query of more than 16 KiB.
const CARDS_PER_QUERY: usize = 200;

/// What is asked for. All but `Instant` cover one namespace, and serve every workload in it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum QueryKind {
    Gpus(String, GpuMetric),
    /// The trigger's own series, or else those of every known engine.
    Pages {
        namespace: String,
        series: Option<SeriesSelector>,
        with_buckets: bool,
    },
    Instant(String),
}

pub enum QueryResult {
    Gpus(ByPod<Arc<Snapshot>>, Reasons),
    Pages(ByPod<Page>, Reasons),
    Values(Vec<f64>),
}

/// What to say of a pod that has no value.
pub struct Reasons {
    /// For one with no fresh sample.
    pub unscraped: NoSampleReason,
    /// For those whose samples may be another cluster's.
    pub ambiguous: HashMap<String, NoSampleReason>,
}

impl QueryResult {
    /// The shortest time between two scrapes of a pod, and the longest for which one counts.
    pub fn rhythm(&self) -> Option<(Duration, Duration)> {
        let pods: Vec<_> = match self {
            Self::Gpus(pods, _) => pods.values().map(|pod| (pod.interval, pod.fresh())).collect(),
            Self::Pages(pods, _) => pods.values().map(|pod| (pod.interval, pod.fresh())).collect(),
            Self::Values(_) => vec![],
        };
        pods.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }
}

/// Runs one kind of query, again and again.
pub struct Fetcher<'a> {
    kind: &'a QueryKind,
    list_pods: &'a PodLister,
    selection: Selection,
}

impl<'a> Fetcher<'a> {
    pub fn new(kind: &'a QueryKind, list_pods: &'a PodLister) -> Self {
        Self { kind, list_pods, selection: Selection::default() }
    }

    pub async fn fetch(&mut self, asker: Asker<'_>, range: Duration) -> Result<QueryResult, QueryError> {
        match self.kind {
            QueryKind::Gpus(namespace, metric) => self.gpus(asker, namespace, *metric, range).await,
            QueryKind::Pages { namespace, series, with_buckets } => {
                self.pages(asker, namespace, series.as_ref(), *with_buckets, range).await
            }
            QueryKind::Instant(query) => instant(asker, query).await,
        }
    }

    async fn pages(
        &mut self,
        asker: Asker<'_>,
        namespace: &str,
        wanted: Option<&SeriesSelector>,
        with_buckets: bool,
        range: Duration,
    ) -> Result<QueryResult, QueryError> {
        let (families, what) = match wanted {
            Some(series) => (families::of_series(&series.name), "such series"),
            None => (families::of_engines(with_buckets), "series of a known engine"),
        };
        let in_cluster = |matchers: Vec<String>| [matchers, equal_to(&asker.server.config.labels)].concat().join(",");
        let matchers = in_namespace(&TARGET_NAMESPACE_LABELS, namespace).map(in_cluster).collect();
        self.selection.search(asker, &families, matchers, range).await?;
        // A tenant's own series may be vast, and must not hold up the queries that are built for its namespace.
        let series = self.selection.fetch(asker, range, wanted.is_none()).await?;

        let advice = "have Prometheus keep the engine's series, or name a series";
        let read = || pages::read(&series, namespace, |samples| page::interpret(samples, wanted, advice));
        let unscraped = format!(
            "Prometheus has no recent {what} with its pod and namespace labels; check that it scrapes the pod, \
             and that the pod has served a request"
        );
        let ambiguous = clusters::ambiguous_pods(&series, |series| Some(series.first_of(&TARGET_POD_LABELS)));
        let reasons = Reasons { unscraped: NoSampleReason::Fault(unscraped.into()), ambiguous };
        Ok(QueryResult::Pages(tokio::task::block_in_place(read), reasons))
    }

    async fn gpus(
        &mut self,
        asker: Asker<'_>,
        namespace: &str,
        metric: GpuMetric,
        range: Duration,
    ) -> Result<QueryResult, QueryError> {
        let trusted = [&asker.server.config.labels, &asker.server.config.dcgm_labels].map(equal_to).concat();
        let and_trusted = |matchers: Vec<String>| [matchers, trusted.clone()].concat().join(",");
        let matchers = in_namespace(&NAMESPACE_LABELS, namespace).map(and_trusted).collect();
        self.selection.search(asker, &families::of_gpus(metric), matchers, range).await?;
        let mut series = self.selection.fetch(asker, range, true).await?;

        let shared = gpus::shared_cards(&series, metric);
        let mut by_card = Vec::new();
        for (label, cards) in &shared {
            for cards in Vec::from_iter(cards.iter().map(String::as_str)).chunks(CARDS_PER_QUERY) {
                by_card.push(and_trusted(vec![format!("{label}=~{}", promql::one_of(cards.iter().copied()))]));
            }
        }
        let is_shared = |series: &RawSeries| shared.iter().any(|(label, cards)| cards.contains(series.label(label)));
        series.retain(|series| !is_shared(series));
        series.extend(self.selection.fetch_matching(asker, &by_card, range).await?);

        let is_mapped = !series.is_empty();
        let pods = tokio::task::block_in_place(|| {
            ended_pods::drop_their_samples(&mut series, self.list_pods);
            gpus::read(&series, namespace, metric)
        });
        let ambiguous = clusters::ambiguous_pods(&series, |series| {
            (series.first_of(&NAMESPACE_LABELS) == namespace).then(|| series.first_of(&POD_LABELS))
        });
        let unscraped = NoSampleReason::Fault(why_unnamed(asker, metric, is_mapped, range).await?.into());
        Ok(QueryResult::Gpus(pods, Reasons { unscraped, ambiguous }))
    }
}

async fn instant(asker: Asker<'_>, query: &str) -> Result<QueryResult, QueryError> {
    let answer = asker.query(query, false).await?;
    let values = answer.series.iter().map(|series| Some(series.samples.first().filter(|_| !answer.is_range)?.1));
    let values =
        values.collect::<Option<_>>().ok_or("the query's result is a range or a histogram, and not a number")?;
    Ok(QueryResult::Values(values))
}

fn equal_to(labels: &BTreeMap<String, String>) -> Vec<String> {
    labels.iter().map(|(label, value)| format!("{label}={}", promql::string(value))).collect()
}

/// Range selectors cannot be joined with `or`, so there are matchers for each layout. They exclude each other.
fn in_namespace(labels: &[&str], namespace: &str) -> impl Iterator<Item = Vec<String>> {
    labels.iter().enumerate().map(|(rank, label)| {
        let absent = labels[..rank].iter().map(|better| format!("{better}=\"\""));
        [format!("{label}={}", promql::string(namespace))].into_iter().chain(absent).collect()
    })
}

/// What to say of a pod that no series names. `is_mapped` is whether any names a pod of its namespace.
async fn why_unnamed(
    asker: Asker<'_>,
    metric: GpuMetric,
    is_mapped: bool,
    range: Duration,
) -> Result<String, QueryError> {
    if is_mapped {
        return Ok(format!(
            "Prometheus has no recent series for {metric} that names it; check the GPU exporter on its node, and that \
             its pod mapping is on"
        ));
    }
    let in_cluster = equal_to(&asker.server.config.labels).join(",");
    let anywhere = selection::present(asker, &families::of_gpus(metric), &in_cluster, range).await?;
    Ok(match anywhere.first().and_then(|family| family.0.first()) {
        None => format!(
            "Prometheus has no series for {metric} at all; check that it scrapes the GPU exporter, and that the \
             exporter's counters list {}",
            usual_names(metric)
        ),
        Some(name) if name.listed.starts_with("DCGM") => format!(
            "no {} names a pod in this namespace, so dcgm-exporter's pod mapping is off; set \
             DCGM_EXPORTER_KUBERNETES=true, and on GKE DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name",
            name.stored
        ),
        Some(name) => format!("no {} names a pod in this namespace; turn on the exporter's pod labels", name.stored),
    })
}

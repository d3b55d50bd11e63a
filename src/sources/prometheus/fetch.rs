//! The queries behind each kind of question, and what their answers become.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;

use super::{
    answer::QueryError,
    dcgm, pages, promql,
    scrapes::{ByPod, NAMESPACE_LABELS, RawSeries, TARGET_NAMESPACE_LABELS},
    server::Asker,
};
use crate::{
    core::{metric::GpuMetric, observation::NoSampleReason, series_selector::SeriesSelector},
    engines::{page, page::Page, table},
    gpu::snapshot::Snapshot,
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
    /// Each with what to say of a pod that has no fresh sample.
    Gpus(ByPod<Arc<Snapshot>>, NoSampleReason),
    Pages(ByPod<Page>, NoSampleReason),
    Values(Vec<f64>),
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

pub async fn fetch(asker: Asker<'_>, kind: &QueryKind, range: Duration) -> Result<QueryResult, QueryError> {
    let unscraped = |what: &str| {
        NoSampleReason::Fault(
            format!("Prometheus has no recent {what} with its pod and namespace labels; check that it scrapes the pod")
                .into(),
        )
    };
    Ok(match kind {
        QueryKind::Gpus(namespace, metric) => gpus(asker, namespace, *metric, range).await?,
        QueryKind::Pages { namespace, series: wanted, with_buckets } => {
            let (names, what) = match wanted {
                Some(series) => (vec![series.name.clone()], "such series"),
                None => (table::all_names(*with_buckets).map(Into::into).collect(), "series of a known engine"),
            };
            let matchers = in_namespace(&TARGET_NAMESPACE_LABELS, namespace).collect();
            let series = matching(asker, &names, matchers, range, wanted.is_none()).await?;
            let advice = "have Prometheus keep the engine's series, or name a series";
            let read = || pages::read(&series, namespace, |samples| page::interpret(samples, wanted.as_ref(), advice));
            QueryResult::Pages(tokio::task::block_in_place(read), unscraped(what))
        }
        QueryKind::Instant(query) => {
            let answer = asker.query(query, false).await?;
            let values =
                answer.series.iter().map(|series| Some(series.samples.first().filter(|_| !answer.is_range)?.1));
            QueryResult::Values(
                values
                    .collect::<Option<_>>()
                    .ok_or("the query's result is a range or a histogram, and not a number")?,
            )
        }
    })
}

async fn matching(
    asker: Asker<'_>,
    names: &[String],
    matchers: Vec<String>,
    range: Duration,
    built_here: bool,
) -> Result<Vec<RawSeries>, QueryError> {
    let queries: Vec<_> = matchers.iter().map(|matcher| promql::samples(names, matcher, range)).collect();
    let answers = try_join_all(queries.iter().map(|query| asker.query(query, built_here))).await?;
    Ok(answers.into_iter().flat_map(|answer| answer.series).collect())
}

/// Range selectors cannot be joined with `or`, so there is a matcher for each layout. They exclude each other.
fn in_namespace(labels: &[&str], namespace: &str) -> impl Iterator<Item = String> {
    labels.iter().enumerate().map(|(rank, label)| {
        let absent: String = labels[..rank].iter().map(|better| format!(",{better}=\"\"")).collect();
        format!("{label}={}{absent}", promql::string(namespace))
    })
}

async fn gpus(
    asker: Asker<'_>,
    namespace: &str,
    metric: GpuMetric,
    range: Duration,
) -> Result<QueryResult, QueryError> {
    let names = dcgm::names(metric);
    let trusted: String = asker
        .server
        .config
        .dcgm_labels
        .iter()
        .map(|(label, value)| format!(",{label}={}", promql::string(value)))
        .collect();
    let matchers = in_namespace(&NAMESPACE_LABELS, namespace).map(|matcher| matcher + &trusted);
    let mut series = matching(asker, &names, matchers.collect(), range, true).await?;
    let shared: Vec<String> = dcgm::shared_cards(&series, metric).into_iter().map(Into::into).collect();
    let by_card = shared
        .chunks(CARDS_PER_QUERY)
        .map(|cards| format!("UUID=~{}{trusted}", promql::one_of(cards.iter().map(String::as_str))));
    let whole_cards = matching(asker, &names, by_card.collect(), range, true).await?;
    series.retain(|series| shared.binary_search_by(|card| card.as_str().cmp(series.label("UUID"))).is_err());
    series.extend(whole_cards);

    let pods = tokio::task::block_in_place(|| dcgm::read(&series, namespace, metric));
    let any = format!("count({{__name__=~{}}})", promql::one_of(names.iter().map(String::as_str)));
    let first = &names[0];
    let why = if !pods.is_empty() {
        format!(
            "Prometheus has no recent {first} that names it; check dcgm-exporter on its node, and that its pod mapping is on"
        )
    } else if asker.query(&any, true).await?.series.is_empty() {
        format!(
            "Prometheus has no {first} at all; check that it scrapes dcgm-exporter, and that the exporter's counters list it"
        )
    } else {
        format!(
            "no {first} names a pod in this namespace, so dcgm-exporter's pod mapping is off; set \
             DCGM_EXPORTER_KUBERNETES=true, and on GKE DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name"
        )
    };
    Ok(QueryResult::Gpus(pods, NoSampleReason::Fault(why.into())))
}

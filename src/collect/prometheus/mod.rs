//! `source: prometheus`, and its relatives. Queries are shared between triggers and refreshed in the background.
//!
//! For pods it is asked for raw samples only, since functions and aggregations would hide the age of each scrape.

mod activation;
mod answer;
pub mod by_name;
mod cache;
mod clusters;
pub mod config;
mod devices;
mod ended_pods;
mod families;
mod fetch;
mod gpus;
pub mod history;
mod instant;
mod pages;
pub mod probe;
mod promql;
mod refresh;
mod scrapes;
mod selection;
mod server;
mod servers;
mod slots;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc, time::Duration};

pub use self::{activation::ActivationSource, ended_pods::PodLister, servers::PrometheusServers};
use self::{
    cache::{QueryCache, QueryRequest},
    fetch::{QueryKind, QueryResult},
    scrapes::{ByPod, PodScrapes},
};
use super::{MetricSource, SourceReadings, Subscriber};
use crate::{
    collect::{engines::timeline::PageQuery, gpu_share::GpuQuery},
    model::{
        error::ScalerError,
        observation::{NoSampleReason, PodReadings, QueryValue},
        pod::Pod,
        scaled_object::ObjectName,
        time::Moment,
        trigger::{KeyReader, Signal, SourceKind, Trigger, sources},
        units::Milli,
    },
};

#[derive(Clone)]
pub struct PrometheusSource {
    servers: Arc<PrometheusServers>,
    cache: Arc<QueryCache>,
}

pub struct PrometheusQuery {
    request: QueryRequest,
    reader: Reader,
    /// For a raw query, the activation threshold.
    idle_up_to: Option<Milli>,
}

enum Reader {
    Gpus(GpuQuery),
    Pages(PageQuery),
    Total { ignore_null_values: bool },
}

/// An object from grpcurl may have no namespace.
fn namespace_of(object: &ObjectName) -> &str {
    if object.namespace.is_empty() { "default" } else { &object.namespace }
}

impl PrometheusSource {
    pub fn new(servers: Arc<PrometheusServers>, list_pods: PodLister) -> Self {
        Self { cache: Arc::new(QueryCache::new(servers.clone(), list_pods)), servers }
    }

    /// `None` unless the trigger is a raw query.
    fn total(&self, query: &PrometheusQuery, now: Moment) -> Option<QueryValue> {
        let Reader::Total { ignore_null_values } = query.reader else { return None };
        Some(instant::read(self.cache.get(&query.request, now), |values| instant::single(values, ignore_null_values)))
    }

    /// The pods that have series, each with the time that its scrapes cover, and what to say of any other pod.
    pub fn scraped_pods(&self, query: &PrometheusQuery, now: Moment) -> Result<(Vec<PodSpan>, NoSampleReason), String> {
        fn spans<T>(pods: &ByPod<T>) -> Vec<PodSpan> {
            pods.iter().filter_map(|(name, scrapes)| Some((name.clone(), scrapes.span()?))).collect()
        }
        Ok(match &*self.cache.get(&query.request, now)? {
            QueryResult::Gpus(pods, reasons) => (spans(pods), reasons.unscraped.clone()),
            QueryResult::Pages(pods, reasons) => (spans(pods), reasons.unscraped.clone()),
            QueryResult::Values(_) => (Vec::new(), NoSampleReason::Pending),
        })
    }
}

/// A pod's name, and the time that its scrapes cover.
pub type PodSpan = (String, Range<Moment>);

impl MetricSource for PrometheusSource {
    type Query = PrometheusQuery;

    fn kind(&self) -> &'static SourceKind {
        &sources::PROMETHEUS
    }

    fn check(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<PrometheusQuery, ScalerError> {
        let namespace = namespace_of(object).to_owned();
        let (kind, reader) = if let Signal::Query(promql) = &trigger.signal {
            self.servers.allow_raw_query()?;
            (QueryKind::Instant(promql.clone()), Reader::Total { ignore_null_values: keys.ignore_null_values() })
        } else if let Some(gpus) = GpuQuery::of(&namespace, trigger, keys) {
            (QueryKind::Gpus(namespace, gpus.metric), Reader::Gpus(gpus))
        } else {
            let pages = PageQuery::of(trigger).ok_or_else(|| ScalerError::not_measured(trigger))?;
            (
                QueryKind::Pages { namespace, series: pages.series.clone(), with_buckets: pages.is_goal },
                Reader::Pages(pages),
            )
        };
        let request = QueryRequest {
            owner: object.namespace.clone(),
            key: (self.servers.choose(keys)?, kind),
            window: if trigger.signal.is_per_pod() { trigger.history() } else { Duration::ZERO },
            is_secret: trigger.has_secret_query,
        };
        // A query of the trigger's own is what wakes the workload, so it is urgent while it shows none.
        let idle_up_to = (!trigger.signal.is_per_pod()).then_some(trigger.activation);
        Ok(PrometheusQuery { request, reader, idle_up_to })
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, PrometheusQuery>], now: Moment) {
        let wanted = subscribers.iter().map(|Subscriber { query, .. }| {
            let is_idle =
                |threshold| !self.total(query, now).is_some_and(|total| total.is_ok_and(|total| total > threshold));
            (&query.request, query.idle_up_to.is_some_and(is_idle))
        });
        self.cache.subscribe(&wanted.collect::<Vec<_>>());
    }

    fn read(&self, query: &PrometheusQuery, pods: &[Arc<Pod>], _: Duration, now: Moment) -> SourceReadings {
        // A failure makes the pods silent, so that rules which need no readings still apply.
        let result = self.cache.get(&query.request, now);
        let failure = self.cache.failure(&query.request).map(|failure| NoSampleReason::Fault(failure.into()));
        let pods = pods.iter().map(|pod| match &result {
            Ok(result) => {
                let readings = pod_readings(&query.reader, result, pod, now);
                PodReadings { silence_reason: failure.clone().unwrap_or(readings.silence_reason), ..readings }
            }
            Err(problem) => {
                PodReadings { silence_reason: NoSampleReason::Fault(problem.as_str().into()), ..PodReadings::default() }
            }
        });
        SourceReadings { pods: pods.collect(), query_value: self.total(query, now), ..SourceReadings::default() }
    }
}

fn pod_readings(reader: &Reader, result: &QueryResult, pod: &Pod, now: Moment) -> PodReadings {
    let (readings, reasons) = match (reader, result) {
        (Reader::Gpus(query), QueryResult::Gpus(pods, reasons)) => {
            let read = |scrapes| PodReadings {
                samples: gpus::samples(scrapes, pod, query),
                fresh: scrapes.fresh(),
                ..PodReadings::default()
            };
            (pods.get(&*pod.name).map(read), reasons)
        }
        (Reader::Pages(query), QueryResult::Pages(pods, reasons)) => {
            let read = |own: &PodScrapes<_>| PodReadings { fresh: own.fresh(), ..query.readings(&own.scrapes, now) };
            (pods.get(&*pod.name).map(read), reasons)
        }
        _ => return PodReadings::failing(NoSampleReason::Pending, now),
    };
    match (reasons.ambiguous.get(&*pod.name), readings) {
        (None, Some(readings)) => PodReadings { silence_reason: reasons.unscraped.clone(), ..readings },
        (ambiguous, _) => PodReadings::failing(ambiguous.unwrap_or(&reasons.unscraped).clone(), now),
    }
}

//! The sources that the real scaler reads the simulated fleet through.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};

use super::{
    collector::{Collector, EXPORTER_PERIOD, ReplicaRecord},
    gpu,
    promql::Query,
};
use crate::{
    collect::{MetricSource, SourceReadings, Subscriber, engines::timeline::PageQuery},
    model::{
        error::ScalerError,
        metric::GpuMetric,
        observation::{NoSampleReason, PodReadings, QueryValue},
        pod::Pod,
        scaled_object::ObjectName,
        time::{Moment, STEP},
        trigger::{KeyReader, Role, Signal, SourceKind, Trigger, sources},
        units::Milli,
    },
};

/// It plays the agents, direct scrapes or Prometheus, as its kind and its collector say.
pub struct SimulatedSource {
    pub kind: &'static SourceKind,
    pub collector: Arc<RwLock<Collector>>,
    pub is_llm: bool,
}

pub enum SimulatedQuery {
    Gpu { metric: GpuMetric, history: Duration },
    Pages(PageQuery),
    PromQl { query: Query, ignore_null_values: bool },
}

impl MetricSource for SimulatedSource {
    type Query = SimulatedQuery;

    fn kind(&self) -> &'static SourceKind {
        self.kind
    }

    fn check(
        &self,
        _: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<SimulatedQuery, ScalerError> {
        let ignore_null_values = keys.ignore_null_values();
        // A replica has one GPU, one page and one Prometheus, so the keys that choose among those all hold.
        (self.kind.read_keys)(keys);
        let query = match &trigger.signal {
            Signal::Gpu(metric) => Some(SimulatedQuery::Gpu { metric: *metric, history: trigger.history() }),
            Signal::Query(text) => Query::parse(text).map(|query| SimulatedQuery::PromQl { query, ignore_null_values }),
            // On a GPU metric, a replica with slots plays a server that has no page.
            _ if trigger.role == Role::BesideGpus && !self.is_llm => None,
            _ => PageQuery::of(trigger).map(SimulatedQuery::Pages),
        };
        query.ok_or_else(|| ScalerError::not_measured(trigger))
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, SimulatedQuery>], _: Moment) {
        let history = |subscriber: &Subscriber<'_, SimulatedQuery>| match subscriber.query {
            SimulatedQuery::Gpu { history, .. } => *history,
            SimulatedQuery::Pages(pages) => pages.history,
            SimulatedQuery::PromQl { query, .. } => query.window,
        };
        let has_goal = subscribers
            .iter()
            .any(|subscriber| matches!(subscriber.query, SimulatedQuery::Pages(pages) if pages.is_goal));
        let mut collector = self.collector.write();
        collector.reads_buckets = has_goal;
        let period = |subscriber: &Subscriber<'_, SimulatedQuery>| match subscriber.query {
            SimulatedQuery::Pages(pages) => pages.period,
            _ => STEP,
        };
        collector.page_period = subscribers.iter().map(period).min().unwrap_or(STEP);
        collector.history = subscribers.iter().map(history).max();
    }

    fn read(&self, query: &SimulatedQuery, pods: &[Arc<Pod>], _: Duration, now: Moment) -> SourceReadings {
        let collector = self.collector.read();
        if let SimulatedQuery::PromQl { query, ignore_null_values } = query {
            let result = collector.evaluate(*query, now).or(ignore_null_values.then_some(0.0));
            let total = result.filter(|_| !collector.is_out(now)).and_then(Milli::from_f64);
            return SourceReadings {
                query_value: Some(total.ok_or_else(|| "no result".into())),
                ..SourceReadings::default()
            };
        }
        let exporter_lag = if collector.is_scraped() { EXPORTER_PERIOD } else { Duration::ZERO };
        let read = |pod: &Pod, record: &ReplicaRecord| match query {
            SimulatedQuery::Pages(pages) => pages.readings(&record.pages, now),
            SimulatedQuery::PromQl { .. } => PodReadings::default(),
            SimulatedQuery::Gpu { metric, .. } => {
                let sample = |(at, percent): &(Moment, f64)| {
                    let settled = Milli::from_f64(gpu::reading(*metric, *percent, self.is_llm))
                        .filter(|_| pod.ready.contains(*at - exporter_lag));
                    (*at, settled.ok_or(NoSampleReason::Settling))
                };
                PodReadings { samples: record.utilization.iter().map(sample).collect(), ..PodReadings::default() }
            }
        };
        let readings =
            pods.iter().map(|pod| collector.record_of(pod).map(|record| read(pod, record)).unwrap_or_default());
        readings.map(|readings| PodReadings { fresh: collector.fresh(), ..readings }).collect()
    }
}

/// Every activation query shows whether a request waits at the balancer, or has just passed it.
#[derive(Clone)]
pub struct SimulatedActivation(pub Arc<Mutex<QueryValue>>);

impl MetricSource for SimulatedActivation {
    type Query = ();

    fn kind(&self) -> &'static SourceKind {
        &sources::PROMETHEUS
    }

    fn check(&self, _: &ObjectName, _: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        keys.activation_query();
        keys.server_choice();
        Ok(())
    }

    fn subscribe(&self, _: &[Subscriber<'_, ()>], _: Moment) {}

    fn read(&self, (): &(), _: &[Arc<Pod>], _: Duration, _: Moment) -> SourceReadings {
        SourceReadings { query_value: Some(self.0.lock().clone()), ..SourceReadings::default() }
    }
}

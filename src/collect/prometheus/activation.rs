//! `activationQuery` and `activationQueryName`: PromQL that shows demand while a workload has no pods.

use std::{sync::Arc, time::Duration};

use super::{
    PrometheusServers, PrometheusSource,
    cache::QueryRequest,
    fetch::{QueryKind, QueryResult},
    instant, namespace_of, promql,
};
use crate::{
    collect::{MetricSource, SourceReadings, Subscriber},
    model::{
        error::ScalerError,
        observation::ActivationReading,
        pod::Pod,
        scaled_object::ObjectName,
        time::Moment,
        trigger::{ActivationQuery, KeyReader, SourceKind, Trigger, sources},
        workload::Workload,
    },
};

pub struct ActivationSource(PrometheusSource);

impl ActivationSource {
    pub fn new(servers: Arc<PrometheusServers>) -> Self {
        Self(PrometheusSource::new(servers, Arc::new(|_| None)))
    }
}

impl MetricSource for ActivationSource {
    type Query = QueryRequest;

    fn kind(&self) -> &'static SourceKind {
        &sources::PROMETHEUS
    }

    fn check(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<QueryRequest, ScalerError> {
        let servers = &self.0.servers;
        let query = match keys.activation_query().ok_or_else(|| ScalerError::not_measured(trigger))? {
            ActivationQuery::Raw(query) => {
                servers.allow_raw_query()?;
                query.clone()
            }
            ActivationQuery::Named(name) => {
                let filled = promql::fill(servers.activation_query(name)?, namespace_of(object), &object.name);
                filled.ok_or_else(|| ScalerError::NotOffered(format!("{object} is not a Kubernetes name")))?
            }
        };
        Ok(QueryRequest {
            owner: object.namespace.clone(),
            key: (servers.choose(keys)?, QueryKind::Instant(query)),
            window: Duration::ZERO,
            is_secret: trigger.has_secret_query,
        })
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, QueryRequest>], _: Moment) {
        let wanted = subscribers
            .iter()
            .map(|subscriber| (subscriber.query, subscriber.workload.is_some_and(Workload::is_asleep)));
        self.0.cache.subscribe(&wanted.collect::<Vec<_>>());
    }

    fn read(&self, query: &QueryRequest, _: &[Arc<Pod>], _: Duration, now: Moment) -> SourceReadings {
        let result = self.0.cache.get(query, now);
        let series = if let Ok(QueryResult::Values(values)) = result.as_deref() { values.len() } else { 0 };
        let promql = match &query.key {
            (_, QueryKind::Instant(promql)) if !query.is_secret => Some(promql.as_str().into()),
            _ => None,
        };
        SourceReadings {
            query_value: Some(instant::read(result, instant::highest)),
            activation_query: Some(ActivationReading { promql, series }),
            ..SourceReadings::default()
        }
    }
}

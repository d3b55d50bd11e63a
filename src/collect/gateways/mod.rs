//! The key `gateway`: reads the metrics pages of the pods behind a Service, beside whichever source a trigger names.

mod filter;
pub mod page;
pub mod table;
#[cfg(test)]
mod tests;
pub mod timeline;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use self::{
    page::GatewayReader,
    timeline::{DEMAND_MEMORY, PodPart},
};
use super::{
    MetricSource, SourceReadings, Subscriber,
    scraping::{Credentials, Endpoint, PageHistory, PageRequest, Scraper, Wanted},
};
use crate::model::{
    error::ScalerError,
    observation::NoSampleReason,
    pod::Pod,
    scaled_object::ObjectName,
    time::{Moment, STEP},
    trigger::{KeyReader, SourceKind, Trigger, sources},
};

const WRONG_PAGE: &str =
    "it does not answer where gatewaySeries was last found; check the pod, or set the port, as in gateway: NAME:PORT";

pub struct GatewaySource(Scraper<GatewayReader>);

pub struct GatewayQuery {
    request: PageRequest<GatewayReader>,
    /// Where the model's series, or the trigger's own, was last seen. It outlasts the gateway's pods, whose series appear
    /// only with their first request.
    seen_at: Mutex<Option<Endpoint>>,
}

fn shows_own_series(history: &PageHistory<GatewayReader>) -> bool {
    history.pages.back().is_some_and(|(_, page)| page.as_ref().is_ok_and(|figures| figures.has_own_series))
}

impl GatewaySource {
    pub fn new(allow_loopback: bool, credentials: Arc<Credentials>) -> std::io::Result<Self> {
        Scraper::new(allow_loopback, credentials).map(Self)
    }
}

impl MetricSource for GatewaySource {
    type Query = GatewayQuery;

    fn kind(&self) -> &'static SourceKind {
        &sources::PODS
    }

    fn check(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<GatewayQuery, ScalerError> {
        let gateway = keys.gateway().ok_or_else(|| ScalerError::not_measured(trigger))?;
        let request = PageRequest {
            namespace: object.namespace.clone(),
            location: gateway.location.clone(),
            reader: GatewayReader { models: gateway.models.clone(), series: gateway.series.clone() },
            history: trigger.history().max(DEMAND_MEMORY),
            period: STEP,
            with_buckets: trigger.signal.goal().is_some_and(|goal| goal.ttft.is_some()),
        };
        self.0.check(&request)?;
        Ok(GatewayQuery { request, seen_at: Mutex::default() })
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, GatewayQuery>], now: Moment) {
        let mut wanted = Vec::new();
        for subscriber @ Subscriber { query, workload, .. } in subscribers {
            let pods = workload.map_or(&[][..], |workload| &workload.gateway_pods);
            let endpoints = self.0.read(&query.request, pods, |_, history| {
                shows_own_series(history).then(|| history.endpoint.clone())?
            });
            if let Some(endpoint) = endpoints.into_iter().find_map(|endpoint| endpoint.ok()??) {
                *query.seen_at.lock() = Some(endpoint);
            }
            wanted.push(Wanted {
                request: &query.request,
                pods,
                is_urgent: workload.is_some_and(|workload| workload.is_asleep()),
                are_pods_stale: subscriber.is_stale(),
            });
        }
        self.0.subscribe(wanted.into_iter(), now);
    }

    /// `pods` are the gateway's.
    fn read(&self, query: &GatewayQuery, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        let seen_at = query.seen_at.lock().clone();
        // Any page passes for that of an unlisted gateway, so only the right one can show that it holds nothing.
        let is_wrong_page = |history: &PageHistory<GatewayReader>| {
            let lacks_series = history.pages.back().is_some_and(|(_, page)| page.is_ok()) && !shows_own_series(history);
            query.request.reader.series.is_some() && lacks_series && seen_at.is_some() && history.endpoint != seen_at
        };
        let parts = self.0.read(&query.request, pods, |pod, history| match is_wrong_page(history) {
            true => PodPart::silent(NoSampleReason::Fault(WRONG_PAGE.into())),
            false => PodPart::of(pod, &history.pages, history.fresh, span, now),
        });
        let or_silent = |part: Result<Option<PodPart>, String>| match part {
            Ok(part) => part.unwrap_or_else(|| PodPart::silent(NoSampleReason::Pending)),
            Err(problem) => PodPart::silent(NoSampleReason::Fault(problem.into())),
        };
        let parts: Vec<_> = pods.iter().zip(parts.into_iter().map(or_silent)).collect();
        let has_had_own_series = seen_at.is_some() || parts.iter().any(|(_, part)| part.has_own_series());
        let mut reading = timeline::add_up(parts, has_had_own_series, span);
        // Nothing else shows that this is the right page, so a mistyped name must not pass for no demand.
        if query.request.reader.series.is_some() && !has_had_own_series {
            let problem =
                "the gateway's page has never had a series that matches gatewaySeries; check it, or send a request";
            reading.problem.get_or_insert_with(|| problem.into());
        }
        SourceReadings { gateway: Some(reading), ..SourceReadings::default() }
    }
}

//! The key `gateway`: reads the metrics pages of the pods behind a Service, beside whichever source a trigger names.

pub mod page;
mod table;
#[cfg(test)]
mod tests;
pub mod timeline;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use self::{
    page::GatewayReader,
    timeline::{DEMAND_MEMORY, PodPart},
};
use super::{
    MetricSource, SourceReadings, Subscriber, pods,
    scraping::{Credentials, PageRequest, Scraper, Wanted},
};
use crate::{
    core::{
        observation::NoSampleReason,
        pod::Pod,
        scaled_object::ObjectName,
        time::Moment,
        trigger::{KeyReader, SourceKind, Trigger},
    },
    scaler::ScalerError,
};

pub struct GatewaySource(Scraper<GatewayReader>);

pub struct GatewayQuery {
    request: PageRequest<GatewayReader>,
    /// It outlasts the gateway's pods, whose series appear only with their first request.
    has_had_own_series: AtomicBool,
}

impl GatewaySource {
    pub fn new(allow_loopback: bool, credentials: Arc<Credentials>) -> reqwest::Result<Self> {
        Scraper::new(allow_loopback, credentials).map(Self)
    }
}

impl MetricSource for GatewaySource {
    type Query = GatewayQuery;

    fn kind(&self) -> &'static SourceKind {
        &pods::KIND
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
            reader: GatewayReader { model: gateway.model.clone(), series: gateway.series.clone() },
            history: trigger.history().max(DEMAND_MEMORY),
            with_buckets: trigger.signal.goal().is_some_and(|goal| goal.ttft.is_some()),
        };
        self.0.check(&request)?;
        Ok(GatewayQuery { request, has_had_own_series: AtomicBool::new(false) })
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, GatewayQuery>], now: Moment) {
        let mut wanted = Vec::new();
        for Subscriber { query, workload, .. } in subscribers {
            let pods = workload.map_or(&[][..], |workload| &workload.gateway_pods);
            let shown = self.0.read(&query.request, pods, |_, history| {
                history.pages.back().is_some_and(|(_, page)| page.as_ref().is_ok_and(|figures| figures.has_own_series))
            });
            query.has_had_own_series.fetch_or(shown.contains(&Ok(Some(true))), Relaxed);
            wanted.push(Wanted {
                request: &query.request,
                pods,
                is_urgent: workload.is_some_and(|workload| workload.is_asleep()),
            });
        }
        self.0.subscribe(wanted.into_iter(), now);
    }

    /// `pods` are the gateway's.
    fn read(&self, query: &GatewayQuery, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        let parts = self.0.read(&query.request, pods, |pod, history| PodPart::of(pod, &history.pages, span, now));
        let or_silent = |part: Result<Option<PodPart>, String>| match part {
            Ok(part) => part.unwrap_or_else(|| PodPart::silent(NoSampleReason::Pending)),
            Err(problem) => PodPart::silent(NoSampleReason::Fault(problem.into())),
        };
        let parts: Vec<_> = pods.iter().zip(parts.into_iter().map(or_silent)).collect();
        let has_had_own_series =
            query.has_had_own_series.load(Relaxed) || parts.iter().any(|(_, part)| part.has_own_series());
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

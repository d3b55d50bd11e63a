//! The balancer, as the gateway that a trigger names. It holds requests and can wake a workload, as llm-d's does.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::RwLock;

use super::fleet::Fleet;
use crate::{
    collect::{
        MetricSource, SourceReadings, Subscriber,
        gateways::{
            page::GatewayFigures,
            timeline,
            timeline::{DatedPage, PodPart},
        },
    },
    model::{
        error::ScalerError,
        gateway::{GatewayGauges, GatewayTraits},
        pod::Pod,
        scaled_object::ObjectName,
        time::{FRESH, HISTORY, Moment},
        trigger::{KeyReader, SourceKind, Trigger, sources},
    },
};

const TRAITS: GatewayTraits = GatewayTraits { name: "the simulated gateway", can_wake: true, includes_engines: false };

#[derive(Clone, Default)]
pub struct SimulatedGateway(Arc<RwLock<VecDeque<DatedPage>>>);

impl SimulatedGateway {
    /// To be called once a second.
    pub fn collect(&self, fleet: &Fleet<'_>, now: Moment) {
        let held = fleet.held() as f64;
        let figures = GatewayFigures {
            gauges: GatewayGauges::holding(held),
            arrivals: Some(fleet.arrived as f64),
            first_token: Some(fleet.latencies.first_tokens.export(true)),
            ..GatewayFigures::empty(TRAITS)
        };
        let mut pages = self.0.write();
        pages.pop_front_if(|(at, _)| now.since(*at) > HISTORY);
        pages.push_back((now, Ok(figures)));
    }
}

impl MetricSource for SimulatedGateway {
    type Query = ();

    fn kind(&self) -> &'static SourceKind {
        &sources::PODS
    }

    fn check(&self, _: &ObjectName, _: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        keys.gateway();
        Ok(())
    }

    fn subscribe(&self, _: &[Subscriber<'_, ()>], _: Moment) {}

    fn read(&self, (): &(), pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        let pages = self.0.read();
        let recent =
            || pages.range(pages.len().saturating_sub((span + timeline::DEMAND_MEMORY * 2).as_secs() as usize)..);
        let parts = pods.iter().map(|pod| (pod, PodPart::of(pod, recent(), FRESH, span, now))).collect();
        SourceReadings { gateway: Some(timeline::add_up(parts, true, span)), ..SourceReadings::default() }
    }
}

//! Where readings come from. Each source is a folder here with a `MetricSource` in it.

pub mod agents;
mod engine_pages;
pub mod engines;
pub mod exporters;
pub mod gateways;
pub mod gpu_share;
pub mod pods;
pub mod prometheus;
mod registry;
pub mod scraping;
pub mod sidecars;

use std::{sync::Arc, time::Duration};

pub use self::registry::{SourceQueries, Sources, Unsupported};
use crate::model::{
    error::ScalerError,
    gateway::GatewayReading,
    observation::{ActivationReading, PodReadings, QueryValue},
    pod::Pod,
    scaled_object::ObjectName,
    time::Moment,
    trigger::{KeyReader, SourceKind, Trigger},
    workload::Workload,
};

pub trait MetricSource: Send + Sync + 'static {
    /// What the source makes of a trigger. The source never sees the trigger again, so it can follow only the keys
    /// that `check` has read, and the scaler refuses the rest.
    type Query: Send + Sync + 'static;

    fn kind(&self) -> &'static SourceKind;

    fn check(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<Self::Query, ScalerError>;

    /// Replaces all that the source collects, which then goes on by itself. No other call changes anything.
    fn subscribe(&self, subscribers: &[Subscriber<'_, Self::Query>], now: Moment);

    /// The samples of the last `span` at least, if it has them. It never waits.
    fn read(&self, query: &Self::Query, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings;
}

/// One trigger that a source is to collect for.
pub struct Subscriber<'a, Query: ?Sized> {
    pub namespace: &'a str,
    pub query: &'a Query,
    /// `None` while the workload cannot be resolved.
    pub workload: Option<&'a Workload>,
}

impl<'a, Query> Subscriber<'a, Query> {
    pub fn pods(&self) -> &'a [Arc<Pod>] {
        self.workload.map_or(&[], |workload| &workload.pods)
    }

    pub fn is_stale(&self) -> bool {
        self.workload.is_some_and(|workload| workload.staleness.is_some())
    }
}

#[derive(Default)]
pub struct SourceReadings {
    /// One for each pod that was given, in the same order.
    pub pods: Vec<PodReadings>,
    /// The result of a query about the workload as a whole.
    pub query_value: Option<QueryValue>,
    pub activation_query: Option<ActivationReading>,
    pub gateway: Option<GatewayReading>,
}

impl FromIterator<PodReadings> for SourceReadings {
    fn from_iter<I: IntoIterator<Item = PodReadings>>(pods: I) -> Self {
        Self { pods: pods.into_iter().collect(), ..Self::default() }
    }
}

//! The sources of one process. Each has a `Query` type of its own, which this hides from the scaler.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use super::{
    MetricSource, SourceReadings, Subscriber,
    engine_pages::{EnginePages, Wanted},
};
use crate::model::{
    block::PAGES_NEEDED,
    error::ScalerError,
    observation::PodReadings,
    pod::Pod,
    scaled_object::ObjectName,
    time::Moment,
    trigger::{KeyReader, OptionalKey, SourceCatalog, SourceKind, Trigger, sources},
    workload::Workload,
};

type AnyQuery = dyn Any + Send + Sync;

/// What a trigger asks for that nothing in this process can follow.
pub enum Unsupported {
    Source(&'static SourceKind),
    Key(OptionalKey),
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(kind) => write!(f, "source: {}", kind.name),
            Self::Key(key) => key.fmt(f),
        }
    }
}

pub struct Sources {
    pub catalog: SourceCatalog,
    sources: Vec<Arc<dyn AnySource>>,
    /// It runs activation queries, beside whichever source a trigger names.
    activation: Option<Arc<dyn AnySource>>,
    /// It reads gateways, likewise.
    gateway: Option<Arc<dyn AnySource>>,
    refusal: fn(Unsupported) -> ScalerError,
}

/// What the sources have made of one trigger.
pub struct SourceQueries {
    metric: BoundQuery,
    activation: Option<BoundQuery>,
    gateway: Option<BoundQuery>,
    engines: Option<EnginePages>,
}

pub(super) struct BoundQuery {
    source: Arc<dyn AnySource>,
    query: Box<AnyQuery>,
}

impl BoundQuery {
    pub(super) fn read(&self, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        self.source.read_any(&*self.query, pods, span, now)
    }
}

impl Sources {
    /// `refusal` words the error for what this process lacks, since the fix depends on how it is run.
    pub fn new(refusal: fn(Unsupported) -> ScalerError) -> Self {
        Self { catalog: sources::built_in(), sources: Vec::new(), activation: None, gateway: None, refusal }
    }

    pub fn with(mut self, source: impl MetricSource) -> Self {
        if !self.catalog.kinds.contains(&source.kind()) {
            self.catalog.kinds.push(source.kind());
        }
        self.sources.push(Arc::new(source));
        self
    }

    pub fn with_activation(mut self, source: impl MetricSource) -> Self {
        self.activation = Some(Arc::new(source));
        self
    }

    pub fn with_gateway(mut self, source: impl MetricSource) -> Self {
        self.gateway = Some(Arc::new(source));
        self
    }

    pub fn refuse(&self, unsupported: Unsupported) -> ScalerError {
        (self.refusal)(unsupported)
    }

    pub fn check(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<SourceQueries, ScalerError> {
        let mut bind = |source: &Arc<dyn AnySource>| {
            Ok::<_, ScalerError>(BoundQuery { query: source.check_any(object, trigger, keys)?, source: source.clone() })
        };
        let source = self.sources.iter().find(|source| source.source_kind() == trigger.source);
        let metric = bind(source.ok_or_else(|| self.refuse(Unsupported::Source(trigger.source)))?)?;
        let has_activation_query = trigger.optional_keys().activation_query().is_some();
        let activation = self.activation.as_ref().filter(|_| has_activation_query).map(&mut bind).transpose()?;
        let gateway = self.gateway.as_ref().filter(|_| trigger.has_gateway()).map(bind).transpose()?;
        Ok(SourceQueries { metric, activation, gateway, engines: self.engine_pages(object, trigger) })
    }

    /// A Prometheus that has the GPUs' readings may not scrape the engines, so the pods themselves come second.
    fn engine_pages(&self, object: &ObjectName, trigger: &Trigger) -> Option<EnginePages> {
        if !trigger.signal.needs_engine_work() {
            return None;
        }
        let is_from_gpus = trigger.signal.is_from_gpus();
        let bind = |kind: &'static SourceKind| {
            let for_work = Some(trigger.for_engine_work(kind)).filter(|own| (kind.measures)(&own.signal))?;
            let source = self.sources.iter().find(|source| source.source_kind() == kind)?.clone();
            Some(BoundQuery { query: source.check_any(object, &for_work, &mut for_work.optional_keys()).ok()?, source })
        };
        let kinds = [trigger.source].into_iter().chain(is_from_gpus.then_some(&sources::PODS));
        let bound: Vec<_> = kinds.filter_map(bind).collect();
        (!bound.is_empty()).then(|| EnginePages::new(bound, is_from_gpus))
    }

    /// Every source hears of its subscribers, even when it has none left.
    pub fn subscribe(&self, subscribers: &[Subscriber<'_, SourceQueries>], now: Moment) {
        let engines: Vec<_> = subscribers
            .iter()
            .filter_map(|own| {
                let pages = own.query.engines.as_ref()?;
                Some((own, &pages.sources, pages.wanted(own.workload?, now)))
            })
            .collect();
        for source in self.sources.iter().chain(&self.activation).chain(&self.gateway) {
            let mut own: Vec<Subscriber<'_, AnyQuery>> = Vec::new();
            for Subscriber { namespace, query: queries, workload } in subscribers {
                let bound = [&queries.metric].into_iter().chain(&queries.activation).chain(&queries.gateway);
                let for_this_source = bound.filter(|bound| Arc::ptr_eq(&bound.source, source));
                own.extend(for_this_source.map(|bound| Subscriber {
                    namespace,
                    query: &*bound.query,
                    workload: *workload,
                }));
            }
            for (Subscriber { namespace, workload, .. }, bound, wanted) in &engines {
                let (bound, workload) = match wanted {
                    Wanted::Nothing => continue,
                    Wanted::OnePod(one) => (&bound[..], Some(&**one)),
                    Wanted::AllPods { source } => (&bound[*source..=*source], *workload),
                };
                let for_this_source = bound.iter().filter(|bound| Arc::ptr_eq(&bound.source, source));
                own.extend(for_this_source.map(|bound| Subscriber { namespace, query: &*bound.query, workload }));
            }
            source.subscribe_any(&own, now);
        }
    }
}

impl SourceQueries {
    pub fn read(&self, workload: &Workload, span: Duration, now: Moment) -> SourceReadings {
        let pods = &workload.pods;
        let mut readings = self.metric.read(pods, span, now);
        if let Some(activation) = &self.activation {
            readings = SourceReadings { pods: readings.pods, ..activation.read(pods, span, now) };
        }
        if let Some(gateway) = &self.gateway {
            readings.gateway = gateway.read(&workload.gateway_pods, span, now).gateway;
        }
        // A pod that a source leaves out is silent. It must not vanish from the workload.
        readings.pods.resize_with(pods.len(), PodReadings::default);
        readings
    }

    pub fn reads_engines(&self) -> bool {
        self.engines.is_some()
    }

    /// The engines' pages beside the trigger's own metric, with its gateway.
    pub fn read_engines(&self, workload: &Workload, now: Moment) -> Option<SourceReadings> {
        let pods = self.engines.as_ref()?.read(&workload.pods, now);
        let gateway = self.gateway.as_ref().and_then(|own| own.read(&workload.gateway_pods, PAGES_NEEDED, now).gateway);
        Some(SourceReadings { pods, gateway, ..SourceReadings::default() })
    }
}

/// `MetricSource` without its `Query` type. A query only ever comes back to the source that made it.
trait AnySource: Send + Sync {
    fn source_kind(&self) -> &'static SourceKind;
    fn check_any(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<Box<AnyQuery>, ScalerError>;
    fn subscribe_any(&self, subscribers: &[Subscriber<'_, AnyQuery>], now: Moment);
    fn read_any(&self, query: &AnyQuery, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings;
}

impl<Source: MetricSource> AnySource for Source {
    fn source_kind(&self) -> &'static SourceKind {
        self.kind()
    }

    fn check_any(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<Box<AnyQuery>, ScalerError> {
        Ok(Box::new(self.check(object, trigger, keys)?))
    }

    fn subscribe_any(&self, subscribers: &[Subscriber<'_, AnyQuery>], now: Moment) {
        let typed = subscribers.iter().filter_map(|Subscriber { namespace, query, workload }| {
            Some(Subscriber { namespace, query: query.downcast_ref()?, workload: *workload })
        });
        self.subscribe(&typed.collect::<Vec<_>>(), now);
    }

    fn read_any(&self, query: &AnyQuery, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        query.downcast_ref().map(|query| self.read(query, pods, span, now)).unwrap_or_default()
    }
}

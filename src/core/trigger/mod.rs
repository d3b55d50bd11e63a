//! A trigger's `metadata`, parsed once into values that cannot be wrong.

mod entries;
mod error;
#[cfg(test)]
mod tests;
mod values;

use std::{collections::BTreeMap, time::Duration};

use self::entries::{Entries, Key};
pub use self::error::InvalidTrigger;
use super::{
    metric::{EngineMetric, GpuMetric, Metric},
    selector::Selector,
    time::MAX_WINDOW,
    units::Milli,
};
use crate::{engines::series_selector::SeriesSelector, sources::pods::endpoints::PageLocation};

pub type Metadata = BTreeMap<String, String>;

const UTILIZATION: Signal = Signal::Gpu(GpuMetric::Utilization);
const DEFAULT_TARGET: Milli = Milli::whole(70);
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(15);
/// Prometheus usually scrapes every 15 or 30 s.
const PROMETHEUS_WINDOW: Duration = Duration::from_secs(60);

/// It has no `Debug`, because any field may have come from a Secret.
#[derive(Clone, PartialEq)]
pub struct Trigger {
    pub signal: Signal,
    /// The name that the HPA shows.
    pub name: String,
    /// Above zero.
    pub target: Milli,
    pub activation: Milli,
    pub source: Source,
    pub window: Duration,
    pub policy: Policy,
    pub aggregation: Aggregation,
    pub container: Option<String>,
    pub pod_selector: Option<Selector>,
    pub scale_to_zero: ScaleToZero,
    pub activation_query: Option<ActivationQuery>,
    pub location: PageLocation,
    /// Two ways to choose among the operator's servers.
    pub prometheus: Option<String>,
    pub server_address: Option<String>,
    pub empty_is_zero: bool,
}

/// What is measured.
#[derive(Clone, PartialEq)]
pub enum Signal {
    Gpu(GpuMetric),
    Engine(EngineMetric),
    Series(SeriesSelector),
    /// Raw PromQL for the workload's total.
    Query(String),
}

/// A query that shows demand while there are no pods.
#[derive(Clone, PartialEq)]
pub enum ActivationQuery {
    Query(String),
    /// One that the operator has defined.
    Named(String),
}

impl Signal {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Gpu(metric) => Metric::Gpu(*metric).name(),
            Self::Engine(metric) => Metric::Engine(*metric).name(),
            Self::Series(_) => "series",
            Self::Query(_) => "query",
        }
    }

    pub fn is_percent(&self) -> bool {
        match self {
            Self::Gpu(metric) => Metric::Gpu(*metric).is_percent(),
            Self::Engine(metric) => Metric::Engine(*metric).is_percent(),
            _ => false,
        }
    }

    /// Whether its total over the pods follows the demand, however many pods share that.
    fn is_load(&self) -> bool {
        use EngineMetric::*;
        use GpuMetric::*;
        matches!(
            self,
            Self::Engine(Requests | RequestRate | KvCacheUsed)
                | Self::Gpu(Utilization | SmActivity | TensorActivity | MemoryBandwidth | Encoder | Decoder)
                | Self::Series(_)
        )
    }

    /// How it is read from a metrics page. A named series is read like a queue's length, or like a request counter.
    pub fn on_page(&self) -> Option<(EngineMetric, Option<&SeriesSelector>)> {
        match self {
            Self::Engine(metric) => Some((*metric, None)),
            Self::Series(series) if series.is_rate => Some((EngineMetric::RequestRate, Some(series))),
            Self::Series(series) => Some((EngineMetric::RequestsWaiting, Some(series))),
            _ => None,
        }
    }

    fn read(entries: &Entries<'_>) -> Result<Self, InvalidTrigger> {
        if let Some(query) = entries.get(Key::Query, values::text)? {
            let unused = [Key::Metric, Key::Series, Key::Window, Key::Aggregation, Key::Container, Key::PodSelector];
            unused
                .into_iter()
                .try_for_each(|key| entries.forbid(key, "a query is the value as written; remove this or query"))?;
            [Key::ActivationQuery, Key::ActivationQueryName]
                .into_iter()
                .try_for_each(|key| entries.forbid(key, "a query wakes the workload itself; remove this"))?;
            return Ok(Self::Query(query));
        }
        entries.forbid(Key::IgnoreNullValues, "it applies only to query; remove it")?;
        let signal = match (entries.get(Key::Series, values::series)?, entries.get(Key::Metric, values::metric)?) {
            (Some(series), _) => entries
                .forbid(Key::Metric, "series says what to read; remove metric or series")
                .map(|()| Self::Series(series))?,
            (None, Some(Metric::Engine(metric))) => Self::Engine(metric),
            (None, Some(Metric::Gpu(metric))) => return Ok(Self::Gpu(metric)),
            (None, None) => return Ok(UTILIZATION),
        };
        [Key::Aggregation, Key::Container]
            .into_iter()
            .try_for_each(|key| entries.forbid(key, "it applies only to GPU metrics; remove it"))?;
        Ok(signal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Nvml,
    Prometheus,
    Pods,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// The load over the window.
    Plain,
    Forecast,
}

/// How one pod's GPUs become one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    Avg,
    Max,
    Min,
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleToZero {
    /// Only when something could wake the workload again.
    Auto,
    Always,
}

impl Aggregation {
    pub fn apply(self, values: impl Iterator<Item = Milli>) -> Option<Milli> {
        match self {
            Self::Avg => Milli::mean(values),
            Self::Max => values.max(),
            Self::Min => values.min(),
            Self::Sum => values.reduce(|sum, value| sum + value),
        }
    }
}

impl Trigger {
    #[cfg(test)]
    pub fn parse(metadata: &Metadata) -> Result<Self, InvalidTrigger> {
        Self::parse_for(metadata, Source::Nvml)
    }

    /// With any other `default_source` than Prometheus, each metric comes from its own.
    pub fn parse_for(metadata: &Metadata, default_source: Source) -> Result<Self, InvalidTrigger> {
        let entries = Entries::sort(metadata)?;
        let signal = Signal::read(&entries)?;
        let percent = signal.is_percent();
        let target = match entries.get(Key::Target, |text| values::target(text, percent))? {
            Some(target) => target,
            None if signal == UTILIZATION => DEFAULT_TARGET,
            None => return Err(InvalidTrigger::NoTarget(signal.name())),
        };
        let natural = match signal {
            Signal::Query(_) => Source::Prometheus,
            Signal::Gpu(_) => Source::Nvml,
            Signal::Engine(_) | Signal::Series(_) => Source::Pods,
        };
        let location =
            PageLocation { port: entries.get(Key::Port, values::port)?, path: entries.get(Key::Path, values::path)? };
        let usual = if default_source == Source::Prometheus && location == PageLocation::default() {
            default_source
        } else {
            natural
        };
        let source = entries.get(Key::Source, |text| values::source(text, natural))?.unwrap_or(usual);
        let activation_query = match entries.get(Key::ActivationQuery, values::text)? {
            Some(query) => entries
                .forbid(Key::ActivationQueryName, "activationQuery is set too; keep one")
                .map(|()| Some(ActivationQuery::Query(query)))?,
            None => entries.get(Key::ActivationQueryName, values::text)?.map(ActivationQuery::Named),
        };
        check_source_keys(&entries, source, activation_query.is_some())?;

        let usual_window = if source == Source::Prometheus { PROMETHEUS_WINDOW } else { DEFAULT_WINDOW };
        Ok(Self {
            name: entries.get(Key::MetricName, values::metric_name)?.unwrap_or_else(|| signal.name().into()),
            activation: entries.get(Key::Activation, |text| values::number(text, percent))?.unwrap_or_default(),
            window: entries.get(Key::Window, values::window)?.unwrap_or(usual_window),
            policy: entries.get(Key::Policy, |text| values::policy(text, &signal))?.unwrap_or(Policy::Plain),
            aggregation: entries.get(Key::Aggregation, values::aggregation)?.unwrap_or(Aggregation::Avg),
            container: entries.get(Key::Container, values::container)?,
            pod_selector: entries.get(Key::PodSelector, values::selector)?,
            scale_to_zero: entries.get(Key::ScaleToZero, values::scale_to_zero)?.unwrap_or(ScaleToZero::Auto),
            prometheus: entries.get(Key::Prometheus, values::text)?,
            server_address: entries.get(Key::ServerAddress, values::text)?,
            empty_is_zero: entries.get(Key::IgnoreNullValues, values::flag)?.unwrap_or(false),
            signal,
            target,
            source,
            activation_query,
            location,
        })
    }

    /// As near as the ScaledObject alone tells: there, a `…FromEnv` key has the variable's name for a value.
    pub fn declared(metadata: &Metadata, default_source: Source) -> Result<Self, InvalidTrigger> {
        let mut known: Metadata = metadata.clone().into_iter().filter(|(key, _)| !key.ends_with("FromEnv")).collect();
        if known.len() < metadata.len()
            && matches!(Self::parse_for(&known, default_source), Err(InvalidTrigger::NoTarget(_)))
        {
            known.insert("targetValue".into(), "1".into());
        }
        Self::parse_for(&known, default_source)
    }

    /// How far back a decision looks.
    pub fn history(&self) -> Duration {
        if self.policy == Policy::Forecast { MAX_WINDOW } else { self.window }
    }

    /// The target for KEDA before 2.17, which reads whole numbers only.
    pub fn whole_target(&self) -> u64 {
        ((self.target.thousandths() + 500) / 1000).max(1)
    }

    /// Whether the trigger says anything while the workload has no pods.
    pub fn can_wake(&self) -> bool {
        matches!(self.signal, Signal::Query(_)) || self.activation_query.is_some()
    }
}

/// A key that would have no effect is a mistake, not something to pass over.
fn check_source_keys(entries: &Entries<'_>, source: Source, activation_query: bool) -> Result<(), InvalidTrigger> {
    if source != Source::Pods {
        entries.forbid(Key::Port, "it applies only to source: pods; remove it")?;
        entries.forbid(Key::Path, "it applies only to source: pods; remove it")?;
    }
    if source != Source::Prometheus && !activation_query {
        entries.forbid(Key::ServerAddress, "it names a Prometheus server; the scaler's own is scalerAddress")?;
        entries.forbid(Key::Prometheus, "the trigger does not use Prometheus; set source: prometheus, or remove it")?;
    }
    Ok(())
}

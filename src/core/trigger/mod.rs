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
    metric::{GpuMetric, Metric},
    selector::Selector,
    units::Milli,
};

pub type Metadata = BTreeMap<String, String>;

const UTILIZATION: Metric = Metric::Gpu(GpuMetric::Utilization);
const DEFAULT_TARGET: Milli = Milli::whole(70);
const DEFAULT_WINDOW: Duration = Duration::from_secs(15);

/// It has no `Debug`, because any field may have come from a Secret.
#[derive(Clone, PartialEq)]
pub struct Trigger {
    pub metric: Metric,
    /// The name that the HPA shows.
    pub name: String,
    /// Above zero.
    pub target: Milli,
    pub activation: Milli,
    pub source: Source,
    pub window: Duration,
    pub aggregation: Aggregation,
    pub container: Option<String>,
    pub pod_selector: Option<Selector>,
    pub scale_to_zero: ScaleToZero,
    pub query: Option<String>,
    pub activation_query: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Nvml,
    Prometheus,
    Pods,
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
    pub fn parse(metadata: &Metadata) -> Result<Self, InvalidTrigger> {
        let entries = Entries::sort(metadata)?;
        let query = entries.get(Key::Query, values::text)?;
        let named = entries.get(Key::Metric, values::metric)?;
        if query.is_some() {
            entries.forbid(Key::Metric, "a query is the value as written; remove metric or query")?;
        }
        let metric = named.unwrap_or(UTILIZATION);
        let name = if query.is_some() { "query" } else { metric.name() };
        let percent = query.is_none() && metric.is_percent();

        let target = match entries.get(Key::Target, |text| values::target(text, percent))? {
            Some(target) => target,
            None if metric == UTILIZATION && query.is_none() => DEFAULT_TARGET,
            None => return Err(InvalidTrigger::NoTarget(name)),
        };
        let natural = match metric {
            _ if query.is_some() => Source::Prometheus,
            Metric::Gpu(_) => Source::Nvml,
            Metric::Engine(_) => Source::Pods,
        };
        let source = entries.get(Key::Source, |text| values::source(text, natural))?.unwrap_or(natural);
        let activation_query = entries.get(Key::ActivationQuery, values::text)?;
        check_source_keys(&entries, source, activation_query.is_some())?;

        Ok(Self {
            metric,
            name: entries.get(Key::MetricName, values::metric_name)?.unwrap_or_else(|| name.into()),
            target,
            activation: entries.get(Key::Activation, |text| values::number(text, percent))?.unwrap_or_default(),
            source,
            window: entries.get(Key::Window, values::window)?.unwrap_or(DEFAULT_WINDOW),
            aggregation: entries.get(Key::Aggregation, values::aggregation)?.unwrap_or(Aggregation::Avg),
            container: entries.get(Key::Container, values::container)?,
            pod_selector: entries.get(Key::PodSelector, values::selector)?,
            scale_to_zero: entries.get(Key::ScaleToZero, values::scale_to_zero)?.unwrap_or(ScaleToZero::Auto),
            query,
            activation_query,
        })
    }

    /// As near as the ScaledObject alone tells: there, a `…FromEnv` key has the variable's name for a value.
    pub fn declared(metadata: &Metadata) -> Option<Self> {
        let mut known: Metadata = metadata.clone().into_iter().filter(|(key, _)| !key.ends_with("FromEnv")).collect();
        if known.len() < metadata.len() && matches!(Self::parse(&known), Err(InvalidTrigger::NoTarget(_))) {
            known.insert("targetValue".into(), "1".into());
        }
        Self::parse(&known).ok()
    }

    /// The target for KEDA before 2.17, which reads whole numbers only.
    pub fn whole_target(&self) -> u64 {
        ((self.target.thousandths() + 500) / 1000).max(1)
    }

    /// Whether the trigger says anything while the workload has no pods.
    pub fn can_wake(&self) -> bool {
        self.query.is_some() || self.activation_query.is_some()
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
        entries.forbid(Key::IgnoreNullValues, "it applies only to a query; remove it")?;
    }
    Ok(())
}

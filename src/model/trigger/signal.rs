//! What a trigger measures.

use super::{
    InvalidTrigger, OptionalKey,
    entries::{Entries, Key},
    values,
};
use crate::model::{
    goal::Goal,
    metric::{EngineMetric, GpuMetric, Metric},
    series_selector::SeriesSelector,
};

/// What is measured.
#[derive(Clone, PartialEq)]
pub enum Signal {
    Gpu(GpuMetric),
    Engine(EngineMetric),
    Series(SeriesSelector),
    /// Its pods report their requests in flight, and the total comes from what is learned about them.
    Goal(Goal),
    /// Raw PromQL for the workload's total.
    Query(String),
}

impl Signal {
    pub const DEFAULT: Self = Self::Gpu(GpuMetric::Utilization);

    pub fn name(&self) -> &'static str {
        match self {
            Self::Gpu(metric) => Metric::Gpu(*metric).name(),
            Self::Engine(metric) => Metric::Engine(*metric).name(),
            Self::Series(_) => "series",
            Self::Goal(_) => "latency_goal",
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
    pub(super) fn is_load(&self) -> bool {
        use EngineMetric::*;
        use GpuMetric::*;
        matches!(
            self,
            Self::Engine(Requests | RequestRate | KvCacheUsed)
                | Self::Gpu(Utilization | SmActivity | TensorActivity | MemoryBandwidth | Encoder | Decoder)
                | Self::Series(_)
        )
    }

    /// Whether it is read from each pod. A query is about the workload as a whole.
    pub fn is_per_pod(&self) -> bool {
        !matches!(self, Self::Query(_))
    }

    /// Whether it needs to know how an engine batches.
    pub fn is_learned(&self) -> bool {
        matches!(self, Self::Engine(EngineMetric::Requests) | Self::Goal(_))
    }

    /// Whether a request that waits is a part of its value.
    pub fn counts_waiting_requests(&self) -> bool {
        self.is_learned() || *self == Self::Engine(EngineMetric::RequestsWaiting)
    }

    pub fn goal(&self) -> Option<&Goal> {
        if let Self::Goal(goal) = self { Some(goal) } else { None }
    }

    pub fn is_from_gpus(&self) -> bool {
        matches!(self, Self::Gpu(_))
    }

    pub fn is_from_pages(&self) -> bool {
        self.is_per_pod() && !self.is_from_gpus()
    }

    pub(super) fn read(entries: &Entries<'_>) -> Result<Self, InvalidTrigger> {
        if let Some(goal) = read_goal(entries)? {
            return Ok(Self::Goal(goal));
        }
        if let Some(query) = entries.get(Key::Query, values::text)? {
            let unused = [
                Key::Metric,
                Key::Series,
                Key::Window,
                Key::ScaleIn,
                Key::Optional(OptionalKey::Aggregation),
                Key::Optional(OptionalKey::Container),
                Key::Optional(OptionalKey::PodSelector),
                Key::Optional(OptionalKey::Gateway),
            ];
            unused
                .into_iter()
                .try_for_each(|key| entries.forbid(key, "a query is the value as written; remove this or query"))?;
            [Key::Optional(OptionalKey::ActivationQuery), Key::Optional(OptionalKey::ActivationQueryName)]
                .into_iter()
                .try_for_each(|key| entries.forbid(key, "a query wakes the workload itself; remove this"))?;
            return Ok(Self::Query(query));
        }
        entries.forbid(Key::Optional(OptionalKey::IgnoreNullValues), "it applies only to query; remove it")?;
        let signal = match (entries.get(Key::Series, values::series)?, entries.get(Key::Metric, values::metric)?) {
            (Some(series), _) => entries
                .forbid(Key::Metric, "series says what to read; remove metric or series")
                .map(|()| Self::Series(series))?,
            (None, Some(Metric::Engine(metric))) => Self::Engine(metric),
            (None, Some(Metric::Gpu(metric))) => return Ok(Self::Gpu(metric)),
            (None, None) => return Ok(Self::DEFAULT),
        };
        [Key::Optional(OptionalKey::Aggregation), Key::Optional(OptionalKey::Container)]
            .into_iter()
            .try_for_each(|key| entries.forbid(key, "it applies only to GPU metrics; remove it"))?;
        Ok(signal)
    }
}

fn read_goal(entries: &Entries<'_>) -> Result<Option<Goal>, InvalidTrigger> {
    let (ttft, itl) = (entries.get(Key::Ttft, values::latency)?, entries.get(Key::Itl, values::latency)?);
    if ttft.or(itl).is_none() {
        entries.forbid(Key::Percentile, "it applies only to a latency goal; add ttft or itl, or remove it")?;
        return Ok(None);
    }
    for key in [Key::Metric, Key::Target, Key::Series, Key::Query] {
        entries.forbid(key, "a latency goal takes the place of a metric and a target; remove this, or ttft and itl")?;
    }
    entries.forbid(Key::Policy, "a latency goal allows for slow starts by itself; remove this")?;
    for key in [OptionalKey::Aggregation, OptionalKey::Container, OptionalKey::IgnoreNullValues] {
        entries.forbid(Key::Optional(key), "it does not apply to a latency goal; remove it")?;
    }
    let percentile =
        entries.get(Key::Percentile, values::percentile)?.unwrap_or(crate::model::goal::DEFAULT_PERCENTILE);
    Ok(Some(Goal { ttft, itl, percentile }))
}

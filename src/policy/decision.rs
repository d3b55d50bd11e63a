//! A decision with its reasons, and the reasons for making none.

use std::{fmt, sync::Arc, time::Duration};

use super::{estimate::Estimate, forecast::Forecast};
use crate::model::{
    hpa::{HpaFormula, MetricType},
    observation::HpaSettings,
    trigger::{Signal, Trigger},
    units::Milli,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// `None` is sent as an empty list, which holds the replicas and, unlike an error, starts no `fallback`.
    pub value: Option<Value>,
    /// The value is there to keep replicas, and is not what was measured.
    pub is_held: bool,
    pub activity: Activity,
    pub rule: Rule,
    pub encoding: Encoding,
    /// The workload's measured load.
    pub load: Option<Milli>,
    /// What the rule took in its place, under `policy: forecast`.
    pub forecast: Option<Forecast>,
    /// What the rule took in its place, for an engine that batches.
    pub estimate: Option<Estimate>,
    /// What the rule made of it.
    pub total: Milli,
    pub measured: u32,
    pub silent: u32,
    pub silent_replicas: Milli,
    pub mean_per_replica: Milli,
    pub pods_per_replica: u32,
    /// How much longer the scaler has to look before it may remove a replica.
    pub history_missing: Duration,
    /// The requests that a gateway holds now, where they count as waiting.
    pub held_at_gateway: f64,
    /// Why a gateway's demand is not known.
    pub gateway_problem: Option<Arc<str>>,
    /// Why the pods and the replicas may be out of date.
    pub staleness: Option<Arc<str>>,
    pub formula: HpaFormula,
    /// What the HPA makes of the value, where all of its inputs are known.
    pub proposal: Option<u32>,
}

impl Decision {
    /// The load in the units of the target, before any rule has held it.
    pub fn measured_load(&self, trigger: &Trigger) -> Option<Milli> {
        match (&trigger.signal, &self.estimate) {
            (Signal::Goal(_), Some(estimate)) => (!estimate.averaged_over.is_zero()).then_some(estimate.wanted),
            _ => self.load,
        }
    }

    /// What the load calls for, whatever the ScaledObject's bounds. `None` where only a formula or the HPA can tell.
    pub fn replicas_wanted(&self, trigger: &Trigger, settings: &HpaSettings) -> Option<u32> {
        if settings.scaling_modifiers || self.rule == Rule::Query && settings.metric_type == MetricType::Value {
            return None;
        }
        let total = if self.is_held { self.measured_load(trigger)? } else { self.total };
        Some(total.covered_by(trigger.target))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub exact: Milli,
    /// For KEDA before 2.17, relative to the whole-number target.
    pub whole: u64,
    /// False when no whole number leads to the same replica count.
    pub whole_agrees: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Measured,
    Overloaded,
    SilentPods,
    HistoryTooShort,
    Stale,
    NoneReady,
    GatewayBacklog,
    GatewayUnknown,
    AtZero,
    ScalingModifiers,
    Query,
}

/// How the total became the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Total,
    OutsideTolerance,
    PerPod,
    Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Busy,
    Demanded,
    DemandUnknown,
    GatewayHasRequests,
    GatewayUnknown,
    Starting,
    PartlyUnknown,
    HistoryTooShort,
    Stale,
    NothingCouldWakeIt,
    Idle,
    AtZero,
}

impl Activity {
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Idle | Self::AtZero)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Measured => "at or below the target",
            Self::Overloaded => "above the target: never fewer",
            Self::SilentPods => "silent pods keep their replicas",
            Self::HistoryTooShort => "the scaler has not seen a whole window yet, so it removes no replica",
            Self::Stale => "the pods and replicas may be out of date, so the replicas hold",
            Self::NoneReady => "no pod is serving, so the replicas hold",
            Self::GatewayBacklog => "no pod is serving, and the requests at the gateway ask for more replicas",
            Self::GatewayUnknown => "the demand at the gateway is not known, so no replica is removed",
            Self::AtZero => "no replicas",
            Self::Query => "the query's result, as it is",
            Self::ScalingModifiers => "the plain load, for scalingModifiers",
        })
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Busy => "active: the load is above activationTargetValue",
            Self::Demanded => "active: the activation query shows demand",
            Self::DemandUnknown => "active: idle, but the activation query fails",
            Self::GatewayHasRequests => "active: the gateway has requests for it",
            Self::GatewayUnknown => "active: the demand at the gateway is not known",
            Self::Starting => "active: none of its pods is serving",
            Self::HistoryTooShort => "active: idle, but the scaler has not seen a whole window yet",
            Self::Stale => "active: idle, but there may be pods that the scaler has not heard of",
            Self::PartlyUnknown => "active: a silent pod may be busy",
            Self::NothingCouldWakeIt => "active: idle, but nothing could wake it from zero (see scaleToZero)",
            Self::Idle => "inactive: the load is not above activationTargetValue",
            Self::AtZero => "inactive: it has no replicas",
        })
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} measured, {} silent", self.measured, self.silent)?;
        if let Some(load) = self.load {
            write!(f, ", load {load}")?;
        }
        if let Some(forecast) = &self.forecast {
            write!(f, ", forecast {}", forecast.load())?;
        }
        if let Some(estimate) = &self.estimate {
            write!(f, ", estimate {}", estimate.total)?;
        }
        write!(f, "; {}: {}", self.rule, self.total)?;
        self.sending().try_for_each(|remark| write!(f, "; {remark}"))?;
        write!(f, "; {}", self.activity)
    }
}

//! A decision with its reasons.

use std::fmt;

use super::{
    Activity, Ceiling,
    estimate::Estimate,
    forecast::MetricForecast,
    guards::{CANNOT_DRAIN, STEP_BY_STEP},
};
use crate::model::{
    hpa::{HpaFormula, MetricType},
    observation::HpaSettings,
    trigger::Trigger,
    units::Milli,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// `None` is sent as an empty list, which holds the replicas and, unlike an error, starts no `fallback`.
    pub value: Option<Value>,
    /// The last step is a hold, or the value is an empty list.
    pub is_held: bool,
    pub activity: Activity,
    /// That of the last step.
    pub rule: &'static str,
    pub encoding: Encoding,
    /// The workload's measured load.
    pub load: Option<Milli>,
    /// What the guards began with, what each of them changed, and what they ended with.
    pub basis: Basis,
    pub steps: Vec<Step>,
    /// What the load was cut to.
    pub ceiling: Option<Ceiling>,
    pub total: Milli,
    /// Pods.
    pub measured: u32,
    pub silent: u32,
    pub remarks: Vec<String>,
    pub formula: HpaFormula,
    /// What the HPA makes of the value, where all of its inputs are known.
    pub proposal: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Basis {
    None,
    Load(Milli),
    Forecast(MetricForecast),
    Estimate(Estimate),
}

/// A change that a guard made to the total.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub rule: &'static str,
    pub total: Milli,
    pub effect: Effect,
    /// The figures behind the rule.
    pub working: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The total is still a figure for the load.
    Corrects,
    /// It is cut to the present replicas, so it must never add one.
    Keeps,
    /// The same, for replicas that the measured load does not call for.
    Holds,
}

impl Step {
    pub fn to(total: Milli) -> Self {
        Self { rule: "", total, effect: Effect::Corrects, working: None }
    }

    pub fn hold(total: Milli) -> Self {
        Self { effect: Effect::Holds, ..Self::to(total) }
    }

    pub fn because(self, working: String) -> Self {
        Self { working: Some(working), ..self }
    }
}

impl Basis {
    pub fn measured(&self) -> Option<Milli> {
        match self {
            Self::None => None,
            Self::Load(load) => Some(*load),
            Self::Forecast(forecast) => Some(forecast.total),
            Self::Estimate(estimate) => Some(estimate.total),
        }
    }

    pub fn total(&self) -> Milli {
        self.measured().unwrap_or_default()
    }
}

impl Decision {
    /// The load in the units of the target, before any guard.
    pub fn measured_load(&self, trigger: &Trigger) -> Option<Milli> {
        if trigger.signal.goal().is_some() { self.basis.measured() } else { self.load }
    }

    /// The same, as far as it is believed.
    pub fn measured_total(&self) -> Option<Milli> {
        self.ceiling.as_ref().map(|ceiling| ceiling.total).or(self.load)
    }

    pub fn keeps_busy_replicas(&self) -> bool {
        self.steps.iter().any(|step| step.rule == CANNOT_DRAIN)
    }

    /// The replicas that the HPA would propose if every pod could drain, and then those that it does propose. Both are
    /// within the ScaledObject's bounds.
    pub fn proposals(&self, trigger: &Trigger, settings: &HpaSettings) -> Option<[u32; 2]> {
        let proposal = self.proposal?;
        let unheld = self.steps.iter().position(|step| step.rule == CANNOT_DRAIN).map(|at| {
            let total = self.steps[..at].last().map_or(self.basis.total(), |step| step.total);
            let is_tolerated =
                self.formula.tolerance.around(trigger.target * self.formula.spec_replicas).contains(&total);
            if is_tolerated && trigger.signal.goal().is_none() { proposal } else { total.covered_by(trigger.target) }
        });
        Some([unheld.unwrap_or(proposal), proposal].map(|count| count.max(settings.min_replicas).max(1)))
    }

    /// What the load calls for, whatever the ScaledObject's bounds. `None` where only a formula or the HPA can tell.
    pub fn replicas_wanted(&self, trigger: &Trigger, settings: &HpaSettings) -> Option<u32> {
        if settings.scaling_modifiers || !trigger.signal.is_per_pod() && settings.metric_type == MetricType::Value {
            return None;
        }
        let is_own = self.is_held || self.load.is_some() && trigger.signal.goal().is_some();
        let own = || self.ceiling.as_ref().map(|ceiling| ceiling.total).or(self.measured_load(trigger));
        let is_on_the_way = self.steps.iter().any(|step| step.rule == STEP_BY_STEP);
        let aim = if is_on_the_way { self.basis.total() } else { self.total };
        Some(if is_own { own()? } else { aim }.covered_by(trigger.target))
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

/// How the total became the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Total,
    OutsideTolerance,
    PerPod,
    Hold,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} measured, {} silent", self.measured, self.silent)?;
        if let Some(load) = self.load {
            write!(f, ", load {load}")?;
        }
        write!(f, "; {}: {}", self.rule, self.total)?;
        self.sending().try_for_each(|remark| write!(f, "; {remark}"))?;
        write!(f, "; {}", self.activity)
    }
}

//! Whether KEDA should keep the workload awake.

use std::fmt;

use super::Case;
use crate::model::{
    drain::Removal,
    error::Undecided,
    observation::Replicas,
    trigger::{ScaleIn, ScaleToZero},
    units::Milli,
};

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
    CannotDrain,
    Idle,
    AtZero,
}

impl Activity {
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Idle | Self::AtZero)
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
            Self::CannotDrain => "active: a pod still has requests, and removing it would cut them (see scaleIn)",
            Self::Idle => "inactive: the load is not above activationTargetValue",
            Self::AtZero => "inactive: it has no replicas",
        })
    }
}

impl Case<'_> {
    pub(super) fn activity(&self) -> Result<Activity, Undecided> {
        let Self { trigger, observation, counts, load, .. } = self;
        let (gateway, is_at_zero) = (observation.gateway.as_ref(), self.formula.spec_replicas == 0);
        let may_sleep = trigger.scale_to_zero == ScaleToZero::Always
            || observation.replicas == Replicas::Alone
            || observation.hpa_settings.wakeable
            || gateway.is_some_and(|gateway| gateway.can_wake())
            || trigger.can_wake();
        let gateway_problem = gateway.and_then(|gateway| gateway.problem.clone());
        Ok(match (load, &observation.query_value, gateway_problem) {
            (Some(load), ..) if *load > trigger.activation => Activity::Busy,
            (_, Some(Ok(demand)), _) if *demand > Milli::ZERO => Activity::Demanded,
            _ if gateway.is_some_and(|gateway| gateway.has_demand) => Activity::GatewayHasRequests,
            (.., Some(problem)) if is_at_zero => return Err(Undecided::Gateway(problem)),
            (_, Some(Err(problem)), _) if is_at_zero => return Err(Undecided::Query(problem.clone())),
            _ if is_at_zero => Activity::AtZero,
            _ if self.why_gateway_is_unknown().is_some() => Activity::GatewayUnknown,
            (None, ..) => Activity::Starting,
            // A query that fails now could not wake it later.
            (_, Some(Err(_)), _) => Activity::DemandUnknown,
            _ if counts.silent > 0 => Activity::PartlyUnknown,
            _ if !may_sleep => Activity::NothingCouldWakeIt,
            _ if !self.history_missing.is_zero() => Activity::HistoryTooShort,
            _ if trigger.scale_in == ScaleIn::Auto && Removal::of(trigger, observation).would_cut_at_zero() => {
                Activity::CannotDrain
            }
            _ => Activity::Idle,
        })
    }
}

//! The decision: what to tell KEDA about one workload.
//!
//! The HPA computes `ceil(value / target)` and makes no allowance for starting or silent pods, so this does.
//! docs/explanation/scaling.md has the rules as a table.

mod arithmetic;
mod decision;
mod encoding;
mod estimate;
mod forecast;
mod gateway;
mod history;
mod pod_counts;
mod stale;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::decision::{Activity, Decision, Encoding, Rule};
use self::{estimate::Estimate, forecast::Forecast, pod_counts::PodCounts};
use crate::{
    demand::Learned,
    model::{
        error::Undecided,
        hpa::HpaFormula,
        metric::EngineMetric,
        observation::{Observation, Replicas},
        trigger::{Policy, ScaleToZero, Signal, Trigger},
        units::Milli,
        window,
    },
};

/// `learned` is for `requests` and a goal, once the learner has looked.
pub fn decide(trigger: &Trigger, observation: &Observation, learned: Option<&Learned>) -> Result<Decision, Undecided> {
    let decision = decide_as_observed(trigger, observation, learned);
    match &observation.staleness {
        None => decision,
        // Pods that are all silent may only be pods that have been replaced.
        Some(staleness) => {
            stale::lower_nothing(decision.map_err(|_| Undecided::Stale(staleness.reason.clone()))?, staleness)
        }
    }
}

fn decide_as_observed(
    trigger: &Trigger,
    observation: &Observation,
    learned: Option<&Learned>,
) -> Result<Decision, Undecided> {
    if let (Signal::Query(_), Some(demand)) = (&trigger.signal, &observation.query_value) {
        return demand.clone().map(|total| as_written(trigger, total)).map_err(Undecided::Query);
    }
    // More replicas do not shorten a wait that has already happened.
    let cap = (trigger.signal == Signal::Engine(EngineMetric::QueueWaitMs)).then(|| trigger.target * 2);
    let summary = window::summarize(&observation.pods, observation.now, trigger.window, cap);
    let mut counts = PodCounts::take(observation, &summary.pods);
    let (spec, status) = match observation.replicas {
        Replicas::Scale { spec, status } => (spec, status),
        Replicas::Siblings | Replicas::Alone => (counts.live.max(1), counts.live.max(1)),
    };
    let formula = HpaFormula {
        metric_type: observation.hpa_settings.metric_type,
        tolerance: observation.hpa_settings.tolerance,
        spec_replicas: spec,
        status_replicas: status,
        ready_pods: observation.hpa_settings.hpa_ready_pods.unwrap_or(counts.ready),
    };

    // A formula has a target of its own, and may mean something else by the number.
    let scales = !observation.hpa_settings.scaling_modifiers && observation.replicas != Replicas::Alone;
    let hold = trigger.target * spec;
    let estimate = match (summary.load.filter(|_| counts.measured > 0), &trigger.signal) {
        (Some(_), Signal::Goal(_)) if observation.hpa_settings.scaling_modifiers => {
            Some(Estimate::for_formula(trigger, observation, learned).ok_or(Undecided::ModifiersWithoutModel)?)
        }
        (Some(_), Signal::Goal(_)) => Some(Estimate::for_goal(trigger, observation, learned, hold)),
        (Some(plain), Signal::Engine(EngineMetric::Requests)) if scales => {
            Estimate::for_requests(trigger, observation, learned, plain, hold)
        }
        _ => None,
    };
    if let (Signal::Goal(_), Some(estimate)) = (&trigger.signal, &estimate) {
        counts.share_evenly(estimate.wanted, observation.pods_per_replica);
    }
    let forecast = (trigger.policy == Policy::Forecast && scales && counts.measured > 0 && estimate.is_none())
        .then(|| Forecast::make(trigger, observation))
        .flatten();
    let estimated = estimate.as_ref().map(|estimate| estimate.total);
    let basis = estimated.or(forecast.as_ref().map(|forecast| forecast.with_margin(hold))).or(summary.load);
    let (rule, total) = apply_table(trigger.target, observation, &counts, basis, &formula)?;
    let history_missing = history::missing(observation, trigger.window);
    let (rule, total) = history::lower_nothing(rule, total, trigger.target, &formula, history_missing);
    let load = summary.load.filter(|_| !matches!(rule, Rule::AtZero | Rule::NoneReady));
    let (rule, total) = match &observation.gateway {
        Some(gateway) => gateway::adjust((rule, total), gateway, trigger, learned, &formula)?,
        None => (rule, total),
    };
    // An estimate that was limited to the present replicas is no measurement.
    let measured = load.and(basis).filter(|_| estimated != Some(hold) || !scales);
    let (value, encoding) = encoding::encode(trigger, observation, &formula, &counts, total, measured);
    let activity = match activity(trigger, observation, &counts, rule, load)? {
        Activity::Idle if !history_missing.is_zero() => Activity::HistoryTooShort,
        activity => activity,
    };
    let known = matches!(observation.replicas, Replicas::Scale { spec: 1.., .. })
        && !observation.hpa_settings.scaling_modifiers;
    let proposal = value.filter(|_| known).map(|value| formula.propose(value.exact, trigger.target));
    let is_raised = matches!(rule, Rule::Overloaded | Rule::SilentPods) && basis.is_some_and(|basis| total > basis);
    let keeps_replicas = is_raised
        || matches!(rule, Rule::NoneReady | Rule::HistoryTooShort | Rule::GatewayUnknown)
        || estimate.as_ref().is_some_and(Estimate::is_held);
    Ok(Decision {
        value,
        is_held: value.is_none() || scales && keeps_replicas,
        activity,
        rule,
        encoding,
        load,
        forecast,
        estimate,
        total,
        measured: counts.measured,
        silent: counts.silent,
        silent_replicas: counts.silent_replicas,
        mean_per_replica: counts.mean_per_replica,
        pods_per_replica: observation.pods_per_replica,
        history_missing,
        held_at_gateway: observation
            .gateway
            .as_ref()
            .filter(|_| trigger.signal.counts_waiting_requests())
            .map_or(0.0, |gateway| gateway.held),
        gateway_problem: observation.gateway.as_ref().and_then(|gateway| gateway.why_unknown(trigger.window)),
        staleness: None,
        formula,
        proposal,
    })
}

fn as_written(trigger: &Trigger, total: Milli) -> Decision {
    let activity = if total > trigger.activation { Activity::Busy } else { Activity::Idle };
    let value = Some(encoding::unchanged(trigger, total));
    Decision {
        value,
        is_held: false,
        activity,
        rule: Rule::Query,
        encoding: Encoding::Total,
        load: Some(total),
        forecast: None,
        estimate: None,
        total,
        measured: 0,
        silent: 0,
        silent_replicas: Milli::ZERO,
        mean_per_replica: Milli::ZERO,
        pods_per_replica: 1,
        history_missing: Duration::ZERO,
        held_at_gateway: 0.0,
        gateway_problem: None,
        staleness: None,
        formula: HpaFormula::default(),
        proposal: None,
    }
}

/// The rule that fits, and the total that the HPA should divide by the target.
fn apply_table(
    target: Milli,
    observation: &Observation,
    counts: &PodCounts,
    load: Option<Milli>,
    formula: &HpaFormula,
) -> Result<(Rule, Milli), Undecided> {
    let hold = target * formula.spec_replicas;
    let modifiers = observation.hpa_settings.scaling_modifiers;
    if formula.spec_replicas == 0 {
        return Ok((Rule::AtZero, Milli::ZERO));
    }
    if let Some(unsupported) = &counts.unsupported {
        return Err(Undecided::Unsupported(unsupported.clone()));
    }
    let Some(load) = load.filter(|_| counts.measured > 0) else {
        return match &counts.example {
            Some(example) if counts.serving > counts.settling => {
                Err(Undecided::AllSilent { ready: counts.serving, example: example.clone() })
            }
            _ if modifiers => Err(Undecided::ModifiersWithoutPods),
            _ => Ok((Rule::NoneReady, hold)),
        };
    };
    if modifiers {
        // The formula has a target of its own, so there is no number that is known to hold.
        return match &counts.example {
            Some(example) => Err(Undecided::ModifiersWithSilentPod(example.clone())),
            None => Ok((Rule::ScalingModifiers, load)),
        };
    }

    // Pods that joined late thin out the window's mean, so those that are here now are a floor.
    let floor = load.max(counts.sum.min(hold));
    Ok(if counts.mean_per_replica > target {
        (Rule::Overloaded, floor.max(hold))
    } else if counts.silent > 0 {
        (Rule::SilentPods, floor.max((floor + target.times(counts.silent_replicas)).min(hold)))
    } else {
        (Rule::Measured, floor)
    })
}

fn activity(
    trigger: &Trigger,
    observation: &Observation,
    counts: &PodCounts,
    rule: Rule,
    load: Option<Milli>,
) -> Result<Activity, Undecided> {
    let may_sleep = trigger.scale_to_zero == ScaleToZero::Always
        || observation.replicas == Replicas::Alone
        || observation.hpa_settings.wakeable
        || observation.gateway.as_ref().is_some_and(|gateway| gateway.can_wake())
        || trigger.can_wake();
    if load.is_some_and(|load| load > trigger.activation) {
        return Ok(Activity::Busy);
    }
    if matches!(observation.query_value, Some(Ok(demand)) if demand > Milli::ZERO) {
        return Ok(Activity::Demanded);
    }
    if let Some(activity) =
        observation.gateway.as_ref().map_or(Ok(None), |gateway| gateway::activity(gateway, trigger, rule))?
    {
        return Ok(activity);
    }
    Ok(match (load, &observation.query_value) {
        (None, Some(Err(problem))) if rule == Rule::AtZero => return Err(Undecided::Query(problem.clone())),
        (None, _) if rule == Rule::AtZero => Activity::AtZero,
        (None, _) => Activity::Starting,
        // A query that fails now could not wake it later.
        (_, Some(Err(_))) => Activity::DemandUnknown,
        _ if counts.silent > 0 => Activity::PartlyUnknown,
        _ if may_sleep => Activity::Idle,
        _ => Activity::NothingCouldWakeIt,
    })
}

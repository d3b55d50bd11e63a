//! The decision: what to tell KEDA about one workload.
//!
//! The HPA computes `ceil(value / target)` and makes no allowance for starting or silent pods, so this does.
//! docs/scaling.md has the rules as a table.

mod arithmetic;
mod census;
mod decision;
mod forecast;
mod terms;
#[cfg(test)]
mod tests;

pub use self::decision::{Activity, Decision, Rule, Terms, Undecided};
use self::{census::Census, forecast::Forecast};
use super::{
    hpa::Formula,
    metric::EngineMetric,
    observation::{Observation, Replicas},
    trigger::{Policy, ScaleToZero, Signal, Trigger},
    units::Milli,
    window,
};

pub fn decide(trigger: &Trigger, seen: &Observation) -> Result<Decision, Undecided> {
    if let (Signal::Query(_), Some(demand)) = (&trigger.signal, &seen.demand) {
        return demand.clone().map(|total| as_written(trigger, total)).map_err(Undecided::Query);
    }
    // More replicas do not shorten a wait that has already happened.
    let cap = (trigger.signal == Signal::Engine(EngineMetric::QueueWaitMs)).then(|| trigger.target * 2);
    let summary = window::summarize(&seen.pods, seen.now, trigger.window, cap);
    let census = Census::take(&seen.pods, &summary);
    let (spec, status) = match seen.replicas {
        Replicas::Scale { spec, status } => (spec, status),
        Replicas::Siblings | Replicas::Alone => (census.live.max(1), census.live.max(1)),
    };
    let formula = Formula {
        metric_type: seen.setting.metric_type,
        tolerance: seen.setting.tolerance,
        spec_replicas: spec,
        status_replicas: status,
        ready_pods: seen.setting.hpa_ready_pods.unwrap_or(census.ready),
    };

    // A formula has a target of its own, and may mean something else by the number.
    let scales = !seen.setting.scaling_modifiers && seen.replicas != Replicas::Alone;
    let forecast = (trigger.policy == Policy::Forecast && scales && census.measured > 0)
        .then(|| Forecast::make(trigger, seen))
        .flatten();
    let basis = forecast.as_ref().map(|forecast| forecast.with_margin(trigger.target * spec)).or(summary.load);
    let (rule, total) = apply_table(trigger.target, seen, &census, basis, &formula)?;
    let load = summary.load.filter(|_| !matches!(rule, Rule::AtZero | Rule::NoneReady));
    let (value, terms) = terms::express(trigger, seen, &formula, &census, total, load.and(basis));
    let activity = activity(trigger, seen, &census, rule, load)?;
    let known = matches!(seen.replicas, Replicas::Scale { spec: 1.., .. }) && !seen.setting.scaling_modifiers;
    let proposal = value.filter(|_| known).map(|value| formula.propose(value.exact, trigger.target));
    let Census { measured, silent, sum, .. } = census;
    Ok(Decision { value, activity, rule, terms, load, forecast, total, measured, silent, sum, formula, proposal })
}

fn as_written(trigger: &Trigger, total: Milli) -> Decision {
    let activity = if total > trigger.activation { Activity::Busy } else { Activity::Idle };
    let value = Some(terms::unchanged(trigger, total));
    Decision {
        value,
        activity,
        rule: Rule::Query,
        terms: Terms::Total,
        load: Some(total),
        forecast: None,
        total,
        measured: 0,
        silent: 0,
        sum: Milli::ZERO,
        formula: Formula::default(),
        proposal: None,
    }
}

/// The rule that fits, and the total that the HPA should divide by the target.
fn apply_table(
    target: Milli,
    seen: &Observation,
    census: &Census,
    load: Option<Milli>,
    formula: &Formula,
) -> Result<(Rule, Milli), Undecided> {
    let hold = target * formula.spec_replicas;
    let modifiers = seen.setting.scaling_modifiers;
    if formula.spec_replicas == 0 {
        return Ok((Rule::AtZero, Milli::ZERO));
    }
    if let Some(unsupported) = &census.unsupported {
        return Err(Undecided::Unsupported(unsupported.clone()));
    }
    let Some(load) = load.filter(|_| census.measured > 0) else {
        return match &census.example {
            Some(example) if census.serving > census.settling => {
                Err(Undecided::AllSilent { ready: census.serving, example: example.clone() })
            }
            _ if modifiers => Err(Undecided::FormulaWithoutPods),
            _ => Ok((Rule::NoneReady, hold)),
        };
    };
    if modifiers {
        // The formula has a target of its own, so there is no number that is known to hold.
        return match &census.example {
            Some(example) => Err(Undecided::FormulaWithSilentPod(example.clone())),
            None => Ok((Rule::Formula, load)),
        };
    }

    // The window may lack pods that left before this process started; those that are here are a floor.
    let floor = load.max(census.sum.min(hold));
    // A `podSelector` can give a replica several pods, and the target is for all of them together.
    let pods_per_replica = (census.live / formula.status_replicas.max(formula.spec_replicas)).max(1);
    Ok(if census.sum * pods_per_replica > target * census.measured {
        (Rule::Overloaded, floor.max(hold))
    } else if census.silent > 0 {
        (Rule::SilentPods, floor.max((floor + target * census.silent / pods_per_replica).min(hold)))
    } else {
        (Rule::Measured, floor)
    })
}

fn activity(
    trigger: &Trigger,
    seen: &Observation,
    census: &Census,
    rule: Rule,
    load: Option<Milli>,
) -> Result<Activity, Undecided> {
    let may_sleep = trigger.scale_to_zero == ScaleToZero::Always
        || seen.replicas == Replicas::Alone
        || seen.setting.wakeable
        || trigger.can_wake();
    Ok(match (load, &seen.demand) {
        (Some(load), _) if load > trigger.activation => Activity::Busy,
        (_, Some(Ok(demand))) if *demand > Milli::ZERO => Activity::Demanded,
        (None, Some(Err(problem))) if rule == Rule::AtZero => return Err(Undecided::Query(problem.clone())),
        (None, _) if rule == Rule::AtZero => Activity::AtZero,
        (None, _) => Activity::Starting,
        // A query that fails now could not wake it later.
        (_, Some(Err(_))) => Activity::DemandUnknown,
        _ if census.silent > 0 => Activity::PartlyUnknown,
        _ if may_sleep => Activity::Idle,
        _ => Activity::NothingCouldWakeIt,
    })
}

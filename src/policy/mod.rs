//! The decision: what to tell KEDA about one workload.
//!
//! It starts from the load, lets each of the `GUARDS` change that, and finds the number that makes the HPA choose the
//! result. docs/explanation/scaling.md has the rules.

mod activity;
mod arithmetic;
mod ceiling;
mod decision;
mod deletion_costs;
mod encoding;
mod estimate;
mod forecast;
mod guards;
mod history;
mod pod_counts;
mod response;
mod stale;
#[cfg(test)]
mod tests;
mod work;

use std::{sync::Arc, time::Duration};

pub use self::{
    activity::Activity,
    ceiling::{Cause, Ceiling},
    decision::Decision,
    deletion_costs::{CostChange, CostPlanner},
    response::ResponseTracker,
    work::{Supply, WorkMeter, first_look},
};
use self::{
    decision::{Basis, Effect, Encoding, Step},
    estimate::Estimate,
    forecast::MetricForecast,
    guards::GUARDS,
    pod_counts::PodCounts,
};
use crate::{
    demand::Demand,
    model::{
        error::Undecided,
        hpa::HpaFormula,
        metric::EngineMetric,
        observation::{Observation, Replicas},
        trigger::{Policy, Signal, Trigger},
        units::Milli,
        window,
    },
};

/// `demand` is for `requests` and a goal.
pub fn decide(trigger: &Trigger, observation: &Observation, demand: Option<&Demand>) -> Result<Decision, Undecided> {
    let decision = match (&trigger.signal, &observation.query_value) {
        (Signal::Query(_), Some(value)) => {
            value.clone().map(|total| as_written(trigger, total)).map_err(Undecided::Query)
        }
        _ => Case::new(trigger, observation, demand).decide(),
    };
    match &observation.staleness {
        None => decision,
        Some(staleness) => stale::lower_nothing(
            decision.map_err(|_| Undecided::Stale(staleness.reason.clone()))?,
            observation,
            staleness,
        ),
    }
}

/// All that a guard may look at.
struct Case<'a> {
    trigger: &'a Trigger,
    observation: &'a Observation,
    demand: Option<&'a Demand>,
    counts: PodCounts,
    formula: HpaFormula,
    /// The workload's total over the window. `None` while no pod is measured.
    load: Option<Milli>,
    /// What takes its place on an engine that batches.
    estimate: Option<Estimate>,
    /// Only where the load is above it.
    ceiling: Option<Ceiling>,
    /// The total that keeps the replicas as they are.
    hold: Milli,
    /// How much longer the scaler has to look before it has seen a whole window.
    history_missing: Duration,
}

impl<'a> Case<'a> {
    fn new(trigger: &'a Trigger, observation: &'a Observation, demand: Option<&'a Demand>) -> Self {
        // More replicas do not shorten a wait that has already happened.
        let cap = (trigger.signal == Signal::Engine(EngineMetric::QueueWaitMs)).then(|| trigger.target * 2);
        let summary = window::summarize(&observation.pods, observation.now, trigger.window, cap);
        let mut counts = PodCounts::take(observation, &summary.pods);
        let (spec, status) = match observation.replicas {
            Replicas::Scale { spec, status } => (spec, status),
            Replicas::Siblings | Replicas::Alone => (counts.live.max(1), counts.live.max(1)),
        };
        let load = summary.load.filter(|_| counts.measured > 0 && spec > 0);
        let estimate = load.and(demand).and_then(|demand| Estimate::of(trigger, observation, demand));
        if trigger.signal.goal().is_some() {
            counts.share_evenly(estimate.as_ref().map_or(Milli::ZERO, |own| own.total), observation.pods_per_replica);
        }
        let ceiling = Ceiling::of(trigger, observation, spec).filter(|own| load > Some(own.total));
        if let Some(ceiling) = ceiling.as_ref().filter(|own| own.total < trigger.target * spec) {
            counts.share_evenly(ceiling.total, observation.pods_per_replica);
        }
        let formula = HpaFormula {
            metric_type: observation.hpa_settings.metric_type,
            tolerance: observation.hpa_settings.tolerance,
            spec_replicas: spec,
            status_replicas: status,
            ready_pods: observation.hpa_settings.hpa_ready_pods.unwrap_or(counts.ready),
        };
        let (hold, history_missing) = (trigger.target * spec, history::missing(observation, trigger.window));
        Self { trigger, observation, demand, counts, formula, load, estimate, ceiling, hold, history_missing }
    }

    fn decide(self) -> Result<Decision, Undecided> {
        self.require_readings()?;
        let Self { trigger, observation, formula, .. } = self;
        let is_forecast = trigger.policy == Policy::Forecast && observation.sets_replicas();
        let basis = match (self.load, self.estimate.clone()) {
            (_, Some(estimate)) => Basis::Estimate(estimate),
            (Some(load), None) if trigger.signal.goal().is_none() => {
                let forecast = is_forecast.then(|| MetricForecast::of(trigger, observation, self.hold)).flatten();
                forecast.map_or(Basis::Load(load), Basis::Forecast)
            }
            _ => Basis::None,
        };
        let (mut total, mut steps) = (basis.total(), Vec::new());
        // Under a formula, which has a target of its own, no number is known to hold.
        let is_guarded = formula.spec_replicas > 0 && !observation.hpa_settings.scaling_modifiers;
        for (rule, guard) in GUARDS.iter().filter(|_| is_guarded) {
            if let Some(step) = guard(&self, total).filter(|step| step.total != total) {
                total = step.total;
                steps.push(Step { rule, ..step });
            }
        }
        // A total that was cut to the present replicas is no measurement.
        let correction = steps.iter().rfind(|step| step.effect == Effect::Corrects).map(|step| step.total);
        let measured =
            self.load.and(correction.map_or(basis.measured(), |total| (total != self.hold).then_some(total)));
        let (value, encoding) = encoding::encode(trigger, observation, &formula, &self.counts, total, measured);
        let is_hpa_known = is_guarded && matches!(observation.replicas, Replicas::Scale { .. });
        let unguarded = match formula.spec_replicas {
            0 => "no replicas",
            _ if is_guarded => "the measured load",
            _ => "the plain load, for scalingModifiers",
        };
        Ok(Decision {
            value,
            is_held: value.is_none()
                || observation.sets_replicas() && steps.last().is_some_and(|step| step.effect == Effect::Holds),
            activity: self.activity()?,
            rule: steps.last().map_or(unguarded, |step| step.rule),
            encoding,
            load: self.load,
            basis,
            ceiling: self.ceiling.clone(),
            steps,
            total,
            measured: self.counts.measured,
            silent: self.counts.silent,
            remarks: self.remarks(is_forecast),
            formula,
            proposal: value.filter(|_| is_hpa_known).map(|value| formula.propose(value.exact, trigger.target)),
        })
    }

    /// Unknown is never zero: without readings there is no answer, unless a hold is known to be right.
    fn require_readings(&self) -> Result<(), Undecided> {
        let (counts, modifiers) = (&self.counts, self.observation.hpa_settings.scaling_modifiers);
        let misconfigured = self.observation.gateway.as_ref().filter(|gateway| gateway.is_misconfigured);
        if let Some(problem) = misconfigured.and_then(|gateway| gateway.problem.clone()) {
            return Err(Undecided::GatewayMisconfigured(problem));
        }
        Err(match (&counts.unsupported, self.load, counts.example.clone()) {
            _ if self.formula.spec_replicas == 0 => return Ok(()),
            (Some(unsupported), ..) => Undecided::Unsupported(unsupported.clone()),
            // They may only be pods that have been replaced, or whose addresses are too old to send credentials to.
            _ if self.observation.staleness.is_some() && !modifiers => return Ok(()),
            (_, None, Some(example)) if counts.serving > counts.settling => {
                Undecided::AllSilent { ready: counts.serving, example }
            }
            _ if !modifiers => return Ok(()),
            (_, None, _) => Undecided::ModifiersWithoutPods,
            _ if self.is_goal_too_new() => Undecided::ModifiersWithoutModel,
            (.., Some(example)) => Undecided::ModifiersWithSilentPod(example),
            _ => return self.why_gateway_is_unknown().map_or(Ok(()), |why| Err(Undecided::Gateway(why))),
        })
    }

    fn is_goal_too_new(&self) -> bool {
        self.trigger.signal.goal().is_some() && self.estimate.as_ref().is_none_or(Estimate::is_too_new)
    }

    fn why_gateway_is_unknown(&self) -> Option<Arc<str>> {
        self.observation.gateway.as_ref()?.why_unknown(self.trigger.window)
    }

    /// What is worth knowing, although it may have changed nothing.
    fn remarks(&self, is_forecast: bool) -> Vec<String> {
        let gateway = self.observation.gateway.as_ref().filter(|_| self.trigger.signal.counts_waiting_requests());
        let held = gateway.map(|gateway| gateway.held).filter(|held| *held >= 0.5);
        let lacks_forecast = self.trigger.policy == Policy::Forecast && !is_forecast;
        let missing = self.history_missing.as_secs_f64().ceil();
        let remarks = [
            held.map(|held| format!("the gateway holds {held:.0} requests now, which count as waiting")),
            self.why_gateway_is_unknown().map(|why| why.to_string()),
            lacks_forecast.then(|| "no forecast: scalingModifiers, or a lone machine, takes the plain load".into()),
            (missing > 0.0)
                .then(|| format!("replicas can be removed in {missing}s, when this scaler has seen a whole window")),
        ];
        remarks.into_iter().flatten().collect()
    }
}

fn as_written(trigger: &Trigger, total: Milli) -> Decision {
    Decision {
        value: Some(encoding::unchanged(trigger, total)),
        is_held: false,
        activity: if total > trigger.activation { Activity::Busy } else { Activity::Idle },
        rule: "the query's result, as it is",
        encoding: Encoding::Total,
        load: Some(total),
        basis: Basis::Load(total),
        ceiling: None,
        steps: Vec::new(),
        total,
        measured: 0,
        silent: 0,
        remarks: Vec::new(),
        formula: HpaFormula::default(),
        proposal: None,
    }
}

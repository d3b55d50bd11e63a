//! One look at a trigger, which gives its status. Nothing here changes what is collected or answered.

use std::{sync::Arc, time::Duration};

use super::{
    checks,
    checks::Evidence,
    goal::{describe_batching, describe_goal},
    scale_in::ScaleInStatus,
    trigger::{ActivationStatus, DecisionStatus, GatewayStatus, State, TriggerStatus},
};
use crate::{
    model::{
        error::ScalerError,
        observation::{Observation, Replicas},
        text::printable,
        trigger::{INVALID_METRIC_NAME, Trigger, TriggerRequest},
        units::Milli,
    },
    policy::{Activity, Decision, decide},
    scaler::{Scaler, Subscription},
};

const MAX_TEXT_CHARACTERS: usize = 1000;

/// A trigger to look at.
pub struct Subject {
    pub request: TriggerRequest,
    /// The error says why the trigger is refused.
    pub subscription: Result<Arc<Subscription>, Arc<ScalerError>>,
}

/// What earlier looks have seen, and one look cannot tell.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub has_query_matched: bool,
    longest_start_up: Duration,
}

/// A status with its findings, and what it was made from. It names neither the trigger nor its pods.
pub struct Inspection {
    pub status: TriggerStatus,
    /// For a trigger that reads no pods, it has the target's pods with no readings.
    pub observation: Option<Observation>,
    pub error: Option<Arc<ScalerError>>,
    pub decision: Option<Decision>,
}

/// It has the readings of the trigger's own history, or of `min_span` if that is longer.
pub fn inspect(scaler: &Scaler, subject: &Subject, min_span: Duration, memory: &mut Memory) -> Inspection {
    let (request, subscription) = (&subject.request, subject.subscription.as_ref().ok());
    let parsed = subscription.is_none().then(|| scaler.parse_declared(&request.metadata).ok()).flatten();
    let trigger = subscription.map(|own| &own.trigger).or(parsed.as_ref());
    let demand = subscription.and_then(|own| own.demand());
    let observe = |own: Arc<Subscription>| Ok((scaler.observe(&own, own.trigger.history().max(min_span))?, own));
    let (observation, outcome) = match subject.subscription.clone().and_then(observe) {
        Ok((observation, own)) => {
            let outcome = decide(&own.trigger, &observation, demand.as_deref()).map_err(|why| Arc::new(why.into()));
            let target = (!own.trigger.signal.is_per_pod()).then(|| scaler.observe_target(request)).flatten();
            (target.or(Some(observation)), outcome)
        }
        Err(error) => (scaler.observe_target(request), Err(error)),
    };

    let error = outcome.as_ref().err().cloned();
    let mut status = TriggerStatus {
        metric: INVALID_METRIC_NAME.into(),
        state: State::Failing,
        error: error.as_ref().map(|error| printable(&error.to_string(), MAX_TEXT_CHARACTERS)),
        ..TriggerStatus::default()
    };
    if let Some(observation @ Observation { replicas: Replicas::Scale { spec, .. }, .. }) = &observation {
        (status.replicas, status.serving) = (Some(*spec), Some(observation.serving_replicas()));
    }
    if let Some(trigger) = trigger {
        (status.metric, status.source) = (trigger.name.clone(), trigger.source.name.into());
        (status.target, status.window_seconds) = (trigger.target.to_f64(), trigger.window.as_secs_f64());
    }
    let observed = trigger.zip(observation.as_ref());
    if let Some((trigger, observation)) = observed {
        if let Ok(decision) = &outcome {
            describe_decision(&mut status, decision, trigger, observation);
        }
        status.wanted_gpus = super::shortage::wanted_gpus(&status, observation);
        status.batching = describe_batching(observation, &demand.clone().unwrap_or_default());
        status.goal = trigger.signal.goal().map(|goal| describe_goal(goal, observation, &demand.unwrap_or_default()));
        status.activation = describe_activation(observation, &mut memory.has_query_matched);
        status.gateway = describe_gateway(observation);
        status.scale_in = subscription.and_then(|_| ScaleInStatus::of(trigger, observation, outcome.as_ref().ok()));
        let start_ups = observation.pods.iter().filter_map(|pod| pod.start_up);
        memory.longest_start_up = start_ups.max().unwrap_or(memory.longest_start_up);
    }
    let object = scaler.workloads.scaled_object(&request.object);
    if object.as_ref().is_some_and(|object| object.paused) {
        status.state = State::Paused;
    }
    status.findings = checks::run(&Evidence {
        target: object.as_ref().map(|object| (&*request.object.namespace, &object.target)),
        status: &status,
        error: error.as_deref(),
        observed: observed.filter(|(_, observation)| observation.staleness.is_none()),
        longest_start_up: memory.longest_start_up,
    });
    Inspection { status, observation, error, decision: outcome.ok() }
}

fn describe_decision(status: &mut TriggerStatus, decision: &Decision, trigger: &Trigger, observation: &Observation) {
    status.state = match decision {
        _ if decision.is_held => State::Held,
        _ if status.replicas == Some(0) => State::Asleep,
        _ => State::Measured,
    };
    let value = decision.value.map(|value| value.exact);
    let is_tolerated = |value| decision.formula.tolerates(value, trigger.target);
    status.decision = Some(DecisionStatus {
        value: value.map(Milli::to_f64),
        held: decision.is_held,
        load: decision.measured_load(trigger).map(Milli::to_f64),
        wanted: decision.replicas_wanted(trigger, &observation.hpa_settings),
        total: decision.total.to_f64(),
        silent_pods: decision.silent,
        active: decision.activity.is_active(),
        kept_awake: decision.activity == Activity::NothingCouldWakeIt,
        activity: decision.activity.to_string(),
        rule: decision.rule.to_string(),
        arithmetic: decision.arithmetic(trigger),
        proposal: decision.proposal,
        within_tolerance: decision.proposal.and(value).is_some_and(is_tolerated),
    });
}

fn describe_gateway(observation: &Observation) -> Option<GatewayStatus> {
    let gateway = observation.gateway.as_ref()?;
    Some(GatewayStatus {
        kind: gateway.traits.map(|traits| traits.name.into()),
        can_wake: gateway.can_wake(),
        held_requests: gateway.problem.is_none().then_some(gateway.held),
        lacks_model: gateway.lacks_model,
        problem: gateway.problem.as_ref().map(|problem| printable(problem, MAX_TEXT_CHARACTERS)),
    })
}

fn describe_activation(observation: &Observation, has_matched: &mut bool) -> Option<ActivationStatus> {
    let (reading, demand) = observation.activation_query.as_ref().zip(observation.query_value.as_ref())?;
    let has_series = reading.series > 0;
    *has_matched |= has_series;
    Some(ActivationStatus {
        query: reading.promql.as_ref().map(|promql| printable(&promql.replace('\n', " "), MAX_TEXT_CHARACTERS)),
        result: demand.as_ref().ok().filter(|_| has_series).map(|highest| highest.to_f64()),
        error: demand.as_ref().err().map(|error| printable(error, MAX_TEXT_CHARACTERS)),
        has_matched: *has_matched,
    })
}

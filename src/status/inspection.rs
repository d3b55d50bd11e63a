//! What the scaler knows of one trigger, for people. Nothing here changes what is collected or answered.

use std::{sync::Arc, time::Duration};

use crate::{
    demand::Learned,
    model::{
        error::ScalerError,
        observation::{Observation, Replicas},
        text::printable,
        trigger::{INVALID_METRIC_NAME, Trigger, TriggerRequest},
        units::Milli,
    },
    policy::{Decision, Rule, decide},
    scaler::{Scaler, Subscription},
    status::{
        conditions::serving_replicas,
        goal::{describe_batching, describe_goal},
        live::{ActivationStatus, DecisionStatus, GatewayStatus},
        report::{State, TriggerState},
    },
};

const MAX_TEXT_CHARACTERS: usize = 1000;

pub struct Inspection {
    /// For a trigger that reads no pods, it has the target's pods with no readings.
    pub observation: Option<Observation>,
    pub learned: Option<Arc<Learned>>,
    pub outcome: Result<Decision, Arc<ScalerError>>,
    pub state: TriggerState,
}

impl Scaler {
    /// With the readings of the last `span`.
    pub fn inspect(&self, subscription: &Subscription, span: Duration) -> Inspection {
        let Subscription { request, trigger, .. } = subscription;
        let learned = subscription.learned();
        let (observation, outcome) = match self.observe(subscription, span) {
            Ok(observation) => {
                let outcome = decide(trigger, &observation, learned.as_deref()).map_err(ScalerError::from);
                let target = (!trigger.signal.is_per_pod()).then(|| self.observe_target(request)).flatten();
                (target.or(Some(observation)), outcome)
            }
            Err(error) => (self.observe_target(request), Err(error)),
        };
        Inspection::new(Some(trigger), observation, learned, outcome.map_err(Arc::new))
    }

    pub fn inspect_refused(&self, request: &TriggerRequest, error: Arc<ScalerError>) -> Inspection {
        let trigger = self.parse_declared(&request.metadata).ok();
        Inspection::new(trigger.as_ref(), self.observe_target(request), None, Err(error))
    }
}

impl Inspection {
    fn new(
        trigger: Option<&Trigger>,
        observation: Option<Observation>,
        learned: Option<Arc<Learned>>,
        outcome: Result<Decision, Arc<ScalerError>>,
    ) -> Self {
        let mut state = TriggerState {
            metric: INVALID_METRIC_NAME.into(),
            error: outcome.as_ref().err().map(|error| printable(&error.to_string(), MAX_TEXT_CHARACTERS)),
            ..TriggerState::default()
        };
        if let Some(observation @ Observation { replicas: Replicas::Scale { spec, .. }, .. }) = &observation {
            (state.replicas, state.serving) = (Some(*spec), Some(serving_replicas(observation)));
        }
        state.state = match &outcome {
            Err(_) => State::Failing,
            Ok(decision) if decision.is_held => State::Held,
            Ok(decision) if decision.rule == Rule::AtZero || state.replicas == Some(0) => State::Asleep,
            Ok(_) => State::Measured,
        };
        if let Some(trigger) = trigger {
            (state.metric, state.source) = (trigger.name.clone(), trigger.source.name.into());
            (state.target, state.window_seconds) = (trigger.target.to_f64(), trigger.window.as_secs_f64());
        }
        if let Some((trigger, observation)) = trigger.zip(observation.as_ref()) {
            state.decision = outcome.as_ref().ok().map(|decision| describe_decision(decision, trigger, observation));
            state.batching = learned.as_deref().and_then(|learned| describe_batching(observation, learned));
            state.goal = trigger
                .signal
                .goal()
                .map(|goal| describe_goal(goal, observation, &learned.clone().unwrap_or_default()));
            state.activation = describe_activation(observation);
            state.gateway = describe_gateway(observation);
        }
        Self { observation, learned, outcome, state }
    }
}

fn describe_decision(decision: &Decision, trigger: &Trigger, observation: &Observation) -> DecisionStatus {
    let value = decision.value.map(|value| value.exact);
    DecisionStatus {
        value: value.map(Milli::to_f64),
        held: decision.is_held,
        load: decision.measured_load(trigger).map(Milli::to_f64),
        wanted: decision.replicas_wanted(trigger, &observation.hpa_settings),
        active: decision.activity.is_active(),
        activity: decision.activity.to_string(),
        rule: decision.rule.to_string(),
        arithmetic: decision.arithmetic(trigger),
        proposal: decision.proposal,
        within_tolerance: decision
            .proposal
            .and(value)
            .is_some_and(|value| decision.formula.tolerates(value, trigger.target)),
    }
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

fn describe_activation(observation: &Observation) -> Option<ActivationStatus> {
    let (reading, demand) = observation.activation_query.as_ref().zip(observation.query_value.as_ref())?;
    let has_series = reading.series > 0;
    Some(ActivationStatus {
        query: reading.promql.as_ref().map(|promql| printable(&promql.replace('\n', " "), MAX_TEXT_CHARACTERS)),
        result: demand.as_ref().ok().filter(|_| has_series).map(|highest| highest.to_f64()),
        error: demand.as_ref().err().map(|error| printable(error, MAX_TEXT_CHARACTERS)),
        has_matched: has_series,
    })
}

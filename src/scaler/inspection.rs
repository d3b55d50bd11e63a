//! What the scaler knows of one trigger, for people. Nothing here changes what is collected or answered.

use std::{sync::Arc, time::Duration};

use super::{Scaler, ScalerError, Subscription, subscription::CALL_MEMORY};
use crate::{
    core::{
        batching::status::{describe_batching, describe_goal},
        conditions::serving_replicas,
        observation::{Observation, PodReadings, Replicas},
        policy::{Decision, Rule, decide},
        report::{State, TriggerState},
        status::{ActivationStatus, DecisionStatus, GatewayStatus, LastResponse},
        text::printable,
        time::Moment,
        trigger::{Aggregation, INVALID_METRIC_NAME, Signal, Trigger, TriggerRequest},
        units::Milli,
    },
    workloads::Place,
};

const MAX_TOLD: usize = 3;
const MAX_REFUSALS: usize = 10_000;
const MAX_TEXT_CHARACTERS: usize = 1000;

#[derive(Clone)]
pub struct Refusal {
    pub at: Moment,
    pub error: Arc<ScalerError>,
}

pub struct Inspection {
    /// For a trigger that reads no pods, it has the target's pods with no readings.
    pub observation: Option<Observation>,
    pub outcome: Result<Decision, Arc<ScalerError>>,
    pub state: TriggerState,
}

impl Scaler {
    /// Notes what KEDA was told.
    pub fn note_response(&self, subscription: &Subscription, outcome: &Result<Decision, ScalerError>) {
        let (now, decision) = (self.clock.now(), outcome.as_ref().ok());
        let response = LastResponse {
            seconds_ago: 0.0,
            value: decision.and_then(|decision| Some(decision.value?.exact.to_f64())),
            held: decision.is_some_and(|decision| decision.is_held),
            error: outcome.as_ref().err().map(ToString::to_string),
        };
        let mut state = subscription.state.lock();
        state.last_response = Some((now, response));
        if let Some(decision) = decision {
            state.told.truncate(MAX_TOLD - 1);
            state.told.push_front((now, decision.clone()));
        }
    }

    /// Notes why KEDA's request could not be subscribed to.
    pub fn note_refusal(&self, request: TriggerRequest, error: Arc<ScalerError>) {
        let is_declared = matches!(self.workloads.place_of(&request), Place::Position(_));
        let mut refusals = self.refusals.lock();
        if is_declared && (refusals.len() < MAX_REFUSALS || refusals.contains_key(&request)) {
            refusals.insert(request, Refusal { at: self.clock.now(), error });
        }
    }

    pub fn recent_refusals(&self) -> Vec<(TriggerRequest, Refusal)> {
        let (mut refusals, now) = (self.refusals.lock(), self.clock.now());
        refusals.retain(|_, refusal| now.since(refusal.at) <= CALL_MEMORY);
        refusals.clone().into_iter().collect()
    }

    pub fn place_of(&self, request: &TriggerRequest) -> Place {
        self.workloads.place_of(request)
    }

    /// With the readings of the last `span`.
    pub fn inspect(&self, subscription: &Subscription, span: Duration) -> Inspection {
        let Subscription { request, trigger, .. } = subscription;
        let (observation, outcome) = match self.observe(subscription, span) {
            Ok(observation) => {
                let outcome = decide(trigger, &observation).map_err(ScalerError::from);
                let target = (!trigger.signal.is_per_pod()).then(|| self.observe_target(request)).flatten();
                (target.or(Some(observation)), outcome)
            }
            Err(error) => (self.observe_target(request), Err(error)),
        };
        Inspection::new(Some(trigger), observation, outcome.map_err(Arc::new))
    }

    pub fn inspect_refused(&self, request: &TriggerRequest, error: Arc<ScalerError>) -> Inspection {
        let trigger = Trigger::declared(&request.metadata, &self.sources.catalog).ok();
        Inspection::new(trigger.as_ref(), self.observe_target(request), Err(error))
    }

    fn observe_target(&self, request: &TriggerRequest) -> Option<Observation> {
        let now = self.clock.now();
        let workload = self.workloads.target_of(request, now)?;
        let unread = workload.pods.iter().map(|_| PodReadings::default()).collect();
        Some(self.assemble(workload, unread, &Signal::DEFAULT, Aggregation::Avg, now))
    }
}

impl Inspection {
    fn new(
        trigger: Option<&Trigger>,
        observation: Option<Observation>,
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
            state.batching = describe_batching(observation);
            state.goal = trigger.signal.goal().map(|goal| describe_goal(goal, observation));
            state.activation = describe_activation(observation);
            state.gateway = describe_gateway(observation);
        }
        Self { observation, outcome, state }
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
    let (reading, demand) = observation.activation_query.as_ref().zip(observation.demand.as_ref())?;
    let has_series = reading.series > 0;
    Some(ActivationStatus {
        query: reading.promql.as_ref().map(|promql| printable(&promql.replace('\n', " "), MAX_TEXT_CHARACTERS)),
        result: demand.as_ref().ok().filter(|_| has_series).map(|highest| highest.to_f64()),
        error: demand.as_ref().err().map(|error| printable(error, MAX_TEXT_CHARACTERS)),
        has_matched: has_series,
    })
}

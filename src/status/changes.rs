//! Notes each change of a workload's replicas or state, with its reasons.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::conditions::{Condition, only_in};
use crate::{
    model::{
        text::counted,
        time::{Moment, WallTime},
    },
    scaler::Subscription,
    status::trigger::{State, TriggerStatus},
};

/// Enough for the time until the report is written. The report keeps more.
const MAX_CHANGES: usize = 20;
/// Every new pod holds the value for a moment. A state is noted once it has lasted this long.
const SETTLING: Duration = Duration::from_secs(30);
/// The HPA acts on an answer at once, and the change is seen within one round.
const MAX_ANSWER_AGE: Duration = Duration::from_secs(35);

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    pub time: Timestamp,
    /// `Replicas`, `State`, or the type of a condition.
    pub subject: String,
    pub from: String,
    pub to: String,
    pub reasons: Vec<String>,
}

impl Change {
    pub const REPLICAS: &str = "Replicas";
    pub const STATE: &str = "State";

    pub fn new(time: Timestamp, subject: &str, [from, to]: [impl ToString; 2], reasons: Vec<String>) -> Self {
        let (subject, from, to) = (subject.into(), from.to_string(), to.to_string());
        Self { time, subject, from, to, reasons }
    }

    /// The conditions that have ended, and those that have started.
    pub fn of_conditions(before: &[Condition], after: &[Condition], time: WallTime) -> impl Iterator<Item = Self> {
        let now = time.whole_second(time.now);
        let ended = only_in(before, after).map(move |own| Self::new(now, &own.r#type, ["True", "False"], Vec::new()));
        let started = |own: &Condition| {
            Self::new(own.last_transition_time, &own.r#type, ["False", "True"], vec![own.message.clone()])
        };
        ended.chain(only_in(after, before).map(started))
    }
}

#[derive(Default)]
pub struct ChangeLog {
    changes: VecDeque<Change>,
    replicas: Option<u32>,
    /// `None` stands for `Measured`.
    noted_state: Option<State>,
    state_since: Moment,
}

impl ChangeLog {
    /// Oldest first.
    pub fn recent(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter()
    }

    pub fn add(&mut self, change: Change) {
        if self.changes.len() == MAX_CHANGES {
            self.changes.pop_front();
        }
        self.changes.push_back(change);
    }

    pub fn follow(
        &mut self,
        before: &TriggerStatus,
        now: &TriggerStatus,
        subscription: Option<&Subscription>,
        time: WallTime,
    ) {
        if let Some((from, to)) = self.replicas.zip(now.replicas).filter(|(from, to)| from != to) {
            let reasons = why_replicas_changed([from, to], [before, now], subscription, time.now);
            self.add(Change::new(time.whole_second(time.now), Change::REPLICAS, [from, to], reasons));
        }
        self.replicas = now.replicas.or(self.replicas);

        if now.state != before.state {
            self.state_since = time.now;
        }
        // Going to sleep is already a change of replicas.
        let state = if now.state == State::Asleep { State::Measured } else { now.state };
        let noted = self.noted_state.unwrap_or(State::Measured);
        if state != noted && time.now.since(self.state_since) >= SETTLING {
            self.noted_state = Some(state);
            let states = [noted, state].map(|state| format!("{state:?}"));
            self.add(Change::new(time.whole_second(self.state_since), Change::STATE, states, working(now)));
        }
    }
}

fn working(state: &TriggerStatus) -> Vec<String> {
    let lines = state.decision.iter().flat_map(|decision| decision.working());
    state.error.iter().chain(lines).cloned().collect()
}

fn why_replicas_changed(
    [from, to]: [u32; 2],
    [before, now]: [&TriggerStatus; 2],
    subscription: Option<&Subscription>,
    at: Moment,
) -> Vec<String> {
    if from == 0 {
        let demand = now.activation.as_ref().and_then(|activation| activation.result).filter(|result| *result > 0.0);
        let load = now.decision.as_ref().and_then(|decision| decision.load).filter(|load| *load > 0.0);
        let gateway = now.gateway.as_ref().filter(|gateway| gateway.can_wake);
        if let Some(held) = gateway.and_then(|gateway| gateway.held_requests).filter(|held| *held >= 1.0) {
            return vec![format!("it woke, and its gateway then held {}", counted(held.round() as u64, "request"))];
        }
        return vec![match demand.or(load) {
            Some(demand) => format!("it woke, and its trigger showed a demand of {demand}"),
            None if gateway.is_some() => {
                "it woke, by a request at its gateway, by another trigger, by minReplicaCount or by hand".into()
            }
            None => "it woke, by another trigger, by minReplicaCount or by hand".into(),
        }];
    }
    if to == 0 {
        let activity = before.decision.as_ref().map(|decision| format!("its trigger was {}", decision.activity));
        return activity.into_iter().chain(before.error.clone()).collect();
    }

    // KEDA may have asked again since, with the new count. A query's decision knows no count.
    let told = subscription.and_then(|subscription| {
        let mut recent = subscription.told().into_iter().filter(|(told_at, _)| at.since(*told_at) <= MAX_ANSWER_AGE);
        let (_, decision) = recent.find(|(_, decision)| {
            let is_query_for_this_count =
                decision.formula.spec_replicas == 0 && decision.total.covered_by(subscription.trigger.target) == to;
            decision.formula.spec_replicas == from || is_query_for_this_count
        })?;
        let mut lines = decision.arithmetic(&subscription.trigger);
        if lines.is_empty() {
            lines.push(format!(
                "{}: {}, for a target of {}",
                decision.rule, decision.total, subscription.trigger.target
            ));
        }
        Some((lines, decision.proposal))
    });
    let proposed_before = before.decision.as_ref().and_then(|decision| decision.proposal);
    let (mut reasons, proposal) = told.unwrap_or_else(|| (working(before), proposed_before));
    if let Some(proposal) = proposal.filter(|proposal| *proposal != to) {
        let asked = counted(proposal.into(), "replica");
        reasons.push(format!(
            "this trigger asked for {asked}; the HPA's bounds or behavior, another trigger or a person chose {to}"
        ));
    }
    reasons
}

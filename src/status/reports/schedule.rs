//! Decides which reports are due, and in which order.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::{
    WRITES_PER_SECOND,
    update::{Conditions, conditions_of},
};
use crate::{
    kube::lease::Role,
    model::{fair_share::in_turns, scaled_object::ObjectName, time::Moment},
    status::{
        tracker::{SharedTrigger, TrackedTrigger},
        trigger::{State, TriggerStatus},
    },
};

/// A report is written this often when nothing changes.
const HEARTBEAT: Duration = Duration::from_secs(300);
/// For a new writer to take over, or for a pause that the API server asks for.
const SLACK: Duration = Duration::from_secs(60);
/// A smaller change in the share that meets a goal, in percentage points, waits for the next write.
const MET_STEP: f64 = 1.0;
const MIN_GAP: Duration = Duration::from_secs(10);
/// Pods come and go one by one, so what follows from them is written once it has stayed the same for this long.
const SETTLING: Duration = Duration::from_secs(15);

/// The parts of a trigger's entry whose change is worth a write.
struct Outline {
    urgent: UrgentParts,
    settling: SettlingParts,
    met_percent: Option<f64>,
}

#[derive(Clone, PartialEq)]
struct UrgentParts {
    metric: String,
    target: f64,
    replicas: Option<u32>,
    conditions: Vec<String>,
    /// `None` until the goal has had traffic.
    is_goal_met: Option<bool>,
    last_change: Option<(Timestamp, String)>,
}

#[derive(Clone, PartialEq)]
struct SettlingParts {
    state: State,
    serving: Option<u32>,
    gpus: f64,
    has_query_matched: bool,
    cut_requests: u64,
}

impl Outline {
    fn of(trigger: &TrackedTrigger) -> Self {
        let TriggerStatus { target, replicas, state, serving, ref metric, ref activation, .. } = trigger.status;
        let conditions = trigger.conditions.current().into_iter().map(|condition| condition.r#type).collect();
        let last_change = trigger.changes.recent().last().map(|change| (change.time, change.to.clone()));
        let has_query_matched = activation.as_ref().is_some_and(|activation| activation.has_matched);
        let cut_requests = trigger.status.scale_in.as_ref().map_or(0, |own| own.cut_requests);
        let goal = trigger.status.goal.as_ref();
        let met_percent = goal.and_then(|goal| goal.least_met_percent());
        let is_goal_met = goal.zip(met_percent).map(|(goal, met)| met >= goal.percentile);
        Self {
            met_percent,
            urgent: UrgentParts { metric: metric.clone(), target, replicas, conditions, is_goal_met, last_change },
            settling: SettlingParts {
                state,
                serving,
                gpus: trigger.meter.present.allocated,
                has_query_matched,
                cut_requests,
            },
        }
    }
}

pub struct Due {
    pub object: ObjectName,
    /// Those that this replica writes.
    pub triggers: Vec<SharedTrigger>,
}

#[derive(Default)]
pub struct Schedule {
    /// Every object that this replica writes about. `None` until it has had a turn.
    last_turns: HashMap<ObjectName, Option<Turn>>,
    last_turn_by_namespace: HashMap<String, Moment>,
}

/// What was written of an object, and when.
pub struct Turn {
    at: Moment,
    seen: Vec<Outline>,
    /// False where reports are refused.
    is_stored: bool,
    pub conditions: Conditions,
}

/// How late a report's turn may come, among that many.
fn delay(objects: usize) -> Duration {
    SLACK + Duration::from_secs_f64(objects as f64 / WRITES_PER_SECOND)
}

impl Schedule {
    /// A heartbeat gives way to changes for one delay, and may then wait among them for another.
    pub fn validity(&self) -> Duration {
        HEARTBEAT + delay(self.last_turns.len()) * 2
    }

    /// Changes come before heartbeats. Namespaces take turns, so that one with many objects delays no other.
    pub fn due(
        &mut self,
        objects: Vec<(ObjectName, Vec<SharedTrigger>)>,
        role: Role,
        is_refused: impl Fn(&str) -> bool,
        now: Moment,
    ) -> Vec<Due> {
        let (overdue, validity) = (HEARTBEAT + delay(self.last_turns.len()), self.validity());
        let mut known = std::mem::take(&mut self.last_turns);
        let mut waiting = Vec::new();
        for (object, mut triggers) in objects {
            triggers.retain(|trigger| trigger.lock().is_written_as(role));
            if triggers.is_empty() {
                continue;
            }
            let turn = known.remove(&object).flatten();
            let may_wait = turn
                .as_ref()
                .map_or(Some(false), |turn| turn.may_wait(&triggers, is_refused(&object.namespace), overdue, now));
            let last_turn = turn.as_ref().map(|turn| turn.at);
            self.last_turns.insert(object.clone(), turn);
            waiting.extend(may_wait.map(|may_wait| (may_wait, last_turn, Due { object, triggers })));
        }

        // The trigger may have been removed. Its conditions must not stay in the report for good.
        let departed =
            known.into_iter().filter(|(_, turn)| turn.as_ref().is_some_and(|turn| !turn.conditions.is_empty()));
        waiting.extend(departed.map(|(object, _)| (false, None, Due { object, triggers: Vec::new() })));

        self.last_turn_by_namespace.retain(|_, at| now.since(*at) < validity);
        let namespaces_turn = |due: &Due| self.last_turn_by_namespace.get(&due.object.namespace).copied();
        waiting.sort_by_key(|(_, last_turn, due)| (namespaces_turn(due), *last_turn));
        let mut waiting = in_turns(waiting, |(may_wait, _, due)| (*may_wait, due.object.namespace.clone()));
        waiting.sort_by_key(|(may_wait, ..)| *may_wait);
        waiting.into_iter().map(|(.., due)| due).collect()
    }

    /// Returns the conditions as of the turn before.
    pub fn note(&mut self, object: &ObjectName, turn: Turn) -> Option<Conditions> {
        self.last_turn_by_namespace.insert(object.namespace.clone(), turn.at);
        Some(self.last_turns.get_mut(object)?.replace(turn)?.conditions)
    }
}

impl Turn {
    pub fn new(triggers: &[SharedTrigger], is_stored: bool, at: Moment) -> Self {
        let seen = triggers.iter().map(|trigger| Outline::of(&trigger.lock())).collect();
        Self { at, seen, is_stored, conditions: conditions_of(triggers) }
    }

    /// `None` if nothing is due, and otherwise whether only a heartbeat is.
    fn may_wait(&self, triggers: &[SharedTrigger], is_refused: bool, overdue: Duration, now: Moment) -> Option<bool> {
        if now.since(self.at) < MIN_GAP {
            return None;
        }
        let has_changed = |(trigger, seen): (&SharedTrigger, &Outline)| {
            let trigger = trigger.lock();
            let (outline, is_settled) = (Outline::of(&trigger), now.since(trigger.steady_since) >= SETTLING);
            let has_moved = outline.met_percent.zip(seen.met_percent).is_some_and(|(a, b)| (a - b).abs() >= MET_STEP);
            has_moved || outline.urgent != seen.urgent || is_settled && outline.settling != seen.settling
        };
        if triggers.len() != self.seen.len() || triggers.iter().zip(&self.seen).any(has_changed) {
            return Some(false);
        }
        let age = now.since(self.at);
        if self.is_stored { (age >= HEARTBEAT).then_some(age < overdue) } else { (!is_refused).then_some(true) }
    }
}

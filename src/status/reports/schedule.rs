//! Decides which reports are due, and in which order.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::update::Conditions;
use crate::{
    model::{fair_share::in_turns, scaled_object::ObjectName, time::Moment},
    status::{
        changes::Change,
        reports::format::{Report, TriggerReport},
        tracker::{SharedTrigger, TrackedTrigger},
        trigger::{State, TriggerStatus},
    },
};

/// A report is written this often when nothing changes.
pub const HEARTBEAT: Duration = Duration::from_secs(300);
/// After this long, it no longer waits for the reports that have changes.
const OVERDUE: Duration = Duration::from_secs(900);
const MIN_GAP: Duration = Duration::from_secs(10);
/// Pods come and go one by one, so what follows from them is written once it has stayed the same for this long.
const SETTLING: Duration = Duration::from_secs(15);

/// The parts of a trigger's entry whose change is worth a write.
#[derive(Clone, PartialEq)]
pub struct Outline {
    urgent: UrgentParts,
    settling: SettlingParts,
}

#[derive(Clone, PartialEq)]
struct UrgentParts {
    metric: String,
    target: f64,
    replicas: Option<u32>,
    conditions: Vec<String>,
    last_change: Option<(Timestamp, String)>,
}

#[derive(Clone, PartialEq)]
struct SettlingParts {
    state: State,
    serving: Option<u32>,
    gpus: f64,
    has_query_matched: bool,
}

impl Outline {
    fn new(current: &TriggerStatus, conditions: Vec<String>, last_change: Option<&Change>, gpus: f64) -> Self {
        let TriggerStatus { target, replicas, state, serving, .. } = *current;
        let last_change = last_change.map(|change| (change.time, change.to.clone()));
        let has_query_matched = current.activation.as_ref().is_some_and(|activation| activation.has_matched);
        Self {
            urgent: UrgentParts { metric: current.metric.clone(), target, replicas, conditions, last_change },
            settling: SettlingParts { state, serving, gpus, has_query_matched },
        }
    }

    fn of_trigger(trigger: &TrackedTrigger) -> Self {
        let conditions = trigger.conditions.current().into_iter().map(|condition| condition.r#type).collect();
        Self::new(&trigger.status, conditions, trigger.changes.recent().last(), trigger.meter.present.allocated)
    }

    pub fn of_entry(entry: &TriggerReport, report: &Report) -> Self {
        let conditions = entry.conditions.iter().map(|condition| condition.r#type.clone()).collect();
        Self::new(
            &entry.current,
            conditions,
            entry.changes.last(),
            report.gpu_usage.as_ref().map_or(0.0, |usage| usage.gpus),
        )
    }
}

pub struct Due {
    pub object: ObjectName,
    /// Those that KEDA has asked this replica about.
    pub triggers: Vec<SharedTrigger>,
}

#[derive(Default)]
pub struct Schedule {
    /// Every object that KEDA has asked this replica about lately. `None` until it has had a turn.
    last_turns: HashMap<ObjectName, Option<Turn>>,
    last_turn_by_namespace: HashMap<String, Moment>,
}

struct Turn {
    at: Moment,
    seen: Vec<Outline>,
    /// `None` where reports are refused.
    written_at: Option<Moment>,
    conditions: Conditions,
}

impl Schedule {
    pub fn look_at(triggers: &[SharedTrigger]) -> Vec<Outline> {
        triggers.iter().map(|trigger| Outline::of_trigger(&trigger.lock())).collect()
    }

    pub fn asked_objects(&self) -> usize {
        self.last_turns.len()
    }

    /// Changes come before heartbeats. Namespaces take turns, so that one with many objects delays no other.
    pub fn due(
        &mut self,
        objects: Vec<(ObjectName, Vec<SharedTrigger>)>,
        is_refused: impl Fn(&str) -> bool,
        now: Moment,
    ) -> Vec<Due> {
        let mut known = std::mem::take(&mut self.last_turns);
        let mut waiting = Vec::new();
        for (object, mut triggers) in objects {
            triggers.retain(|trigger| trigger.lock().is_reported());
            if triggers.is_empty() {
                continue;
            }
            let turn = known.remove(&object).flatten();
            let may_wait =
                turn.as_ref().map_or(Some(false), |turn| turn.may_wait(&triggers, is_refused(&object.namespace), now));
            let last_turn = turn.as_ref().map(|turn| turn.at);
            self.last_turns.insert(object.clone(), turn);
            waiting.extend(may_wait.map(|may_wait| (may_wait, last_turn, Due { object, triggers })));
        }

        // The trigger may have been removed. Its conditions must not stay in the report for good.
        let departed =
            known.into_iter().filter(|(_, turn)| turn.as_ref().is_some_and(|turn| !turn.conditions.is_empty()));
        waiting.extend(departed.map(|(object, _)| (false, None, Due { object, triggers: Vec::new() })));

        self.last_turn_by_namespace.retain(|_, at| now.since(*at) < OVERDUE);
        let namespaces_turn = |due: &Due| self.last_turn_by_namespace.get(&due.object.namespace).copied();
        waiting.sort_by_key(|(_, last_turn, due)| (namespaces_turn(due), *last_turn));
        let mut waiting = in_turns(waiting, |(may_wait, _, due)| (*may_wait, due.object.namespace.clone()));
        waiting.sort_by_key(|(may_wait, ..)| *may_wait);
        waiting.into_iter().map(|(.., due)| due).collect()
    }

    pub fn note_stored(
        &mut self,
        due: &Due,
        seen: Vec<Outline>,
        conditions: Conditions,
        written_at: Moment,
        now: Moment,
    ) {
        self.note(due, Turn { at: now, seen, written_at: Some(written_at), conditions });
    }

    /// Returns the conditions as of the turn before.
    pub fn note_unstored(&mut self, due: &Due, conditions: Conditions, now: Moment) -> Conditions {
        let turn = Turn { at: now, seen: Self::look_at(&due.triggers), written_at: None, conditions };
        self.note(due, turn).map(|before| before.conditions).unwrap_or_default()
    }

    fn note(&mut self, due: &Due, turn: Turn) -> Option<Turn> {
        self.last_turn_by_namespace.insert(due.object.namespace.clone(), turn.at);
        self.last_turns.get_mut(&due.object)?.replace(turn)
    }
}

impl Turn {
    /// `None` if nothing is due, and otherwise whether only a heartbeat is.
    fn may_wait(&self, triggers: &[SharedTrigger], is_refused: bool, now: Moment) -> Option<bool> {
        if now.since(self.at) < MIN_GAP {
            return None;
        }
        let has_changed = |(trigger, seen): (&SharedTrigger, &Outline)| {
            let trigger = trigger.lock();
            let (outline, is_settled) = (Outline::of_trigger(&trigger), now.since(trigger.steady_since) >= SETTLING);
            outline.urgent != seen.urgent || is_settled && outline.settling != seen.settling
        };
        if triggers.len() != self.seen.len() || triggers.iter().zip(&self.seen).any(has_changed) {
            return Some(false);
        }
        match self.written_at.map(|at| now.since(at)) {
            Some(age) => (age >= HEARTBEAT).then_some(age < OVERDUE),
            None => (!is_refused).then_some(true),
        }
    }
}

//! Merges what this replica has assessed with what a report already holds.

use std::{collections::BTreeMap, time::Duration};

use super::schedule::{HEARTBEAT, Outline};
use crate::{
    model::{scaled_object::ScaledObject, time::WallTime, trigger::INVALID_METRIC_NAME},
    status::{
        changes::Change,
        checks::{condition_types, raising},
        conditions::Condition,
        reports::format::{MAX_WRITTEN_BYTES, Report, Summary, TriggerReport},
        tracker::{SharedTrigger, TrackedTrigger, metered},
        trigger::TriggerStatus,
    },
};

const MAX_CHANGES: usize = 100;
/// How far the clocks of two replicas may differ.
const SKEW: Duration = Duration::from_secs(60);

/// By the trigger's position and the condition's type.
pub type Conditions = BTreeMap<(usize, String), Condition>;

fn key_of(trigger: &TrackedTrigger) -> usize {
    trigger.position.unwrap_or_default()
}

pub fn conditions_of(triggers: &[SharedTrigger]) -> Conditions {
    let of_trigger = |trigger: &SharedTrigger| {
        let trigger = trigger.lock();
        keyed(key_of(&trigger), trigger.conditions.current())
    };
    triggers.iter().flat_map(of_trigger).collect()
}

pub fn conditions_in(report: &Report) -> Conditions {
    report.triggers.iter().flat_map(|(key, entry)| keyed(*key, entry.conditions.clone())).collect()
}

fn keyed(trigger: usize, conditions: Vec<Condition>) -> Conditions {
    let with_key = |condition: Condition| {
        let is_of_workload = raising(&condition.r#type).is_some_and(|check| check.is_of_workload);
        ((if is_of_workload { 0 } else { trigger }, condition.r#type.clone()), condition)
    };
    conditions.into_iter().map(with_key).collect()
}

pub fn restore_models(stored: &Report, triggers: &[SharedTrigger]) {
    for trigger in triggers {
        let trigger = trigger.lock();
        let model = stored.triggers.get(&key_of(&trigger)).and_then(|entry| entry.learned.as_ref());
        trigger.subscription.iter().for_each(|subscription| subscription.restore(model));
    }
}

/// Goes on from where the last writer was, who may be another replica or this one before a restart.
pub fn take_over(stored: &Report, triggers: &[SharedTrigger], is_new_replica: bool, time: WallTime) {
    restore_models(stored, triggers);
    for trigger in triggers {
        let mut trigger = trigger.lock();
        trigger.stored_usage = stored.gpu_usage.clone();
        let is_first_look = !std::mem::replace(&mut trigger.has_seen_report, true);
        let Some(entry) = stored.triggers.get(&key_of(&trigger)) else { continue };
        for ending in entry.changes.iter().filter(|change| change.to == "False" && change.time <= time.wall) {
            trigger.conditions.accept_end(&ending.subject, time.moment(ending.time));
        }
        for condition in &entry.conditions {
            trigger.conditions.resume(condition, is_new_replica && is_first_look, time);
        }
        if let Some((own, reported)) = trigger.status.activation.as_mut().zip(entry.current.activation.as_ref()) {
            own.has_matched |= reported.has_matched && reported.query == own.query;
            trigger.memory.has_query_matched = own.has_matched;
        }
    }
}

pub fn updated(stored: &Report, triggers: &[SharedTrigger], owner: &ScaledObject, time: WallTime) -> Report {
    let mut report = stored.clone();
    report.triggers.retain(|key, entry| is_still_declared(*key, entry, owner));
    for trigger in triggers {
        let trigger = trigger.lock();
        let before = stored.triggers.get(&key_of(&trigger)).cloned().unwrap_or_default();
        report.triggers.insert(key_of(&trigger), updated_entry(before, &trigger, time));
    }
    report.updated = time.whole_second(time.now);
    report.gpu_usage = metered(triggers)
        .and_then(|trigger| trigger.lock().meter.add_to(stored.gpu_usage.as_ref(), time))
        .or(stored.gpu_usage.clone());
    report.conditions = report.triggers.values().flat_map(|entry| entry.conditions.clone()).collect();
    report.conditions.sort_by_key(|condition| condition_types().position(|kind| kind == condition.r#type));
    report.conditions.dedup_by(|a, b| a.r#type == b.r#type);
    report.summary = summarize(&report);
    trim(&mut report);
    report
}

/// Another install may keep the entry of another of the object's triggers.
fn is_still_declared(position: usize, entry: &TriggerReport, owner: &ScaledObject) -> bool {
    let is_entrys = |recorded: &str| recorded == entry.current.metric || recorded == INVALID_METRIC_NAME;

    owner.triggers.get(position).is_some_and(|trigger| trigger.is_external())
        && owner.recorded_metric(position).is_none_or(is_entrys)
}

fn updated_entry(before: TriggerReport, trigger: &TrackedTrigger, time: WallTime) -> TriggerReport {
    let conditions = trigger.conditions.current();
    let mut changes = merged_changes(&before, trigger, time);
    changes.extend(Change::of_conditions(&before.conditions, &conditions, time));
    changes.sort_by_key(|change| change.time);
    changes.drain(..changes.len().saturating_sub(MAX_CHANGES));

    let measured_value =
        trigger.status.decision.as_ref().filter(|decision| !decision.held).and_then(|decision| decision.value);
    // A trigger that is refused for a while, as after a slip in an edit, keeps what it had learned.
    let learned = trigger.subscription.as_ref().map_or(before.learned.clone(), |own| own.stored_model(measured_value));
    TriggerReport {
        updated: time.whole_second(trigger.updated_at),
        current: TriggerStatus { conditions: Vec::new(), ..trigger.status.clone() },
        conditions,
        changes,
        learned,
    }
}

/// The stored changes, and then those of this replica that go on from them.
fn merged_changes(before: &TriggerReport, trigger: &TrackedTrigger, time: WallTime) -> Vec<Change> {
    let is_past = |timestamp| time.moment(timestamp) <= time.now + SKEW;
    let mut changes: Vec<Change> = before.changes.iter().filter(|change| is_past(change.time)).cloned().collect();
    let mut replicas = before.current.replicas.map(|replicas| replicas.to_string());
    for change in trigger.changes.recent() {
        let last_alike = changes.iter().rfind(|stored| stored.subject == change.subject);
        if change.subject == Change::REPLICAS {
            let is_covered = change.time < before.updated && is_past(before.updated);
            if !is_covered && replicas.as_ref() != Some(&change.to) {
                replicas = Some(change.to.clone());
                changes.push(change.clone());
            }
        } else if change.subject == Change::STATE
            && last_alike.is_none_or(|last| last.to != change.to && last.time < change.time)
        {
            changes.push(change.clone());
        }
    }
    let current = trigger.status.replicas.map(|replicas| replicas.to_string());
    if let Some((from, to)) = replicas.zip(current).filter(|(from, to)| from != to) {
        let reason = format!("it changed at some time after {}, while no scaler was looking", before.updated);
        changes.push(Change::new(time.whole_second(time.now), Change::REPLICAS, [from, to], vec![reason]));
    }
    changes
}

fn summarize(report: &Report) -> Summary {
    let states = || report.triggers.values().map(|entry| &entry.current);
    let Some(leading) = states().rev().max_by_key(|state| state.decision.as_ref().map(|decision| decision.wanted))
    else {
        return Summary::default();
    };
    let to_a_tenth = |number: f64| (number * 10.0).round() / 10.0;
    let met = states().filter_map(|state| state.goal.as_ref()?.least_met_percent()).reduce(f64::min);
    let problems: Vec<&str> = report.conditions.iter().map(|condition| condition.r#type.as_str()).collect();
    Summary {
        replicas: leading.replicas,
        serving: leading.serving,
        wanted: leading.decision.as_ref().and_then(|decision| decision.wanted),
        metric: leading.metric.clone(),
        load: leading.decision.as_ref().and_then(|decision| decision.load).map(to_a_tenth),
        target: Some(leading.target).filter(|target| *target > 0.0),
        state: states().map(|state| state.state).max().unwrap_or_default(),
        goal_met: met.map(|met| format!("{met:.1}%")),
        problems: (!problems.is_empty()).then(|| problems.join(",")),
        gpu_hours: report.gpu_usage.as_ref().map(|usage| to_a_tenth(usage.hours())),
    }
}

/// The oldest changes of the longest history go first.
fn trim(report: &mut Report) {
    let mut excess = report.to_json().to_string().len().saturating_sub(MAX_WRITTEN_BYTES);
    while excess > 0 {
        let longest = report.triggers.values_mut().map(|entry| &mut entry.changes).max_by_key(|changes| changes.len());
        let Some(changes) = longest.filter(|changes| !changes.is_empty()) else { return };
        let oldest = serde_json::to_string(&changes.remove(0)).unwrap_or_default();
        excess = excess.saturating_sub(oldest.len());
    }
}

/// False where another replica, or this one before a restart, has already written all that matters.
pub fn is_worth_writing(stored: &Report, report: &Report, triggers: &[SharedTrigger], time: WallTime) -> bool {
    let differs = |trigger: &SharedTrigger| {
        let key = key_of(&trigger.lock());
        let Some((before, after)) = stored.triggers.get(&key).zip(report.triggers.get(&key)) else { return true };
        let written_at = time.moment(before.updated);
        let is_recent = time.now.since(written_at) < HEARTBEAT && written_at <= time.now + SKEW;
        !is_recent || Outline::of_entry(before, stored) != Outline::of_entry(after, report)
    };
    stored.triggers.len() != report.triggers.len() || triggers.iter().any(differs)
}

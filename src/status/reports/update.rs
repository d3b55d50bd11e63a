//! Makes the next report from the stored one and the triggers' status.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{scaled_object::ScaledObject, time::WallTime, trigger::INVALID_METRIC_NAME},
    status::{
        changes::Change,
        checks::{condition_types, raising},
        conditions::Condition,
        reports::format::{MAX_WRITTEN_BYTES, Report, Summary, TriggerReport},
        tracker::{SharedTrigger, TrackedTrigger, metered},
        trigger::{State, TriggerStatus},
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

/// Goes on from where the last writer was, who may be another replica or this one before a restart.
pub fn resume(stored: &Report, triggers: &[SharedTrigger], is_new_replica: bool, time: WallTime) {
    for mut trigger in triggers.iter().map(|trigger| trigger.lock()) {
        let entry = stored.triggers.get(&key_of(&trigger));
        trigger.subscription.iter().for_each(|own| own.restore(entry.and_then(|entry| entry.learned.as_ref())));
        trigger.stored_usage = stored.gpu_usage.clone();
        let is_first_look = !std::mem::replace(&mut trigger.has_seen_report, true);
        let Some(entry) = entry else { continue };
        if let Some((own, stored)) = trigger.subscription.as_ref().zip(entry.current.scale_in.as_ref()) {
            own.restore_cuts(stored.cut_requests, stored.cutting_template.as_deref());
        }
        trigger.conditions.resume(&entry.conditions, is_new_replica && is_first_look, time);
        if let Some((own, reported)) = trigger.status.activation.as_mut().zip(entry.current.activation.as_ref()) {
            own.has_matched |= reported.has_matched && reported.query == own.query;
            trigger.memory.has_query_matched = own.has_matched;
        }
    }
}

pub fn updated(
    stored: &Report,
    triggers: &[SharedTrigger],
    owner: &ScaledObject,
    validity: Duration,
    time: WallTime,
) -> Report {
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
    report.valid_until = (report.summary.state != State::Paused).then(|| time.whole_second(time.now + validity));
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
    let mut changes = continued_history(&before, trigger, time);
    changes.extend(Change::of_conditions(&before.conditions, &conditions, time));
    changes.sort_by_key(|change| change.time);
    changes.drain(..changes.len().saturating_sub(MAX_CHANGES));

    let measured_value =
        trigger.status.decision.as_ref().filter(|decision| !decision.held).and_then(|decision| decision.value);
    // A trigger that is refused for a while, as after a slip in an edit, keeps what it had learned.
    let learned = trigger.subscription.as_ref().map_or(before.learned.clone(), |own| own.stored_model(measured_value));
    // The status may be from before the report was read.
    let mut scale_in = trigger.status.scale_in.clone();
    if let Some(stored) = before.current.scale_in.filter(|stored| stored.cut_requests > 0) {
        let own = scale_in.get_or_insert_default();
        own.cut_requests = own.cut_requests.max(stored.cut_requests);
        own.cutting_template = own.cutting_template.take().or(stored.cutting_template);
    }
    TriggerReport {
        updated: time.whole_second(trigger.updated_at),
        current: TriggerStatus { conditions: Vec::new(), scale_in, ..trigger.status.clone() },
        conditions,
        changes,
        learned,
    }
}

/// The stored changes, and then this replica's changes of replicas and state that go on from them.
fn continued_history(before: &TriggerReport, trigger: &TrackedTrigger, time: WallTime) -> Vec<Change> {
    let mut changes = before.changes.clone();
    changes.retain(|change| time.moment(change.time) <= time.now + SKEW);
    for change in
        trigger.changes.recent().filter(|change| [Change::REPLICAS, Change::STATE].contains(&&*change.subject))
    {
        let last = changes.iter().rfind(|stored| stored.subject == change.subject);
        if last.is_none_or(|last| last.to != change.to && last.time < change.time) {
            changes.push(change.clone());
        }
    }
    let looked_at = time.whole_second(trigger.updated_at);
    let stored_replicas = match changes.iter().rfind(|change| change.subject == Change::REPLICAS) {
        Some(last) => last.to.parse().ok().filter(|_| last.time < looked_at),
        None => before.current.replicas,
    };
    if let Some((from, to)) = stored_replicas.zip(trigger.status.replicas).filter(|(from, to)| from != to) {
        let reason = format!("it changed at some time after {}, while no scaler was looking", before.updated);
        changes.push(Change::new(looked_at, Change::REPLICAS, [from, to], vec![reason]));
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
        saving: states().find_map(|state| state.goal.as_ref()?.saving.as_ref()).map(|own| format!("{}%", own.percent)),
        gpu_hours: report.gpu_usage.as_ref().map(|usage| to_a_tenth(usage.hours())),
    }
}

/// The oldest changes of the longest history go first. Then whole entries do, the last first, and those with a
/// condition or with something learned only after the others. The summary and the conditions still stand for them all.
fn trim(report: &mut Report) {
    let excess_of = |report: &Report| report.to_json().to_string().len().saturating_sub(MAX_WRITTEN_BYTES);
    let mut excess = excess_of(report);
    while excess > 0 {
        let longest = report.triggers.values_mut().map(|entry| &mut entry.changes).max_by_key(|changes| changes.len());
        let Some(changes) = longest.filter(|changes| !changes.is_empty()) else { break };
        let oldest = serde_json::to_string(&changes.remove(0)).unwrap_or_default();
        excess = excess.saturating_sub(oldest.len());
    }
    if excess == 0 {
        return;
    }
    let mut entries: Vec<_> = std::mem::take(&mut report.triggers).into_iter().collect();
    entries.sort_by_key(|(_, entry)| (entry.learned.is_none(), entry.conditions.is_empty()));
    for (position, entry) in entries {
        report.triggers.insert(position, entry);
        if excess_of(report) > 0 {
            report.triggers.remove(&position);
            return;
        }
    }
}

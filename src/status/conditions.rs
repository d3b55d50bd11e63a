//! Conditions: the findings that have lasted. docs/reference/reports.md lists them.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    checks,
    finding::{Finding, Level, Symptom},
};
use crate::model::{
    text::printable,
    time::{Moment, WallTime, time_between, time_of_day},
};

/// A condition ends once its symptom has been gone for this long, so that it does not flap.
const LINGER: Duration = Duration::from_secs(30);
/// An Event's message may have 1,024 bytes. A fix may end in a command, which is of no use unless it is whole.
const MAX_MESSAGE_CHARACTERS: usize = 1000;
const MAX_CAUSE_CHARACTERS: usize = 600;
const MAX_FIX_CHARACTERS: usize = 880;

/// In Kubernetes' usual form. Only those that hold are listed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    /// The cause, and then the fix.
    pub message: String,
    pub fix: String,
    pub level: Level,
    pub last_transition_time: Timestamp,
}

impl Condition {
    fn new(kind: &str, reason: &str, [cause, fix]: [&str; 2], level: Level, since: Timestamp) -> Self {
        // Its second line is the command.
        let fix = printable(fix, MAX_FIX_CHARACTERS).replacen(":\\n", ":\n", 1);
        let room = MAX_MESSAGE_CHARACTERS.saturating_sub(fix.len()).min(MAX_CAUSE_CHARACTERS);
        let message = format!("{}; {fix}", printable(cause, room));
        let (r#type, status, reason) = (kind.into(), "True".into(), printable(reason, 64));
        Self { r#type, status, reason, message, fix, level, last_transition_time: since }
    }

    pub fn cause(&self) -> &str {
        self.message.strip_suffix(&self.fix).and_then(|rest| rest.strip_suffix("; ")).unwrap_or(&self.message)
    }

    /// Its message begins like `AtMaximum for 12m, since 2026-01-31 03:12:05 UTC`.
    pub fn to_finding(&self, now: Timestamp) -> Finding {
        let (kind, since) = (&self.r#type, self.last_transition_time);
        let cause = format!("{kind} for {}, since {}: {}", time_between(since, now), time_of_day(since), self.cause());
        let check = checks::raising(kind).map_or("condition", |check| check.name);
        Finding { check: check.into(), level: self.level, ..Finding::warning(cause, &self.fix) }
    }
}

/// Follows one trigger's symptoms over time, by the type of their condition.
#[derive(Default)]
pub struct ConditionTracker(BTreeMap<String, Tracked>);

#[derive(Default)]
struct Tracked {
    condition: Condition,
    grace: Duration,
    /// Later than the condition's start once the reason has changed, since each reason has a grace of its own.
    grace_from: Moment,
    last_seen: Moment,
    has_started: bool,
    /// It is from a report, and its symptom has not shown here.
    is_believed: bool,
}

impl ConditionTracker {
    /// Of several symptoms of one condition, the first counts. One that has gone with an edit was mended, and does not linger.
    pub fn update(&mut self, findings: &[Finding], is_edited: bool, time: WallTime) {
        let symptoms = findings.iter().rev().filter_map(|finding| Some((finding, finding.symptom?)));
        let by_type: BTreeMap<_, _> = symptoms.map(|found| (found.1.condition, found)).collect();
        self.0.retain(|kind, _| !is_edited || by_type.contains_key(&**kind));
        for (kind, (finding, symptom)) in by_type {
            let tracked = Tracked::continuing(self.0.remove(kind), finding, symptom, time);
            self.0.insert(kind.into(), tracked);
        }
        self.0.retain(|_, tracked| {
            time.now.since(tracked.last_seen)
                <= if tracked.has_started { LINGER } else { LINGER.min(tracked.grace / 4) }
        });
    }

    /// Goes on with the conditions of a report whose symptoms show here too. A replica that `is_new` has not had the
    /// time to see every symptom, so it believes the report for a minute.
    pub fn resume(&mut self, stored: &[Condition], is_new: bool, time: WallTime) {
        self.0.retain(|kind, tracked| !tracked.is_believed || stored.iter().any(|own| own.r#type == *kind));
        for stored in stored.iter().filter(|stored| checks::raising(&stored.r#type).is_some()) {
            let (kind, since) = (&stored.r#type, stored.last_transition_time.min(time.whole_second(time.now)));
            if let Some(tracked) = self.0.get_mut(kind) {
                (tracked.condition.last_transition_time, tracked.has_started) = (since, true);
            } else if is_new {
                let condition =
                    Condition::new(kind, &stored.reason, [stored.cause(), &stored.fix], stored.level, since);
                let last_seen = time.now + LINGER;
                self.0.insert(
                    kind.clone(),
                    Tracked { condition, last_seen, has_started: true, is_believed: true, ..Tracked::default() },
                );
            }
        }
    }

    /// The gravest comes first.
    pub fn current(&self) -> Vec<Condition> {
        let tracked = checks::condition_types().filter_map(|kind| self.0.get(kind));
        tracked.filter(|tracked| tracked.has_started).map(|tracked| tracked.condition.clone()).collect()
    }
}

impl Tracked {
    fn continuing(before: Option<Self>, finding: &Finding, symptom: Symptom, time: WallTime) -> Self {
        let Symptom { condition: kind, reason, grace, .. } = symptom;
        let first_seen = symptom.since.unwrap_or(time.now);
        let (since, grace_from, had_started) = match before {
            None => (time.whole_second(first_seen), first_seen, false),
            Some(Self { condition, grace_from, has_started, .. }) => {
                // Until the condition has started, the symptom may turn out to be younger, as when another pod has it.
                let younger = symptom.since.filter(|since| !has_started && *since > grace_from);
                let since = younger.map_or(condition.last_transition_time, |since| time.whole_second(since));
                (since, if reason == condition.reason { younger.unwrap_or(grace_from) } else { time.now }, has_started)
            }
        };
        let texts = [&finding.message, finding.fix.as_deref().unwrap_or_default()];
        let condition = Condition::new(kind, reason, texts, finding.level, since);
        let has_started = had_started || time.now.since(grace_from) >= grace;
        Self { condition, grace, grace_from, last_seen: time.now, has_started, is_believed: false }
    }
}

/// Those of `own` whose type is not among `others`.
pub fn only_in<'a>(own: &'a [Condition], others: &[Condition]) -> impl Iterator<Item = &'a Condition> {
    own.iter().filter(|condition| others.iter().all(|other| other.r#type != condition.r#type))
}

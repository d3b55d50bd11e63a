//! Follows one trigger's symptoms over time, and says when a condition starts and ends.

use std::{collections::BTreeMap, time::Duration};

use super::{ConditionType, Symptom};
use crate::{
    model::time::{Moment, WallTime},
    status::live::Condition,
};

/// A condition ends once its symptom has been gone for this long, so that it does not flap.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ConditionTracker(BTreeMap<ConditionType, Tracked>);

struct Tracked {
    symptom: Symptom,
    since: Moment,
    /// Later than `since` once the reason has changed, since each reason has a grace of its own.
    grace_from: Moment,
    last_seen: Moment,
    has_started: bool,
}

pub enum Transition {
    Started(Condition),
    Ended(Condition),
}

impl ConditionTracker {
    pub fn update(&mut self, symptoms: Vec<Symptom>, time: WallTime) -> Vec<Transition> {
        let (now, mut transitions) = (time.now, Vec::new());
        for symptom in symptoms {
            let mut tracked = match self.0.remove(&symptom.condition) {
                Some(before) => before.continued(symptom, now),
                None => Tracked::new(symptom.since.unwrap_or(now), symptom, now),
            };
            if !tracked.has_started && now.since(tracked.grace_from) >= tracked.symptom.grace {
                tracked.has_started = true;
                transitions.push(Transition::Started(tracked.describe(time)));
            }
            self.0.insert(tracked.symptom.condition, tracked);
        }
        self.0.retain(|_, tracked| {
            let may_be_absent = if tracked.has_started { LINGER } else { LINGER.min(tracked.symptom.grace / 4) };
            let has_ended = now.since(tracked.last_seen) > may_be_absent;
            if has_ended && tracked.has_started {
                transitions.push(Transition::Ended(tracked.describe(time)));
            }
            !has_ended
        });
        transitions
    }

    /// Takes over a condition that another scaler replica has reported, if its symptom shows here too. A replica that
    /// `is_new` has not had the time to see every symptom, so it believes the other for a minute.
    pub fn adopt(&mut self, reported: &Condition, is_new: bool, time: WallTime) {
        let Some(condition) = ConditionType::named(&reported.r#type) else { return };
        let since = time.moment(reported.last_transition_time).min(time.now);
        if let Some(tracked) = self.0.get_mut(&condition) {
            (tracked.since, tracked.has_started) = (since, true);
        } else if is_new {
            let symptom = Symptom::new(condition, &reported.reason, reported.cause(), &reported.fix, Duration::ZERO);
            self.0.insert(condition, Tracked { has_started: true, ..Tracked::new(since, symptom, time.now + LINGER) });
        }
    }

    /// Another replica has reported the end of a condition. It ends here too, unless its symptom has shown since.
    pub fn accept_end(&mut self, condition: ConditionType, ended_at: Moment) {
        self.0.retain(|own, tracked| *own != condition || tracked.last_seen + LINGER / 2 > ended_at);
    }

    pub fn types(&self) -> impl Iterator<Item = ConditionType> {
        self.started().map(|tracked| tracked.symptom.condition)
    }

    pub fn conditions(&self, time: WallTime) -> Vec<Condition> {
        self.started().map(|tracked| tracked.describe(time)).collect()
    }

    fn started(&self) -> impl Iterator<Item = &Tracked> {
        self.0.values().filter(|tracked| tracked.has_started)
    }
}

impl Tracked {
    fn new(since: Moment, symptom: Symptom, last_seen: Moment) -> Self {
        Self { symptom, since, grace_from: since, last_seen, has_started: false }
    }

    /// Until the condition has started, the symptom may turn out to be younger, as when another pod has it by now.
    fn continued(self, symptom: Symptom, now: Moment) -> Self {
        let since = symptom.since.filter(|_| !self.has_started).map_or(self.since, |own| own.max(self.since));
        let grace_from = if symptom.reason == self.symptom.reason { self.grace_from.max(since) } else { now };
        Self { symptom, since, grace_from, last_seen: now, ..self }
    }

    fn describe(&self, time: WallTime) -> Condition {
        let Symptom { condition, reason, cause, fix, .. } = &self.symptom;
        Condition {
            r#type: condition.name().into(),
            status: "True".into(),
            reason: reason.clone(),
            message: format!("{cause}; {fix}"),
            fix: fix.clone(),
            last_transition_time: time.whole_second(self.since),
        }
    }
}

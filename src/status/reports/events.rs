//! An Event on the ScaledObject when a condition starts or ends.

use std::{collections::HashMap, time::Duration};

use super::update::Conditions;
use crate::{
    kube::api::{
        client::Api,
        event::{Event, SCALED_OBJECT},
        failure::Failure,
    },
    model::{
        scaled_object::ObjectName,
        time::{Moment, WallTime, time_between},
    },
    runtime::{counters::COUNTERS, error_log::ErrorLog},
    status::{checks, conditions::Condition},
};

/// One object may have this many Events at once, and then one in each such time.
const BURST: u32 = 12;
const REFILL: Duration = Duration::from_secs(300);
/// An Event's name has the condition's start, rounded down to this many seconds, so the API server refuses it from a
/// second writer. A condition cannot recur within that time.
const SLOT_SECONDS: i64 = 30;

/// That a trigger's condition has started or ended.
pub struct Notice {
    position: usize,
    condition: Condition,
    has_ended: bool,
}

impl Notice {
    pub fn between(before: &Conditions, after: &Conditions) -> Vec<Self> {
        let only_in = |own: &Conditions, other: &Conditions, has_ended| {
            let missing = own.iter().filter(|(key, _)| !other.contains_key(key));
            // What is stored is not trusted, so only a known type and a number go into a name.
            let known = missing.filter(|((_, kind), _)| checks::raising(kind).is_some());
            known
                .map(|((position, _), condition)| Self { position: *position, condition: condition.clone(), has_ended })
                .collect::<Vec<_>>()
        };
        only_in(before, after, true).into_iter().chain(only_in(after, before, false)).collect()
    }

    fn event<'a>(&self, object: &'a ObjectName, uid: &'a str, time: WallTime) -> Event<'a> {
        let (kind, since) = (&self.condition.r#type, self.condition.last_transition_time);
        let (reason, message) = match self.has_ended {
            true => (format!("{kind}Ended"), format!("{kind} has ended, after {}", time_between(since, time.wall))),
            false => (kind.to_owned(), self.condition.message.clone()),
        };
        let stem = object.name.get(..200).unwrap_or(&object.name).trim_end_matches(['.', '-']);
        let slot = since.as_second().max(0) / SLOT_SECONDS;
        let name = format!("{stem}.{}.{}.{slot:x}", self.position, reason.to_ascii_lowercase());
        let message = if self.position == 0 { message } else { format!("Trigger {}: {message}", self.position) };
        Event {
            object,
            kind: SCALED_OBJECT,
            uid,
            name: Some(name),
            is_warning: !self.has_ended,
            reason,
            message,
            time: time.whole_second(time.now),
        }
    }
}

pub struct EventRecorder {
    /// When each object will have its whole burst again.
    refilled_at: HashMap<ObjectName, Moment>,
    error_log: ErrorLog,
}

impl EventRecorder {
    pub fn new() -> Self {
        Self { refilled_at: HashMap::new(), error_log: ErrorLog::about("recording Events") }
    }

    pub fn forget_quiet(&mut self, now: Moment) {
        self.refilled_at.retain(|_, at| *at > now);
    }

    /// Whether the object may have one more Event now.
    pub fn admit(&mut self, object: &ObjectName, now: Moment) -> bool {
        let refilled_at = self.refilled_at.entry(object.clone()).or_insert(now);
        if refilled_at.since(now) > REFILL * (BURST - 1) {
            COUNTERS.events_dropped.inc();
            return false;
        }
        *refilled_at = *refilled_at + REFILL;
        true
    }

    pub fn note(&mut self, failure: Option<Failure>) {
        self.error_log.note(failure.map(|failure| failure.to_string()).as_deref());
    }
}

/// Returns the last failure.
pub async fn record(
    api: &Api,
    object: &ObjectName,
    uid: &str,
    notices: Vec<Notice>,
    time: WallTime,
) -> Option<Failure> {
    let mut last = None;
    for notice in notices {
        if let Some(failure) =
            notice.event(object, uid, time).record(api).await.err().filter(|own| own.code != Some(409))
        {
            COUNTERS.events_dropped.inc();
            last = Some(failure);
        }
    }
    last
}

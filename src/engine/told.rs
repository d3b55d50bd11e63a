//! What KEDA was last told about each trigger. It is kept for `explain` alone, and no decision reads it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::NoAnswer;
use crate::{
    core::{
        index::Question,
        object::{Fingerprint, ObjectName},
        policy::Decision,
        status::Told,
        time::Moment,
    },
    net::clock,
};

const MOST: usize = 10_000;
const LIFE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Log {
    entries: HashMap<(ObjectName, Fingerprint), (Moment, Arc<Question>, Told)>,
    swept: Moment,
}

impl Log {
    pub fn record(&mut self, question: &Arc<Question>, outcome: &Result<Decision, NoAnswer>) {
        let (now, key) = (clock::now(), (question.object.clone(), Fingerprint::of(&question.metadata)));
        if now.since(self.swept) > LIFE / 4 {
            self.entries.retain(|_, (at, ..)| now.since(*at) <= LIFE);
            self.swept = now;
        }
        let told = Told {
            seconds_ago: 0.0,
            value: outcome.as_ref().ok().and_then(|decision| Some(decision.value?.exact.to_f64())),
            error: outcome.as_ref().err().map(ToString::to_string),
        };
        let exists = !matches!(
            outcome,
            Err(NoAnswer::NotFound(crate::core::index::NotFound::Object(_)) | NoAnswer::OtherWorkload(_))
        );
        if exists && (self.entries.len() < MOST || self.entries.contains_key(&key)) {
            self.entries.insert(key, (now, question.clone(), told));
        }
    }

    pub fn all(&self) -> Vec<(Question, Told)> {
        let age = |at: &Moment| clock::now().since(*at);
        let recent = self.entries.values().filter(|(at, ..)| age(at) <= LIFE);
        recent
            .map(|(at, question, told)| {
                (Question::clone(question), Told { seconds_ago: age(at).as_secs_f64(), ..told.clone() })
            })
            .collect()
    }
}

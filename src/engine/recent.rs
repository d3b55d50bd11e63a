//! Answers of the last instant. KEDA asks for the value and the activity back to back, and readings change only
//! once a second, so working each out anew would be waste. Failures are never kept.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use super::Answer;
use crate::core::{index::Question, time::Moment, trigger::Metadata};

const LIFE: Duration = Duration::from_millis(100);
const MOST: usize = 1024;

#[derive(Default)]
pub struct Recent {
    answers: HashMap<u64, (Moment, Arc<Question>, Answer)>,
    hasher: RandomState,
}

impl Recent {
    pub fn get(
        &self,
        [namespace, name]: [&str; 2],
        metadata: &Metadata,
        now: Moment,
    ) -> Option<(Arc<Question>, Answer)> {
        let (at, question, answer) = self.answers.get(&self.hasher.hash_one((namespace, name, metadata)))?;
        let same =
            question.object.namespace == namespace && question.object.name == name && question.metadata == *metadata;
        (same && now.since(*at) < LIFE).then(|| (question.clone(), answer.clone()))
    }

    pub fn put(&mut self, question: Arc<Question>, answer: Answer, now: Moment) {
        if self.answers.len() == self.answers.capacity() {
            self.answers.retain(|_, (at, ..)| now.since(*at) < LIFE);
        }
        if self.answers.len() < MOST {
            let key = self.hasher.hash_one((
                question.object.namespace.as_str(),
                question.object.name.as_str(),
                &question.metadata,
            ));
            self.answers.insert(key, (now, question, answer));
        }
    }
}

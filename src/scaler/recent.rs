//! Answers of the last instant. KEDA asks for the value and the activity back to back, and readings change only
//! once a second, so working each out anew would be waste. Failures are never kept.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use super::Answer;
use crate::{
    core::{time::Moment, trigger::Metadata},
    workloads::kubernetes::index::TriggerRequest,
};

const LIFE: Duration = Duration::from_millis(100);
const MOST: usize = 1024;

#[derive(Default)]
pub struct Recent {
    answers: HashMap<u64, (Moment, Arc<TriggerRequest>, Answer)>,
    hasher: RandomState,
}

impl Recent {
    pub fn get(
        &self,
        [namespace, name]: [&str; 2],
        metadata: &Metadata,
        now: Moment,
    ) -> Option<(Arc<TriggerRequest>, Answer)> {
        let (at, request, answer) = self.answers.get(&self.hasher.hash_one((namespace, name, metadata)))?;
        let same =
            request.object.namespace == namespace && request.object.name == name && request.metadata == *metadata;
        (same && now.since(*at) < LIFE).then(|| (request.clone(), answer.clone()))
    }

    pub fn put(&mut self, request: Arc<TriggerRequest>, answer: Answer, now: Moment) {
        if self.answers.len() == self.answers.capacity() {
            self.answers.retain(|_, (at, ..)| now.since(*at) < LIFE);
        }
        if self.answers.len() < MOST {
            let key = self.hasher.hash_one((
                request.object.namespace.as_str(),
                request.object.name.as_str(),
                &request.metadata,
            ));
            self.answers.insert(key, (now, request, answer));
        }
    }
}

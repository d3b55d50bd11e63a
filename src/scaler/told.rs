//! What KEDA was last told about each trigger. It is kept for `explain` alone, and no decision reads it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::ScalerError;
use crate::{
    core::{
        policy::Decision,
        scaled_object::{Fingerprint, ObjectName},
        status::LastResponse,
        time::Moment,
    },
    runtime::clock,
    workloads::kubernetes::index::TriggerRequest,
};

const MOST: usize = 10_000;
const LIFE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Log {
    entries: HashMap<(ObjectName, Fingerprint), (Moment, Arc<TriggerRequest>, LastResponse)>,
    swept: Moment,
}

impl Log {
    pub fn record(&mut self, request: &Arc<TriggerRequest>, outcome: &Result<Decision, ScalerError>) {
        let (now, key) = (clock::now(), (request.object.clone(), Fingerprint::of(&request.metadata)));
        if now.since(self.swept) > LIFE / 4 {
            self.entries.retain(|_, (at, ..)| now.since(*at) <= LIFE);
            self.swept = now;
        }
        let told = LastResponse {
            seconds_ago: 0.0,
            value: outcome.as_ref().ok().and_then(|decision| Some(decision.value?.exact.to_f64())),
            error: outcome.as_ref().err().map(ToString::to_string),
        };
        let exists = !matches!(
            outcome,
            Err(ScalerError::NotFound(crate::workloads::kubernetes::index::NotFound::Object(_))
                | ScalerError::OtherWorkload(_))
        );
        if exists && (self.entries.len() < MOST || self.entries.contains_key(&key)) {
            self.entries.insert(key, (now, request.clone(), told));
        }
    }

    pub fn all(&self) -> Vec<(TriggerRequest, LastResponse)> {
        let age = |at: &Moment| clock::now().since(*at);
        let recent = self.entries.values().filter(|(at, ..)| age(at) <= LIFE);
        recent
            .map(|(at, request, told)| {
                (TriggerRequest::clone(request), LastResponse { seconds_ago: age(at).as_secs_f64(), ..told.clone() })
            })
            .collect()
    }
}

mod arithmetic;
mod forecast;
mod over_time;
mod properties;
mod world;

use std::sync::Arc;

use super::*;
use crate::model::{
    observation::{HpaSettings, NoSampleReason, ObservedPod, PodReadings},
    pod::{Phase, Pod},
    time::{Moment, Spans},
    trigger::sources,
};

fn trigger(entries: &[(&str, &str)]) -> Trigger {
    Trigger::parse(
        &entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
        &sources::built_in(),
    )
    .unwrap()
}

fn pod(ready_since: Option<Moment>) -> ObservedPod {
    let mut ready = Spans::default();
    ready.set(ready_since.is_some(), ready_since.unwrap_or_default());
    ObservedPod {
        record: Arc::new(Pod { name: "p".into(), ready, ..Pod::default() }),
        readings: PodReadings { silence_reason: NoSampleReason::NoAgent("n1".into()), ..PodReadings::default() },
    }
}

impl std::ops::DerefMut for ObservedPod {
    fn deref_mut(&mut self) -> &mut Pod {
        Arc::make_mut(&mut self.record)
    }
}

fn changed(mut pod: ObservedPod, change: impl FnOnce(&mut Pod)) -> ObservedPod {
    change(&mut pod);
    pod
}

/// By a scaler that has been running for long.
fn observed(now: Moment, replicas: Replicas, pods: Vec<ObservedPod>) -> Observation {
    Observation { pods, ..Observation::of_nothing(now, replicas) }
}

fn decide(trigger: &Trigger, observation: &Observation) -> Result<Decision, Undecided> {
    super::decide(trigger, observation, None)
}

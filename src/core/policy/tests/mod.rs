mod arithmetic;
mod forecast;
mod over_time;
mod properties;
mod world;

use super::*;
use crate::core::{
    observation::{HpaSettings, NoSampleReason, ObservedPod, Phase, PodReadings},
    time::{Moment, Spans},
};

fn trigger(entries: &[(&str, &str)]) -> Trigger {
    Trigger::parse(&entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()).unwrap()
}

fn pod(ready_since: Option<Moment>) -> ObservedPod {
    let mut ready = Spans::default();
    ready.set(ready_since.is_some(), ready_since.unwrap_or_default());
    ObservedPod {
        name: "pod p".into(),
        phase: Phase::Live,
        ready,
        start_up: None,
        uid: "u".into(),
        node: "n1".into(),
        readings: PodReadings { silence_reason: NoSampleReason::NoAgent("n1".into()), ..PodReadings::default() },
    }
}

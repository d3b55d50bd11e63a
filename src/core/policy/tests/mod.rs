mod arithmetic;
mod forecast;
mod over_time;
mod properties;
mod world;

use super::*;
use crate::core::{
    observation::{Gap, Phase, PodSeries, Setting, Track},
    time::{Moment, Spans},
};

fn trigger(entries: &[(&str, &str)]) -> Trigger {
    Trigger::parse(&entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()).unwrap()
}

fn pod(ready_since: Option<Moment>) -> PodSeries {
    let mut ready = Spans::default();
    ready.set(ready_since.is_some(), ready_since.unwrap_or_default());
    PodSeries {
        name: "pod p".into(),
        phase: Phase::Live,
        ready,
        start_up: None,
        uid: "u".into(),
        node: "n1".into(),
        track: Track { unheard: Gap::NoAgent("n1".into()), ..Track::default() },
    }
}

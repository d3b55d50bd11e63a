mod arithmetic;
mod over_time;
mod properties;
mod world;

use super::*;
use crate::core::{
    observation::{Gap, Phase, PodSeries, Setting},
    time::{Moment, Spans},
};

fn trigger(entries: &[(&str, &str)]) -> Trigger {
    Trigger::parse(&entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()).unwrap()
}

fn pod(ready_since: Option<Moment>) -> PodSeries {
    let mut ready = Spans::default();
    ready.set(ready_since.is_some(), ready_since.unwrap_or_default());
    PodSeries { name: "pod p".into(), phase: Phase::Live, ready, samples: vec![], unheard: Gap::NoAgent("n1".into()) }
}

//! A whole source, which exists only in tests. Nothing outside this file knows anything of it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::*;
use crate::{
    collect::{MetricSource, SourceReadings, Subscriber},
    model::{
        observation::{PodReadings, Samples},
        pod::Pod,
        scaled_object::ObjectName,
        time::{FRESH, Moment},
        trigger::{KeyReader, Signal, SourceKind, Trigger},
        units::Milli,
    },
};

static KIND: SourceKind = SourceKind {
    name: "scripted",
    default_window: Duration::from_secs(10),
    max_sample_age: FRESH,
    measures: Signal::is_per_pod,
    read_keys: |keys| _ = (keys.container(), keys.aggregation()),
};

#[derive(Clone, Default)]
pub struct ScriptedSource(Arc<Mutex<Collected>>);

#[derive(Default)]
struct Collected {
    subscribed: BTreeMap<Arc<str>, Arc<Pod>>,
    samples: HashMap<Arc<str>, Samples>,
}

impl ScriptedSource {
    pub fn subscribed_pods(&self) -> usize {
        self.0.lock().subscribed.len()
    }

    pub fn sample(&self, now: Moment, value: impl Fn(&Pod, Moment) -> Option<u64>) {
        let Collected { subscribed, samples } = &mut *self.0.lock();
        for (id, pod) in subscribed {
            samples.entry(id.clone()).or_default().extend(value(pod, now).map(|value| (now, Ok(Milli::whole(value)))));
        }
    }
}

impl MetricSource for ScriptedSource {
    type Query = ();

    fn kind(&self) -> &'static SourceKind {
        &KIND
    }

    /// It says that its kind can follow `container`, but this one does not.
    fn check(&self, _: &ObjectName, _: &Trigger, keys: &mut KeyReader<'_>) -> Result<(), ScalerError> {
        keys.aggregation();
        Ok(())
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, ()>], _: Moment) {
        let pods = subscribers.iter().flat_map(Subscriber::pods);
        self.0.lock().subscribed = pods.map(|pod| (pod.id.clone(), pod.clone())).collect();
    }

    fn read(&self, (): &(), pods: &[Arc<Pod>], _: Duration, _: Moment) -> SourceReadings {
        let collected = self.0.lock();
        let samples = pods.iter().map(|pod| collected.samples.get(&pod.id).cloned().unwrap_or_default());
        samples.map(|samples| PodReadings { samples, ..PodReadings::default() }).collect()
    }
}

#[test]
fn a_new_source_is_named_subscribed_and_read() {
    let (world, trigger) = (World::default(), json!({}));
    world.deploy("ml", 2, 2, &trigger);
    let scaler = world.start_scaler();
    world.run(&[&scaler], 10, |_, _| Some(90));
    assert_eq!(scaler.value(&trigger), 180.0);
    let trigger = &scaler.scaler.subscriptions()[0].trigger;
    assert_eq!((trigger.source.name, trigger.window.as_secs()), ("scripted", 10));
}

#[test]
fn a_key_that_a_source_does_not_read_is_refused() {
    let world = World::default();
    let refusal = |entries| world.start_scaler().ask(request("ml", "chat", &entries)).unwrap_err().to_string();
    assert!(refusal(json!({"port": "80"})).contains("it applies only to source: pods"));
    assert_eq!(refusal(json!({"container": "main"})), "no container");
    assert_eq!(refusal(json!({"activationQuery": "up"})), "no activationQuery");
    assert_eq!(refusal(json!({"source": "nvml"})), "no source: nvml");
}

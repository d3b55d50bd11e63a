//! What is collected, and why.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;

use super::*;
use crate::{
    collect::{
        Sources,
        agents::{AgentSource, store::SnapshotStore},
    },
    kube::cluster::index::PodUpdate,
    model::{
        gpu::{snapshot::Snapshot, subscription::GpuSubscription},
        pod::KubernetesPod,
        time::Moment,
    },
};

#[test]
fn a_called_trigger_is_collected_between_calls_and_dropped_two_minutes_after_the_last() {
    let (world, trigger) = (World::default(), json!({}));
    world.deploy("ml", 2, 2, &json!({"typo": "1"}));
    let scaler = world.start_scaler();
    scaler.ask(request("ml", "chat", &trigger)).unwrap_err();
    world.run(&[&scaler], 100, |_, _| Some(60));
    assert_eq!(scaler.value(&trigger), 120.0);
    world.run(&[&scaler], 121, |_, _| Some(60));
    assert_eq!((scaler.source.subscribed_pods(), scaler.scaler.subscriptions().len()), (0, 0));
}

#[test]
fn a_look_at_a_trigger_changes_nothing_that_agents_are_asked_for() {
    let (world, snapshots) = (World::default(), Arc::new(RwLock::new(SnapshotStore::subscribed_only())));
    world.deploy("ml", 1, 0, &json!({"source": "nvml"}));
    let details = KubernetesPod {
        node: Some("a".into()),
        labels: [("app", "chat")].into_iter().collect(),
        ..KubernetesPod::default()
    };
    world
        .index
        .write()
        .namespace("ml")
        .pods
        .apply(PodUpdate { details, ready: true, ..PodUpdate::default() }, Moment(0));
    snapshots.write().record("a", 1, Moment(0), Snapshot { devices: Ok(Vec::new()), pod: None, page: None }).unwrap();
    let sources = Sources::new(|_| unreachable!()).with(AgentSource(snapshots.clone()));
    let scaler = Scaler::new(world.index.clone(), sources, world.clock.clone());
    let asked_of_agent = || {
        scaler.reconcile();
        snapshots.read().subscription("a", Moment(0))
    };

    let looked_up = scaler.look_up(&request("ml", "chat", &json!({"source": "nvml", "window": "1m"}))).unwrap();
    assert_eq!(scaler.observe(&looked_up, Duration::from_secs(60)).unwrap().pods.len(), 1);
    assert_eq!(asked_of_agent(), GpuSubscription::DEFAULT);
    let stream = snapshots.read().of("a").unwrap().wants_more.clone().notified_owned();
    scaler.subscribe(request("ml", "chat", &json!({"source": "nvml", "window": "1m"}))).unwrap();
    assert_eq!(asked_of_agent().history, Duration::from_secs(65));
    assert!(futures::FutureExt::now_or_never(stream).is_some(), "the agent is told at once");
}

#[test]
fn another_scalers_trigger_is_not_waited_for() {
    for (address, recorded, is_collected, is_waited_for) in [
        ("other.keda:6000", json!(["s0-queue-length"]), false, false),
        ("other.keda:6000", json!([]), true, false),
        ("renamed.keda:6000", json!(["s0-gpu_utilization"]), true, true),
        ("gpu-scaler.keda:6000", json!([]), true, true),
    ] {
        let (world, trigger) = (World::default(), json!({"scalerAddress": address, "threshold": "5"}));
        world.deploy("ml", 1, 1, &trigger);
        world.declare("ml", "chat", &trigger, json!({"externalMetricNames": recorded}));
        let scaler = world.start_scaler();
        world.run(&[&scaler], 1, |_, _| None);
        let waited_for = scaler.scaler.subscriptions().iter().any(|own| own.is_declared_for_this_scaler());
        assert_eq!(
            (scaler.source.subscribed_pods() > 0, waited_for),
            (is_collected, is_waited_for),
            "{address} {recorded}"
        );
    }
}

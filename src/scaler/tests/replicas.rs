//! Replicas that are made of several pods.

use super::*;
use crate::model::pod::Pod;

fn two_pods_each() -> Value {
    json!({"podSelector": "app=chat", "targetValue": "140"})
}

#[test]
fn a_missing_pod_does_not_make_replicas_look_smaller() {
    let (world, trigger) = (World::default(), two_pods_each());
    world.deploy("ml", 4, 4, &trigger);
    ["p4", "p5", "p6"].into_iter().for_each(|name| world.pod("ml", name, false, &[]));
    let scaler = world.start_scaler();
    world.run(&[&scaler], 20, |_, _| Some(100));
    assert_eq!(scaler.value(&trigger), 560.0);
}

#[test]
fn the_arithmetic_is_for_each_replica() {
    let (world, trigger) = (World::default(), two_pods_each());
    world.deploy("ml", 4, 8, &trigger);
    let scaler = world.start_scaler();
    world.run(&[&scaler], 20, |_, _| Some(100));
    assert!(scaler.explanation().starts_with("a load of 800 fills 5.7 replicas of 140"), "{}", scaler.explanation());
}

#[test]
fn the_size_is_remembered_when_half_the_pods_go_and_relearned_when_they_stay_away() {
    let (world, trigger) = (World::default(), two_pods_each());
    world.deploy("ml", 4, 8, &trigger);
    let scaler = world.start_scaler();
    world.run(&[&scaler], 20, |_, _| Some(100));
    ["p4", "p5", "p6", "p7"].into_iter().for_each(|name| world.remove_pod("ml", name));
    world.run(&[&scaler], 60, |_, _| Some(100));
    assert_eq!(scaler.value(&trigger), 560.0);
    world.run(&[&scaler], 300, |_, _| Some(100));
    let refusal = scaler.ask(request("ml", "chat", &trigger)).unwrap_err().to_string();
    assert!(refusal.contains("stops at 100 for one replica"), "{refusal}");
}

#[test]
fn a_surge_pod_does_not_make_replicas_look_larger() {
    let (world, trigger) = (World::default(), two_pods_each());
    world.deploy("ml", 4, 8, &trigger);
    let scaler = world.start_scaler();
    world.run(&[&scaler], 20, |_, _| Some(50));
    world.pod("ml", "surge", false, &[]);
    assert_eq!(scaler.value(&trigger), 400.0);
}

#[test]
fn a_leader_worker_sets_labels_group_its_pods() {
    let (world, trigger) = (World::default(), two_pods_each());
    world.deploy("ml", 4, 0, &trigger);
    // Two groups have lost their worker, so the count of pods alone could not tell which are whole.
    for name in ["0-leader", "0-worker", "1-leader", "1-worker", "2-leader", "3-leader"] {
        let labels =
            [("leaderworkerset.sigs.k8s.io/name", "chat"), ("leaderworkerset.sigs.k8s.io/group-index", &name[..1])];
        world.pod("ml", name, true, &labels);
    }
    let scaler = world.start_scaler();
    let by_role = |pod: &Pod| if pod.name.ends_with("leader") { 50 } else { 100 };
    world.run(&[&scaler], 20, |pod, _| Some(by_role(pod)));
    assert!(
        scaler.explanation().contains("a Ready replica carries 150, and the target is 140"),
        "{}",
        scaler.explanation()
    );
    assert_eq!(scaler.value(&trigger), 560.0);

    // One silent pod keeps its whole replica.
    world.run(&[&scaler], 20, |pod, _| (&*pod.name != "0-worker").then_some(10));
    assert_eq!(scaler.value(&trigger), 50.0 + 140.0);
}

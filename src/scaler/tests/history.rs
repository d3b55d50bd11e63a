//! A scaler replica that has just started.

use super::*;

fn requests() -> Value {
    json!({"metric": "requests", "targetValue": "24", "window": "5m", "scaleToZero": "always"})
}

#[test]
fn a_new_replica_lowers_nothing_until_it_has_seen_a_whole_window() {
    let (world, trigger) = (World::default(), requests());
    world.deploy("ml", 4, 4, &trigger);
    let old = world.start_scaler();
    world.run(&[&old], 400, |_, _| Some(24));
    let new = world.start_scaler();
    world.run(&[&old, &new], 3, |_, _| Some(2));
    assert_eq!((old.value(&trigger).round(), new.value(&trigger)), (95.0, 96.0));
    assert!(new.explanation().contains("replicas can be removed in 297s"), "{}", new.explanation());

    world.run(&[&old, &new], 297, |_, _| Some(2));
    assert_eq!((old.value(&trigger), new.value(&trigger)), (8.0, 8.0));
}

#[test]
fn a_new_replica_adds_replicas_at_once_and_puts_nothing_to_sleep() {
    for (value, expected) in [(48, 192.0), (0, 96.0)] {
        let (world, trigger) = (World::default(), requests());
        world.deploy("ml", 4, 4, &trigger);
        let scaler = world.start_scaler();
        world.run(&[&scaler], 2, |_, _| Some(value));
        assert_eq!(scaler.value(&trigger), expected);
        assert!(scaler.ask(request("ml", "chat", &trigger)).unwrap().activity.is_active());
    }
}

#[test]
fn a_source_with_a_short_history_lowers_nothing_in_an_old_scaler_but_a_new_pod_is_no_obstacle() {
    let (world, trigger) = (World::default(), requests());
    world.deploy("ml", 4, 4, &trigger);
    let scaler = world.start_scaler();
    world.run(&[&scaler], 400, |_, _| None);
    world.run(&[&scaler], 100, |_, _| Some(2));
    assert_eq!(scaler.value(&trigger), 96.0);

    world.run(&[&scaler], 200, |_, _| Some(2));
    world.remove_pod("ml", "p0");
    world.pod("ml", "new", true, &[]);
    world.run(&[&scaler], 10, |_, _| Some(2));
    assert_eq!(scaler.value(&trigger).round(), 8.0);
}

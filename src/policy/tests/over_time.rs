//! Timelines in which other autoscalers go wrong.

use super::{world::*, *};
use crate::model::hpa::MetricType;

const STUCK: Rollout = Rollout { surge: (1, 0), unavailable_percent: 0, start_up: FOREVER };

#[test]
fn a_stuck_update_does_not_climb_to_the_maximum() {
    let mut world = World::new(20, 1500, &[]);
    world.roll(STUCK);
    world.run(1800);
    assert_eq!((world.spec, world.most), (22, 22));
}

#[test]
fn a_rolling_update_overshoots_by_a_ninth_at_most() {
    for replicas in [3, 10, 20, 100] {
        for (surge, unavailable_percent) in [(1, 0), (0, 10), (0, 25)].into_iter().flat_map(|s| [(s, 0), (s, 25)]) {
            let mut world = World::new(replicas, u64::from(replicas) * 66, &[]);
            world.roll(Rollout { surge, unavailable_percent, start_up: 300 });
            let most = world.run(3300).most;
            assert!(most <= replicas + replicas.div_ceil(9), "{replicas} {surge:?} {unavailable_percent}: {most}");
        }
    }
}

#[test]
fn with_no_pod_ready_the_replicas_hold_and_the_fallback_stays_off() {
    let mut world = World::new(20, 1320, &[]).without_stabilization();
    world.fallback = Some(3);
    world.break_pods(20);
    world.roll(STUCK);
    world.run(900);
    assert_eq!((world.fewest, world.most), (20, 20));
}

#[test]
fn a_long_window_does_not_count_work_twice_on_the_way_up() {
    let mut world = World::new(10, 660, &[("window", "5m")]);
    (world.load, world.start_up) = (950, 60);
    world.run(1800);
    assert_eq!((world.spec, world.most), (14, 14));
}

#[test]
fn the_work_of_draining_pods_is_not_lost_on_the_way_down() {
    for sidecars in [false, true] {
        let mut world = World::new(20, 1320, &[]).without_stabilization();
        (world.load, world.drain, world.sidecars) = (680, 120, sidecars);
        world.run(900);
        assert_eq!((world.spec, world.fewest), (10, 10));
    }
}

#[test]
fn metric_type_value_holds_through_a_rolling_update() {
    for (surge, unavailable_percent) in [((1, 0), 0), ((0, 25), 0), ((0, 25), 25)] {
        let mut world = World::new(20, 1320, &[]).without_stabilization();
        (world.hpa_settings.metric_type, world.drain) = (MetricType::Value, 60);
        world.roll(Rollout { surge, unavailable_percent, start_up: 300 });
        world.run(6600);
        assert_eq!((world.fewest, world.most), (20, 20), "{surge:?} {unavailable_percent}");
    }
}

#[test]
fn a_formula_with_its_own_target_is_not_overshot() {
    let mut world = World::new(6, 290, &[]);
    (world.hpa_settings.scaling_modifiers, world.hpa_target, world.load) = (true, Milli::whole(50), 500);
    world.run(1800);
    assert_eq!((world.spec, world.most), (10, 10));
}

#[test]
fn sidecars_do_not_take_a_loading_pod_for_load() {
    let mut world = World::new(4, 260, &[]);
    (world.sidecars, world.load) = (true, 400);
    world.run(1800);
    assert_eq!((world.spec, world.most), (6, 6));
}

#[test]
fn sidecars_hold_when_most_pods_fail_their_probes() {
    let mut world = World::new(5, 330, &[]).without_stabilization();
    world.sidecars = true;
    world.break_pods(4);
    world.run(900);
    assert_eq!((world.fewest, world.most), (5, 5));
}

#[test]
fn a_full_workload_grows_whatever_its_target_and_tolerance() {
    for (target, up) in [(95, 100), (99, 100), (91, 100), (70, 500)] {
        for (replicas, metric_type) in
            [(1, MetricType::AverageValue), (30, MetricType::AverageValue), (4, MetricType::Value)]
        {
            let load = u64::from(replicas) * 150;
            let mut world = World::new(replicas, load, &[("targetValue", &target.to_string())]);
            (world.hpa_settings.metric_type, world.hpa_settings.tolerance.up) = (metric_type, Milli::new(up));
            world.start_up = 30;
            let (settled, needed) = (world.run(900).spec, load.div_ceil(target) as u32);
            let is_enough = u64::from(settled) * 100 >= load;
            assert!(is_enough && settled <= needed + needed / 9, "{target}, {up}, {replicas}: {settled}");
        }
    }
}

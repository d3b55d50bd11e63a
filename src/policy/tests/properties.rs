//! The promises, over seeded random worlds.

use proptest::{prelude::*, test_runner::RngSeed};

use super::{world::*, *};
use crate::model::hpa::{MetricType, Tolerance};

#[derive(Clone, Debug)]
struct Plan {
    replicas: u32,
    target: u64,
    window: u32,
    /// AverageValue, Value, or sidecars.
    kind: u8,
    start_up: i64,
    drain: i64,
    policy: &'static str,
}

prop_compose! {
    fn plans()(replicas in 1..40u32, target in 20..85u64, window in 1..90u32, kind in 0..3u8,
               start_up in 1..400i64, drain in 0..90i64,
               policy in prop::sample::select(&["plain", "plain", "plain", "forecast"][..])) -> Plan {
        // A forecast goes through twenty times the samples, so it gets fewer pods.
        let replicas = if policy == "forecast" { replicas.div_ceil(4) } else { replicas };
        Plan { replicas, target, window, kind, start_up, drain, policy }
    }
}

impl Plan {
    /// Each pod carries the target or just under it, so that the replica count is exactly right.
    fn world(&self) -> World {
        let entries =
            [("targetValue", &*self.target.to_string()), ("window", &self.window.to_string()), ("policy", self.policy)];
        let mut world = World::new(self.replicas, self.load(), &entries).without_stabilization();
        world.hpa_settings.metric_type = if self.kind == 1 { MetricType::Value } else { MetricType::AverageValue };
        (world.sidecars, world.start_up, world.drain) = (self.kind == 2, self.start_up, self.drain);
        world
    }

    fn load(&self) -> u64 {
        self.target * u64::from(self.replicas) - 1
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn missing_data_never_changes_the_replica_count(
        plan in plans(),
        outages in prop::collection::vec((prop_oneof![Just(0), Just(u64::MAX), any::<u64>()], 1..120i64), 1..8),
    ) {
        let mut world = plan.world();
        for (blind, seconds) in outages {
            world.blind = blind;
            world.run(seconds);
        }
        prop_assert_eq!((world.fewest, world.most), (plan.replicas, plan.replicas));
    }

    #[test]
    fn overload_never_shrinks(plan in plans(), broken in 0..40usize, blind: u64, surge in 0..30u32) {
        let mut world = plan.world();
        (world.load, world.blind) = (FOREVER as u64, blind);
        world.break_pods(broken);
        world.roll(Rollout { surge: (1, surge), unavailable_percent: 0, start_up: FOREVER });
        // The window first has to fill with the overload.
        world.hpa = crate::model::hpa::Controller::new(plan.replicas..=1000, std::time::Duration::ZERO);
        world.run(plan.window.into());
        world.hpa = crate::model::hpa::Controller::new(1..=1000, std::time::Duration::ZERO);
        for _ in 0..20 {
            let before = world.spec;
            prop_assert!(world.run(15).spec >= before);
        }
    }

    #[test]
    fn slow_starts_do_not_run_away(plan in plans(), growth in 100..300u64) {
        let mut world = plan.world();
        world.load = plan.load() * growth / 100;
        let needed = world.load.div_ceil(plan.target) as u32;
        // Utilization climbs as pods join, which a forecast takes for a trend.
        let allowed = if plan.policy == "forecast" { (needed * 115).div_ceil(100) } else { needed };
        prop_assert!(world.run(1200).most <= allowed, "{} of {needed}", world.most);
        prop_assert!(world.fewest >= plan.replicas);
    }

    #[test]
    fn a_rolling_update_does_not_run_away(
        plan in plans(), surge in 0..50u32, unavailable_percent in 0..30u32, stuck: bool,
    ) {
        let mut world = plan.world();
        let start_up = if stuck { FOREVER } else { plan.start_up };
        world.roll(Rollout { surge: (1, surge), unavailable_percent, start_up });
        prop_assert!(world.run(1200).most <= plan.replicas + plan.replicas.div_ceil(9), "{}", world.most);
        prop_assert!(world.fewest >= plan.replicas, "{}", world.fewest);
    }

    #[test]
    fn old_keda_chooses_the_same_replicas(
        target in 10_000..100_000u64, percents in prop::collection::vec(0..=100_000u64, 1..30), surge in 0..4u32,
    ) {
        let trigger = trigger(&[("targetValue", &Milli::new(target).to_string())]);
        let pods: Vec<_> = percents.iter().map(|percent| {
            ObservedPod { readings: PodReadings { samples: vec![(Moment(0), Ok(Milli::new(*percent)))], ..PodReadings::default() }, ..pod(Some(Moment(0))) }
        }).collect();
        let (spec, status) = (pods.len() as u32, pods.len() as u32 + surge);
        let replicas = Replicas::Scale { spec, status };
        let observation = observed(Moment(0), replicas, pods);
        let formula = HpaFormula { spec_replicas: spec, status_replicas: status, ..HpaFormula::default() };
        if let Some(value) = decide(&trigger, &observation).unwrap().value {
            let old = formula.propose(Milli::whole(value.whole), Milli::whole(trigger.whole_target()));
            prop_assert_eq!(old == formula.propose(value.exact, trigger.target), value.whole_agrees);
            prop_assert!(value.whole_agrees || target % 1000 != 0);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_forecast_settles_on_the_count_that_the_load_needs(plan in plans(), percent in 20..200u64) {
        let plan = Plan { policy: "forecast", replicas: plan.replicas.min(6), start_up: plan.start_up / 4, ..plan };
        let mut world = plan.world();
        world.load = plan.load() * percent / 100;
        let settled = world.run(plan.start_up * 6 + 600).spec;
        let tolerated = Tolerance::default().around(Milli::whole(plan.target) * settled);
        prop_assert!(settled == world.load.div_ceil(plan.target) as u32 || tolerated.contains(&Milli::whole(world.load)));
        (world.fewest, world.most) = (settled, settled);
        prop_assert_eq!((world.run(300).fewest, world.most), (settled, settled));
    }
}

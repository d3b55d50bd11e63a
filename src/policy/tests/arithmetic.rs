//! One decision at a time.

use super::*;
use crate::model::{
    hpa::{MetricType, Tolerance},
    metric::GpuMetric,
    observation::Staleness,
};

const NOW: Moment = Moment(100_000);

fn steady(mut pod: ObservedPod, percent: f64) -> ObservedPod {
    pod.readings.samples =
        (0..=100).map(|second| (Moment(second * 1000), Ok(Milli::from_f64(percent).unwrap()))).collect();
    pod
}

fn ready(percent: f64) -> ObservedPod {
    steady(silent(), percent)
}

fn loading(percent: f64) -> ObservedPod {
    steady(pod(None), percent)
}

fn silent() -> ObservedPod {
    pod(Some(Moment(0)))
}

fn observation(groups: &[(usize, ObservedPod)]) -> Observation {
    let pods: Vec<_> = groups.iter().flat_map(|(count, pod)| vec![pod.clone(); *count]).collect();
    let count = pods.iter().filter(|pod| pod.phase == Phase::Live).count() as u32;
    observed(NOW, Replicas::Scale { spec: count, status: count }, pods)
}

fn scaled(spec: u32, status: u32, groups: &[(usize, ObservedPod)]) -> Observation {
    Observation { replicas: Replicas::Scale { spec, status }, ..observation(groups) }
}

fn siblings(groups: &[(usize, ObservedPod)]) -> Observation {
    Observation { replicas: Replicas::Siblings, ..observation(groups) }
}

/// The value sent, and what the HPA proposes for it.
fn outcome(entries: &[(&str, &str)], observation: &Observation) -> Option<(f64, u32)> {
    let trigger = trigger(entries);
    let value = decide(&trigger, observation).unwrap().value?.exact;
    let count = observation.pods.len() as u32;
    let (spec, status) =
        if let Replicas::Scale { spec, status } = observation.replicas { (spec, status) } else { (count, count) };
    let formula = HpaFormula {
        metric_type: observation.hpa_settings.metric_type,
        tolerance: observation.hpa_settings.tolerance,
        spec_replicas: spec,
        status_replicas: status,
        ready_pods: observation.pods.iter().filter(|pod| pod.ready.holds()).count() as u32,
    };
    Some((value.to_f64(), formula.propose(value, trigger.target)))
}

#[test]
fn the_value_is_the_sum_and_not_the_mean() {
    assert_eq!(outcome(&[("targetValue", "75")], &observation(&[(8, ready(100.0))])), Some((800.0, 11)));
}

#[test]
fn both_metric_types_give_the_same_replicas() {
    let mut observation = observation(&[(3, ready(90.0))]);
    assert_eq!(outcome(&[], &observation), Some((270.0, 4)));
    observation.hpa_settings.metric_type = MetricType::Value;
    assert_eq!(outcome(&[], &observation), Some((90.0, 4)));
}

#[test]
fn a_loading_pod_is_coming_supply_and_not_load() {
    let observation = observation(&[(2, ready(100.0)), (1, loading(100.0)), (1, loading(0.0))]);
    assert_eq!(outcome(&[("targetValue", "50")], &observation), Some((200.0, 4)));
}

#[test]
fn overload_never_shrinks() {
    let groups = [(1, ready(100.0)), (4, loading(0.0))];
    assert_eq!(outcome(&[], &observation(&groups)), Some((350.0, 5)));
    assert_eq!(outcome(&[], &siblings(&groups)), None);
}

#[test]
fn a_silent_pod_keeps_its_replica() {
    let groups = [(3, ready(10.0)), (1, silent())];
    assert_eq!(outcome(&[], &observation(&groups)), Some((100.0, 2)));
    assert_eq!(outcome(&[], &siblings(&groups)), Some((100.0, 2)));
}

#[test]
fn no_data_is_an_error_that_says_why() {
    let error = decide(&trigger(&[]), &observation(&[(6, silent())])).unwrap_err().to_string();
    assert!(error.contains("0 of 6") && error.contains("no agent has reported from node n1"), "{error}");
}

#[test]
fn a_woken_workload_is_active_for_its_whole_start() {
    for second in 0..=300 {
        let mut observation = scaled(1, u32::from(second > 0), &[(usize::from(second > 0), loading(0.0))]);
        (observation.now, observation.hpa_settings.wakeable) = (Moment(second * 1000), true);
        assert_eq!(decide(&trigger(&[]), &observation).unwrap().activity, Activity::Starting);
        assert_eq!(outcome(&[], &observation), Some((70.0, 1)));
    }
}

#[test]
fn an_idle_workload_sleeps_only_if_it_can_be_woken() {
    let idle = [(1, ready(0.0))];
    for mut observation in [observation(&idle), siblings(&idle)] {
        let decision = decide(&trigger(&[]), &observation).unwrap();
        assert!(decision.activity.is_active() && decision.to_string().contains("nothing could wake it"));
        assert!(!decide(&trigger(&[("scaleToZero", "always")]), &observation).unwrap().activity.is_active());
        observation.hpa_settings.wakeable = true;
        assert_eq!(decide(&trigger(&[]), &observation).unwrap().activity, Activity::Idle);
    }
}

#[test]
fn a_workload_with_a_silent_pod_is_never_called_idle() {
    let decision =
        decide(&trigger(&[("scaleToZero", "always")]), &observation(&[(1, ready(0.0)), (1, silent())])).unwrap();
    assert_eq!(decision.activity, Activity::PartlyUnknown);
}

#[test]
fn at_zero_the_value_is_zero_whatever_still_drains() {
    let draining = changed(ready(90.0), |pod| pod.phase = Phase::Terminating);
    let decision = decide(&trigger(&[]), &observation(&[(1, draining)])).unwrap();
    assert_eq!((decision.value.unwrap().exact, decision.activity), (Milli::ZERO, Activity::AtZero));
}

#[test]
fn a_surge_pod_does_not_turn_a_hold_into_growth() {
    assert_eq!(outcome(&[], &scaled(10, 11, &[(11, loading(0.0))])), Some((692.0, 10)));
    assert_eq!(outcome(&[], &scaled(20, 21, &[(21, loading(0.0))])), None);
    let mut strict = scaled(20, 21, &[(21, loading(0.0))]);
    strict.hpa_settings.tolerance = Tolerance { down: Milli::new(10), up: Milli::new(10) };
    assert_eq!(outcome(&[], &strict), Some((1400.0, 20)));
}

#[test]
fn a_lagging_status_does_not_turn_a_hold_into_shrinking() {
    assert_eq!(outcome(&[], &scaled(21, 20, &[(20, ready(72.0))])), None);
    assert_eq!(outcome(&[], &scaled(12, 11, &[(11, ready(72.0))])), None);
    assert_eq!(outcome(&[], &scaled(10, 9, &[(9, ready(72.0))])), Some((700.0, 10)));
}

#[test]
fn silent_siblings_never_add_replicas() {
    assert_eq!(outcome(&[], &siblings(&[(2, ready(30.0)), (4, silent())])), None);
}

#[test]
fn a_gap_is_skipped_and_not_read_as_zero() {
    let mut patchy = ready(60.0);
    patchy.readings.samples[88..98].iter_mut().for_each(|(_, value)| *value = Err(NoSampleReason::Pending));
    assert_eq!(outcome(&[], &observation(&[(1, patchy.clone())])), Some((60.0, 1)));
    assert_eq!(outcome(&[], &observation(&[(1, patchy), (1, ready(60.0))])), Some((120.0, 2)));
}

#[test]
fn what_a_pod_read_before_it_was_ready_does_not_count() {
    let mut fresh = steady(pod(Some(Moment(97_500))), 100.0);
    fresh.readings.samples[98..].iter_mut().for_each(|(_, value)| *value = Ok(Milli::whole(20)));
    assert_eq!(outcome(&[], &observation(&[(1, fresh)])), Some((20.0, 1)));
}

#[test]
fn one_unsupported_pod_is_an_error_with_the_way_out() {
    let mut slice = silent();
    slice.readings.samples = vec![(
        NOW,
        Err(NoSampleReason::Unsupported { device: "MIG-a".into(), metric: GpuMetric::Utilization, mig: true }),
    )];
    let error = decide(&trigger(&[]), &observation(&[(1, ready(50.0)), (1, slice)])).unwrap_err();
    assert!(matches!(error, Undecided::Unsupported(_)) && error.to_string().contains("source: prometheus"));
}

#[test]
fn a_formula_gets_the_plain_load_or_an_error() {
    let with_formula = |groups: &[(usize, ObservedPod)]| {
        let mut observation = observation(groups);
        observation.hpa_settings.scaling_modifiers = true;
        decide(&trigger(&[]), &observation).map(|decision| decision.value.unwrap().exact)
    };
    assert_eq!(with_formula(&[(1, ready(100.0)), (4, loading(0.0))]), Ok(Milli::whole(100)));
    assert!(matches!(with_formula(&[(1, ready(9.0)), (1, silent())]), Err(Undecided::ModifiersWithSilentPod(_))));
    assert_eq!(with_formula(&[(2, loading(0.0))]), Err(Undecided::ModifiersWithoutPods));
}

#[test]
fn a_long_wait_counts_for_twice_the_target_at_most() {
    let entries = [("metric", "queue_wait_ms"), ("targetValue", "100")];
    assert_eq!(outcome(&entries, &observation(&[(2, ready(9000.0))])), Some((400.0, 4)));
}

#[test]
fn the_target_is_for_all_the_pods_of_a_replica() {
    let observation = Observation { pods_per_replica: 2, ..scaled(3, 3, &[(2, ready(100.0)), (4, loading(0.0))]) };
    assert_eq!(outcome(&[("targetValue", "140")], &observation), Some((420.0, 3)));
}

#[test]
fn whole_numbers_follow_the_rounded_target_or_say_that_they_cannot() {
    let value =
        |target, observation| decide(&trigger(&[("targetValue", target)]), &observation).unwrap().value.unwrap();
    assert_eq!(value("70.5", observation(&[(4, loading(0.0))])).whole, 4 * 71);
    assert_eq!(value("0.5", observation(&[(1, ready(2.3))])).whole, 5);
    let mut coarse = observation(&[(10, ready(0.5))]);
    coarse.hpa_settings.metric_type = MetricType::Value;
    assert!(!value("1", coarse).whole_agrees);
}

#[test]
fn a_count_that_is_right_does_not_swing_under_a_stuck_surge_pod() {
    assert_eq!(outcome(&[], &scaled(22, 23, &[(22, ready(68.0)), (1, loading(0.0))])), None);
}

#[test]
fn an_activation_query_wakes_and_keeps_awake_and_its_failure_is_never_false() {
    use Activity::*;
    let trigger = trigger(&[("activationQuery", "queue")]);
    let demands = [Ok(Milli::ZERO), Ok(Milli::new(1)), Err("down".into())];
    let activities = |observation: Observation| {
        demands.clone().map(|demand| {
            Some(decide(&trigger, &Observation { query_value: Some(demand), ..observation.clone() }).ok()?.activity)
        })
    };
    assert_eq!(activities(observation(&[])), [Some(AtZero), Some(Demanded), None]);
    assert_eq!(activities(observation(&[(1, loading(0.0))])), [Some(Starting), Some(Demanded), Some(Starting)]);
    assert_eq!(activities(observation(&[(1, ready(0.0))])), [Some(Idle), Some(Demanded), Some(DemandUnknown)]);
}

#[test]
fn with_slow_scrapes_load_is_neither_lost_nor_doubled_when_pods_come_and_go() {
    const CHANGE: i64 = 80;
    for (before, after) in [(20, 10), (5, 1), (2, 4)] {
        // Each pod is scraped every 30 s, at a time of its own, and they share a load of 680.
        let pods = (0..before.max(after)).map(|number: i64| {
            let mut pod = pod((number < before).then_some(Moment(-100_000)));
            pod.ready.set(number < after, Moment(CHANGE * 1000));
            let share = |second| Milli::whole(680) / if second < CHANGE { before } else { after } as u32;
            pod.readings.samples =
                (-30 + number * 11 % 30..=100).step_by(30).map(|at| (Moment(at * 1000), Ok(share(at)))).collect();
            pod.readings.fresh = std::time::Duration::from_secs(65);
            pod
        });
        let load =
            window::summarize(&pods.collect::<Vec<_>>(), NOW, std::time::Duration::from_secs(60), None).load.unwrap();
        assert!((679.0..=680.0).contains(&load.to_f64()), "{before} to {after}: {load}");
    }
}

#[test]
fn a_pod_that_is_settling_holds_its_replica_and_is_no_error() {
    let settling = ObservedPod { readings: PodReadings::failing(NoSampleReason::Settling, NOW), ..silent() };
    assert_eq!(outcome(&[], &observation(&[(1, settling.clone())])), Some((70.0, 1)));
    assert_eq!(outcome(&[], &observation(&[(1, settling), (2, ready(10.0))])), Some((90.0, 2)));
}

#[test]
fn a_stale_workload_only_grows_and_only_from_a_count_that_was_just_read() {
    let decide_stale = |percent, are_replicas_current| {
        let staleness = Some(Staleness { reason: "the API server is slow".into(), are_replicas_current });
        let observation = Observation { staleness, ..observation(&[(4, ready(percent))]) };
        let decision = decide(&trigger(&[("scaleToZero", "always")]), &observation).unwrap();
        assert!(decision.activity.is_active());
        decision.value.map(|value| value.exact.to_f64())
    };
    assert_eq!(decide_stale(100.0, true), Some(400.0));
    assert_eq!([decide_stale(100.0, false), decide_stale(70.0, true), decide_stale(0.0, true)], [None; 3]);
}

#[test]
fn pods_that_go_unread_while_the_api_server_is_out_hold_their_replicas() {
    for keys in [&[][..], &[("ttft", "2s"), ("credentials", "token")]] {
        let unread = observation(&[(4, silent())]);
        assert!(matches!(decide(&trigger(keys), &unread), Err(Undecided::AllSilent { .. })));
        let staleness = Some(Staleness { reason: "the API server is down".into(), are_replicas_current: true });
        let decision = decide(&trigger(keys), &Observation { staleness, ..unread }).unwrap();
        assert!(decision.value.is_none() && decision.is_held && decision.activity.is_active());
    }
}

#[test]
fn a_goal_never_feeds_the_replica_count_into_a_formula() {
    let mut unlearned = observation(&[(4, ready(10.0))]);
    unlearned.hpa_settings.scaling_modifiers = true;
    assert!(matches!(decide(&trigger(&[("ttft", "2s")]), &unlearned), Err(Undecided::ModifiersWithoutModel)));
}

//! `policy: forecast`, one decision at a time.

use std::time::Duration;

use super::*;
use crate::model::observation::Queue;

const NOW: Moment = Moment(400_000);

/// Four servers whose requests run for 8 s. Both functions are given the seconds until now.
fn servers(running: impl Fn(f64) -> f64, waiting: impl Fn(f64) -> f64) -> Observation {
    let series = |value: &dyn Fn(f64) -> f64| {
        let sample = |second: i64| (Moment(second * 1000), Ok(Milli::from_f64(value((400 - second) as f64)).unwrap()));
        (0..=400).map(sample).collect()
    };
    let excess = series(&|ago| (running(ago) + waiting(ago) - 12.0).clamp(0.0, waiting(ago)));
    let queue = Some(Box::new(Queue { excess, finishing: series(&|ago| running(ago) / 8.0) }));
    let readings = PodReadings { samples: series(&|ago| running(ago) + waiting(ago)), queue, ..PodReadings::default() };
    let server =
        changed(ObservedPod { readings, ..pod(Some(Moment(0))) }, |pod| pod.start_up = Some(Duration::from_secs(120)));
    observed(NOW, Replicas::Scale { spec: 4, status: 4 }, vec![server; 4])
}

/// Half as much again has arrived as they can finish, so 100 wait at each server by now.
fn flooded() -> Observation {
    servers(|_| 16.0, |ago| (100.0 - ago).max(0.0))
}

fn keep_samples(observation: &mut Observation, keeps: impl Fn(i64) -> bool) {
    for PodReadings { samples, queue, .. } in observation.pods.iter_mut().map(|pod| &mut pod.readings) {
        let Queue { excess, finishing } = queue.as_deref_mut().unwrap();
        [samples, excess, finishing].into_iter().for_each(|all| all.retain(|(at, _)| keeps((NOW.0 - at.0) / 1000)));
    }
}

fn requests(policy: &str) -> Trigger {
    trigger(&[("metric", "requests"), ("targetValue", "12"), ("policy", policy)])
}

/// Without a forecast, and with one.
fn proposals(observation: &Observation) -> [u32; 2] {
    ["plain", "forecast"].map(|policy| decide(&requests(policy), observation).unwrap().proposal.unwrap())
}

fn working(observation: &Observation) -> String {
    decide(&requests("forecast"), observation).unwrap().arithmetic(&requests("forecast")).join("\n")
}

#[test]
fn a_steady_load_is_its_own_forecast() {
    let observation = servers(|_| 8.0, |_| 0.0);
    assert_eq!(proposals(&observation), [3, 3]);
    assert!(working(&observation).starts_with("the demand is 32 over the last 5m: 32\n"));
}

#[test]
fn a_backlog_is_work_to_clear_and_not_demand() {
    let observation = flooded();
    assert_eq!(proposals(&observation), [37, 10]);
    assert!(working(&observation).contains("to clear 400 waiting"), "{}", working(&observation));
}

#[test]
fn a_queue_is_demand_up_to_the_target_and_adds_replicas_while_more_stands() {
    assert_eq!(proposals(&servers(|_| 6.0, |_| 5.0)), [4, 4]);
    assert_eq!(proposals(&servers(|_| 6.0, |_| 8.0)), [5, 5]);
    assert_eq!(proposals(&servers(|_| 6.0, |_| 200.0)), [69, 6]);
}

#[test]
fn a_draining_queue_keeps_its_replicas() {
    assert_eq!(proposals(&servers(|_| 16.0, |ago| 50.0 + 2.0 * ago))[1], 4);
}

#[test]
fn a_rise_is_led_further_when_pods_start_slowly() {
    let mut observation = servers(|ago| 12.0 - ago / 50.0, |_| 0.0);
    let led = [30, 300, 3600].map(|seconds| {
        observation.pods.iter_mut().for_each(|pod| pod.start_up = Some(Duration::from_secs(seconds)));
        decide(&requests("forecast"), &observation).unwrap().total.to_f64()
    });
    assert!(48.0 <= led[0] && led[0] + 3.0 < led[1] && led[2] < 48.0 * 1.15, "{led:?}");
    assert!(working(&observation).contains("for its rise while a pod starts in 1h"), "{}", working(&observation));
}

#[test]
fn noise_keeps_replicas_but_adds_none() {
    let mut observation = servers(|ago| if ago % 30.0 < 15.0 { 4.0 } else { 12.0 }, |_| 0.0);
    assert_eq!(proposals(&observation), [2, 4]);
    assert!(
        working(&observation).contains("+ 16 for noise, up to the present replicas: 48"),
        "{}",
        working(&observation)
    );

    observation = servers(|ago| if ago % 30.0 < 15.0 { 4.0 } else { 7.0 }, |_| 0.0);
    observation.replicas = Replicas::Siblings;
    assert_eq!(decide(&requests("forecast"), &observation).unwrap().value.unwrap().exact, Milli::whole(22 + 12));
}

#[test]
fn a_backlog_is_bounded_with_no_counter_after_a_gap_and_with_hardly_any_history() {
    let mut uncounted = flooded();
    uncounted.pods.iter_mut().for_each(|pod| pod.readings.queue.as_mut().unwrap().finishing.clear());
    let (mut broken, mut fresh, mut seldom) = (flooded(), flooded(), flooded());
    keep_samples(&mut broken, |ago| !(20..45).contains(&ago));
    keep_samples(&mut fresh, |ago| ago < 5);
    keep_samples(&mut seldom, |ago| ago % 60 == 0);
    seldom.pods.iter_mut().for_each(|pod| pod.readings.fresh = Duration::from_secs(125));
    for observation in [uncounted, broken, fresh, seldom] {
        let [plain, forecast] = proposals(&observation);
        assert!(plain >= 20 && (9..=13).contains(&forecast), "{}", working(&observation));
    }
}

#[test]
fn a_formula_and_a_lone_machine_get_the_plain_load() {
    let formula =
        Observation { hpa_settings: HpaSettings { scaling_modifiers: true, ..HpaSettings::default() }, ..flooded() };
    for observation in [formula, Observation { replicas: Replicas::Alone, ..flooded() }] {
        let [forecast, plain] =
            ["forecast", "plain"].map(|policy| decide(&requests(policy), &observation).unwrap().value);
        assert!(forecast == plain && working(&observation).contains("no forecast: "));
    }
}

#[test]
fn activity_goes_by_the_window() {
    let mut observation = servers(|ago| if ago < 20.0 { 0.0 } else { 8.0 + ago % 30.0 }, |_| 0.0);
    observation.hpa_settings.wakeable = true;
    assert_eq!(decide(&requests("forecast"), &observation).unwrap().activity, Activity::Idle);
}

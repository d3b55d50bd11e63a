//! `policy: forecast`, one decision at a time.

use std::time::Duration;

use super::*;
use crate::core::observation::{Queue, Samples};

const NOW: Moment = Moment(400_000);

/// `value` is given the seconds until now.
fn samples(value: impl Fn(f64) -> f64) -> Samples {
    let sample = |second: i64| (Moment(second * 1000), Ok(Milli::from_f64(value((400 - second) as f64)).unwrap()));
    (0..=400).map(sample).collect()
}

/// Four servers whose requests run for 8 s.
fn servers(running: impl Fn(f64) -> f64, waiting: impl Fn(f64) -> f64) -> Observation {
    let queue = Queue { waiting: samples(&waiting), finishing: samples(|ago| running(ago) / 8.0) };
    let samples = samples(|ago| running(ago) + waiting(ago));
    let track = Track { samples, queue: Some(Box::new(queue)), ..Track::default() };
    let server = PodSeries { track, start_up: Some(Duration::from_secs(120)), ..pod(Some(Moment(0))) };
    let replicas = Replicas::Scale { spec: 4, status: 4 };
    Observation { now: NOW, replicas, setting: Setting::default(), pods: vec![server; 4], demand: None }
}

fn requests(policy: &str) -> Trigger {
    trigger(&[("metric", "requests"), ("targetValue", "12"), ("policy", policy)])
}

/// Without a forecast, and with one.
fn proposals(seen: &Observation) -> [u32; 2] {
    ["plain", "forecast"].map(|policy| decide(&requests(policy), seen).unwrap().proposal.unwrap())
}

fn working(seen: &Observation) -> String {
    decide(&requests("forecast"), seen).unwrap().arithmetic(&requests("forecast")).join("\n")
}

#[test]
fn a_steady_load_is_its_own_forecast() {
    let seen = servers(|_| 8.0, |_| 0.0);
    assert_eq!(proposals(&seen), [3, 3]);
    assert!(working(&seen).starts_with("demand 32 over the last 3m; no trend\nmean 8 <= target 12: the forecast, 32"));
}

#[test]
fn a_backlog_is_work_to_clear_and_not_demand() {
    // Half as much again arrives as they can finish, so 100 wait at each server by now.
    let seen = servers(|_| 16.0, |ago| (100.0 - ago).max(0.0));
    assert_eq!(proposals(&seen), [37, 11]);
    assert!(working(&seen).contains("to clear 400 waiting"), "{}", working(&seen));
}

#[test]
fn a_queue_that_stands_while_no_replica_is_added_is_demand() {
    let mut seen = servers(|_| 8.0, |_| 50.0);
    assert_eq!(proposals(&seen), [20, 20]);
    seen.pods.push(pod(None));
    seen.replicas = Replicas::Scale { spec: 5, status: 5 };
    assert_eq!(proposals(&seen), [20, 5]);
}

#[test]
fn a_rise_is_led_further_when_pods_start_slowly() {
    let mut seen = servers(|ago| 12.0 - ago / 50.0, |_| 0.0);
    let led = [30, 300, 3600].map(|seconds| {
        seen.pods.iter_mut().for_each(|pod| pod.start_up = Some(Duration::from_secs(seconds)));
        decide(&requests("forecast"), &seen).unwrap().total.to_f64()
    });
    assert!(48.0 <= led[0] && led[0] + 3.0 < led[1] && led[2] < 48.0 * 1.15, "{led:?}");
    assert!(working(&seen).contains("rising, and a pod takes 10m to start"), "{}", working(&seen));
}

#[test]
fn noise_keeps_replicas_but_adds_none() {
    let mut seen = servers(|ago| if ago % 30.0 < 15.0 { 4.0 } else { 12.0 }, |_| 0.0);
    assert_eq!(proposals(&seen), [2, 4]);
    assert!(working(&seen).contains("32 + 32 for noise, up to 48 = 48"), "{}", working(&seen));
    // A sidecar's count of pods may include surge, so it holds by sending nothing.
    seen.replicas = Replicas::Siblings;
    assert_eq!(decide(&requests("forecast"), &seen).unwrap().value, None);
}

#[test]
fn a_server_with_no_request_counter_is_forecast_on_all_its_requests() {
    let mut seen = servers(|_| 16.0, |ago| if ago < 60.0 { 20.0 } else { 0.0 });
    seen.pods.iter_mut().for_each(|pod| pod.track.queue.as_mut().unwrap().finishing.clear());
    assert_eq!(proposals(&seen), [12, 12]);
}

#[test]
fn the_plain_load_stands_in_after_a_gap_and_under_a_formula() {
    let mut seen = servers(|_| 16.0, |ago| (100.0 - ago).max(0.0));
    let gap = Moment(340_000)..Moment(360_000);
    let mut broken = seen.clone();
    broken.pods.iter_mut().for_each(|pod| pod.track.samples.retain(|(at, _)| !gap.contains(at)));
    assert_eq!(proposals(&broken), [37, 37]);
    assert!(working(&broken).starts_with("no forecast: it needs a minute"));

    seen.setting.scaling_modifiers = true;
    assert_eq!(decide(&requests("forecast"), &seen), decide(&requests("plain"), &seen));
    assert!(working(&seen).starts_with("no forecast: scalingModifiers"));
}

#[test]
fn activity_goes_by_the_window() {
    let mut seen = servers(|ago| if ago < 20.0 { 0.0 } else { 8.0 + ago % 30.0 }, |_| 0.0);
    seen.setting.wakeable = true;
    assert_eq!(decide(&requests("forecast"), &seen).unwrap().activity, Activity::Idle);
}

//! Scaler replicas that write to one API server, in virtual time.

mod cluster;

use serde_json::{Value, json};

use self::cluster::*;
use super::*;
use crate::{
    model::time::STEP,
    runtime::clock::Clock,
    scaler::tests::{World, request},
    status::{
        changes::Change,
        goal::{GoalStatus, LatencyStatus},
        reports::format::{MAX_WRITTEN_BYTES, Report},
        tracker::tests::{PodIs, Replica, declare, set_pods},
        trigger::State,
    },
};

const FIXTURE: &str = include_str!("../../../../tests/released/scaling-report.yaml");

fn fixture() -> Value {
    serde_saphyr::from_str(FIXTURE).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_steady_workload_costs_one_write_in_five_minutes_however_many_replicas_are_asked() {
    let cluster = Cluster::with_chat(4);
    let (first, second) = (cluster.start(), cluster.start());
    cluster.play(&[&first, &second], 2, 60, 65).await;
    let before = cluster.writes();
    for value in [60, 65, 70].repeat(20) {
        cluster.play(&[&first, &second], 2, 30, value).await;
    }
    assert_eq!(cluster.writes() - before, 6);
    cluster.play(&[&first, &second], 2, 360, 65).await;
    assert!(cluster.event_reasons().is_empty());
    let summary = cluster.report().summary;
    assert_eq!(
        (summary.replicas, summary.wanted, summary.load, summary.state),
        (Some(4), Some(4), Some(260.0), State::Measured)
    );
}

#[tokio::test(start_paused = true)]
async fn a_thousand_flapping_workloads_stay_within_the_budget_and_delay_no_other_namespace() {
    let mut cluster = Cluster::with_chat(1);
    (0..1000).for_each(|number| cluster.declare("busy", &format!("w{number}")));
    let running = cluster.start();
    for step in 0..12 {
        cluster.resize("busy", 1 + step % 2);
        set_pods(&cluster.world, "busy", 0..step / 6 * 2, PodIs::Crashing);
        cluster.resize("ml", 1 + step / 11);
        let before = cluster.writes();
        cluster.play(&[&running], 1, 10, 65).await;
        assert!((30..=52).contains(&(cluster.writes() - before)), "{} writes", cluster.writes() - before);
    }
    assert_eq!(cluster.report().summary.replicas, Some(2));
}

#[tokio::test(start_paused = true)]
async fn two_replicas_and_a_restart_give_one_event_for_a_start_and_one_for_an_end() {
    for (reports_status, is_lease_forbidden) in [(None, false), (None, true), (Some(404), false), (Some(403), true)] {
        let cluster = Cluster::with_chat(2);
        *cluster.objects.lock() = Objects { reports_status, is_lease_forbidden, ..Objects::default() };
        let (first, mut second) = (cluster.start(), cluster.start());
        cluster.play(&[&first, &second], 2, 20, 65).await;
        set_pods(&cluster.world, "ml", 0..2, PodIs::Crashing);
        cluster.play(&[&first, &second], 2, 60, 0).await;
        if reports_status.is_none() {
            second = cluster.start();
            cluster.play(&[&second], 1, 60, 0).await;
            assert_eq!(cluster.report().conditions[0].last_transition_time.as_second(), 20);
            assert_eq!(cluster.report().summary.problems.unwrap(), "NoReplicaServing");
        }
        cluster.play(&[&second, &first], 2, 20, 0).await;
        cluster.resize("ml", 2);
        cluster.play(&[&second, &first], 2, 90, 65).await;
        assert_eq!(cluster.event_reasons(), ["NoReplicaServing", "NoReplicaServingEnded"], "{reports_status:?}");
        if reports_status.is_none() {
            assert_eq!(cluster.changes_of("NoReplicaServing"), ["True", "False"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_follows_keda_and_is_handed_on_at_a_release_or_a_death() {
    let cluster = Cluster::with_chat(2);
    let roles = |replicas: [&Running; 2]| replicas.map(|running| running.lease.role());
    let first = cluster.start();
    cluster.play(&[&first], 0, 10, 65).await;
    let second = cluster.start();
    cluster.play(&[&first, &second], 0, 60, 65).await;
    assert_eq!(roles([&first, &second]), [Role::Writer, Role::Standby]);
    cluster.play(&[&second, &first], 1, 15, 65).await;
    cluster.play(&[&second, &first], 2, 60, 65).await;
    assert_eq!(roles([&first, &second]), [Role::Standby, Role::Writer]);

    second.lease.release().await;
    cluster.play(&[&second, &first], 2, 10, 65).await;
    second.lease.seize().await;
    assert!(roles([&first, &second]) == [Role::Writer, Role::Standby]);
    let third = cluster.start();
    cluster.play(&[&first, &third], 2, 10, 65).await;
    drop(first);
    cluster.resize("ml", 3);
    cluster.play(&[&third], 1, 30, 65).await;
    assert_eq!((third.lease.role(), cluster.changes_of(Change::REPLICAS)), (Role::Writer, vec!["3".into()]));
}

#[tokio::test(start_paused = true)]
async fn the_writer_reports_on_what_is_sent_to_its_service_and_the_asked_replica_on_the_rest() {
    let mut cluster = Cluster::with_chat(2);
    let (writer, standby, ours) = (cluster.start(), cluster.start(), "dns:///gpu-scaler.keda.svc.cluster.local:6000");
    let usual = "s0-gpu_utilization";
    for (name, entries, metric) in [
        ("refused", json!({"scalerAddress": ours, "window": "never"}), "s0-invalid-trigger"),
        ("environment", json!({"scalerAddress": ours, "windowFromEnv": "10s"}), usual),
        ("short-address", json!({"scalerAddress": "gpu-scaler:6000"}), usual),
        ("other-install", json!({"scalerAddress": "gpu-scaler.team:6000"}), usual),
        ("never-reached", json!({"scalerAddress": ours}), "s1-cron"),
        ("paused", json!({"scalerAddress": ours}), usual),
    ] {
        cluster.declare_with("ml", name, entries, metric);
    }
    cluster.world.index.write().namespace("ml").objects.get_mut("paused").unwrap().paused = true;
    let reported = |cluster: &Cluster| {
        let objects = cluster.objects.lock();
        objects
            .by_path
            .keys()
            .filter_map(|path| Some(path.split_once("scalingreports/")?.1))
            .collect::<Vec<_>>()
            .join(" ")
    };
    cluster.play(&[&writer, &standby], 0, 30, 100).await;
    cluster.resize("ml", 3);
    cluster.play(&[&writer, &standby], 0, 20, 100).await;
    assert_eq!((reported(&cluster), cluster.event_reasons()), ("chat refused".into(), vec!["InvalidTrigger".into()]));
    assert_eq!(cluster.report().triggers[&0].changes[0].reasons.last().unwrap(), "the HPA proposes ceil(200 / 70) = 3");

    // KEDA has a connection for each spelling of the address, and they may lead to different replicas.
    let (writer, standby) = if writer.lease.role() == Role::Writer { (writer, standby) } else { (standby, writer) };
    writer.replica.keda_asks("ml", "chat", &cluster.declared[0].2);
    cluster.play(&[&writer, &standby], 0, 10, 65).await;
    cluster.declared.truncate(4);
    cluster.play(&[&standby, &writer], 1, 30, 65).await;
    assert_eq!((standby.lease.role(), &*reported(&cluster)), (Role::Standby, "chat environment refused short-address"));
}

#[tokio::test(start_paused = true)]
async fn a_flapping_condition_is_limited_in_events_and_its_report_in_size() {
    let cluster = Cluster::with_chat(2);
    let running = cluster.start();
    for _ in 0..40 {
        set_pods(&cluster.world, "ml", 0..2, PodIs::Crashing);
        cluster.play(&[&running], 1, 45, 0).await;
        cluster.resize("ml", 2);
        cluster.play(&[&running], 1, 45, 65).await;
    }
    assert!((20..=24).contains(&cluster.event_reasons().len()), "{:?}", cluster.event_reasons());
    assert_eq!(cluster.report().triggers[&0].changes.len(), 100);

    let mut swollen = cluster.stored();
    let changes = swollen["status"]["triggers"]["0"]["changes"].as_array_mut().unwrap();
    changes.iter_mut().for_each(|change| change["reasons"] = json!(["x".repeat(2000)]));
    cluster.store(swollen);
    cluster.resize("ml", 3);
    cluster.play(&[&running], 1, 15, 65).await;
    assert!(cluster.stored()["status"].to_string().len() <= MAX_WRITTEN_BYTES);
    assert_eq!(cluster.changes_of(Change::REPLICAS), ["3"]);
}

#[tokio::test(start_paused = true)]
async fn gpu_hours_follow_a_known_schedule_through_a_failover_and_a_restart_of_both_replicas() {
    let cluster = Cluster::with_chat(2);
    let (first, second) = (cluster.start(), cluster.start());
    cluster.play(&[&first, &second], 1, 600, 60).await;
    cluster.resize("ml", 6);
    cluster.play(&[&first, &second], 1, 400, 60).await;
    cluster.play(&[&second, &first], 1, 500, 0).await;
    cluster.resize("ml", 3);
    cluster.play(&[&second, &first], 2, 500, 60).await;
    drop((first, second));
    cluster.play(&[], 0, 100, 60).await;
    let (first, second) = (cluster.start(), cluster.start());
    cluster.play(&[&first, &second], 1, 1500, 60).await;
    cluster.resize("ml", 0);
    cluster.play(&[&first, &second], 1, 20, 0).await;

    let usage = cluster.report().gpu_usage.unwrap();
    let (allocated, idle) = (2.0 * (2.0 * 600.0 + 6.0 * 900.0 + 3.0 * 2100.0), 2.0 * 6.0 * 500.0);
    assert!((usage.allocated_seconds / allocated - 1.0).abs() < 0.005, "{usage:?}");
    assert!((usage.idle_seconds / idle - 1.0).abs() < 0.02, "{usage:?}");
    assert_eq!(cluster.changes_of(Change::REPLICAS), ["6", "3", "0"]);
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_or_huge_report_is_ignored_and_replaced() {
    let huge = json!({"gpuUsage": {"allocatedSeconds": 1e9}, "junk": "x".repeat(300 << 10)});
    let from_the_future = json!({"updated": "9999-01-01T00:00:00Z", "gpuUsage": {"allocatedSeconds": -5}, "triggers": {
        "0": {"updated": "9999-01-01T00:00:00Z", "changes": [{"time": "9999-01-01T00:00:00Z"}]},
        "7": {"conditions": [{"type": "../x"}]},
    }});
    let deep = (0..140).fold(Value::Null, |inner, _| json!([inner]));
    for status in [
        json!({"triggers": [1, 2]}),
        json!({"deep": deep}),
        json!("text"),
        json!({"triggers": {"../x": {"conditions": [{"type": "AtMaximum"}]}}}),
        json!({"updated": "today"}),
        huge,
        from_the_future,
    ] {
        let cluster = Cluster::with_chat(2);
        cluster.store(json!({"metadata": {"name": "chat", "resourceVersion": 0}, "status": status}));
        cluster.play(&[&cluster.start()], 1, 10, 65).await;
        let report = cluster.report();
        assert!(report.summary.replicas == Some(2) && report.triggers.len() == 1);
        assert!((0.0..100.0).contains(&report.gpu_usage.unwrap().allocated_seconds));
        assert!(cluster.event_reasons().is_empty() && report.triggers[&0].changes.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_condition_ends_when_its_trigger_is_removed() {
    let mut cluster = Cluster::with_chat(2);
    let running = cluster.start();
    set_pods(&cluster.world, "ml", 0..2, PodIs::Crashing);
    cluster.play(&[&running], 1, 60, 0).await;
    declare(&cluster.world, "ml", "chat", &json!({}), json!({"triggers": [{"type": "cpu"}]}));
    cluster.declared.clear();
    cluster.play(&[&running], 1, 20, 0).await;
    assert!(cluster.report().conditions.is_empty() && cluster.report().gpu_usage.is_some());
    assert_eq!(cluster.event_reasons(), ["NoReplicaServing", "NoReplicaServingEnded"]);
}

#[test]
fn the_stored_report_of_v1alpha1_is_read_whole() {
    /// Working figures of the way in which 0.2.0 found its headroom. What they led to, `fullness`, is read.
    const RETIRED: [&str; 4] = ["slowdown", "light", "lightLate", "unqueuedLate"];
    fn assert_within(stored: &Value, written: &Value, path: &str) {
        match stored {
            Value::Object(fields) => fields
                .iter()
                .filter(|(key, _)| !RETIRED.contains(&key.as_str()))
                .for_each(|(key, own)| assert_within(own, &written[key], &format!("{path}.{key}"))),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(at, own)| assert_within(own, &written[at], path))
            }
            Value::Number(number) => assert_eq!(number.as_f64(), written.as_f64(), "{path}"),
            _ => assert_eq!(stored, written, "{path}"),
        }
    }
    let report = Report::read(&fixture()).unwrap();
    assert_within(&fixture()["status"], &report.to_json(), "status");
}

#[tokio::test(start_paused = true)]
async fn a_report_keeps_its_labels_and_gets_no_key_of_the_trigger() {
    let cluster = Cluster::with_chat(2);
    cluster.store(json!({"metadata": {"name": "chat", "resourceVersion": 0, "labels": {"team": "a"}}}));
    cluster.play(&[&cluster.start()], 1, 10, 65).await;
    let (stored, current) = (cluster.stored(), &cluster.stored()["status"]["triggers"]["0"]["current"]);
    assert!(stored["metadata"]["labels"]["team"] == "a" && current["replicas"] == 2, "{stored}");
    assert!(["metadata", "pods", "name", "conditions"].iter().all(|part| current.get(part).is_none()), "{current}");
}

#[tokio::test(start_paused = true)]
async fn reports_begin_once_the_crd_is_there_or_the_api_server_is_back() {
    for status in [404, 429, 503] {
        let cluster = Cluster::with_chat(2);
        cluster.objects.lock().reports_status = Some(status);
        let running = cluster.start();
        cluster.play(&[&running], 1, 100, 65).await;
        cluster.resize("ml", 3);
        cluster.objects.lock().reports_status = None;
        cluster.play(&[&running], 1, 130, 65).await;
        assert_eq!(cluster.changes_of(Change::REPLICAS), ["3"], "after {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_report_stays_valid_while_the_scaler_runs_and_expires_within_minutes_of_its_end() {
    let cluster = Cluster::with_chat(2);
    let seconds_left = || {
        let time = cluster.world.clock.wall_time();
        cluster.report().valid_until.unwrap().duration_since(time.timestamp(time.now)).as_secs()
    };
    let running = cluster.start();
    for _ in 0..70 {
        cluster.play(&[&running], 1, 10, 65).await;
        assert!(seconds_left() > 60);
    }
    drop(running);
    cluster.play(&[], 0, 425, 65).await;
    assert!(seconds_left() < 0);
}

#[tokio::test(start_paused = true)]
async fn a_paused_workload_at_zero_is_reported_as_paused_and_not_as_asleep() {
    let cluster = Cluster::with_chat(2);
    let running = cluster.start();
    cluster.play(&[&running], 1, 20, 65).await;
    cluster.world.index.write().namespace("ml").objects.get_mut("chat").unwrap().paused = true;
    cluster.resize("ml", 0);
    cluster.play(&[&running], 0, 200, 0).await;
    let report = cluster.report();
    assert_eq!((report.summary.state, report.valid_until, report.summary.problems), (State::Paused, None, None));
}

#[tokio::test(start_paused = true)]
async fn a_goal_that_falls_or_recovers_is_reported_within_half_a_minute_and_a_wobble_is_not() {
    let cluster = Cluster::with_chat(2);
    let running = cluster.start();
    cluster.play(&[&running], 1, 20, 65).await;
    let (_, triggers) = running.replica.tracker.objects().remove(0);
    for (met, reported) in
        [(100.0, "100.0%"), (99.6, "100.0%"), (46.0, "46.0%"), (60.0, "60.0%"), (94.8, "94.8%"), (95.1, "95.1%")]
    {
        let latencies = vec![LatencyStatus { met_percent: Some(met), ..LatencyStatus::default() }];
        triggers[0].lock().status.goal = Some(GoalStatus { percentile: 95.0, latencies, ..GoalStatus::default() });
        cluster.world.clock.set(cluster.world.clock.now() + STEP * 15);
        sleep(STEP * 15).await;
        assert_eq!(cluster.report().summary.goal_met.unwrap(), reported);
    }
}

#[tokio::test(start_paused = true)]
async fn a_webhook_that_hangs_or_fails_stops_reports_and_events_only_in_its_own_namespaces() {
    for webhook in [(STEP * 30, 500), (Duration::ZERO, 503), (Duration::ZERO, 429)] {
        let mut cluster = Cluster::with_chat(2);
        for namespace in (0..20).map(|number| format!("bad-{number}")) {
            cluster.declare(&namespace, "chat");
            cluster.resize(&namespace, 1);
            set_pods(&cluster.world, &namespace, 0..1, PodIs::Crashing);
        }
        cluster.objects.lock().webhook = Some(webhook);
        let running = cluster.start();
        for replicas in [3, 4].repeat(5) {
            cluster.resize("ml", replicas);
            cluster.play(&[&running], 1, 25, 65).await;
            assert_eq!(cluster.report().summary.replicas, Some(replicas), "{webhook:?}");
        }
        set_pods(&cluster.world, "ml", 0..4, PodIs::Crashing);
        cluster.play(&[&running], 1, 60, 0).await;
        assert!(cluster.event_reasons().contains(&"NoReplicaServing".into()), "{webhook:?}");

        cluster.objects.lock().webhook = None;
        cluster.play(&[&running], 1, 90, 0).await;
        assert!(cluster.objects.lock().by_path.contains_key(&CHAT.replace("/ml/", "/bad-19/")), "{webhook:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn paused_objects_take_nothing_from_the_pace_of_the_others() {
    let mut cluster = Cluster::default();
    (0..500).for_each(|number| cluster.declare("idle", &format!("w{number}")));
    cluster.world.index.write().namespace("idle").objects.values_mut().for_each(|object| object.paused = true);
    cluster.resize("idle", 0);
    // KEDA asks about none of those.
    cluster.declared.clear();
    (0..20).for_each(|number| cluster.declare("ml", &format!("w{number}")));
    let running = cluster.start();
    let reported = |replicas: u32| {
        let objects = cluster.objects.lock();
        let live = objects.by_path.iter().filter(|(path, _)| path.contains("/ml/scalingreports/"));
        live.filter(|(_, report)| report["status"]["summary"]["replicas"] == replicas).count()
    };
    cluster.resize("ml", 1);
    cluster.play(&[&running], 1, 60, 65).await;
    cluster.resize("ml", 2);
    cluster.play(&[&running], 1, 5, 65).await;
    assert!(reported(2) >= 18, "{} reports in 5 s", reported(2));
}

#[tokio::test(start_paused = true)]
async fn a_report_of_many_triggers_keeps_to_its_size_and_is_not_written_again_and_again() {
    let cluster = Cluster::with_chat(2);
    let trigger = |number: u32| {
        let entries = json!({"scalerAddress": "gpu-scaler.keda:6000", "metricName": format!("m{number}")});
        json!({"type": "external", "metadata": *request("ml", "chat", &entries).metadata})
    };
    let spec = json!({"triggers": (0..60).map(trigger).collect::<Vec<_>>()});
    declare(&cluster.world, "ml", "chat", &json!({}), spec);
    let metric_names = (0..60).map(|number| format!("s{number}-m{number}")).collect();
    cluster.world.index.write().namespace("ml").objects.get_mut("chat").unwrap().metric_names = metric_names;
    set_pods(&cluster.world, "ml", 0..2, PodIs::Crashing);
    let running = cluster.start();
    cluster.play(&[&running], 0, 90, 0).await;
    assert!(cluster.stored()["status"].to_string().len() <= MAX_WRITTEN_BYTES);
    let report = cluster.report();
    assert!((10..60).contains(&report.triggers.len()) && report.triggers.contains_key(&0), "{}", report.triggers.len());
    assert_eq!(report.summary.problems.as_deref(), Some("NoReplicaServing"));
    let before = cluster.writes();
    cluster.play(&[&running], 0, 60, 0).await;
    assert_eq!(cluster.writes(), before);
}

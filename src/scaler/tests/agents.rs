//! From a cluster's facts and its nodes' snapshots to a decision.

use std::{sync::Arc, time::Duration};

use parking_lot::RwLock;
use serde_json::json;

use crate::{
    collect::{
        Sources,
        agents::{
            AgentSource,
            store::{SharedSnapshots, SnapshotStore},
        },
    },
    kube::cluster::index::{Index, PodUpdate, Scale},
    model::{
        gpu::snapshot::{Claim, Device, Missing, Readings, Snapshot, User},
        metric::GpuMetric,
        pod::KubernetesPod,
        scaled_object::{ObjectName, ScaleTarget, ScaledObject},
        time::Moment,
        trigger::{Metadata, TriggerRequest, sources},
        units::Milli,
    },
    policy::{Activity, Decision},
    runtime::clock::ManualClock,
    scaler::Scaler,
};

const NOW: Moment = Moment(60_000);

fn metadata(entries: &[(&str, &str)]) -> Metadata {
    entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn readings(percent: u32) -> Readings {
    let mut readings = Readings::all(Missing::Unsupported);
    for metric in [GpuMetric::Utilization, GpuMetric::PowerWatts, GpuMetric::TemperatureCelsius] {
        readings[metric] = Ok(percent * 1000);
    }
    readings
}

/// Claims and users are written `pod` or `pod/container`.
fn gpu(percent: u32, claims: &[&str], users: Option<&[(&str, u32)]>) -> Device {
    let split =
        |who: &str| who.split_once('/').map_or((who.into(), "main".into()), |(p, c)| (p.to_owned(), c.to_owned()));
    let claims = claims.iter().map(|who| split(who));
    let mut device = Device::new("GPU-a".into(), false, readings(percent));
    device.claims = claims
        .map(|(pod, container)| Claim { namespace: "ml".into(), pod, container, doubtful: false, slot: String::new() })
        .collect();
    device.users_known = users.is_some();
    for (who, percent) in users.unwrap_or_default() {
        let (pod, container) = split(who);
        device.users.push(User {
            pod_uid: format!("uid-{pod}"),
            container_id: format!("id-{container}"),
            readings: readings(*percent),
        });
    }
    device
}

#[derive(Default)]
struct TestCluster {
    index: Arc<RwLock<Index>>,
    snapshots: SharedSnapshots,
}

impl TestCluster {
    /// A Deployment and a ScaledObject, with one Ready pod on each node given.
    fn workload(self, name: &str, nodes: &[&str]) -> Self {
        self.declare(name, json!([]));
        let mut index = self.index.write();
        let namespace = index.namespace("ml");
        let (target, count) = (ScaleTarget::apps("Deployment", name), nodes.len() as u32);
        let scale = Scale { spec: count, status: count, selector: format!("app={name}").parse().ok() };
        namespace.scales.insert(target, scale);
        for (number, node) in nodes.iter().enumerate() {
            let details = KubernetesPod {
                node: Some((*node).into()),
                labels: [("app", name)].into_iter().collect(),
                containers: ["main", "side"].into_iter().map(|name| (name, format!("id-{name}"))).collect(),
                ..KubernetesPod::default()
            };
            let (name, uid) = (format!("{name}-{number}").into(), format!("uid-{name}-{number}").into());
            // It has only just become Ready, so one snapshot is its whole history.
            namespace.pods.apply(PodUpdate { name, uid, details, ready: true, ..PodUpdate::default() }, NOW);
        }
        drop(index);
        self
    }

    fn declare(&self, name: &str, triggers: serde_json::Value) {
        let object = json!({"spec": {"scaleTargetRef": {"name": name}, "triggers": triggers}});
        self.index
            .write()
            .namespace("ml")
            .objects
            .insert(name.into(), ScaledObject::parse(&object, &sources::lenient()));
    }

    fn node(self, name: &str, devices: Vec<Device>) -> Self {
        self.snapshots.write().record(name, 1, NOW, Snapshot { devices: Ok(devices), pod: None, page: None }).unwrap();
        self
    }

    fn decide(&self, name: &str, entries: &[(&str, &str)]) -> Result<Decision, String> {
        self.decide_at(NOW, name, entries)
    }

    fn decide_at(&self, now: Moment, name: &str, entries: &[(&str, &str)]) -> Result<Decision, String> {
        let clock = Arc::new(ManualClock::default());
        let sources = Sources::new(|_| unreachable!()).with(AgentSource(self.snapshots.clone()));
        let scaler = Scaler::new(self.index.clone(), sources, clock.clone());
        clock.set(now);
        let request = TriggerRequest { object: ObjectName::new("ml", name), metadata: metadata(entries).into() };
        let answer = scaler.answer_now(&scaler.subscribe(request).unwrap());
        answer.map_err(|error| error.to_string())
    }

    fn load(&self, name: &str, entries: &[(&str, &str)]) -> f64 {
        self.decide(name, entries).unwrap().load.unwrap().to_f64()
    }
}

fn chat(nodes: &[&str]) -> TestCluster {
    TestCluster::default().workload("chat", nodes)
}

#[test]
fn pods_on_three_nodes_add_up() {
    let cluster = chat(&["a", "b", "c"])
        .node("a", vec![gpu(90, &["chat-0"], None), gpu(100, &["other"], None)])
        .node("b", vec![gpu(10, &["chat-1"], None)])
        .node("c", vec![gpu(10, &["chat-2"], None)]);
    assert_eq!(cluster.decide("chat", &[]).unwrap().value.unwrap().exact, Milli::whole(110));
}

#[test]
fn a_quiet_agents_reading_stands_for_its_hold_and_a_lost_one_is_noticed_within_15_seconds() {
    let hold = SnapshotStore::subscribed_only().terms("a", NOW).hold;
    let load_after = |silence: Duration| {
        let cluster = chat(&["a"]).node("a", vec![gpu(90, &["chat-0"], None)]);
        cluster.decide_at(NOW + silence, "chat", &[("window", "1s")]).ok().and_then(|decision| decision.load)
    };
    assert_eq!((load_after(hold), load_after(Duration::from_secs(15))), (Some(Milli::whole(90)), None));
}

#[test]
fn a_pods_gpus_are_aggregated_before_pods_are_added() {
    let gpus = |pod, percents: [u32; 4]| percents.map(|percent| gpu(percent, &[pod], None)).to_vec();
    let cluster = chat(&["a", "b"]).node("a", gpus("chat-0", [100, 100, 60, 60])).node("b", gpus("chat-1", [20; 4]));
    let loads = ["avg", "max", "min", "sum"].map(|how| cluster.load("chat", &[("aggregation", how)]));
    assert_eq!(loads, [100.0, 120.0, 80.0, 400.0]);
}

#[test]
fn only_a_trigger_that_works_without_pods_can_wake() {
    let ours = [("scalerAddress", "gpu-scaler.keda:6000")];
    for (kind, entries, activity) in [
        ("memory", &[][..], Activity::NothingCouldWakeIt),
        ("external-push", &[ours[0], ("metric", "gpu_encoder"), ("targetValue", "9")], Activity::NothingCouldWakeIt),
        ("external", &[("scalerAddress", "gpu-scaler.keda.svc:6000"), ("typo", "1")], Activity::NothingCouldWakeIt),
        ("external-push", &[("scalerAddress", "http-add-on.keda:9090"), ("hosts", "a")], Activity::Idle),
        ("cron", &[], Activity::Idle),
    ] {
        let cluster = chat(&["a"]).node("a", vec![gpu(0, &["chat-0"], None)]);
        cluster.declare("chat", json!([{"type": "external-push", "metadata": metadata(&ours)}, {"type": kind, "metadata": metadata(entries)}]));
        assert_eq!(cluster.decide("chat", &ours).unwrap().activity, activity, "{kind} {entries:?}");
    }
}

#[test]
fn a_node_cannot_speak_for_a_pod_elsewhere() {
    let cluster = chat(&["a"]).node("b", vec![gpu(90, &["chat-0"], Some(&[("chat-0", 90)]))]);
    assert!(cluster.decide("chat", &[]).unwrap_err().contains("no agent has reported from node a"));
}

#[test]
fn without_a_view_of_processes_a_shared_card_is_split_equally() {
    for users in [None, Some(&[][..])] {
        let cluster = chat(&["a", "a"]).node("a", vec![gpu(90, &["chat-0", "chat-1", "other"], users)]);
        assert_eq!(cluster.load("chat", &[]), 60.0);
    }
}

#[test]
fn a_card_is_never_counted_twice() {
    let cluster = chat(&["a", "a"]).node("a", vec![gpu(100, &["chat-0"], Some(&[("chat-0", 90), ("chat-1", 60)]))]);
    assert_eq!(cluster.load("chat", &[]), 100.0);
    assert_eq!(cluster.load("chat", &[("metric", "gpu_power_watts"), ("targetValue", "300")]), 100.0);
}

#[test]
fn all_who_share_a_card_have_its_temperature() {
    let cluster = chat(&["a"]).node("a", vec![gpu(80, &["chat-0", "other"], None)]);
    assert_eq!(cluster.load("chat", &[("metric", "gpu_temperature_celsius"), ("targetValue", "75")]), 80.0);
}

#[test]
fn container_narrows_a_pod_to_that_containers_gpus() {
    let shared = gpu(50, &["chat-0", "chat-0/side"], Some(&[("chat-0", 40), ("chat-0/side", 10)]));
    let cluster = chat(&["a"]).node("a", vec![gpu(90, &["chat-0"], None), shared]);
    assert_eq!(cluster.load("chat", &[]), 70.0);
    assert_eq!(cluster.load("chat", &[("container", "main")]), 65.0);
    assert_eq!(cluster.load("chat", &[("container", "side")]), 10.0);
    assert!(cluster.decide("chat", &[("container", "x")]).unwrap_err().contains("no GPU in the container"));
}

#[test]
fn processes_outrank_a_doubtful_claim() {
    let doubtful = |users| {
        let mut device = gpu(70, &["chat-0"], users);
        device.claims[0].doubtful = true;
        device
    };
    let neighbour = Some(&[("other", 70)][..]);
    let found = chat(&["a"]).node("a", vec![doubtful(neighbour), gpu(30, &[], Some(&[("chat-0", 30)]))]);
    assert_eq!(found.load("chat", &[]), 30.0);
    assert_eq!(chat(&["a"]).node("a", vec![doubtful(neighbour)]).load("chat", &[]), 0.0);
    assert!(chat(&["a"]).node("a", vec![doubtful(None)]).decide("chat", &[]).unwrap_err().contains("wrong GPU"));
}

#[test]
fn a_pod_selector_that_matches_nothing_is_an_error_and_not_a_hold() {
    assert!(chat(&["a"]).decide("chat", &[("podSelector", "app=caht")]).unwrap_err().contains("matches none"));
}

fn declare(cluster: &TestCluster, triggers: &[(&str, &[(&str, &str)])]) {
    let declared = triggers.iter().map(
        |(metric_type, entries)| json!({"type": "external", "metricType": metric_type, "metadata": metadata(entries)}),
    );
    cluster.declare("chat", declared.collect());
}

#[test]
fn an_edit_that_only_keda_has_seen_keeps_the_metric_type() {
    let cluster = chat(&["a", "a"]).node("a", vec![gpu(66, &["chat-0"], None), gpu(66, &["chat-1"], None)]);
    let value = |cluster: &TestCluster, target| {
        Ok::<_, String>(cluster.decide("chat", &[("targetValue", target)])?.value.unwrap().exact)
    };
    declare(&cluster, &[("Value", &[("targetValue", "70")])]);
    assert_eq!(value(&cluster, "71"), Ok(Milli::whole(66)));
    declare(&cluster, &[("Value", &[("targetValue", "70")]), ("AverageValue", &[("targetValue", "80")])]);
    assert_eq!(value(&cluster, "80"), Ok(Milli::whole(132)));
    assert!(value(&cluster, "71").unwrap_err().contains("differ in metricType"));
}

#[test]
fn metric_type_value_divides_by_the_pods_that_the_hpa_counts() {
    let devices = ["chat-0", "worker-0", "worker-1"].map(|pod| gpu(100, &[pod], None));
    let cluster = chat(&["a"]).workload("worker", &["a", "a"]).node("a", devices.into());
    let entries = [("podSelector", "app in (chat,worker)"), ("targetValue", "210")];
    declare(&cluster, &[("Value", &entries)]);
    assert_eq!(cluster.decide("chat", &entries).unwrap().value.unwrap().exact, Milli::whole(300));
}

#[test]
fn memory_that_no_process_accounts_for_is_not_zero() {
    let mut device = gpu(0, &["chat-0", "other"], Some(&[]));
    device.readings[GpuMetric::MemoryUsed] = Ok(90_000);
    assert_eq!(
        chat(&["a"]).node("a", vec![device]).load("chat", &[("metric", "gpu_memory_used"), ("targetValue", "50")]),
        45.0
    );
}

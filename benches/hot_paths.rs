//! The hot paths, one at a time. Their source is compiled in, since the library keeps it private.

#[allow(dead_code, unused_imports)]
#[path = "../src/lib.rs"]
mod library;
#[path = "support/page.rs"]
mod page;

use std::{sync::Arc, time::Duration};

use divan::{Bencher, black_box, counter::BytesCount};
use parking_lot::RwLock;
use prost::Message;

use self::{
    collect::{
        Sources,
        agents::{AgentSource, store::SnapshotStore},
        engines::table,
    },
    demand::{Learner, Settings},
    kube::cluster::index::{Index, PodUpdate, Scale},
    library::*,
    model::{
        block::{BLOCK, Gauge, ReplicaBlock, Stretch, WorkloadBlock},
        exposition,
        goal::Goal,
        gpu::snapshot::{Claim, Device, Missing, Readings, Snapshot, User},
        histogram::{Bucket, Histogram},
        metric::GpuMetric,
        pod::KubernetesPod,
        scaled_object::{ObjectName, ScaleTarget, ScaledObject},
        time::Moment,
        trigger::{Metadata, Trigger, TriggerRequest, sources},
    },
    runtime::clock::ManualClock,
    scaler::Scaler,
    wire::{
        agent::Report,
        delta::{Decoder, Encoder},
    },
};

fn main() {
    divan::main();
}

fn snapshot(node: usize) -> Snapshot {
    let mut readings = Readings::all(Missing::Unsupported);
    GpuMetric::ALL.into_iter().for_each(|metric| readings[metric] = Ok(60_000));
    let device = |gpu: usize| {
        let (id, pod) = (format!("GPU-{gpu:036}"), format!("pod-{node:016}-{gpu}"));
        let claims =
            vec![Claim { namespace: "ml".into(), pod, container: "main".into(), doubtful: false, slot: id.clone() }];
        let users = vec![User { pod_uid: format!("{node:034}-{gpu}"), container_id: "c".repeat(64), readings }];
        Device { claims, users, users_known: true, ..Device::new(id.into(), false, readings) }
    };
    Snapshot { devices: Ok((0..8).map(device).collect()), pod: None, page: None }
}

fn metadata() -> Metadata {
    [("scalerAddress", "gpu-scaler.keda:6000"), ("targetValue", "70")]
        .map(|(key, value)| (key.into(), value.into()))
        .into()
}

#[divan::bench]
fn parse_a_trigger(bencher: Bencher<'_, '_>) {
    let (metadata, catalog) = (metadata(), sources::built_in());
    bencher.bench(|| assert!(Trigger::parse(black_box(&metadata), &catalog).is_ok()));
}

#[divan::bench(args = ["whole", "numbers"], sample_count = 2000)]
fn decode_and_keep_a_snapshot_of_8_gpus(bencher: Bencher<'_, '_>, form: &str) {
    let (mut encoder, mut decoder, mut snapshots, mut at) =
        (Encoder::default(), Decoder::default(), SnapshotStore::subscribed_only(), 0);
    let [whole, numbers] =
        [(); 2].map(|()| encoder.encode(model::metric::MetricSet::ALL, wire::snapshot::encode(&snapshot(0))));
    assert!(decoder.decode(Some(whole.clone())).is_ok());
    let bytes = Report { stopwatch_ms: 0, body: Some(if form == "whole" { whole } else { numbers }) }.encode_to_vec();
    bencher.bench_local(|| {
        at += 1000;
        let decoded = Report::decode(&bytes[..]).ok().and_then(|report| decoder.decode(report.body).ok()?);
        assert_eq!(decoded.map(|(_, snapshot)| snapshots.record("node", 1, Moment(at), snapshot)), Some(Ok(())));
    });
}

/// From the index to the decision, with no remembered answer.
#[divan::bench(args = [0, 100_000], sample_count = 2000)]
fn decide_for_8_pods_among_others(bencher: Bencher<'_, '_>, others: usize) {
    let (mut index, mut snapshots, target) =
        (Index::default(), SnapshotStore::subscribed_only(), ScaleTarget::apps("Deployment", "chat"));
    let namespace = index.namespace("ml");
    namespace.scales.insert(target.clone(), Scale { spec: 8, status: 8, selector: "team=ml,app=chat".parse().ok() });
    namespace.objects.insert("chat".into(), ScaledObject { target, ..ScaledObject::default() });
    for node in 0..8 + others {
        let labels = [("app", if node < 8 { "chat" } else { "other" }), ("team", "ml")].into_iter().collect();
        let (name, uid) = (format!("pod-{node:016}-3").into(), format!("{node:034}-3").into());
        let details = KubernetesPod { node: Some(node.to_string().into()), labels, ..KubernetesPod::default() };
        namespace.pods.apply(PodUpdate { name, uid, details, ready: true, ..PodUpdate::default() }, Moment(0));
    }
    for (node, second) in (0..8).flat_map(|node| (0..=60).map(move |second| (node, second))) {
        assert!(snapshots.record(&node.to_string(), 1, Moment(second * 1000), snapshot(node)).is_ok());
    }
    let clock = Arc::new(ManualClock::default());
    let sources = Sources::new(|_| unreachable!()).with(AgentSource(Arc::new(RwLock::new(snapshots))));
    let scaler = Scaler::new(Arc::new(RwLock::new(index)), sources, clock.clone());
    clock.set(Moment(60_000));
    let request = TriggerRequest { object: ObjectName::new("ml", "chat"), metadata: metadata().into() };
    bencher.bench(|| {
        let answer = scaler.subscribe(request.clone()).and_then(|subscription| scaler.answer_now(&subscription));
        assert_eq!(answer.ok().and_then(|decision| decision.value).map(|value| value.whole), Some(480));
    });
}

#[divan::bench(sample_count = 5000)]
fn learn_a_block_of_20_replicas(bencher: Bencher<'_, '_>) {
    let goal = Goal { ttft: Some(Duration::from_secs(2)), itl: Some(Duration::from_millis(100)), percentile: 95.0 };
    let (settings, mut learner) = (Settings { goal: Some(goal), ..Settings::default() }, Learner::default());
    let histogram = |count: f64, each: f64| {
        let bounds = (0..21).map(|doublings| 0.001 * f64::from(1 << doublings)).chain([f64::INFINITY]);
        let buckets = bounds.map(|bound| Bucket { bound, count: if each <= bound { count } else { 0.0 } });
        Histogram { seconds: count * each, count, buckets: Some(buckets.collect()) }
    };
    let stretch =
        |batch: f64| Stretch { batch, gap: 0.03 + 0.0015 * batch, prompt_work_per_step: 150.0 * fastrand::f64() };
    let replica = |number: usize| {
        let batch = 10.0 + 10.0 * fastrand::f64();
        let gap = 0.03 + 0.0015 * batch;
        ReplicaBlock {
            pod: format!("chat-7bb69544bc-{number:05}").into(),
            share: 1.0,
            seconds: 15.0,
            running: Gauge { first: batch, last: batch, least: batch - 4.0, mean: batch, most: batch + 4.0 },
            first_tokens: histogram(batch * 15.0 / gap / 200.0, 0.3),
            gaps: histogram(batch * 15.0 / gap, gap),
            prompt_tokens: Some(batch * 15.0 / gap * 5.0),
            stretches: (0..4).map(|_| stretch(batch - 2.0 + 4.0 * fastrand::f64())).collect(),
            ..ReplicaBlock::default()
        }
    };
    let mut end = Moment(0);
    let next_block = || {
        end = end + BLOCK;
        WorkloadBlock {
            end,
            replicas: (0..20).map(replica).collect(),
            start_up_seconds: 180.0,
            ..WorkloadBlock::default()
        }
    };
    bencher.with_inputs(next_block).bench_local_refs(|block| learner.learn(block, &settings));
}

#[divan::bench(sample_count = 2000)]
fn parse_a_vllm_page_in_chunks_of_16_kib(bencher: Bencher<'_, '_>) {
    let (page, names) = (page::vllm_page(3), exposition::Names::new(table::all_names(false)));
    bencher.counter(BytesCount::of_str(&page)).bench(|| {
        let mut parser = exposition::Parser::new(&names);
        let fed = page.as_bytes().chunks(16 << 10).try_for_each(|chunk| parser.feed(chunk));
        assert_eq!(fed.and_then(|()| parser.finish()).map(|samples| samples.len()), Ok(12));
    });
}

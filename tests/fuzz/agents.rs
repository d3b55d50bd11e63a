//! A stream from an agent or a sidecar, from its bytes through the store to a decision.

use std::time::Duration;

use prost::Message;

use super::{
    decisions::{assert_printable, play, trigger},
    fuzz,
};
use crate::{
    collect::{agents::store::SnapshotStore, engines::timeline::PageQuery, gpu_share::Holder},
    model::{
        gpu::snapshot::{Claim, Device, Missing, Readings, Snapshot, User},
        histogram::{Bucket, Histogram},
        metric::{GpuMetric, Metric, MetricSet},
        observation::PodReadings,
        page::{EngineMetrics, LatencyHistograms},
        time::Moment,
        trigger::Aggregation,
        units::Milli,
    },
    wire::{agent as pb, delta, snapshot, stopwatch::Stopwatch},
};

/// Between two messages.
const GAP_MS: i64 = 15_000;

fn node(percent: u32) -> Snapshot {
    let mut readings = Readings::all(Missing::Unsupported);
    (readings[GpuMetric::Utilization], readings[GpuMetric::MemoryUsedMib]) = (Ok(percent * 1000), Ok(u32::MAX));
    let mut device = Device::new("GPU-a".into(), false, readings);
    for pod in ["p", "q"] {
        let (namespace, container) = ("n".into(), "c".into());
        device.claims.push(Claim { namespace, pod: pod.into(), container, doubtful: false, slot: pod.into() });
        device.users.push(User { pod_uid: pod.into(), container_id: "i".into(), readings });
    }
    device.users_known = true;
    Snapshot { devices: Ok(vec![device]), pod: None, page: None }
}

fn sidecar(seconds: f64) -> Snapshot {
    let histogram = |busy: f64, rate: f64| {
        let buckets = [2.5, f64::INFINITY].map(|bound| Bucket { bound, count: rate * seconds });
        Histogram { seconds: busy * seconds, count: rate * seconds, buckets: Some(buckets.into()) }
    };
    let (first_token, between_tokens) = (histogram(0.5, 2.0), histogram(7.5, 250.0));
    let page = EngineMetrics {
        engine: "vLLM".into(),
        running: Some(8.0),
        waiting: Some(3.0),
        latency: Some(LatencyHistograms { first_token, between_tokens, ..LatencyHistograms::default() }),
        ..EngineMetrics::default()
    };
    Snapshot { devices: Ok(Vec::new()), pod: None, page: Some((Duration::ZERO, Ok(page)).into()) }
}

fn stream(snapshots: [Snapshot; 3]) -> Vec<u8> {
    let mut encoder = delta::Encoder::default();
    let report = |(number, own): (i64, Snapshot)| {
        let body = Some(encoder.encode(MetricSet::ALL, snapshot::encode(&own)));
        pb::Report { stopwatch_ms: (number * GAP_MS) as u64, body }.encode_length_delimited_to_vec()
    };
    (0..).zip(snapshots).flat_map(report).collect()
}

#[test]
fn agent_streams() {
    let hung = Snapshot { devices: Err("the driver is hung".into()), pod: None, page: None };
    let seeds = [[90, 80, 0].map(node), [node(50), hung, node(50)], [1.0, 16.0, 31.0].map(sidecar)].map(stream);
    let (utilization, goal) = (trigger(""), trigger("ttft:2s"));
    let holder = Holder { namespace: "n", name: "p", uid: "p", container: None };
    fuzz(&seeds, 1000, |mut input| {
        let (mut decoder, mut store) = (delta::Decoder::default(), SnapshotStore::default());
        let (mut stopwatch, mut count) = (Stopwatch::new(0, Moment(0)), 0);
        while !input.is_empty() {
            let Ok(report) = pb::Report::decode_length_delimited(&mut input) else { return false };
            let Ok(Some((age, packed))) = decoder.decode(report.body) else { return false };
            let now = Moment(count * GAP_MS);
            let sent = stopwatch.sent_at(report.stopwatch_ms, now);
            assert!(sent <= now);
            store.record("node", 1, sent - age, packed).unwrap();
            count += 1;
        }
        let Some(history) = store.of("node") else { return false };
        let kept: Vec<_> = history.since(Moment(i64::MIN)).map(|(at, packed)| (*at, packed.to_snapshot())).collect();
        assert!(kept.is_sorted_by_key(|(at, _)| *at));
        for ((_, snapshot), metric) in kept.iter().flat_map(|own| GpuMetric::ALL.map(|metric| (own, metric))) {
            match holder.value(snapshot, metric, Aggregation::Avg) {
                Ok(value) => assert!(value <= Milli::whole(100) || !Metric::Gpu(metric).is_percent()),
                Err(reason) => assert_printable(&reason.to_string()),
            }
        }

        let until = |now: Moment| kept.iter().filter(move |(at, _)| *at <= now);
        play(&utilization, 2, |now| {
            let sample = |(at, own): &(_, Snapshot)| (*at, holder.value(own, GpuMetric::Utilization, Aggregation::Avg));
            PodReadings { samples: until(now).map(sample).collect(), ..PodReadings::default() }
        });
        play(&goal, 2, |now| {
            let pages: Vec<_> = until(now).filter_map(|(at, own)| Some((*at, own.page.as_ref()?.1.clone()))).collect();
            PageQuery::of(&goal).unwrap().readings(&pages, now)
        });
        count > 1
    });
}

//! Scrapes at the intervals of a real installation, which a live server is too slow to show.

use std::time::Duration;

use super::{gpus, pages, scrapes::RawSeries};
use crate::{
    collect::{
        engines::{page, timeline},
        gpu_share::GpuQuery,
    },
    model::{
        metric::{EngineMetric, GpuMetric},
        observation::{NoSampleReason, Samples},
        pod::Pod,
        time::{Moment, Spans},
        trigger::Aggregation,
        units::Milli,
    },
};

fn series(labels: &str, samples: impl IntoIterator<Item = (i64, f64)>) -> RawSeries {
    let labels = format!("__name__={labels}");
    RawSeries {
        labels: labels.split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect(),
        samples: samples.into_iter().map(|(ms, value)| (Moment(ms), value)).collect(),
    }
}

fn engine(all: &[RawSeries], metric: EngineMetric) -> (Vec<Milli>, u64) {
    let pods = pages::read(all, "ml", |samples| page::interpret(samples, None, ""));
    let pages: Vec<_> = pods["p"].scrapes.iter().map(|(at, page)| (*at, page)).collect();
    let mut values: Vec<_> =
        timeline::samples(&pages, metric, Moment(0)).into_iter().map(|(_, value)| value.unwrap()).collect();
    values.dedup();
    (values, pods["p"].interval.as_secs())
}

#[test]
fn two_scrapers_of_one_pod_are_neither_added_nor_subtracted() {
    for (second, offset) in [("job=b", 200), ("twin=b", 2000), ("vmagent_ha=b", 0), ("instance=other-port", 0)] {
        let scraper = |label: &str, offset: i64| {
            let times = move || (0..5).map(move |n| n * 30_000 + offset);
            [
                series(
                    &format!("tgi_request_count,namespace=ml,pod=p,{label}"),
                    times().map(|at| (at, (at / 500) as f64)),
                ),
                series(&format!("tgi_queue_size,namespace=ml,pod=p,{label}"), times().map(|at| (at, 20.0))),
            ]
        };
        let all: Vec<_> = scraper("", 0).into_iter().chain(scraper(second, offset)).collect();
        assert_eq!(engine(&all, EngineMetric::RequestRate), (vec![Milli::whole(2)], 30), "{second}");
        assert_eq!(engine(&all, EngineMetric::RequestsWaiting), (vec![Milli::whole(20)], 30), "{second}");
    }
}

#[test]
fn an_applications_own_replicas_are_added_up() {
    for (name, label) in [("jobs", "ray_serve_replica"), ("jobs", "replica_id"), ("ray_serve_queries", "replica")] {
        let part = |id: &str, value| series(&format!("{name},namespace=ml,pod=p,{label}={id}"), [(0, value)]);
        let pods = pages::read(&[part("a", 3.0), part("b", 4.0)], "ml", |samples| {
            page::interpret(samples, Some(&name.parse().unwrap()), "")
        });
        assert_eq!(pods["p"].scrapes[0].1.as_ref().unwrap().waiting, Some(7.0), "{label}");
    }
}

#[test]
fn ranks_on_several_ports_are_added_up_and_each_counts_once() {
    let port = |port: i64, rank: i64, scrapes: i64| {
        let labels = format!("namespace=ml,pod=p,instance=a:{port},engine={rank}");
        let samples = |value| (0..scrapes).map(move |number| (number * 30_000 + port, value));
        [("running", 12.0), ("waiting", 0.0)]
            .map(|(name, value)| series(&format!("vllm:num_requests_{name},{labels}"), samples(value)))
    };
    let all: Vec<_> =
        [port(80, 0, 9), port(8000, 0, 9), port(8001, 1, 9), port(8002, 2, 9)].into_iter().flatten().collect();
    assert_eq!(engine(&all, EngineMetric::Requests).0, [Milli::whole(36)]);

    let one_ended: Vec<_> = [port(8000, 0, 9), port(8001, 1, 3)].into_iter().flatten().collect();
    let pods = pages::read(&one_ended, "ml", |samples| page::interpret(samples, None, ""));
    assert!(pods["p"].scrapes.last().unwrap().1.is_err());
}

#[test]
fn a_page_cannot_speak_for_another_namespaces_pod() {
    let all = [
        series("tgi_queue_size,namespace=ml,pod=p,exported_namespace=models", [(0, 20.0)]),
        series("tgi_queue_size,namespace=other,pod=q,exported_namespace=ml,exported_pod=p", [(1, 0.0)]),
    ];
    assert_eq!(engine(&all, EngineMetric::RequestsWaiting).0, [Milli::whole(20)]);
}

fn gpu(all: &[RawSeries], pod: &str, metric: GpuMetric) -> Samples {
    let mut ready = Spans::default();
    ready.set(true, Moment(-30_000));
    let query = GpuQuery {
        namespace: "ml".into(),
        metric,
        aggregation: Aggregation::Avg,
        container: None,
        history: Duration::ZERO,
    };
    gpus::samples(&gpus::read(all, "ml", metric)[pod], &Pod { name: pod.into(), ready, ..Pod::default() }, &query)
}

#[test]
fn a_card_whose_label_moves_between_pods_counts_for_one() {
    let all = [
        series("DCGM_FI_DEV_GPU_UTIL,UUID=a,namespace=ml,pod=p", [(0, 72.0), (30_000, 72.0)]),
        series("DCGM_FI_DEV_GPU_UTIL,UUID=a,namespace=ml,pod=q", [(15_000, 72.0), (45_000, 72.0)]),
    ];
    assert!(gpu(&all, "p", GpuMetric::Utilization).iter().all(|(_, value)| value.is_err()));
    assert_eq!(gpu(&all, "q", GpuMetric::Utilization)[1].1, Ok(Milli::whole(72)));
}

#[test]
fn memory_that_the_exporter_cannot_attribute_is_split_and_not_zero() {
    let used = |labels: &str, value| series(&format!("DCGM_FI_DEV_FB_USED,UUID=a,{labels}"), [(0, value)]);
    let all = [used("", 40_000.0), used("namespace=ml,pod=p", 0.0), used("namespace=ml,pod=q", 0.0)];
    assert_eq!(gpu(&all, "p", GpuMetric::MemoryUsedMib)[0].1, Ok(Milli::whole(20_000)));
}

#[test]
fn a_pod_whose_gpu_vanishes_is_silent() {
    let all = [
        series("DCGM_FI_DEV_GPU_UTIL,UUID=a,namespace=ml,pod=p", [(0, 10.0), (30_000, 10.0)]),
        series("DCGM_FI_DEV_GPU_UTIL,UUID=b,namespace=ml,pod=p", [(0, 100.0)]),
    ];
    let samples = gpu(&all, "p", GpuMetric::Utilization);
    assert!(samples[0].1 == Ok(Milli::whole(55)) && samples[1].1.is_err());
}

#[test]
fn what_the_exporter_collected_before_a_pod_was_ready_is_not_load() {
    let all =
        [series("DCGM_FI_DEV_GPU_UTIL,UUID=a,namespace=ml,pod=p", [(-25_000, 100.0), (-10_000, 100.0), (5_000, 40.0)])];
    let values: Vec<_> = gpu(&all, "p", GpuMetric::Utilization).into_iter().map(|(_, value)| value).collect();
    assert_eq!(values, [Err(NoSampleReason::Settling), Err(NoSampleReason::Settling), Ok(Milli::whole(40))]);
}

#[test]
fn a_scrape_that_only_some_queries_saw_waits_for_the_next_fetch() {
    let all = [
        series("sglang:num_queue_reqs,namespace=ml,pod=p", [(0, 1.0), (15_000, 1.0), (30_000, 1.0)]),
        series("sglang:num_grammar_queue_reqs,namespace=ml,pod=p", [(0, 9.0), (15_000, 9.0)]),
    ];
    assert_eq!(engine(&all, EngineMetric::RequestsWaiting).0, [Milli::whole(10)]);
}

#[test]
fn cards_with_one_number_on_two_nodes_are_two_cards() {
    let all = [
        series("gpu_gfx_activity,gpu_id=0,instance=a,namespace=ml,pod=p", [(0, 64.0)]),
        series("gpu_gfx_activity,gpu_id=0,instance=b,namespace=ml,pod=q", [(500, 10.0)]),
    ];
    assert_eq!(gpu(&all, "p", GpuMetric::Utilization), [(Moment(0), Ok(Milli::whole(64)))]);
}

#[test]
fn an_amd_partition_has_its_memory_but_no_activity() {
    for labels in ["gpu_partition_id=1", "gpu_partition_id=0,gpu_compute_partition_type=CPX"] {
        let of = |name, value| series(&format!("{name},gpu_id=1,namespace=ml,pod=p,{labels}"), [(0, value)]);
        assert!(gpu(&[of("gpu_gfx_activity", 0.0)], "p", GpuMetric::Utilization)[0].1.is_err());
        let memory = [of("gpu_used_vram", 6000.0), of("gpu_total_vram", 24_000.0)];
        assert_eq!(gpu(&memory, "p", GpuMetric::MemoryUsed)[0].1, Ok(Milli::whole(25)));
    }
}

/// VictoriaMetrics refuses more than 16 KiB.
#[test]
fn the_engine_query_fits_with_the_longest_namespace_name() {
    let families = super::families::of_engines(true);
    let signs =
        families.iter().map(|family| family.0.iter().filter(|name| name.is_sign).map(|name| &*name.stored).collect());
    let matchers = format!(r#"k8s_namespace_name="{}",namespace="",kubernetes_namespace="""#, "n".repeat(63));
    let query = super::promql::which_exist(signs, &matchers, Duration::from_secs(500));
    assert!(query.len() < 16 * 1024, "{}", query.len());
}

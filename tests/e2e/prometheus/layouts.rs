//! The many shapes of dcgm-exporter's series.

use serde_json::json;
use tonic::Code;

use super::{dcgm, laptop, of};
use crate::{
    cluster::chat,
    support::{api_server::SHARED, objects::Space, pages::Site, process::Process, prometheus::Prometheus},
};

const UTIL: &str = "DEV_GPU_UTIL";

#[tokio::test]
#[ignore = "needs prometheus"]
async fn every_layout_gives_the_right_value_with_no_setting() {
    let slice = |pod, id: u32| format!("{},GPU_I_ID=\"{id}\",GPU_I_PROFILE=\"1g.5gb\"", of("ml", pod));
    let part = |namespace, pod, id: u32| format!("{},vgpu=\"{id}\"", of(namespace, pod));
    // Under a default ServiceMonitor, Prometheus itself moves the labels to exported_*.
    let monitored = [
        dcgm(UTIL, "a", &of("ml", "p1-0"), 85),
        dcgm(UTIL, "unassigned", "", 100),
        dcgm(UTIL, "b", &of("other", "p1-0"), 100),
        dcgm(UTIL, "c", &of("ml", "p1-api-0"), 100),
        dcgm(UTIL, "d", &of("ml", "mixed-0"), 30),
        dcgm(UTIL, "e", "", 95)
            + &dcgm(UTIL, "e", &part("ml", "own-0", 0), 30)
            + &dcgm(UTIL, "e", &part("ml", "own-1", 1), 30),
        dcgm(UTIL, "e", &part("other", "neighbour-0", 2), 35),
        dcgm(UTIL, "f", "", 80)
            + &dcgm(UTIL, "f", &part("ml", "nopid-0", 0), 0)
            + &dcgm(UTIL, "f", &part("other", "x-0", 1), 0),
    ];
    let plain = [
        dcgm(UTIL, "g", "pod=\"p2-0\",namespace=\"infra\",exported_namespace=\"ml\"", 65),
        dcgm(UTIL, "h", &of("ml", "p3-0"), 65),
        dcgm(UTIL, "i", "pod_name=\"p3old-0\",pod_namespace=\"ml\"", 65),
        dcgm("PROF_GR_ENGINE_ACTIVE", "j", &slice("p5-0", 3), 0.9)
            + &dcgm("PROF_GR_ENGINE_ACTIVE", "j", &slice("p5-1", 4), 0.7),
        dcgm(UTIL, "j", &slice("p5-0", 3), 0),
        dcgm("PROF_GR_ENGINE_ACTIVE", "j", &slice("mixed-1", 5), 0.25),
        ["p7-0", "p7-1", "p7-2"].map(|pod| dcgm(UTIL, "k", &of("ml", pod), 72)).concat(),
        dcgm(UTIL, "l", &part("ml", "half-0", 0), 72) + &dcgm(UTIL, "l", &part("other", "x-0", 1), 72),
        dcgm(UTIL, "m", &of("ml", "two-0"), 100) + &dcgm(UTIL, "n", &of("ml", "two-0"), 20),
    ];
    let (monitored, plain) = (Site::new(&monitored.concat()).await, Site::new(&plain.concat()).await);
    let twice = Site::new(&dcgm(UTIL, "o", &of("ml", "p6-0"), 80)).await;
    let exporter = json!({"pod": "dcgm-x", "namespace": "mon", "container": "exporter"});
    let prometheus = Prometheus::start(
        &[(&monitored, exporter.clone()), (&plain, json!({})), (&twice, json!({})), (&twice, exporter)],
        &[],
    );

    let scaler = laptop(&prometheus, &[]);
    let keda = scaler.keda().await;
    for (name, value) in [
        ("p1", 85.0),
        ("p2", 65.0),
        ("p3", 65.0),
        ("p3old", 65.0),
        ("p5", 160.0),
        ("p6", 80.0),
        ("p7", 72.0),
        ("mixed", 55.0),
        ("own", 60.0),
        ("nopid", 40.0),
        ("half", 36.0),
        ("two", 60.0),
    ] {
        keda.about("ml", name).becomes(value).await;
    }
    keda.about("ml", "two").with(&[("aggregation", "max"), ("container", "main")]).becomes(100.0).await;
    keda.about("ml", "absent").fails(Code::Unavailable, "no pod is named like").await;
    keda.about("ml\"} or {a=\"", "p1").fails(Code::Unavailable, "no pod is named like").await;
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn every_gpu_metric_is_converted_to_its_unit() {
    let series = [
        ("PROF_SM_ACTIVE", 0.625),
        ("PROF_PIPE_TENSOR_ACTIVE", 0.33),
        ("DEV_MEM_COPY_UTIL", 44.0),
        ("DEV_FB_USED", 20480.0),
        ("DEV_FB_FREE", 61000.0),
        ("DEV_FB_RESERVED", 440.0),
        ("DEV_ENC_UTIL", 5.0),
        ("DEV_DEC_UTIL", 6.0),
        ("DEV_POWER_USAGE", 312.5),
        ("DEV_GPU_TEMP", 67.0),
        ("PROF_PCIE_TX_BYTES", 1048576.0),
        ("PROF_PCIE_RX_BYTES", 2097152.0),
        ("PROF_NVLINK_TX_BYTES", 4194304.0),
        ("PROF_NVLINK_RX_BYTES", 4194304.0),
    ];
    let slices = [("ml", 1), ("other", 2)].map(|(namespace, id)| {
        dcgm("DEV_POWER_USAGE", "b", &format!("{},GPU_I_ID=\"{id}\"", of(namespace, "mig-0")), 300)
    });
    let site = Site::new(
        &(series.map(|(name, value)| dcgm(name, "a", &of("ml", "chat-0"), value)).concat() + &slices.concat()),
    )
    .await;
    let prometheus = Prometheus::scraping(&site);
    let scaler = laptop(&prometheus, &[]);
    let keda = scaler.keda().await;
    let cases = [
        ("gpu_sm_activity", 62.5),
        ("gpu_tensor_activity", 33.0),
        ("gpu_memory_bandwidth", 44.0),
        ("gpu_memory_used", 25.0),
        ("gpu_memory_used_mib", 20480.0),
        ("gpu_encoder", 5.0),
        ("gpu_decoder", 6.0),
        ("gpu_power_watts", 312.5),
        ("gpu_temperature_celsius", 67.0),
        ("gpu_pcie_mibps", 3.0),
        ("gpu_nvlink_mibps", 8.0),
    ];
    futures::future::join_all(cases.map(async |(metric, value)| keda.metric(metric).becomes(value).await)).await;
    keda.about("ml", "mig").metric("gpu_power_watts").becomes(150.0).await;
    keda.fails(Code::Unavailable, "no series for gpu_utilization at all").await;
}

#[tokio::test]
#[ignore = "needs prometheus, etcd, kube-apiserver and helm"]
async fn missing_or_impossible_series_are_errors_and_never_zero() {
    let space = Space::new(&SHARED).await;
    space.deploy("chat", &["a"; 6]).await;
    let page = |value: &str| {
        (0..6).map(|n| dcgm(UTIL, &n.to_string(), &of(&space.name, &format!("chat-{n}")), value)).collect::<String>()
    };
    let site = Site::new(&dcgm(UTIL, "a", "", 90)).await;
    let prometheus = Prometheus::scraping(&site);
    let scaler =
        Process::start(&mut space.serve(&["--prometheus-url", &prometheus.url(), "--default-source=prometheus"]));
    let keda = space.keda(&scaler, "chat").await;
    keda.fails(Code::Unavailable, "dcgm-exporter's pod mapping is off").await;

    // An empty page leaves the old samples in reach of any query. Only their age shows that they are dead.
    for broken in [page("NaN"), page("+Inf"), page("4294967295"), String::new()] {
        site.show(&page("60"));
        keda.becomes(360.0).await;
        site.show(&broken);
        let before_the_error =
            async || keda.value().await.map(|value| assert_eq!(value, Some(360.0))).err().ok_or("still 360");
        assert_eq!(crate::support::eventually(before_the_error).await.code(), Code::Unavailable);
    }
}

#[tokio::test]
#[ignore = "needs prometheus, etcd, kube-apiserver and helm"]
async fn one_load_gives_the_same_value_through_agents_and_through_prometheus() {
    let space = Space::new(&SHARED).await;
    let percents = [90, 40, 20, 100];
    let node = chat(&space, &percents).await;
    let line = |pod: usize, percent| dcgm(UTIL, &pod.to_string(), &of(&space.name, &format!("chat-{pod}")), percent);
    // The last series is of a pod that no longer exists.
    let site = Site::new(
        &percents.into_iter().chain([77]).enumerate().map(|(pod, percent)| line(pod, percent)).collect::<String>(),
    )
    .await;
    let prometheus = Prometheus::scraping(&site);
    let scaler = Process::start(&mut space.serve(&["--prometheus-url", &prometheus.url()]));
    let _agent = Process::start(&mut node.agent(&scaler.address("--agent-listen").await));
    let keda = space.keda(&scaler, "chat").await;
    let both = async |value: f64| {
        for source in ["nvml", "prometheus"] {
            keda.with(&[("source", source)]).becomes(value).await;
        }
    };
    both(250.0).await;
    space.admin.apply(&space.pod("chat-3", "a", false)).await;
    both(150.0).await;
    space.admin.apply(&space.pod("chat-2", "a", false)).await;
    space.admin.apply(&space.pod("chat-1", "a", false)).await;
    both(280.0).await;
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn engine_metrics_and_named_series_come_through_prometheus_too() {
    let (site, began) = (Site::new("").await, std::time::Instant::now());
    site.answer(move |_| {
        let done = began.elapsed().as_secs_f64() * 20.0;
        let counters = format!("vllm:request_success_total {done}\nvllm:request_queue_time_seconds_sum {}\nvllm:request_queue_time_seconds_count {done}\n", done / 4.0);
        std::future::ready(counters + "vllm:num_requests_running 3\nvllm:num_requests_waiting 2\njobs{q=\"a\"} 7\njobs{q=\"b\"} 1\n")
    });
    let target = |pod| (&site, json!({"namespace": "ml", "pod": pod}));
    let prometheus = Prometheus::start(&[target("chat-0"), target("chat-0"), target("chat-1")], &[]);
    let scaler = laptop(&prometheus, &[]);
    let keda = scaler.keda().await;
    keda.metric("requests").becomes(10.0).await;
    keda.metric("queue_wait_ms").becomes(500.0).await;
    keda.with(&[("series", "jobs{q=\"a\"}"), ("targetValue", "5")]).becomes(14.0).await;
    keda.metric("request_rate").with(&[("window", "5s")]).becomes_about(40.0).await;
}

//! A latency goal from each source. What it learns over minutes is tested in the simulator.

use std::time::Instant;

use serde_json::{Value, json};
use tonic::Code;

use crate::{
    engines::serve,
    support::{
        api_server::SHARED, ensure, eventually, gpus::Gpus, keda::Keda, objects::Space, pages::Site, process::Process,
        prometheus::Prometheus, spare_address,
    },
};

/// A busy vLLM, on which nine in ten first tokens come within a second.
pub fn play_vllm(site: &Site) {
    let began = Instant::now();
    site.answer(move |_| {
        let requests = 100 * began.elapsed().as_secs() + 100;
        let (in_time, gaps, seconds) = (requests * 9 / 10, requests * 20, requests as f64 * 0.08);
        let name = "vllm:time_to_first_token_seconds";
        std::future::ready(format!(
            "vllm:num_requests_running 8\nvllm:num_requests_waiting 0\n{name}_count {requests}\n{name}_sum {seconds}\n\
             {name}_bucket{{le=\"1.0\"}} {in_time}\n{name}_bucket{{le=\"+Inf\"}} {requests}\n\
             vllm:inter_token_latency_seconds_count {gaps}\nvllm:inter_token_latency_seconds_sum {seconds}\n"
        ))
    });
}

/// Waits until each of `count` goals shows the share that the pages have.
async fn shows_the_share_met(scaler: &Process, keda: &Keda, count: usize) {
    eventually(async || {
        // A sidecar forgets a trigger that nobody asks about.
        let _ = keda.value().await;
        let status: Value = serde_json::from_str(&scaler.page("/status").await.1).unwrap();
        let workloads = status["workloads"].as_array().unwrap().iter();
        let shares: Vec<_> = workloads
            .filter_map(|workload| workload["goal"]["latencies"][0]["metPercent"].as_f64())
            .map(f64::round)
            .collect();
        ensure(shares, |shares| *shares == vec![90.0; count])
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, helm and prometheus"]
async fn a_goal_reads_buckets_from_pods_and_from_prometheus() {
    let space = Space::new(&SHARED).await;
    let sites = serve(&space, "chat", &["", ""]).await;
    sites.iter().for_each(play_vllm);
    let trigger = |source| json!({"type": "external", "metadata": {"ttft": "1s", "source": source}});
    space.admin.apply(&space.scaled_object("chat", &[trigger("pods"), trigger("prometheus")])).await;
    let target = |number: usize| (&sites[number], json!({"namespace": space.name, "pod": format!("chat-{number}")}));
    let prometheus = Prometheus::start(&[target(0), target(1)], &[]);
    let scaler = Process::start(&mut space.serve(&["--namespace", &space.name, "--prometheus-url", &prometheus.url()]));
    let goal = space.keda(&scaler, "chat").await.only(&[("ttft", "1s")]);
    let callers = ["pods", "prometheus"].map(|source| goal.with(&[("source", source)]));
    for keda in &callers {
        let spec = keda.spec().await.unwrap();
        assert_eq!((spec.metric_name.as_str(), spec.target_size), ("latency_goal", 100));
    }
    // Until it has learned something, both replicas are kept.
    tokio::join!(callers[0].becomes(200.0), callers[1].becomes(200.0));
    shows_the_share_met(&scaler, &callers[0], 2).await;
}

#[tokio::test]
async fn sidecars_share_their_histograms_and_another_engine_is_told_what_to_use() {
    let (gpus, addresses) = (Gpus::new("driver - init=!9"), [spare_address(), spare_address()]);
    let sites = [Site::new("vllm:num_requests_running 0; vllm:num_requests_waiting 0").await, Site::new("").await];
    play_vllm(&sites[1]);
    let start = |number: usize| {
        let flags = [
            "--agent-listen",
            &addresses[number],
            "--peers",
            &addresses.join(","),
            "--metrics-url",
            &sites[number].url(),
        ];
        Process::start(gpus.command(&["sidecar", "--log-level=info"]).args(flags))
    };
    let sidecars = [start(0), start(1)];
    let keda = Keda::introducing_itself(&sidecars[0].address("--listen").await).only(&[("ttft", "1s")]);
    keda.becomes(None).await;
    shows_the_share_met(&sidecars[0], &keda, 1).await;

    // The advice names nothing that a sidecar would refuse.
    sites.iter().for_each(|site| site.show("other_series 1"));
    keda.fails(Code::Unavailable, "point --metrics-url at their page, or scale on a GPU metric").await;

    sites[0].show("tgi_batch_current_size 1; tgi_queue_size 0");
    keda.fails(Code::FailedPrecondition, "its TGI lacks; use metric: requests").await;
}

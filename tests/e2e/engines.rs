//! `source: pods`: the scaler reads inference servers itself.

use std::{io::Write, time::Instant};

use axum::{extract::Request, response::IntoResponse};
use http::StatusCode;
use serde_json::{Value, json};
use tonic::Code;

use crate::{
    cluster::start,
    support::{
        api_server::{ApiServer, SHARED},
        ensure, eventually,
        gpus::Gpus,
        objects::Space,
        pages::Site,
        process::Process,
        prometheus::Prometheus,
        spare_address,
    },
};

pub fn vllm(running: u32, waiting: u32) -> String {
    format!(
        "vllm:num_requests_running{{model_name=\"m\"}} {running};vllm:num_requests_waiting{{model_name=\"m\"}} {waiting};vllm:kv_cache_usage_perc 0.9"
    )
}

/// A Ready pod at the site's address, which declares its port.
pub fn pod_at(space: &Space, name: &str, site: &Site) -> Value {
    let (ip, port) = site.address.split_once(':').unwrap();
    let mut pod = space.pod(name, "a", true);
    pod["spec"]["containers"][0]["ports"] = json!([{"name": "http", "containerPort": port.parse::<u16>().unwrap()}]);
    pod["status"]["podIP"] = ip.into();
    pod
}

pub async fn serve(space: &Space, name: &str, pages: &[&str]) -> Vec<Site> {
    space.admin.apply(&space.workload("Deployment", name, pages.len(), pages.len())).await;
    space
        .admin
        .apply(&space.scaled_object(
            name,
            &[json!({"type": "external", "metadata": {"metric": "requests", "targetValue": "10"}})],
        ))
        .await;
    let mut sites = Vec::new();
    for (number, page) in pages.iter().enumerate() {
        sites.push(Site::new(page).await);
        space.admin.apply(&pod_at(space, &format!("{name}-{number}"), &sites[number])).await;
    }
    sites
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn requests_are_the_load_and_a_slow_pod_delays_no_other() {
    // On the shared server, other tests' scalers would scrape these pods too.
    let server = ApiServer::start();
    let space = Space::new(&server).await;
    let sites = serve(&space, "chat", &[vllm(0, 0).as_str(); 4]).await;
    let (scaler, _) = start(&space, &[]).await;
    // No call has been made, and the replica is warm all the same.
    eventually(async || ensure(sites.iter().map(|site| site.requests.lock().len()).min(), |fewest| *fewest > Some(1)))
        .await;
    let keda = space.keda(&scaler, "chat").await.with(&[("metric", "requests"), ("targetValue", "10")]);
    keda.becomes(0.0).await;
    keda.metric("kv_cache_used").becomes(360.0).await;

    sites[0].answer(|_| std::future::pending::<()>());
    sites[1..].iter().for_each(|site| site.show(&vllm(8, 22)));
    keda.becomes(90.0).await;
    let (began, before) = (Instant::now(), sites[1].requests.lock().len());
    keda.metric("requests_waiting").with(&[("targetValue", "22")]).becomes(66.0 + 22.0).await;
    sites[1].show(&vllm(8, 23));
    keda.becomes(91.0).await;
    // Three triggers, and one scrape a second.
    assert!((sites[1].requests.lock().len() - before) as u64 <= began.elapsed().as_secs() + 3);

    let mut unready = pod_at(&space, "chat-3", &sites[3]);
    unready["status"]["conditions"][0]["status"] = "False".into();
    space.admin.apply(&unready).await;
    eventually(async || {
        let before = sites[3].requests.lock().len();
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        ensure(sites[3].requests.lock().len(), |now| *now == before)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver, helm and prometheus"]
async fn a_forecast_bounds_a_backlog_from_either_source() {
    let space = Space::new(&SHARED).await;
    let sites = serve(&space, "chat", &[vllm(16, 200).as_str(); 2]).await;
    let target = |number: usize| (&sites[number], json!({"namespace": space.name, "pod": format!("chat-{number}")}));
    let prometheus = Prometheus::start(&[target(0), target(1)], &[]);
    let scaler = Process::start(&mut space.serve(&["--namespace", &space.name, "--prometheus-url", &prometheus.url()]));
    for source in ["pods", "prometheus"] {
        let keda = space.keda(&scaler, "chat").await.with(&[
            ("metric", "requests"),
            ("targetValue", "10"),
            ("source", source),
        ]);
        keda.becomes(432.0).await;
        // What runs, and half as much again for the queue.
        keda.with(&[("policy", "forecast")]).becomes(48.0).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn pages_are_found_and_counters_become_rates() {
    let space = Space::new(&SHARED).await;
    let (nim, began) = (serve(&space, "nim", &[""]).await.remove(0), Instant::now());
    nim.answer(move |request: Request| {
        let done = began.elapsed().as_secs_f64() * 20.0;
        let page = format!("num_requests_running 3\r\nnum_requests_waiting 1\r\nrequest_success_total {done}\r\nframes{{k=\"a\"}} {done}\r\njobs 6");
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(page.as_bytes()).unwrap();
        std::future::ready(match request.uri().path() {
            "/v1/metrics" => ([("content-encoding", "gzip")], packed.finish().unwrap()).into_response(),
            "/metrics" => "{\"json\": true}".into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        })
    });
    serve(&space, "annotated", &[]).await;
    space.admin.apply(&space.workload("Deployment", "annotated", 1, 1)).await;
    let llama = Site::new("llamacpp:requests_processing 2; llamacpp:requests_deferred 5").await;
    let mut pod = pod_at(&space, "annotated-0", &llama);
    pod["metadata"]["annotations"] =
        json!({"prometheus.io/port": llama.address.split_once(':').unwrap().1, "prometheus.io/path": "/own"});
    pod["spec"]["containers"][0]["ports"] = json!([]);
    space.admin.apply(&pod).await;

    let (scaler, _) = start(&space, &[]).await;
    let keda = space.keda(&scaler, "nim").await.with(&[("targetValue", "1000"), ("window", "3s")]);
    keda.metric("requests").becomes(4.0).await;
    keda.metric("request_rate").becomes_about(20.0).await;
    keda.with(&[("series", "jobs"), ("port", "http"), ("path", "/v1/metrics")]).becomes(6.0).await;
    keda.with(&[("series", "rate(frames{k=~\"a|b\"})")]).becomes_about(20.0).await;
    keda.with(&[("series", "absent")]).fails(Code::Unavailable, "nothing that matches").await;

    let keda = space.keda(&scaler, "annotated").await;
    keda.metric("requests").becomes(7.0).await;
    keda.metric("queue_wait_ms").fails(Code::FailedPrecondition, "it has requests, requests_waiting").await;
    assert!(llama.requests.lock().iter().all(|path| path == "/own"));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_scrape_stays_on_its_pod_and_shows_nothing_of_the_page() {
    let space = Space::new(&SHARED).await;
    let (site, elsewhere) = (serve(&space, "chat", &["hunter2 1"]).await.remove(0), Site::new(&vllm(1, 1)).await);
    // The port is given, so that no other port of this machine is tried.
    space.admin.apply(&space.scaled_object("chat", &[])).await;
    let (scaler, _) = start(&space, &[]).await;
    let keda = space.keda(&scaler, "chat").await.metric("requests").with(&[("port", "http")]);
    let fails = async |reason| {
        keda.fails(Code::Unavailable, reason).await;
        assert!(!keda.value().await.unwrap_err().message().contains("hunter2"));
    };
    fails("looked for vllm:num_requests_waiting").await;
    site.show("vllm:num_requests_waiting{hunter2} 1");
    fails("line 1 is not in the Prometheus text format").await;
    let location = [("location", elsewhere.url())];
    site.answer(move |_| std::future::ready((StatusCode::FOUND, location.clone())));
    fails("only one redirect on the same port is followed").await;
    site.answer(|_| std::future::ready("#\n".repeat(64) + &"#".repeat(65 << 20)));
    fails("larger than 64 MiB").await;
    let closed = spare_address();
    keda.with(&[("port", closed.split_once(':').unwrap().1)]).fails(Code::Unavailable, "allow-scrapes.yaml").await;

    space.admin.apply(&space.workload("Deployment", "host", 1, 1)).await;
    space.admin.apply(&space.scaled_object("host", &[])).await;
    let mut on_host = pod_at(&space, "host-0", &elsewhere);
    on_host["spec"]["hostNetwork"] = true.into();
    space.admin.apply(&on_host).await;
    keda.about(&space.name, "host").fails(Code::Unavailable, "a node is never scraped").await;
    assert!(elsewhere.requests.lock().is_empty());
}

#[tokio::test]
async fn sidecars_share_engine_metrics_without_a_gpu() {
    let (gpus, addresses) = (Gpus::new("driver - init=!9"), [spare_address(), spare_address()]);
    let (sites, began) = ([Site::new("").await, Site::new("").await], Instant::now());
    for (site, running) in sites.iter().zip([3, 4]) {
        let page = move || {
            format!(
                "tgi_batch_current_size {running}\ntgi_queue_size 1\ntgi_request_count {}",
                began.elapsed().as_secs_f64() * 10.0
            )
        };
        site.answer(move |_| std::future::ready(page()));
    }
    let sidecars = [0, 1].map(|n| {
        Process::start(&mut gpus.command(&[
            "sidecar",
            "--agent-listen",
            &addresses[n],
            "--peers",
            &addresses.join(","),
            "--metrics-url",
            &sites[n].url(),
        ]))
    });
    let keda = sidecars[0].keda().await;
    keda.metric("requests").with(&[("targetValue", "4")]).becomes(9.0).await;
    keda.metric("request_rate").with(&[("window", "3s")]).becomes_about(20.0).await;
    sites[1].show("");
    keda.metric("requests").with(&[("targetValue", "2")]).becomes(4.0).await;

    let blind = Process::start(&mut gpus.command(&["sidecar"]));
    blind.keda().await.metric("requests").fails(Code::FailedPrecondition, "--metrics-url").await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_empty_page_is_idle_only_if_a_pod_of_its_template_has_series() {
    let space = Space::new(&SHARED).await;
    serve(&space, "chat", &[]).await;
    space.admin.apply(&space.workload("Deployment", "chat", 2, 2)).await;
    let used = Site::new("tgi_batch_current_size 30;tgi_queue_size 0").await;
    let fresh = used.on_same_port("").await;
    let place = async |name, site, revision: &str| {
        let mut pod = pod_at(&space, name, site);
        pod["metadata"]["labels"]["pod-template-hash"] = revision.into();
        space.admin.apply(&pod).await;
    };
    place("chat-0", &used, "old").await;
    place("chat-1", &fresh, "new").await;
    let scaler = Process::start(&mut space.serve(&[]));
    let keda = space.keda(&scaler, "chat").await.with(&[("metric", "requests"), ("targetValue", "10")]);
    // Until a larger batch has been measured, one request may be all that a replica can take.
    let has_measured = |page: &String| page.contains("30.0,30.0,30.0,30.0,30.0,30.0");
    keda.becomes(30.0).await;
    eventually(async || ensure(scaler.page("/status").await.1, has_measured)).await;
    used.show("tgi_batch_current_size 1;tgi_queue_size 0");
    // A silent pod keeps its replica.
    keda.becomes(11.0).await;
    place("chat-1", &fresh, "old").await;
    keda.becomes(1.0).await;
    // A pod that loses its series is silent, and stays so after the pages that had them have left the window.
    fresh.show("tgi_batch_current_size 3;tgi_queue_size 0");
    keda.becomes(4.0).await;
    fresh.show("");
    keda.becomes(11.0).await;
    tokio::time::sleep(std::time::Duration::from_secs(8)).await;
    keda.becomes(11.0).await;
}

//! The trigger that the chart prints, on an LLM server whose GPUs are always busy.

use std::time::Instant;

use serde_json::json;
use tonic::Code;

use crate::{
    cluster::start,
    engines::pod_at,
    support::{
        api_server::ApiServer, gpus::Gpus, keda::Keda, node::Node, objects::Space, pages::Site, process::Process,
        spare_address,
    },
};

/// It runs 8 requests, in a tenth of its cache.
fn play_vllm_with_room(site: &Site) {
    let began = Instant::now();
    site.answer(move |_| {
        let seconds = began.elapsed().as_secs_f64();
        let (first, gaps) = ("vllm:time_to_first_token_seconds", "vllm:inter_token_latency_seconds");
        std::future::ready(format!(
            "vllm:num_requests_running 8\nvllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc 0.1\n\
             {first}_count {}\n{first}_sum {}\n{gaps}_count {}\n{gaps}_sum {}\n",
            (seconds * 2.0).floor() + 1.0,
            seconds * 0.1,
            (seconds * 400.0).floor(),
            seconds * 8.0
        ))
    });
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_busy_gpu_adds_no_replica_while_its_engine_has_room() {
    // On the shared server, other tests' scalers would scrape this pod too.
    let server = ApiServer::start();
    let space = Space::new(&server).await;
    let (node, site) = (Node::new("a", "gpu GPU-0 util=100"), Site::new("").await);
    node.allocate(&space.name, "chat-0", &["GPU-0"]);
    space.admin.apply(&space.workload("Deployment", "chat", 1, 1)).await;
    play_vllm_with_room(&site);
    space.admin.apply(&pod_at(&space, "chat-0", &site)).await;
    let trigger = |target: &str| json!({"type": "external", "metadata": {"targetValue": target}});
    space.admin.apply(&space.scaled_object("chat", &[trigger("70"), trigger("100")])).await;
    let (scaler, _agents) = start(&space, &[&node]).await;

    let keda = space.keda(&scaler, "chat").await.only(&[("targetValue", "70")]);
    assert!(keda.value_where(|value| value.is_some()).await <= Some(70.0));
    keda.value_where(|value| value.is_some_and(|value| value < 70.0)).await;
    let spec = keda.spec().await.unwrap();
    assert_eq!((spec.metric_name.as_str(), spec.target_size), ("gpu_utilization", 70));
    keda.only(&[("targetValue", "100")]).fails(Code::InvalidArgument, "set targetValue below 100").await;
}

#[tokio::test]
async fn a_sidecar_finds_its_engines_page_beside_the_readiness_check() {
    let (gpus, address, site) = (Gpus::new("gpu GPU-a util=100"), spare_address(), Site::new("").await);
    play_vllm_with_room(&site);
    let ready_url = format!("{}/health", site.url());
    let flags = ["--agent-listen", &address, "--peers", &address, "--gpus", "all", "--ready-url", &ready_url];
    let sidecar = Process::start(gpus.command(&["sidecar", "--log-level=info"]).args(flags));
    let keda = Keda::introducing_itself(&sidecar.address("--listen").await);
    keda.value_where(|value| value.is_some_and(|value| value < 70.0)).await;
}

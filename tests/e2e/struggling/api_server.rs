//! A real API server, behind a proxy that makes it slow or has it refuse requests.

use std::{sync::Arc, time::Duration};

use axum::{extract::Request, response::IntoResponse};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    cluster::{chat, start},
    service::next,
    support::{
        api_server::{ApiServer, SHARED},
        ensure, eventually,
        front::{Condition, Front, is_watch},
        keda::Keda,
        node::Node,
        objects::Space,
        process::{Process, gpu_scaler},
    },
};

/// `chat`, with a pod for each percentage, and a scaler that reaches the API server through the front.
struct Setup {
    space: Space,
    front: Front,
    node: Node,
    scaler: Process,
    keda: Keda,
    _agent: Process,
}

impl Setup {
    async fn start(percents: &[u32], prepare: impl FnOnce(&Front)) -> Self {
        let space = Space::new(&SHARED).await;
        let (node, front) = (chat(&space, percents).await, Front::to(&SHARED.url()).await);
        prepare(&front);
        let mut command = space.serve(&["--namespace", &space.name, "--namespace", "kube-system"]);
        let scaler = Process::start(command.env("KUBECONFIG", SHARED.kubeconfig_for(&front.site.url(), &space.token)));
        let agent = Process::start(&mut node.agent(&scaler.address("--agent-listen").await));
        Self { keda: space.keda(&scaler, "chat").await, space, front, node, scaler, _agent: agent }
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn watches_that_take_8_seconds_to_open_fail_no_value() {
    let setup = Setup::start(&[65, 65], |front| front.set(Condition::SlowWatches(Duration::from_secs(8)))).await;
    setup.keda.becomes(130.0).await;
    setup.node.gpus.play("gpu GPU-0 util=100; gpu GPU-1 util=100");
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(11) {
        setup.keda.value().await.unwrap();
        sleep(Duration::from_millis(100)).await;
    }
    setup.keda.becomes(200.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn with_no_watch_only_a_proven_scale_up_is_sent() {
    let Setup { space, front, node, keda, .. } = &Setup::start(&[65, 65], |_| {}).await;
    keda.becomes(130.0).await;
    front.set(Condition::SlowWatches(Duration::from_secs(3600)));
    front.end_watches();
    keda.becomes(None).await;
    keda.becomes_active(true).await;

    node.gpus.play("gpu GPU-0 util=100; gpu GPU-1 util=100");
    keda.becomes(200.0).await;
    // The value asks for 3 replicas, which would now remove 5.
    space.admin.apply(&space.workload("Deployment", "chat", 8, 8)).await;
    keda.becomes(None).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_server_that_asks_for_a_pause_gets_it_and_is_named() {
    let Setup { front, keda, scaler, .. } = &Setup::start(&[65], |_| {}).await;
    keda.becomes(65.0).await;
    front.set(Condition::Throttling(300));
    scaler.logs("the API server is limiting requests").await;
    // A request that was already on its way may still arrive.
    eventually(async || ensure(front.requests_during(9).await, Vec::is_empty)).await;
    keda.becomes(None).await;
}

/// The times are a thirtieth of a large cluster's: the list takes 3 s, and a version lasts for 2 s.
#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_list_that_outlasts_its_version_still_catches_up() {
    let slow_lists = |front: &Front| {
        let (forwarder, first_page) = (front.clone(), Arc::new(Mutex::new(Instant::now())));
        front.site.answer(move |mut request: Request| {
            let (front, first_page, uri) = (forwarder.clone(), first_page.clone(), request.uri().to_string());
            async move {
                let is_about_pods = uri.contains("/namespaces/test-") && uri.contains("/pods?");
                if is_about_pods && is_watch(&request) && first_page.lock().elapsed() > Duration::from_secs(2) {
                    return StatusCode::GONE.into_response();
                }
                if is_about_pods && uri.contains("limit=500") {
                    match uri.contains("continue=") {
                        true => sleep(Duration::from_secs(1)).await,
                        false => *first_page.lock() = Instant::now(),
                    }
                    *request.uri_mut() = uri.replace("limit=500", "limit=1").parse().unwrap();
                }
                front.forward(request).await
            }
        });
    };
    let Setup { space, keda, .. } = &Setup::start(&[80; 4], slow_lists).await;
    keda.becomes(320.0).await;
    space.admin.delete(&space.pod("chat-0", "a", true), 0).await;
    space.admin.apply(&space.workload("Deployment", "chat", 3, 3)).await;
    keda.becomes(240.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_idle_scaler_sends_little_but_its_probe() {
    let Setup { front, scaler, .. } = &Setup::start(&[65], |_| {}).await;
    eventually(async || ensure(scaler.page("/readyz").await.1, |page| page.contains("[+] kubernetes"))).await;
    sleep(Duration::from_secs(2)).await;
    // Besides, each of the three quiet watches that `chat` rests on is checked once in 18 s.
    let are_few = |requests: &Vec<String>| {
        let probes = requests.iter().filter(|path| path.contains("/namespaces/kube-system/")).count();
        (2..=3).contains(&probes) && requests.len() <= probes + 3
    };
    eventually(async || ensure(front.requests_during(9).await, are_few)).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn keda_is_pushed_only_while_a_workload_has_to_wake() {
    let Setup { space, scaler, keda, .. } = &Setup::start(&[65], |_| {}).await;
    keda.becomes(65.0).await;
    let keda = Keda::introducing_itself(&scaler.address("--listen").await).about(&space.name, "chat");
    let mut stream = keda.activity().await;
    assert_eq!(next(&mut stream).await, Some(true));
    assert!(timeout(Duration::from_secs(11), stream.message()).await.is_err());

    space.admin.patch(&space.scaled_object("chat", &[]), json!({"spec": {"minReplicaCount": 1}})).await;
    eventually(async || timeout(Duration::from_secs(1), keda.activity().await.message()).await.err().ok_or("a push"))
        .await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_object_that_is_nested_300_levels_deep_spoils_no_command() {
    let server = ApiServer::start();
    let space = Space::new(&server).await;
    let _node = chat(&space, &[65]).await;
    let (scaler, _) = start(&space, &[]).await;
    let deep = (0..300).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let managed = json!([{
        "manager": "tenant", "operation": "Update", "apiVersion": "keda.sh/v1alpha1",
        "fieldsType": "FieldsV1", "fieldsV1": deep,
    }]);
    let trigger = [json!({"type": "external", "metadata": {"scalerAddress": "gpu-scaler.keda:6000"}})];
    space.admin.apply(&space.scaled_object("chat", &trigger)).await;
    let mut object = space.scaled_object("deep", &trigger);
    space.admin.apply(&object).await;
    object["metadata"]["managedFields"] = managed;
    let path = format!("/apis/keda.sh/v1alpha1/namespaces/{}/scaledobjects/deep", space.name);
    // The answer is the object, which this client cannot read.
    let answer = space.admin.send("PATCH", &path, "merge-patch+json", &object).await;
    assert!(answer.unwrap_err().to_string().contains("recursion limit"));

    let (address, kubeconfig) = (scaler.address("--http-listen").await, server.kubeconfig(&server.address, "admin"));
    for command in ["top", "doctor"] {
        let mut command = gpu_scaler(&[command, "-A", "--address", &address]);
        command.arg("--kubeconfig").arg(&kubeconfig);
        let has_both = |text: &String| text.contains("/chat") && text.contains("/deep") && !text.contains("recursion");
        eventually(async || ensure(String::from_utf8(command.output().unwrap().stdout).unwrap(), has_both)).await;
    }
}

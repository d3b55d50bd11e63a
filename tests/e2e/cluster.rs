//! `serve` and `agent`, with a real API server.

use std::time::Duration;

use serde_json::json;
use tonic::Code;

use crate::{
    service::next,
    support::{
        api_server::{ApiServer, SHARED},
        node::Node,
        objects::{Space, crd, keda_crd, our_trigger},
        process::{Process, gpu_scaler},
        spare_address,
        wire::PodResources,
    },
};

/// A scaler, and an agent on each node.
pub async fn start(space: &Space, nodes: &[&Node]) -> (Process, Vec<Process>) {
    let scaler = Process::start(&mut space.serve(&["--namespace", &space.name]));
    let address = scaler.address("--agent-listen").await;
    (scaler, nodes.iter().map(|node| Process::start(&mut node.agent(&address))).collect())
}

/// `chat`, on one node, with a GPU for each pod.
pub async fn chat(space: &Space, percents: &[u32]) -> Node {
    let script: String =
        percents.iter().enumerate().map(|(n, percent)| format!("gpu GPU-{n} util={percent};")).collect();
    let node = Node::new("a", &script);
    (0..percents.len()).for_each(|n| node.allocate(&space.name, &format!("chat-{n}"), &[&format!("GPU-{n}")]));
    space.deploy("chat", &vec!["a"; percents.len()]).await;
    node
}

#[tokio::test]
async fn the_spec_is_answered_while_the_api_server_is_down_or_not_configured() {
    let folder = tempfile::TempDir::new().unwrap();
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", spare_address())}}],
    });
    std::fs::create_dir(folder.path().join(".kube")).unwrap();
    std::fs::write(folder.path().join(".kube/config"), config.to_string()).unwrap();
    let down = Process::start(gpu_scaler(&["serve", "--kubeconfig"]).arg(folder.path().join(".kube/config")));
    let unasked = Process::start(gpu_scaler(&["serve"]).env("HOME", folder.path()));
    for (scaler, reason) in [(down, "cannot reach the API server"), (unasked, "no Kubernetes is configured")] {
        let keda = scaler.keda().await;
        assert_eq!(keda.spec().await.unwrap().metric_name, "gpu_utilization");
        keda.fails(Code::Unavailable, reason).await;
        assert!(scaler.page_becomes("/readyz", 200).await.contains("[!] kubernetes"));
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn every_replica_adds_up_pods_on_three_nodes() {
    let space = Space::new(&SHARED).await;
    space.deploy("chat", &["a", "b", "c"]).await;
    let scalers = [(); 2].map(|()| Process::start(&mut space.serve(&[])));
    let addresses = format!(
        "{},{},{}",
        scalers[0].address("--agent-listen").await,
        spare_address(),
        scalers[1].address("--agent-listen").await
    );
    let nodes = [("a", 90), ("b", 10), ("c", 10)]
        .map(|(name, percent)| Node::new(name, &format!("gpu GPU-x util=100; gpu GPU-y util={percent}")));
    for (number, node) in nodes.iter().enumerate() {
        node.allocate(&space.name, &format!("chat-{number}"), &["GPU-y"]);
        node.allocate("elsewhere", &format!("chat-{number}"), &["GPU-x"]);
    }
    let mut agents: Vec<_> = nodes.iter().map(|node| Process::start(&mut node.agent(&addresses))).collect();
    for scaler in &scalers {
        space.keda(scaler, "chat").await.becomes(110.0).await;
    }
    agents[0].page_becomes("/readyz", 200).await;

    let keda = space.keda(&scalers[0], "chat").await;
    agents.remove(0);
    keda.becomes(20.0 + 70.0).await;
    agents.clear();
    keda.fails(Code::Unavailable, "no agent has reported from node").await;
    scalers[0].page_becomes("/readyz", 200).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_value_follows_metric_type_and_scaling_modifiers() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[90; 3]).await;
    let (scaler, _agents) = start(&space, &[&node]).await;
    let keda = space.keda(&scaler, "chat").await;
    keda.becomes(270.0).await;

    let mut object = space.scaled_object("chat", &[our_trigger()]);
    object["spec"]["triggers"][0]["metricType"] = "Value".into();
    space.admin.apply(&object).await;
    keda.becomes(90.0).await;
    space.admin.delete(&space.pod("chat-2", "a", true), 600).await;
    space.admin.apply(&space.pod("chat-1", "a", false)).await;
    keda.becomes(70.0).await;

    object["spec"]["advanced"] = json!({"scalingModifiers": {"formula": "gpu", "target": "50"}});
    space.admin.apply(&object).await;
    keda.becomes(180.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn holds_follow_the_targets_replica_counts() {
    let space = Space::new(&SHARED).await;
    let mut object = space.scaled_object("chat", &[our_trigger()]);
    object["spec"]["scaleTargetRef"]["kind"] = "StatefulSet".into();
    let (scaler, _agents) = start(&space, &[]).await;
    let keda = space.keda(&scaler, "chat").await;
    keda.fails(Code::NotFound, "there is no ScaledObject").await;
    space.admin.apply(&object).await;
    keda.fails(Code::NotFound, "StatefulSet chat").await;
    for (spec, status, value) in
        [(10, 10, Some(700.0)), (10, 11, Some(692.0)), (20, 21, None), (0, 0, Some(0.0)), (10, 12, Some(700.0))]
    {
        space.admin.apply(&space.workload("StatefulSet", "chat", spec, status)).await;
        keda.becomes(value).await;
        keda.becomes_active(spec > 0).await;
    }
    object["spec"]["advanced"] =
        json!({"horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": {"tolerance": "200m"}}}});
    space.admin.apply(&object).await;
    keda.becomes(671.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_idle_workload_is_inactive_only_if_something_can_wake_it() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[0]).await;
    let (scaler, _agents) = start(&space, &[&node]).await;
    let keda = space.keda(&scaler, "chat").await;
    keda.becomes(0.0).await;
    keda.becomes_active(true).await;
    assert_eq!(next(&mut keda.with(&[("scaleToZero", "always")]).activity().await).await, Some(false));

    space.admin.apply(&space.scaled_object("chat", &[our_trigger(), json!({"type": "cron"})])).await;
    keda.becomes_active(false).await;
    let mut activity = keda.activity().await;
    assert_eq!(next(&mut activity).await, Some(false));
    node.gpus.play("gpu GPU-0 util=5");
    assert_eq!(next(&mut activity).await, Some(true));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn any_kind_with_a_scale_is_followed() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[90; 3]).await;
    space.admin.apply(&space.workload("Deployment", "chat", 0, 0)).await;
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.selector"});
    space.admin.apply(&crd("argoproj.io", "Rollout", json!({"status": {}, "scale": scale}))).await;
    let rollout = |replicas: u32, selector: &str| {
        let rest = json!({"spec": {"replicas": replicas}, "status": {"replicas": replicas, "selector": selector}});
        space.object("argoproj.io/v1alpha1", "Rollout", "chat", rest)
    };
    let mut object = space.scaled_object("chat", &[our_trigger()]);
    object["spec"]["scaleTargetRef"] = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "chat"});
    space.admin.apply(&object).await;
    space.admin.apply(&rollout(3, "app=chat")).await;

    let (scaler, _agents) = start(&space, &[&node]).await;
    let keda = space.keda(&scaler, "chat").await;
    keda.becomes(270.0).await;
    space.admin.apply(&rollout(5, "app=chat")).await;
    keda.becomes(350.0).await;
    space.admin.apply(&rollout(3, "")).await;
    keda.fails(Code::FailedPrecondition, "set podSelector").await;
    keda.with(&[("podSelector", "app in (chat)")]).becomes(270.0).await;

    for (field, value, reason) in
        [("kind", "Nothing", "no such kind"), ("name", "../../../other/rollouts/chat", "is not valid")]
    {
        object["spec"]["scaleTargetRef"][field] = value.into();
        space.admin.apply(&object).await;
        keda.fails(Code::Unavailable, reason).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn use_is_attributed_to_pods_however_they_got_their_gpu() {
    let space = Space::new(&SHARED).await;
    let node = Node::new(
        "a",
        "gpu GPU-a minor=1 util=41; gpu GPU-b minor=0 util=42; \
         gpu GPU-c util=95; proc 1 sm=5; proc 2 sm=90; \
         gpu GPU-d util=80; proc 3 sm=30; proc 4 sm=50; \
         gpu GPU-e util=60; proc 4100 sm=60; \
         gpu GPU-f util=88; proc 5 mps=1; proc 6 mps=1; proc 7 sm=88; \
         gpu GPU-g util=33; proc 8 sm=33; \
         gpu GPU-h gpm=1; mig MIG-a gi=3 graphics=71; mig MIG-b gi=4 graphics=72 profile=19 start=6; \
         gpu GPU-i util=77; gpu GPU-j util=10; gpu GPU-k util=20",
    );
    // A workload; for each of its pods, the id from the kubelet and a process; and the value.
    type Pods = &'static [(&'static [&'static str], u32)];
    let cases: [(&str, Pods, f64); 12] = [
        ("n1-chat", &[(&["GPU-c::0"], 1)], 5.0),
        ("n1-render", &[(&["GPU-c::1"], 2)], 90.0),
        ("n2", &[(&["GPU-d::0", "GPU-d::2"], 3), (&["GPU-d::1"], 4)], 80.0),
        ("n3", &[(&[], 4100)], 60.0),
        ("n4", &[(&["nvidia1"], 0)], 41.0),
        ("dra", &[(&["gpu-0"], 0)], 42.0),
        ("mps-one", &[(&["GPU-f::0"], 5)], 44.0),
        ("mps-two", &[(&["GPU-f::1"], 6)], 44.0),
        ("hami", &[(&["GPU-a-3"], 8)], 33.0),
        ("mig", &[(&["MIG-a"], 0)], 71.0),
        ("dra-mig", &[(&["gpu-7-mig-1g10gb-19-6"], 0)], 72.0),
        ("reused", &[(&["GPU-i"], 0)], 77.0),
    ];
    node.run_process(7, "nvidia-cuda-mps", &"0".repeat(32));
    node.allocate(&space.name, "finished-0", &["GPU-i"]);
    for (name, pods, _) in cases {
        let uids = space.deploy(name, &vec!["a"; pods.len()]).await;
        for (number, (ids, pid)) in pods.iter().enumerate() {
            node.allocate(&space.name, &format!("{name}-{number}"), ids);
            node.run_process(*pid, "python", &uids[number]);
        }
    }
    space.deploy("two", &["a"]).await;
    node.allocate(&space.name, "two-0/main", &["GPU-j"]);
    node.allocate(&space.name, "two-0/side", &["GPU-k"]);
    // More than gRPC's usual limit on a message.
    node.pods.send_modify(|pods| pods.push(PodResources { name: "x".repeat(5 << 20), ..PodResources::default() }));

    let (scaler, _agents) = start(&space, &[&node]).await;
    for (name, _, value) in cases {
        space.keda(&scaler, name).await.becomes(value).await;
    }
    let two = space.keda(&scaler, "two").await;
    two.becomes(15.0).await;
    two.with(&[("container", "side")]).becomes(20.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_lost_gpu_or_kubelet_costs_only_what_depends_on_it() {
    let space = Space::new(&SHARED).await;
    let script = |first: &str| {
        format!(
            "gpu GPU-a util=100 {first}; proc 1 sm=50; gpu GPU-b util=20; proc 2 sm=10; gpu GPU-c util=30; proc 3 sm=30"
        )
    };
    let mut node = Node::new("a", &script(""));
    let uids = space.deploy("chat", &["a", "a"]).await;
    [(1, 0), (2, 0), (3, 1)].into_iter().for_each(|(pid, pod)| node.run_process(pid, "python", &uids[pod]));
    node.allocate(&space.name, "chat-0", &["GPU-a", "GPU-b"]);
    node.stop_kubelet();
    let (scaler, agents) = start(&space, &[&node]).await;
    let keda = space.keda(&scaler, "chat").await;

    keda.becomes(30.0 + 30.0).await;
    agents[0].logs("asking the kubelet").await;
    node.gpus.play(&script("handle=!15"));
    keda.becomes(70.0 + 30.0).await;
    node.start_kubelet();
    node.gpus.play(&script(""));
    keda.becomes(60.0 + 30.0).await;
    node.gpus.play("gpu GPU-b util=20; gpu GPU-c util=30; proc 3 sm=30");
    keda.becomes(70.0 + 30.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_missing_api_server_right_or_crd_is_named_and_waited_for() {
    let mut server = ApiServer::start();
    let space = Space::without_keda(&server, &[]).await;
    let binding = space.chart.iter().find(|object| object["kind"] == "ClusterRoleBinding").unwrap();
    space.admin.delete(binding, 0).await;
    server.stop();

    let (scaler, _agents) = start(&space, &[]).await;
    let keda = space.keda(&scaler, "chat").await;
    keda.fails(Code::Unavailable, "cannot reach the API server").await;
    server.resume();
    keda.fails(Code::Unavailable, "cannot list resource \"scaledobjects\"").await;
    server.admin().await.apply(binding).await;
    keda.fails(Code::Unavailable, "is KEDA installed").await;
    space.admin.apply(&keda_crd()).await;
    space.admin.apply(&space.workload("Deployment", "chat", 2, 2)).await;
    space.admin.apply(&space.scaled_object("chat", &[our_trigger()])).await;
    keda.becomes(140.0).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn costly_readings_and_long_histories_wait_for_a_trigger() {
    let space = Space::new(&SHARED).await;
    let node = chat(&space, &[0]).await;
    // If PCIe were read now, no sweep would ever be in time.
    node.gpus.play("gpu GPU-0 util=5 enc=60 pcie_ms=600000");
    let (scaler, _agents) = start(&space, &[&node]).await;
    let keda = space.keda(&scaler, "chat").await;
    keda.becomes(5.0).await;
    node.gpus.play("gpu GPU-0 util=6 pcie=100");
    keda.becomes(6.0).await;
    keda.metric("gpu_pcie_mibps").becomes(200.0).await;

    // The encoder's busy seconds were dropped, and the agent now sends them again.
    tokio::time::sleep(Duration::from_secs(2)).await;
    keda.metric("gpu_encoder").with(&[("window", "5m")]).value_where(|value| value > Some(0.0)).await;
}

//! A full pool, as an administrator and a tenant see it.

use serde_json::{Value, json};

use super::{assert_has, findings};
use crate::{
    reports::{events, report_becomes, start_reporting, tenant_kubeconfig},
    support::{
        api_server::ApiServer,
        objects::{Space, our_trigger},
        process::gpu_scaler,
    },
    terminal::printed,
};

const ADDRESS: &str = "gpu-scaler.keda:6000";

fn with_gpus(mut pod: Value, gpus: u32) -> Value {
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {"nvidia.com/gpu": gpus.to_string()}});
    pod
}

fn owned_by(deployment: &str, mut pod: Value) -> Value {
    let name = format!("{deployment}-5d8f");
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": "u", "controller": true});
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_holders_of_gpus_are_named_only_to_those_who_may_list_their_pods() {
    let server = ApiServer::start();
    let (space, other) = (Space::new(&server).await, Space::new(&server).await);
    let admin = &space.admin;
    let mut trigger = our_trigger();
    trigger["metadata"]["scalerAddress"] = ADDRESS.into();
    admin.apply(&space.scaled_object("chat", &[trigger])).await;
    admin.apply(&space.workload("Deployment", "chat", 2, 2)).await;
    admin.apply(&owned_by("chat", with_gpus(space.pod("chat-0", "a", true), 2))).await;
    admin.apply(&with_gpus(space.pod("notebook-0", "a", true), 1)).await;
    let mut pending = with_gpus(space.pod("chat-1", "", false), 2);
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    pending["status"] = json!({"phase": "Pending", "conditions": [unscheduled]});
    admin.apply(&pending).await;
    for (name, node, phase) in
        [("t-0", "a", "Running"), ("t-1", "b", "Running"), ("t-2", "", "Pending"), ("t-3", "a", "Failed")]
    {
        let mut pod = owned_by("secret", with_gpus(other.pod(name, node, true), 7));
        pod["status"]["phase"] = phase.into();
        admin.apply(&pod).await;
    }
    let (_scaler, keda) = start_reporting(&space, &[]).await;
    let is_short = |report: &Value| {
        report["status"]["summary"]["problems"].as_str().is_some_and(|own| own.contains("ShortOfGPUs"))
    };
    let report = report_becomes(&space, &keda.with(&[("scalerAddress", ADDRESS)]), is_short).await;

    let run = |kubeconfig: &std::path::Path, command: &str| {
        let mut command = gpu_scaler(&[command, "-n", &space.name, "--kubeconfig"]);
        command.arg(kubeconfig);
        command
    };
    let everyones = server.kubeconfig(&server.address, "admin");
    let holder = format!("{}/secret", other.name);
    let found = findings(&mut run(&everyones, "doctor"));
    assert_has(&found, &["ShortOfGPUs", &format!("held by {holder} (14 GPUs), {}/notebook-0 (1 GPU)", space.name)]);
    assert!(printed(&mut run(&everyones, "top")).contains(&holder));

    let tenants = tenant_kubeconfig(&server, &space).await;
    let found = findings(&mut run(&tenants, "doctor"));
    assert_has(&found, &["ShortOfGPUs", "notebook-0 (1 GPU) or by pods of other namespaces, which you may not list"]);
    let top = printed(&mut run(&tenants, "top"));
    for seen in [found.concat(), top, report.to_string(), json!(events(&space).await).to_string()] {
        assert!(!seen.contains("secret") && !seen.contains(&format!("{}/", other.name)), "{seen}");
    }
}

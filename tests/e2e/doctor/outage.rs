//! An install that is down or broken, and a trigger that its engine cannot feed. Each is told once, and its fix works.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use super::{assert_has, findings, fixes::follow};
use crate::{
    chart::pod_spec,
    engines::pod_at,
    manifests::in_project,
    reports::{start_reporting, tenant_kubeconfig},
    support::{
        api_server::ApiServer,
        ensure, eventually,
        objects::{Space, keda_crd},
        pages::Site,
        process::gpu_scaler,
    },
    terminal::printed,
};

fn command(kubeconfig: &Path, namespace: &str, args: &[&str]) -> Command {
    let mut command = gpu_scaler(args);
    command.args(["-n", namespace, "--kubeconfig"]).arg(kubeconfig);
    command
}

/// These clusters have no KEDA, which is one more failure.
fn besides_keda(command: &mut Command) -> Vec<String> {
    findings(command).into_iter().filter(|finding| !finding.starts_with("KEDA |")).collect()
}

fn run(kubeconfig: &Path, script: &str) {
    printed(Command::new("sh").args(["-c", script]).current_dir(in_project("")).env("KUBECONFIG", kubeconfig));
}

fn scaled_on(space: &Space, mut keys: Value) -> Value {
    keys["scalerAddress"] = format!("gpu-scaler.{}:6000", space.name).into();
    let mut object = space.scaled_object("chat", &[json!({"type": "external-push", "metadata": keys})]);
    object["spec"]["minReplicaCount"] = 1.into();
    object
}

/// The test's own scaler stands in for what runs in it.
fn scaler_pod(space: &Space, deployment: &Value) -> Value {
    let mut pod = space.pod("gpu-scaler-0", "a", true);
    pod["metadata"]["labels"] = deployment["spec"]["selector"]["matchLabels"].clone();
    pod["spec"] = deployment["spec"]["template"]["spec"].clone();
    pod
}

fn of_kind(space: &Space, kind: &str) -> Value {
    space.chart.iter().find(|object| object["kind"] == kind).unwrap().clone()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_outage_is_told_once_and_a_healthy_looking_report_is_not_believed() {
    let server = ApiServer::start();
    let space = Space::new(&server).await;
    let (admin, everyones) = (&space.admin, server.kubeconfig(&server.address, "admin"));
    admin.apply(&space.workload("Deployment", "chat", 1, 1)).await;
    admin.apply(&scaled_on(&space, json!({}))).await;
    let report = |updated: jiff::Timestamp| {
        let current = json!({
            "metric": "gpu_utilization", "source": "agents", "state": "Measured", "decision": {"value": 61.5, "rule": "a\u{9b}2J\u{202e}"},
            "findings": [{"check": "value", "level": "ok", "message": "gpu_utilization is 61.5"}],
        });
        let valid_until = updated + jiff::SignedDuration::from_mins(7);
        let status = json!({"updated": updated, "validUntil": valid_until, "triggers": {"0": {"updated": updated, "current": current}}});
        space.object("gpu-scaler.dev/v1alpha1", "ScalingReport", "chat", json!({"status": status}))
    };
    let reports = format!("/apis/gpu-scaler.dev/v1alpha1/namespaces/{}/scalingreports", space.name);
    eventually(async || admin.send("POST", &reports, "json", &report(jiff::Timestamp::now())).await).await;
    let shows_value = |kubeconfig: &Path| {
        [&["doctor"][..], &["top"], &["explain", "chat"]].map(|args| {
            String::from_utf8(command(kubeconfig, &space.name, args).output().unwrap().stdout).unwrap().contains("61.5")
        })
    };
    let only_finding = |kubeconfig: &Path, parts: &[&str]| {
        let found = besides_keda(&mut command(kubeconfig, &space.name, &["doctor"]));
        assert_has(&found, parts);
        assert_eq!(found.len(), 1, "{found:#?}");
    };

    let mut deployment = of_kind(&space, "Deployment");
    deployment["spec"]["replicas"] = 0.into();
    admin.apply(&deployment).await;
    only_finding(&everyones, &["failure scaler", "is scaled to 0", "no fallback", "scale deployment gpu-scaler"]);
    assert_eq!(shows_value(&everyones), [false; 3]);

    for name in ["gpu-scaler-0", "gpu-scaler-1"] {
        let mut pod = scaler_pod(&space, &deployment);
        pod["metadata"]["name"] = name.into();
        pod["status"] = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]});
        admin.apply(&pod).await;
    }
    only_finding(&everyones, &["failure scaler", "gpu-scaler-0 is not running", "No replica is Ready"]);

    for name in ["gpu-scaler-0", "gpu-scaler-1"] {
        admin.delete(&space.pod(name, "a", false), 0).await;
    }
    for object in space.chart.iter().filter(|object| object["kind"] == "Service" || object["kind"] == "Deployment") {
        admin.delete(object, 0).await;
    }
    only_finding(&everyones, &["failure scaler", "no scaler pod was found", "install it"]);
    assert_eq!(shows_value(&everyones), [false; 3]);

    // A tenant has only the report to go by.
    let tenants = tenant_kubeconfig(&server, &space).await;
    let json = eventually(async || {
        let output = command(&tenants, &space.name, &["explain", "chat", "-o", "json"]).output().unwrap();
        ensure(String::from_utf8(output.stdout).unwrap(), |json| json.contains("61.5"))
    })
    .await;
    assert!(json.contains(r"a\u009b2J\u202e") && json.is_ascii(), "{json}");
    let expired = report(jiff::Timestamp::now() - jiff::SignedDuration::from_mins(9));
    admin.patch(&expired, json!({"status": expired["status"]})).await;
    only_finding(&tenants, &["failure scaler", "expired 2m ago", "the scaler is down"]);
    assert_eq!(shows_value(&tenants), [false; 3]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_commands_that_mend_an_install_work_as_they_are_printed() {
    let server = ApiServer::start();
    let (admin, kubeconfig) = (server.admin().await, server.kubeconfig(&server.address, "admin"));
    let namespace = |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "status": {"capacity": {"nvidia.com/gpu": "8"}}});
    for object in [keda_crd(), namespace("platform"), namespace("ml"), namespace("gone"), node] {
        admin.apply(&object).await;
    }
    let install = "helm install ml deploy/helm/gpu-scaler -n platform --set 'namespaces={ml,gone}'";
    let notes =
        printed(Command::new("sh").args(["-c", install]).current_dir(in_project("")).env("KUBECONFIG", &kubeconfig));
    assert!(notes.contains("scalerAddress: ml-gpu-scaler.platform:6000\n        ttft: 2s"), "{notes}");
    let doctor = || besides_keda(&mut command(&kubeconfig, "ml", &["doctor"]));
    let mend = |parts: &[&str]| {
        let found = doctor();
        assert_has(&found, parts);
        let finding = found.iter().find(|finding| finding.contains(parts[0])).unwrap();
        run(&kubeconfig, finding.lines().nth(1).unwrap());
        let left = doctor();
        assert!(left.iter().all(|finding| !finding.contains(parts[0])), "{left:#?}");
    };
    let in_platform = |version: &str, kind: &str, name: &str| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "platform"}});

    admin.delete(&namespace("gone"), 0).await;
    mend(&["failure namespaces", "lists gone, which has been deleted", "'namespaces={ml}'"]);

    let deployment = admin.read(&in_platform("apps/v1", "Deployment", "ml-gpu-scaler")).await;
    let mut pod = in_platform("v1", "Pod", "ml-gpu-scaler-0");
    (pod["metadata"]["labels"], pod["spec"]) =
        (deployment["spec"]["selector"]["matchLabels"].clone(), pod_spec(&[deployment], "Deployment").clone());
    admin.apply(&pod).await;
    let counts =
        json!({"desiredNumberScheduled": 1, "currentNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0});
    let agents = "/apis/apps/v1/namespaces/platform/daemonsets/ml-gpu-scaler-agent/status";
    admin.send("PATCH", agents, "merge-patch+json", &json!({"status": counts})).await.unwrap();
    mend(&["failure agents", "no RuntimeClass nvidia"]);

    let mut role = in_platform("rbac.authorization.k8s.io/v1", "Role", "ml-gpu-scaler:platform");
    role["metadata"]["namespace"] = "ml".into();
    admin.delete(&role, 0).await;
    eventually(async || ensure(doctor(), |found| found.concat().contains("failure rbac"))).await;
    mend(&["failure rbac", "list pods in ml"]);

    let wrong = json!({"type": "external-push", "metadata": {"scalerAddress": "gpu-scaler.keda:6000"}});
    let query = json!({"type": "prometheus", "metadata": {"query": "sum(vllm:num_requests_running{job=\"a\"})", "threshold": "9"}});
    let spec = json!({"scaleTargetRef": {"name": "chat"}, "minReplicaCount": 1, "triggers": [wrong, query]});
    let metadata = json!({"name": "chat", "namespace": "ml"});
    admin
        .apply(&json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": metadata, "spec": spec}))
        .await;
    assert_has(&doctor(), &["failure scaler-address", "| write scalerAddress: ml-gpu-scaler.platform:6000"]);
    let text = String::from_utf8(command(&kubeconfig, "ml", &["doctor"]).output().unwrap().stdout).unwrap();
    assert!(text.contains("    scalerAddress: ml-gpu-scaler.platform:6000\n"), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_goal_on_an_engine_without_histograms_is_invalid_and_the_advised_trigger_passes_at_once() {
    let server = ApiServer::start();
    let space = Space::new(&server).await;
    let (admin, kubeconfig) = (&space.admin, server.kubeconfig(&server.address, "admin"));
    let mut workload = space.workload("Deployment", "chat", 1, 1);
    workload["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 80}});
    admin.apply(&workload).await;
    admin.apply(&scaler_pod(&space, &of_kind(&space, "Deployment"))).await;
    let site = Site::new("").await;
    admin.apply(&pod_at(&space, "chat-0", &site)).await;
    let (scaler, keda) = start_reporting(&space, &[]).await;
    let http = scaler.address("--http-listen").await;
    let doctor_becomes = async |object: &Value, test: &dyn Fn(&[String]) -> bool| {
        admin.apply(object).await;
        let mut keda = keda.only(&[]);
        keda.object.scaler_metadata =
            serde_json::from_value(object["spec"]["triggers"][0]["metadata"].clone()).unwrap();
        eventually(async || {
            let _ = keda.value().await;
            ensure(besides_keda(&mut command(&kubeconfig, &space.name, &["doctor", "--address", &http])), |own| {
                test(own)
            })
        })
        .await
    };
    for (page, engine) in [
        ("nv_inference_pending_request_count{model=\"m\"} 0;nv_inference_request_success{model=\"m\"} 5", "Triton"),
        ("te_queue_size 0;te_request_count 5", "text-embeddings-inference"),
        ("tgi_batch_current_size 1;tgi_queue_size 0", "TGI"),
    ] {
        site.show(page);
        let mut object = scaled_on(&space, json!({"ttft": "2s", "window": "1s"}));
        let is_refused =
            |found: &[String]| matches!(found, [only] if only.contains("InvalidTrigger") && only.contains(engine));
        follow(&doctor_becomes(&object, &is_refused).await[0], &mut object, &mut Value::Null);
        let has_passed = |found: &[String]| {
            assert!(!found.concat().contains("InvalidTrigger"), "{found:#?}");
            found.is_empty()
        };
        doctor_becomes(&object, &has_passed).await;
    }
}

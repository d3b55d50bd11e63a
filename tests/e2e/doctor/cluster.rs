//! One install, broken in each of the ways that people report. It has no KEDA, so no metrics adapter either.

use serde_json::{Value, json};

use super::{assert_has, findings};
use crate::{
    chart::pod_spec,
    cluster::{chat, start},
    start_up::caller,
    support::{
        api_server::ApiServer,
        ensure, eventually,
        objects::{Space, crd},
        process::gpu_scaler,
    },
};

const METRIC: &str = "s0-gpu_utilization";

fn hpa(space: &Space, name: &str, metrics: &[&str], status: Value) -> Value {
    let metric = |name: &&str| match *name {
        "cpu" => {
            json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}})
        }
        _ => {
            json!({"type": "External", "external": {"metric": {"name": name}, "target": {"type": "AverageValue", "averageValue": "70"}}})
        }
    };
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"});
    let spec =
        json!({"scaleTargetRef": target, "maxReplicas": 3, "metrics": metrics.iter().map(metric).collect::<Vec<_>>()});
    space.object("autoscaling/v2", "HorizontalPodAutoscaler", name, json!({"spec": spec, "status": status}))
}

fn synced(active: &str, reason: &str) -> Value {
    let current =
        json!([{"type": "External", "external": {"metric": {"name": METRIC}, "current": {"averageValue": "90"}}}]);
    let conditions = json!([
        {"type": "ScalingActive", "status": active, "reason": reason},
        {"type": "ScalingLimited", "status": "True", "reason": "TooManyReplicas"},
    ]);
    json!({"currentReplicas": 3, "desiredReplicas": 3, "conditions": conditions, "currentMetrics": if active == "True" { current } else { json!([]) }})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn each_reported_fault_is_named_with_its_cause_and_its_fix() {
    let server = ApiServer::start();
    let space = Space::new(&server).await;
    let (admin, node) = (&space.admin, chat(&space, &[90; 3]).await);
    let address = format!("gpu-scaler.{}:6000", space.name);
    let mut object = space.scaled_object(
        "chat",
        &[json!({"type": "external-push", "metadata": {"scalerAddress": address, "window": "1s"}})],
    );
    (object["spec"]["minReplicaCount"], object["status"]) = (1.into(), json!({"hpaName": "keda-hpa-chat"}));
    let mut scaler_pod = space.pod("gpu-scaler-0", "a", true);
    let deployment = space.chart.iter().find(|object| object["kind"] == "Deployment").unwrap();
    (scaler_pod["metadata"]["labels"], scaler_pod["spec"]) =
        (deployment["spec"]["selector"]["matchLabels"].clone(), pod_spec(&space.chart, "Deployment").clone());
    let gpu_node = |name| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"capacity": {"nvidia.com/gpu": "8"}}});
    let keda = |tag: &str| {
        let mut keda = space.workload("Deployment", "keda-operator", 1, 1);
        (keda["metadata"]["labels"], keda["status"]) =
            (json!({"app": "keda-operator"}), json!({"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}));
        keda["spec"]["template"]["spec"]["containers"][0]["image"] = format!("keda:{tag}").into();
        keda
    };
    let healthy_hpa = hpa(&space, "keda-hpa-chat", &[METRIC], synced("True", "ValidMetricFound"));
    for object in [&object, &scaler_pod, &gpu_node("a"), &keda("2.20.2"), &healthy_hpa] {
        admin.apply(object).await;
    }
    let (scaler, _agents) = start(&space, &[&node]).await;
    caller(&scaler, "grpc-go/1.63.2")
        .await
        .about(&space.name, "chat")
        .with(&[("scalerAddress", &address)])
        .becomes(270.0)
        .await;

    let (kubeconfig, http) = (server.kubeconfig(&server.address, "admin"), scaler.address("--http-listen").await);
    let command = |args: &[&str]| {
        let mut command = gpu_scaler(args);
        command.args(["-n", &space.name, "--address", &http, "--kubeconfig"]).arg(&kubeconfig);
        command
    };
    let doctor = || findings(&mut command(&["doctor"]));
    let explain = || String::from_utf8(command(&["explain", "chat"]).output().unwrap().stdout).unwrap();

    // The HPA says ValidMetricFound, and a raw request says NotFound. Nothing else is wrong.
    let path = format!(
        "/apis/external.metrics.k8s.io/v1beta1/namespaces/{}/{METRIC}?labelSelector=scaledobject.keda.sh%2Fname%3Dchat",
        space.name
    );
    let mut found = doctor();
    // AtMaximum is true of it too, from its tenth second on.
    found.retain(|finding| !finding.contains("AtMaximum"));
    assert_has(&found, &["failure metrics-api", "says NotFound"]);
    assert_eq!(found.len(), 1, "{found:#?}");
    let text = explain();
    for part in [
        "chat-2",
        "GPU-2",
        "a load of 270 fills 3.9 replicas of 70",
        "ceil(270 / 70) = 4",
        "was last told 270",
        "above maxReplicaCount, 3",
        &path,
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }

    // One that was made before the scaler ran has no HPA, and is found by its workload's name.
    let mut early = space.scaled_object("early-goal", object["spec"]["triggers"].as_array().unwrap());
    let ready = json!({"type": "Ready", "status": "False", "message": "no metric specs returned from scalers"});
    (early["spec"]["scaleTargetRef"]["name"], early["status"]) = ("early".into(), json!({"conditions": [ready]}));
    let workload = space.workload("Deployment", "early", 0, 0);
    for object in [&workload, &early] {
        admin.apply(object).await;
    }
    let found = findings(&mut command(&["doctor", "early"]));
    assert_has(&found, &["failure hpa", "annotate scaledobject early-goal autoscaling.keda.sh/paused=true"]);
    let text = String::from_utf8(command(&["explain", "early"]).output().unwrap().stdout).unwrap();
    assert!(text.contains("/early-goal scales Deployment early"), "{text}");
    admin.delete(&early, 0).await;

    for (owner, cause) in [("prometheus-adapter", "belongs to"), ("keda-metrics-apiserver", "is not available")] {
        let spec = json!({"group": "external.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": {"name": owner, "namespace": "default"}});
        admin.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1beta1.external.metrics.k8s.io"}, "spec": spec})).await;
        assert_has(&doctor(), &["failure metrics-api", owner, cause]);
    }

    admin.apply(&keda("2.8.1")).await;
    assert_has(&doctor(), &["failure autoscaling-api", "no matches for kind", "upgrade KEDA"]);

    for (metrics, status, parts) in [
        (
            &["cpu"][..],
            json!({"desiredReplicas": 3}),
            ["failure hpa-metric", "only cpu 80%", "annotate hpa keda-hpa-chat"],
        ),
        (
            &[METRIC, "cpu"],
            synced("True", "ValidMetricFound"),
            ["warning hpa", "cpu shows <unknown>", "metrics-server"],
        ),
    ] {
        admin.apply(&hpa(&space, "keda-hpa-chat", metrics, status)).await;
        assert_has(&doctor(), &parts);
    }

    let mut pending = space.pod("chat-9", "a", false);
    pending["status"] = json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]});
    for object in [&hpa(&space, "old", &["cpu"], json!({"desiredReplicas": 3})), &gpu_node("b"), &pending] {
        admin.apply(object).await;
    }
    object["spec"]["triggers"] = json!([
        {"type": "external-push", "metadata": {"scalerAddress": "gpu-scaler.wrong:6000"}},
        {"type": "external-push", "metadata": {"scalerAddress": address, "metric": "gpu_sm_activity", "targetValue": "50"}},
    ]);
    admin.apply(&object).await;
    let found =
        eventually(async || ensure(doctor(), |found| found.iter().any(|finding| finding.contains("needs GPM")))).await;
    assert_has(&found, &["failure one-hpa", "old"]);
    assert_has(&found, &["warning agents", "no agent runs on b"]);
    assert_has(&found, &["warning pods", "chat-9 (Pending"]);
    assert_has(&found, &["failure scaler-address", "no Service at gpu-scaler.wrong:6000"]);

    // A Rollout has the pods, and the scaler is down as well.
    drop(scaler);
    admin.delete(space.chart.iter().find(|object| object["kind"] == "ClusterRoleBinding").unwrap(), 0).await;
    admin.apply(&crd("argoproj.io", "Rollout", json!({}))).await;
    admin
        .apply(&space.object(
            "argoproj.io/v1alpha1",
            "Rollout",
            "canary",
            json!({"spec": {"workloadRef": {"kind": "Deployment", "name": "chat"}}}),
        ))
        .await;
    admin.apply(&space.workload("Deployment", "chat", 0, 0)).await;
    admin.apply(&hpa(&space, "keda-hpa-chat", &[METRIC], synced("False", "ScalingDisabled"))).await;
    let found = doctor();
    assert_has(&found, &["failure scale-target", "ScalingDisabled", "kind: Rollout, name: canary"]);
    assert_has(&found, &["failure scaler:", "refused"]);
    assert_has(&found, &["failure rbac", "may not"]);
    assert!(explain().contains("cannot ask the scaler") && explain().contains("The target has 0 replicas"));
}

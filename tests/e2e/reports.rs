//! Reports and Events on a real API server, and what a tenant can see of them.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    cluster::chat,
    doctor::{assert_has, findings},
    manifests::in_project,
    start_up::caller,
    support::{
        api_server::{ApiServer, SHARED},
        ensure, eventually,
        keda::Keda,
        objects::{Space, keda_crd},
        pages::Site,
        process::{Process, gpu_scaler},
    },
    terminal::printed,
};

pub async fn start_reporting(space: &Space, more_flags: &[&str]) -> (Process, Keda) {
    let mut command = space.serve(&["--namespace", &space.name, "--reports"]);
    let scaler = Process::start(command.args(space.scaler_flags(&["--lease"])).args(more_flags));
    let keda = caller(&scaler, "grpc-go/1").await.about(&space.name, "chat");
    (scaler, keda)
}

fn report_path(space: &Space) -> String {
    format!("/apis/gpu-scaler.dev/v1alpha1/namespaces/{}/scalingreports/chat", space.name)
}

/// KEDA keeps asking meanwhile.
pub async fn report_becomes(space: &Space, keda: &Keda, test: impl Fn(&Value) -> bool) -> Value {
    eventually(async || {
        let _ = keda.value().await;
        ensure(space.admin.send("GET", &report_path(space), "json", &Value::Null).await.unwrap_or_default(), &test)
    })
    .await
}

pub async fn events(space: &Space) -> Vec<Value> {
    let path = format!("/api/v1/namespaces/{}/events?fieldSelector=source=gpu-scaler", space.name);
    space.admin.get(&path).await["items"].as_array().unwrap().clone()
}

/// Two pods that have been in a crash loop for years, with a reason that would clear a terminal.
async fn crashing_chat(space: &Space) {
    space.deploy("chat", &[]).await;
    space.admin.apply(&space.workload("Deployment", "chat", 2, 2)).await;
    for name in ["chat-0", "chat-1"] {
        let mut pod = space.pod(name, "a", false);
        pod["status"]["containerStatuses"] = json!([{
            "name": "main", "image": "none", "imageID": "", "ready": false, "restartCount": 9,
            "state": {"waiting": {"reason": "CrashLoopBackOff\u{1b}[2J"}},
        }]);
        space.admin.apply(&pod).await;
    }
}

/// The test's API server has no controller to fill the built-in role, so this gathers its parts as that would.
pub async fn tenant_kubeconfig(server: &ApiServer, space: &Space) -> std::path::PathBuf {
    let path =
        "/apis/rbac.authorization.k8s.io/v1/clusterroles?labelSelector=rbac.authorization.k8s.io/aggregate-to-view";
    let parts = space.admin.get(path).await;
    let rules: Vec<_> =
        parts["items"].as_array().unwrap().iter().flat_map(|role| role["rules"].as_array()).flatten().collect();
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "view"},
        "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": space.name}],
    });
    for object in [
        space.object("v1", "ServiceAccount", "tenant", json!({})),
        space.object("rbac.authorization.k8s.io/v1", "Role", "view", json!({"rules": rules})),
        space.object("rbac.authorization.k8s.io/v1", "RoleBinding", "view", binding),
    ] {
        space.admin.apply(&object).await;
    }
    server.kubeconfig(&server.address, &space.admin.token(&space.name, "tenant", json!({})).await)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_crash_loop_is_told_once_and_a_tenant_sees_it_with_the_view_role() {
    let space = Space::new(&SHARED).await;
    crashing_chat(&space).await;
    let owner = json!([{"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "chat", "uid": "u"}]);
    let metric =
        json!({"metric": {"name": "s0-gpu_utilization"}, "target": {"type": "AverageValue", "averageValue": "70"}});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"},
        "maxReplicas": 3, "metrics": [{"type": "External", "external": metric}],
    });
    let hpa = json!({"metadata": {"ownerReferences": owner}, "spec": spec});
    space.admin.apply(&space.object("autoscaling/v2", "HorizontalPodAutoscaler", "keda-hpa-chat", hpa)).await;
    let ((first, keda), (_second, other)) = (start_reporting(&space, &[]).await, start_reporting(&space, &[]).await);
    tokio::join!(keda.becomes(140.0), other.becomes(140.0));

    let report =
        report_becomes(&space, &keda, |report| report["status"]["summary"]["problems"] == "NoReplicaServing").await;
    assert_eq!(report["status"]["summary"]["state"], "Held");
    let object = space.admin.read(&space.scaled_object("chat", &[])).await;
    assert_eq!(report["metadata"]["ownerReferences"][0]["uid"], object["metadata"]["uid"]);
    first.logs("NoReplicaServing: 0 of 2 replicas are serving").await;

    let kubeconfig = tenant_kubeconfig(&SHARED, &space).await;
    let as_tenant = |args: &[&str]| {
        let mut command = gpu_scaler(args);
        command.args(["-n", &space.name, "--kubeconfig"]).arg(&kubeconfig);
        command
    };
    let explained = eventually(async || {
        ensure(as_tenant(&["explain", "chat", "--since=100y"]).output().unwrap(), |output| output.status.success())
    })
    .await;
    let explained = String::from_utf8(explained.stdout).unwrap();
    for part in [
        "scales Deployment chat",
        "since 2020-01-01 00:00:0",
        "held at 140; no load is measured",
        "NoReplicaServing starts",
        "you may not list scaledobjects.keda.sh",
        "pods/portforward",
    ] {
        assert!(explained.contains(part), "{part} is not in {explained}");
    }
    let top = printed(&mut as_tenant(&["top"]));
    assert!(top.contains("held 140") && top.contains("NoReplicaServing"), "{top}");
    let found = findings(&mut as_tenant(&["doctor"]));
    assert_has(&found, &["failure serving", "0 of 2 replicas", "describe pod chat-0"]);
    assert!(!found.concat().contains("install the chart") && !explained.contains("no scaler pod"), "{found:#?}");

    let events = events(&space).await;
    assert_eq!(events.len(), 1, "{events:#?}");
    assert_eq!((&events[0]["reason"], &events[0]["type"]), (&json!("NoReplicaServing"), &json!("Warning")));
    for text in [
        events[0]["message"].as_str().unwrap(),
        report["status"]["conditions"][0]["message"].as_str().unwrap(),
        &explained,
        &top,
    ] {
        assert!(text.contains(r"BackOff\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_killed_writer_is_replaced_and_nothing_is_lost_or_told_twice() {
    let space = Space::new(&SHARED).await;
    crashing_chat(&space).await;
    let address = format!("gpu-scaler.{}:6000", space.name);
    let trigger = json!({"type": "external", "metadata": {"scalerAddress": address, "ttft": "2s"}});
    let mut object = space.scaled_object("chat", &[trigger]);
    object["status"] = json!({"externalMetricNames": ["s0-latency_goal"]});
    space.admin.apply(&object).await;
    let fixture = std::fs::read_to_string(in_project("tests/released/scaling-report.yaml")).unwrap();
    let fixture = &serde_saphyr::from_str::<Value>(&fixture).unwrap()["status"];
    let learned = &fixture["triggers"]["0"]["learned"];
    let seed = json!({"status": {"gpuUsage": {"allocatedSeconds": 7200}, "triggers": {"0": {"learned": learned}}}});
    let seed = space.object("gpu-scaler.dev/v1alpha1", "ScalingReport", "chat", seed);
    eventually(async || space.admin.send("POST", report_path(&space).trim_end_matches("/chat"), "json", &seed).await)
        .await;
    let report_with = async |replicas: usize| {
        space.admin.apply(&space.workload("Deployment", "chat", replicas, 2)).await;
        let is_written =
            |report: &Value| report["summary"]["replicas"] == replicas && report["conditions"][0].is_object();
        eventually(async || ensure(space.admin.read(&seed).await["status"].take(), is_written)).await
    };

    // KEDA calls neither replica.
    let (writer, _) = start_reporting(&space, &[]).await;
    report_with(2).await;
    let (mut standby, _) = start_reporting(&space, &[]).await;
    let before = report_with(3).await;
    assert!(standby.page("/metrics").await.1.contains("gpu_scaler_report_writes_total 0"));
    drop(writer);
    let after = report_with(4).await;

    assert_eq!(after["conditions"][0]["lastTransitionTime"], before["conditions"][0]["lastTransitionTime"]);
    let entry = &after["triggers"]["0"];
    let changes: Vec<_> = entry["changes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|own| own["subject"] != "State")
        .map(|own| &own["to"])
        .collect();
    assert_eq!(changes, ["True", "3", "4"]);
    assert_eq!(entry["learned"]["replica"]["idleGapSeconds"], learned["replica"]["idleGapSeconds"]);
    assert!(after["gpuUsage"]["allocatedSeconds"].as_f64() >= Some(7200.0), "{after}");
    assert_eq!(events(&space).await.len(), 1);

    let lease = space.object("coordination.k8s.io/v1", "Lease", "gpu-scaler", json!({}));
    assert_ne!(space.admin.read(&lease).await["spec"]["holderIdentity"], "");
    assert!(standby.terminate().await.success());
    assert_eq!(space.admin.read(&lease).await["spec"]["holderIdentity"], "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn without_the_right_to_a_lease_the_replica_that_keda_asks_writes() {
    let space = Space::new(&SHARED).await;
    crashing_chat(&space).await;
    let scaler = Process::start(&mut space.serve(&["--reports", "--lease", &format!("{}/another", space.name)]));
    let keda = caller(&scaler, "grpc-go/1").await.about(&space.name, "chat");
    report_becomes(&space, &keda, |report| report["status"]["summary"]["problems"] == "NoReplicaServing").await;
    scaler.logs("each replica writes about what KEDA asks it").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn without_the_permission_it_scales_as_before_and_still_records_events() {
    let space = Space::without_keda(&SHARED, &["reports.enabled=false"]).await;
    space.admin.apply(&keda_crd()).await;
    crashing_chat(&space).await;
    let ((scaler, keda), (second, other)) = (start_reporting(&space, &[]).await, start_reporting(&space, &[]).await);
    tokio::join!(keda.becomes(140.0), other.becomes(140.0));
    tokio::join!(scaler.logs("Scaling does not depend on reports"), second.logs("Scaling does not depend on reports"));
    eventually(async || ensure(events(&space).await, |events| events.len() == 1)).await;
    keda.becomes(140.0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_activation_query_that_has_never_matched_is_shown_and_warned_of() {
    let space = Space::new(&SHARED).await;
    let _node = chat(&space, &[]).await;
    let entries = [("window", "1s"), ("activationQuery", "sum(gateway_requsts)")];
    let trigger = json!({"type": "external", "metadata": std::collections::BTreeMap::from(entries)});
    space.admin.apply(&space.scaled_object("chat", &[trigger])).await;
    let result =
        |series: &str| format!(r#"{{"status":"success","data":{{"resultType":"vector","result":[{series}]}}}}"#);
    let prometheus = Site::new(&result("")).await;
    let (scaler, keda) = start_reporting(&space, &["--prometheus-url", &prometheus.url(), "--allow-raw-queries"]).await;
    let (keda, address) = (keda.only(&entries), scaler.address("--http-listen").await);
    keda.becomes(0.0).await;
    let command = |args: &[&str]| {
        let mut command = gpu_scaler(args);
        command.args(["--address", &address]);
        command
    };
    assert_has(&findings(&mut command(&["doctor"])), &["warning waking", "never matched", "sum(gateway_requsts)"]);
    let explained = printed(&mut command(&["explain", "chat"]));
    assert!(
        explained.contains("on the query sum(gateway_requsts)") && explained.contains("never matched"),
        "{explained}"
    );

    prometheus.show(&result(r#"{"metric":{},"value":[1,"3"]}"#));
    eventually(async || ensure(printed(&mut command(&["explain", "chat"])), |text| text.contains("which gives 3")))
        .await;
}

fn helm(kubeconfig: &Path, release: &str, args: &[&str]) {
    let mut helm = Command::new("helm");
    helm.args([args[0], release]).args((args[0] != "uninstall").then(|| in_project("deploy/helm/gpu-scaler")));
    printed(helm.args(&args[1..]).args(["--namespace", "default", "--kubeconfig"]).arg(kubeconfig));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn two_releases_share_the_crd_and_either_can_be_uninstalled() {
    let server = ApiServer::start();
    let (admin, kubeconfig) = (server.admin().await, server.kubeconfig(&server.address, "admin"));
    let fixture = std::fs::read_to_string(in_project("tests/released/scaling-report.yaml")).unwrap();
    let mut report: Value = serde_saphyr::from_str(&fixture).unwrap();
    report["metadata"] = json!({"name": "chat", "namespace": "default"});
    let reports = "/apis/gpu-scaler.dev/v1alpha1/namespaces/default/scalingreports";
    let tenants_may_read = async || {
        let roles = admin.get("/apis/rbac.authorization.k8s.io/v1/clusterroles?labelSelector=rbac.authorization.k8s.io/aggregate-to-view").await;
        roles.to_string().contains("scalingreports")
    };

    // The first is as 0.1.0 installed it, with no CRD.
    helm(&kubeconfig, "first", &["install", "--set=reports.enabled=false"]);
    assert!(!tenants_may_read().await);
    helm(&kubeconfig, "first", &["upgrade", "--reset-values"]);
    eventually(async || admin.send("POST", reports, "json", &report).await).await;
    for (release, action) in [
        ("second", "install"),
        ("second", "uninstall"),
        ("second", "install"),
        ("first", "uninstall"),
        ("second", "upgrade"),
        ("first", "install"),
    ] {
        helm(&kubeconfig, release, &[action]);
        assert_eq!(admin.read(&report).await["status"], report["status"], "after {action} {release}");
        assert!(tenants_may_read().await, "after {action} {release}");
    }
}

#[test]
#[ignore = "needs helm"]
fn an_install_that_is_confined_to_namespaces_gains_nothing_unless_asked() {
    let render = |more: &str| {
        let values =
            format!("--set=agent.enabled=false,prometheus.url=http://a,namespaces={{a}},scaler.healHpa=false{more}");
        let text = crate::support::objects::helm("template", &[&values]).unwrap();
        [
            "- --reports",
            "resources: [events]",
            "resources: [leases]",
            "kind: CustomResourceDefinition",
            "kind: ClusterRole",
        ]
        .map(|part| text.contains(part))
    };
    assert_eq!(render(""), [false; 5]);
    assert_eq!(render(",reports.enabled=true"), [true, true, true, false, false]);
    assert_eq!(render(",reports.installCrd=true"), [true; 5]);
}

//! The chart and the plain manifests.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    manifests::{documents, in_project},
    support::{
        api_server::SHARED,
        objects::{Space, helm},
        process::gpu_scaler,
    },
};

pub const PRESETS: [&str; 6] = ["gpu-operator", "gpu-operator-client", "gke", "eks", "aks", "none"];

pub fn pod_spec<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    &objects.iter().find(|object| object["kind"] == kind).unwrap()["spec"]["template"]["spec"]
}

fn assert_flags_exist(container: &Value) {
    let args: Vec<&str> = container["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    let output = gpu_scaler(&args).arg("--help").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Asks the API server's own admission check.
pub async fn assert_restricted(space: &Space, pod_spec: &Value) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    space
        .admin
        .apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space.name, "labels": labels}}))
        .await;
    let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", space.name);
    let create = async |spec: &Value| {
        space.admin.send("POST", &path, "json", &json!({"metadata": {"name": "p"}, "spec": spec})).await
    };
    let careless = json!({"containers": [{"name": "c", "image": "none"}]});
    crate::support::eventually(async || create(&careless).await.err().ok_or("the label is not yet enforced")).await;
    create(pod_spec).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn every_preset_lints_and_is_accepted_by_the_api_server() {
    for preset in PRESETS {
        let value = format!("preset={preset}");
        helm("lint", &["--strict", "--set", &value]).unwrap();
        let space = Space::without_keda(&SHARED, &[&value, "scaler.tls.secretName=s", "scaler.tls.mutual=true"]).await;
        let agent = &pod_spec(&space.chart, "DaemonSet")["containers"][0];
        assert_eq!(agent["securityContext"]["privileged"] == true, preset == "gke");
        assert_eq!(agent["env"].to_string().contains("GPU_SCALER_NVML_LIBRARY"), preset == "gke");
        assert_flags_exist(agent);
        assert_flags_exist(&pod_spec(&space.chart, "Deployment")["containers"][0]);
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn the_scaler_and_the_sidecar_example_pass_pod_security_restricted() {
    let space = Space::new(&SHARED).await;
    assert_restricted(&space, pod_spec(&space.chart, "Deployment")).await;

    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"});
    space.admin.apply(&class).await;
    let read =
        |name: &str| documents(&std::fs::read_to_string(in_project(&format!("deploy/examples/{name}"))).unwrap());
    for object in read("sidecar.yaml").iter().chain(&read("sidecar-healer.yaml")) {
        space.admin.apply(object).await;
    }
    let path = "/apis/apps/v1/namespaces/ml/deployments/chat";
    let healing =
        space.admin.send("PATCH", path, "strategic-merge-patch+json", &read("sidecar-healer.patch.yaml")[0]).await;
    for objects in [read("sidecar.yaml"), vec![healing.unwrap()]] {
        assert_restricted(&space, pod_spec(&objects, "Deployment")).await;
        assert_flags_exist(&pod_spec(&objects, "Deployment")["initContainers"][0]);
    }
}

#[test]
#[ignore = "needs helm"]
fn rendering_is_repeatable_holds_no_key_and_matches_the_plain_manifests() {
    let render = || String::from_utf8(Command::new(in_project("deploy/render")).output().unwrap().stdout).unwrap();
    let committed = std::fs::read_to_string(in_project("deploy/gpu-scaler.yaml")).unwrap();
    assert!(render() == committed, "run: deploy/render > deploy/gpu-scaler.yaml");
    assert_eq!(helm("template", &[]), helm("template", &[]));
    let objects = documents(&committed);
    let secret = objects.iter().find(|object| object["kind"] == "Secret").unwrap();
    assert!(secret.get("data").is_none() && secret.get("stringData").is_none());
}

#[test]
#[ignore = "needs helm"]
fn values_override_presets_and_mistakes_are_named() {
    let values = "--set=agent.nodeSelector.pool=gpu,agent.runtimeClassName=,agent.tls.source=cert-manager,agent.tls.issuerRef.name=ca";
    let objects = documents(&helm("template", &[values]).unwrap());
    let agent = pod_spec(&objects, "DaemonSet");
    assert_eq!(
        (&agent["nodeSelector"]["pool"], agent.get("affinity"), agent.get("runtimeClassName")),
        (&json!("gpu"), None, None)
    );
    let certificate = objects.iter().find(|object| object["kind"] == "Certificate").unwrap();
    assert_eq!(certificate["spec"]["dnsNames"], json!(["gpu-scaler"]));
    assert!(objects.iter().all(|object| object["kind"] != "Secret"));

    for (mistake, named) in [
        ("preset=gce", "preset"),
        ("scaler.replica=3", "replica"),
        ("scaler.tls.mutual=true", "scaler.tls.secretName"),
        ("agent.tls.source=secret", "agent.tls.secretName"),
        ("agent.tls.source=cert-manager", "issuerRef.name"),
    ] {
        assert!(helm("template", &["--set", mistake]).unwrap_err().contains(named), "{mistake}");
    }
}

#[tokio::test]
#[ignore = "needs helm"]
async fn the_prometheus_values_give_settings_that_the_scaler_accepts() {
    let values = in_project("deploy/examples/prometheus-values.yaml");
    let more =
        "--set=prometheus.secretName=s,prometheus.servers[0].name=b,prometheus.servers[0].url=http://127.0.0.1:1";
    let objects = documents(&helm("template", &["-f", values.to_str().unwrap(), more]).unwrap());
    assert_flags_exist(&pod_spec(&objects, "Deployment")["containers"][0]);
    let map = objects.iter().find(|object| object["kind"] == "ConfigMap").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, map["data"]["config.yaml"].as_str().unwrap()).unwrap();
    let scaler =
        crate::support::process::Process::start(gpu_scaler(&["serve", "--prometheus-config"]).arg(file.path()));
    scaler.keda().await.with(&[("prometheus", "a")]).fails(tonic::Code::InvalidArgument, "one of: b").await;
}

fn rendered_with(values: &Value) -> Result<Vec<Value>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    helm("template", &["-f", file.path().to_str().unwrap()]).map(|yaml| documents(&yaml))
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn policy_values_reach_the_scaler_and_the_agent_but_no_selector() {
    let confined = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let part = json!({
        "extraEnv": [{"name": "TZ", "value": "UTC"}],
        "extraVolumes": [{"name": "scratch", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
        "extraContainers": [{"name": "proxy", "image": "proxy:1", "securityContext": confined}],
        "serviceAccount": {"annotations": {"example.com/role": "reader"}},
        "securityContext": {"readOnlyRootFilesystem": false},
        "podSecurityContext": {"fsGroup": 2000, "runAsGroup": null},
        "updateStrategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
    });
    let digest = format!("sha256:{}", "0".repeat(64));
    let labels = json!({"team": "platform", "app.kubernetes.io/name": "other"});
    let mut values = json!({"scaler": part, "agent": part, "commonLabels": labels, "image": {"digest": digest}});
    values["agent"]["hostPID"] = false.into();
    values["scaler"]["podDisruptionBudget"] = json!({"minAvailable": "50%"});
    values["scaler"]["topologySpreadConstraints"] =
        json!([{"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}]);
    let objects = rendered_with(&values).unwrap();
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);

    for object in &objects {
        assert_eq!(object["metadata"]["labels"]["team"], "platform", "{object}");
        assert!(!["platform", "other"].iter().any(|label| object["spec"]["selector"].to_string().contains(label)));
    }
    assert!(
        of_kind("ServiceAccount").all(|account| account["metadata"]["annotations"]["example.com/role"] == "reader")
    );
    let space = Space::new(&SHARED).await;
    for (kind, strategy) in [("Deployment", "strategy"), ("DaemonSet", "updateStrategy")] {
        let (mut workload, pod) = (of_kind(kind).next().unwrap().clone(), pod_spec(&objects, kind));
        let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
        let own = &pod["containers"][0];
        assert_eq!(workload["spec"][strategy], part["updateStrategy"]);
        assert_eq!(workload["spec"]["template"]["metadata"]["labels"]["team"], "platform");
        assert_eq!(last(&own["env"]), part["extraEnv"][0]);
        assert_eq!(last(&own["volumeMounts"]), part["extraVolumeMounts"][0]);
        assert_eq!(last(&pod["volumes"]), part["extraVolumes"][0]);
        assert_eq!(last(&pod["containers"]), part["extraContainers"][0]);
        assert_eq!(
            (&pod["securityContext"]["fsGroup"], pod["securityContext"].get("runAsGroup")),
            (&json!(2000), None)
        );
        assert_eq!(own["securityContext"]["readOnlyRootFilesystem"], false);
        assert_eq!(own["securityContext"]["capabilities"], confined["capabilities"]);
        assert!(own["image"].as_str().unwrap().ends_with(&format!("@{digest}")) && pod["hostPID"] != true);
        workload["metadata"]["namespace"] = json!(space.name);
        space.admin.apply(&workload).await;
    }
    let scaler = pod_spec(&objects, "Deployment");
    assert_restricted(&space, scaler).await;
    let (budget, spread) =
        (&of_kind("PodDisruptionBudget").next().unwrap()["spec"], &scaler["topologySpreadConstraints"]);
    assert_eq!((&budget["minAvailable"], budget.get("maxUnavailable")), (&json!("50%"), None));
    assert_eq!(
        (&spread[0]["topologyKey"], &spread[0]["labelSelector"], spread.get(1)),
        (&json!("rack"), &budget["selector"], None)
    );

    let with_budget = |budget: Value| rendered_with(&json!({"scaler": {"podDisruptionBudget": budget}}));
    assert!(
        with_budget(json!({"enabled": false})).unwrap().iter().all(|object| object["kind"] != "PodDisruptionBudget")
    );
    assert!(with_budget(json!({"minAvailable": 1, "maxUnavailable": 0})).unwrap_err().contains("not both"));
}

//! The fields of `/status`, and of each command's `-o json`.

use std::process::Command;

use serde_json::{Value, json};

use super::surface::Surface;
use crate::{
    cluster::start,
    manifests::in_project,
    support::{
        api_server::SHARED,
        eventually,
        objects::{Space, our_trigger},
        pages::Site,
        process::{Process, gpu_scaler},
    },
};

/// Adds a path such as `.workloads[].pods[].name` for every field.
fn add_fields(surface: &mut Surface, path: &str, value: &Value) {
    match value {
        // These keys are the user's own.
        Value::Object(_) if path.ends_with(".metadata") => {}
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                add_fields(surface, &path, field);
                surface.add(path, []);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| add_fields(surface, &format!("{path}[]"), item)),
        _ => {}
    }
}

fn fields(documents: &[Value]) -> Surface {
    let mut surface = Surface::default();
    documents.iter().for_each(|document| add_fields(&mut surface, "", document));
    surface
}

/// Null if the command printed no JSON, as when the scaler is still starting.
fn json_from(command: &mut Command) -> Value {
    let output = command.args(["-o", "json"]).output().unwrap();
    serde_json::from_slice(&output.stdout).inspect_err(|_| eprintln!("{output:?}")).unwrap_or_default()
}

/// A demo that has made its first decisions, so that no part of its status is empty.
async fn demo() -> Process {
    let demo = Process::start(&mut gpu_scaler(&["demo", "--log-level=info"]));
    demo.logs("nothing could wake it").await;
    demo
}

#[tokio::test]
async fn the_status_keeps_its_fields() {
    let prometheus = Site::new("").await;
    let with_prometheus = Process::start(&mut gpu_scaler(&["serve", "--prometheus-url", &prometheus.url()]));
    let demo = demo().await;
    let status = async |process: &Process| serde_json::from_str(&process.page("/status?probe").await.1).unwrap();
    eventually(async || fields(&[status(&demo).await, status(&with_prometheus).await]).keeps("json/status.txt")).await;
}

#[tokio::test]
async fn explain_top_and_doctor_keep_their_fields() {
    let demo = demo().await;
    let address = demo.address("--http-listen").await;
    for args in [&["explain", "chat"][..], &["top"], &["doctor"]] {
        let output = || json_from(gpu_scaler(args).args(["--address", &address]));
        eventually(async || fields(&[output()]).keeps(&format!("json/{}.txt", args[0]))).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn explain_keeps_its_fields_about_the_hpa() {
    let space = Space::new(&SHARED).await;
    let mut object = space.scaled_object("chat", &[our_trigger()]);
    object["status"] = json!({"hpaName": "keda-hpa-chat"});
    let metric =
        json!({"metric": {"name": "s0-gpu_utilization"}, "target": {"type": "AverageValue", "averageValue": "70"}});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"},
        "maxReplicas": 3, "metrics": [{"type": "External", "external": metric}],
    });
    let hpa = space.object("autoscaling/v2", "HorizontalPodAutoscaler", "keda-hpa-chat", json!({"spec": spec}));
    for object in [space.workload("Deployment", "chat", 1, 1), object, hpa] {
        space.admin.apply(&object).await;
    }
    let (scaler, _agents) = start(&space, &[]).await;

    let (address, kubeconfig) = (scaler.address("--http-listen").await, SHARED.kubeconfig(&SHARED.address, "admin"));
    let args = ["explain", "chat", "-n", &space.name, "--address", &address, "--kubeconfig"];
    eventually(async || {
        let explanation = json_from(gpu_scaler(&args).arg(&kubeconfig));
        fields(&[json!({"hpa": explanation["hpa"]})]).keeps("json/explain-hpa.txt")
    })
    .await;
}

#[test]
fn simulate_keeps_its_fields() {
    let simulate = |more: &[&str]| {
        let mut command = gpu_scaler(&["simulate", "--load=steps:5", "--duration=5m", "--capacity=2", "--replicas=1"]);
        fields(&[json_from(command.arg(in_project("deploy/examples/deployment.yaml")).args(more))])
    };
    simulate(&[]).keeps("json/simulate.txt").unwrap();
    simulate(&["--sweep"]).keeps("json/simulate-sweep.txt").unwrap();
}

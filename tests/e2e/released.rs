//! What a release left in a cluster still works. tests/released holds the samples.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    chart::PRESETS,
    cluster::chat,
    manifests::{documents, in_project},
    security::{agent, secured},
    support::{
        api_server::SHARED,
        ensure, eventually,
        keda::Keda,
        objects::{Space, our_trigger},
        process::Process,
    },
    terminal::printed,
};

const CHART: &str = "deploy/helm/gpu-scaler";

/// Together with the presets, these reach the parts of the templates that are off by default.
const OPTIONS: [&str; 4] = [
    "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true",
    "scaler.tls.secretName=s,scaler.tls.mutual=true,agent.tls.source=cert-manager,agent.tls.issuerRef.name=ca",
    "prometheus.servers[0].name=a,prometheus.servers[0].url=http://a,prometheus.secretName=s,prometheus.allowRawQueries=true",
    "agent.enabled=false,prometheus.url=http://a,namespaces={a,b},networkPolicy.enabled=false",
];

/// Puts a sample's objects into the namespace.
async fn restore(space: &Space, sample: &str) -> Vec<Value> {
    let mut objects = documents(&fs::read_to_string(in_project("tests/released").join(sample)).unwrap());
    for object in &mut objects {
        object["metadata"]["namespace"] = space.name.as_str().into();
        space.admin.apply(object).await;
    }
    objects
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_stored_certificate_is_served_and_left_as_it_is() {
    let space = Space::new(&SHARED).await;
    let (stored, node) = (restore(&space, "certificate.yaml").await, chat(&space, &[50]).await);
    let (scaler, ca) = (secured(&space), stored[1]["data"]["ca.crt"].as_str().unwrap());
    let token = space.node_token("gpu-scaler-agent", "a", "gpu-scaler").await;
    let _agent = agent(&node, &scaler.address("--agent-listen").await, ca, Some(&token));
    space.keda(&scaler, "chat").await.becomes(50.0).await;
    for object in &stored {
        assert_eq!(space.admin.read(object).await["data"], object["data"]);
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_hpa_that_was_healed_before_keeps_its_annotation_until_it_needs_healing_again() {
    let space = Space::new(&SHARED).await;
    let mut object = space.scaled_object("chat", &[our_trigger()]);
    object["status"] = json!({"hpaName": "keda-hpa-chat"});
    space.admin.apply(&object).await;
    space.admin.apply(&space.workload("Deployment", "chat", 1, 1)).await;
    let hpa = restore(&space, "healed-hpa.yaml").await.remove(0);
    let mark = |hpa: &Value| hpa["metadata"]["annotations"]["gpu-scaler/healed-at"].as_str().unwrap().to_owned();
    let scaler = Process::start(&mut space.serve(&["--heal-hpa", "--namespace", &space.name]));
    let keda = Keda::introducing_itself(&scaler.address("--listen").await).about(&space.name, "chat");
    keda.becomes(70.0).await;
    assert_eq!(mark(&space.admin.read(&hpa).await), mark(&hpa));

    space.admin.patch(&hpa, json!({"spec": {"metrics": null}})).await;
    eventually(async || {
        keda.spec().await.unwrap();
        ensure(mark(&space.admin.read(&hpa).await), |latest| *latest != mark(&hpa))
    })
    .await;
}

fn render(chart: &Path, values: &str) -> String {
    let mut helm = Command::new("helm");
    printed(helm.args(["template", "gpu-scaler"]).arg(chart).args(["--kube-version=1.34.0", "--set", values]))
}

/// `helm upgrade --reuse-values` ignores the new values.yaml, so a new value needs its default in the template.
/// It also stores the old values.yaml with the new release, so an install of 0.2.0 may still have that of 0.1.0.
#[test]
#[ignore = "needs helm"]
fn reused_values_render_the_same_as_todays() {
    let folder = tempfile::tempdir().unwrap();
    let upgraded = folder.path().join("gpu-scaler");
    printed(Command::new("cp").arg("-R").arg(in_project(CHART)).arg(&upgraded));
    for values in PRESETS.map(|preset| format!("preset={preset}")).into_iter().chain(OPTIONS.map(String::from)) {
        let fresh = render(&in_project(CHART), &values);
        for stored in ["values-0.1.0.yaml", "values-0.2.0.yaml", "values-0.3.0.yaml"] {
            fs::copy(in_project("tests/released").join(stored), upgraded.join("values.yaml")).unwrap();
            let reused = render(&upgraded, &values);
            let first_difference = reused.lines().zip(fresh.lines()).find(|(reused, fresh)| reused != fresh);
            assert!(reused == fresh, "with {values}, {stored} and today's differ at {first_difference:?}");
        }
    }
}

/// Triggers name the Service and its port, and Kubernetes refuses an upgrade that changes a workload's selector.
#[test]
fn the_service_and_the_selectors_stay_as_installed() {
    let objects = documents(&fs::read_to_string(in_project("deploy/gpu-scaler.yaml")).unwrap());
    let spec = |kind: &str, name: &str| {
        &objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name).unwrap()["spec"]
    };
    assert_eq!(spec("Service", "gpu-scaler")["ports"][0]["port"], 6000);
    for (kind, name, component) in [("Deployment", "gpu-scaler", "scaler"), ("DaemonSet", "gpu-scaler-agent", "agent")]
    {
        let labels = json!({
            "app.kubernetes.io/name": "gpu-scaler",
            "app.kubernetes.io/instance": "gpu-scaler",
            "app.kubernetes.io/component": component,
        });
        assert_eq!(spec(kind, name)["selector"], json!({"matchLabels": labels}));
    }
}

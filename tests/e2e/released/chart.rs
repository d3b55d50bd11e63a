//! The chart's values, and an upgrade from the released chart.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use super::{released_file, surface::Surface};
use crate::{
    manifests::{documents, in_project},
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

fn schema() -> Value {
    serde_json::from_str(&fs::read_to_string(in_project(CHART).join("values.schema.json")).unwrap()).unwrap()
}

/// Adds a path such as `.image.pullPolicy` for every value, with the types or the choices that it accepts.
fn add_values(surface: &mut Surface, path: &str, schema: &Value) {
    for (name, value) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let types = value["type"].as_array().map_or(std::slice::from_ref(&value["type"]), Vec::as_slice);
        let choices = value["enum"].as_array().into_iter().flatten().map(Value::to_string);
        surface.add(path.clone(), types.iter().filter_map(Value::as_str).map(String::from).chain(choices));
        add_values(surface, &path, value);
        add_values(surface, &format!("{path}[]"), &value["items"]);
    }
}

fn render(chart: &Path, values: &str) -> String {
    let mut helm = Command::new("helm");
    printed(helm.args(["template", "gpu-scaler"]).arg(chart).args(["--kube-version=1.34.0", "--set", values]))
}

#[test]
fn the_schema_keeps_every_value() {
    let mut today = Surface::default();
    add_values(&mut today, "", &schema());
    today.keeps("chart-values.txt").unwrap();
}

/// `helm upgrade --reuse-values` ignores the new values.yaml, so a new value needs its default in the template.
#[test]
#[ignore = "needs helm"]
fn the_released_values_render_the_same_as_todays() {
    let folder = tempfile::tempdir().unwrap();
    let upgraded = folder.path().join("gpu-scaler");
    printed(Command::new("cp").arg("-R").arg(in_project(CHART)).arg(&upgraded));
    fs::write(upgraded.join("values.yaml"), released_file("values.yaml")).unwrap();

    let presets: Vec<String> = serde_json::from_value(schema()["properties"]["preset"]["enum"].clone()).unwrap();
    for values in presets.iter().map(|preset| format!("preset={preset}")).chain(OPTIONS.map(String::from)) {
        let (reused, fresh) = (render(&upgraded, &values), render(&in_project(CHART), &values));
        let first_difference = reused.lines().zip(fresh.lines()).find(|(reused, fresh)| reused != fresh);
        assert!(reused == fresh, "with {values}, the released values and today's differ at {first_difference:?}");
    }
}

/// Triggers name the Service and its port, and Kubernetes refuses an upgrade that changes a workload's selector.
#[test]
#[ignore = "needs helm"]
fn the_objects_keep_their_names_ports_and_selectors() {
    let mut today = Surface::default();
    for object in documents(&render(&in_project(CHART), "preset=gpu-operator")) {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        let spec = &object["spec"];
        let ports = spec["ports"].as_array().into_iter().flatten().map(|port| format!("port {}", port["port"]));
        let selector = spec["selector"].get("matchLabels").map(|labels| format!("selector {labels}"));
        today.add(format!("{kind} {name}"), ports.chain(selector));
    }
    today.keeps("chart-objects.txt").unwrap();
}

//! `/metrics`, and the chart's alerts and dashboard.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    manifests::{documents, in_project},
    start_up::caller,
    support::{
        ensure, eventually, http,
        objects::helm,
        pages::Site,
        process::{Process, gpu_scaler},
        prometheus::Prometheus,
    },
};

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_for_lasting_faults_only() {
    let output =
        Command::new("promtool").args(["test", "rules"]).arg(in_project("tests/alerts.yaml")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
#[ignore = "needs prometheus and helm"]
async fn every_query_of_the_dashboard_finds_data_and_the_docs_list_every_series() {
    let objects = documents(&helm("template", &["--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.a=b"]).unwrap());
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("ServiceMonitor")["metadata"]["labels"]["a"], "b");
    let dashboard: Value =
        serde_json::from_str(objects.iter().find_map(|object| object["data"]["gpu-scaler.json"].as_str()).unwrap())
            .unwrap();

    let demo = Process::start(&mut gpu_scaler(&["demo", "--log-level=info"]));
    let keda = caller(&demo, "grpc-go/1").await.about("demo", "chat");
    let mut target = Site::new("").await;
    target.address = demo.address("--http-listen").await;
    let prometheus = Prometheus::start(&[(&target, json!({"namespace": "keda", "pod": "scaler-0"}))], &[]);
    for panel in dashboard["panels"].as_array().unwrap() {
        let query = panel["targets"][0]["expr"]
            .as_str()
            .unwrap()
            .replace("$namespace", "keda")
            .replace("$__rate_interval", "1m");
        eventually(async || {
            keda.value().await.map_err(|status| status.to_string())?;
            let answer = http()
                .get(prometheus.url() + "/api/v1/query")
                .query(&[("query", &query)])
                .send()
                .await
                .map_err(|e| e.to_string())?;
            ensure(answer.text().await.unwrap(), |text| text.contains("\"value\":[") && !text.contains("NaN"))
        })
        .await;
    }

    let (page, docs) =
        (demo.page("/metrics").await.1, std::fs::read_to_string(in_project("docs/monitoring.md")).unwrap());
    assert!(!page.contains("chat"), "{page}");
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(docs.contains(name), "{name} is not documented");
    }
    for rule in of_kind("PrometheusRule")["spec"]["groups"][0]["rules"].as_array().unwrap() {
        assert!(docs.contains(rule["alert"].as_str().unwrap()));
        let names = rule["expr"].as_str().unwrap().split(|c: char| !c.is_alphanumeric() && c != '_');
        names.filter(|word| word.starts_with("gpu_scaler_")).for_each(|name| assert!(page.contains(name), "{name}"));
    }
}

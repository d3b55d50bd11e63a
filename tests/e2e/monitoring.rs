//! `/metrics`, and the chart's alerts and dashboard.

use std::{
    collections::BTreeMap,
    process::Command,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use crate::{
    engines::serve,
    goals::play_vllm,
    manifests::{documents, in_project},
    reports::start_reporting,
    support::{
        api_server::SHARED,
        ensure, eventually, http,
        objects::{Space, helm},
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
async fn by_default_the_series_name_no_workload() {
    let demo = Process::start(&mut gpu_scaler(&["demo", "--log-level=info"]));
    demo.logs("nothing could wake it").await;
    let page = demo.page("/metrics").await.1;
    assert!(page.contains("gpu_scaler_conditions{") && !page.contains("chat"), "{page}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver, prometheus and helm"]
async fn every_query_of_the_dashboards_finds_data_and_the_docs_list_every_series() {
    let values =
        "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.a=b";
    let objects = documents(&helm("template", &[values]).unwrap());
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("ServiceMonitor")["metadata"]["labels"]["a"], "b");
    let files = &objects.iter().find(|object| object["data"]["gpu-scaler.json"].is_string()).unwrap()["data"];
    let dashboards: Vec<Value> =
        files.as_object().unwrap().values().map(|text| serde_json::from_str(text.as_str().unwrap()).unwrap()).collect();
    let panels = dashboards.iter().flat_map(|dashboard| dashboard["panels"].as_array().unwrap());

    // A goal that is being measured, and a refused trigger beside it, which is a condition.
    let space = Space::new(&SHARED).await;
    serve(&space, "chat", &[""]).await.iter().for_each(play_vllm);
    let entries = [[("ttft", "1s")], [("window", "never")]];
    let triggers = entries.map(|entry| json!({"type": "external", "metadata": BTreeMap::from(entry)}));
    space.admin.apply(&space.scaled_object("chat", &triggers)).await;
    let (scaler, keda) = start_reporting(&space, &["--workload-metrics"]).await;
    let mut target = Site::new("").await;
    target.address = scaler.address("--http-listen").await;
    let prometheus = Prometheus::start(&[(&target, json!({"namespace": "keda", "pod": "scaler-0"}))], &[]);
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let variables = [
            ("$namespace", "keda"),
            ("$workload_namespace", &space.name),
            ("$workload", "chat"),
            ("$__rate_interval", "1m"),
            ("$__range", "1h"),
        ];
        let query = variables
            .iter()
            .fold(target["expr"].as_str().unwrap().to_owned(), |query, (name, value)| query.replace(name, value));
        // A subquery's steps are at whole minutes, so it is asked about the next one.
        let ahead = Duration::from_secs(if query.contains(":1m]") { 61 } else { 0 });
        eventually(async || {
            let _ = tokio::join!(async { keda.only(&entries[0]).value().await }, async {
                keda.only(&entries[1]).value().await
            });
            let time = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + ahead).as_secs_f64().to_string();
            let request = http().get(prometheus.url() + "/api/v1/query").query(&[("query", &query), ("time", &time)]);
            let answer = request.send().await.map_err(|error| error.to_string())?.text().await.unwrap();
            ensure(answer, |text| text.contains("\"value\":[") && !text.contains("NaN"))
                .map_err(|text| format!("{query}: {text}"))
        })
        .await;
    }

    let (page, docs) =
        (scaler.page("/metrics").await.1, std::fs::read_to_string(in_project("docs/reference/metrics.md")).unwrap());
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(docs.contains(name), "{name} is not documented");
    }
    let groups = of_kind("PrometheusRule")["spec"]["groups"].as_array().unwrap();
    for rule in groups.iter().flat_map(|group| group["rules"].as_array().unwrap()) {
        assert!(docs.contains(rule["alert"].as_str().unwrap()));
        let names = rule["expr"].as_str().unwrap().split(|c: char| !c.is_alphanumeric() && c != '_');
        names.filter(|word| word.starts_with("gpu_scaler_")).for_each(|name| assert!(page.contains(name), "{name}"));
    }
}

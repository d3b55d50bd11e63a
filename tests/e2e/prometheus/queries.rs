//! Raw queries, and waking from zero.

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;
use tonic::Code;

use super::laptop;
use crate::{
    service::next,
    support::{
        api_server::SHARED,
        objects::{Space, keda_crd},
        pages::Site,
        process::Process,
        prometheus::Prometheus,
    },
};

#[tokio::test]
#[ignore = "needs prometheus"]
async fn a_query_is_the_total_as_written_and_only_a_single_number_counts() {
    let site = Site::new("queue{n=\"a\"} 12.5; queue{n=\"b\"} 30").await;
    let prometheus = Prometheus::scraping(&site);
    let (open, closed) = (laptop(&prometheus, &["--allow-raw-queries"]), laptop(&prometheus, &[]));
    let address = prometheus.url() + "/";
    let keda =
        open.keda().await.only(&[("serverAddress", &address), ("threshold", "10"), ("activationThreshold", "20")]);
    let query = |text| keda.with(&[("query", text)]);

    query("sum(queue)").becomes(42.5).await;
    query("scalar(min(queue))").becomes(12.5).await;
    query("sum(queue)").becomes_active(true).await;
    query("min(queue)").becomes_active(false).await;
    query("absent_series").with(&[("ignoreNullValues", "true")]).becomes(0.0).await;
    let bad = [
        ("absent_series", "is empty"),
        ("queue", "gives 2 series"),
        ("sum(queue) / 0", ""),
        ("-sum(queue)", "no amount"),
        ("queue[1m]", "a range"),
        ("sum(", "refused the query"),
    ];
    futures::future::join_all(bad.map(async |(text, reason)| query(text).fails(Code::Unavailable, reason).await)).await;

    let secret = keda.with(&[("queryFromEnv", "hunter2()")]);
    secret.fails(Code::Unavailable, "which is not shown").await;
    assert!(!secret.value().await.unwrap_err().message().contains("hunter2"));
    query("up")
        .with(&[("serverAddress", &site.url())])
        .fails(Code::InvalidArgument, "that the operator has configured")
        .await;
    assert!(site.requests.lock().iter().all(|path| path == "/metrics"));
    for entries in [&[("query", "up"), ("threshold", "1")][..], &[("activationQuery", "up")]] {
        let keda = closed.keda().await.only(entries);
        assert_ne!(keda.spec().await.unwrap().metric_name, "invalid-trigger");
        keda.fails(Code::FailedPrecondition, "--allow-raw-queries").await;
    }
}

#[tokio::test]
#[ignore = "needs prometheus, etcd, kube-apiserver and helm"]
async fn demand_wakes_a_workload_at_zero_with_only_a_role() {
    let site = Site::new("").await;
    let mut prometheus = Prometheus::scraping(&site);
    let url = format!("prometheus.url={}", prometheus.url());
    let space = Space::without_keda(
        &SHARED,
        &["agent.enabled=false", "namespaces={{}}", &url, "prometheus.allowRawQueries=true"],
    )
    .await;
    assert!(space.chart.iter().all(|object| {
        !["ClusterRole", "ClusterRoleBinding", "DaemonSet", "Secret"].contains(&object["kind"].as_str().unwrap())
    }));
    space.admin.apply(&keda_crd()).await;
    space.deploy("chat", &[]).await;
    let folder = tempfile::TempDir::new().unwrap();
    let named = json!({"activationQueries": {"queue": "queue{space=\"$namespace\",app=\"$name\"}"}});
    std::fs::write(folder.path().join("config"), named.to_string()).unwrap();
    let flags = space.scaler_flags(&["--prometheus-url", "--default-source", "--allow-raw", "--namespace", "--heal"]);
    let scaler = Process::start(space.serve(&["--prometheus-config"]).arg(folder.path().join("config")).args(flags));

    let keda = space.keda(&scaler, "chat").await;
    let own = "queue{app=\"chat\"}";
    let triggers = [
        keda.with(&[("activationQuery", own)]),
        keda.with(&[("activationQueryName", "Queue")]),
        keda.only(&[("query", own), ("threshold", "1"), ("ignoreNullValues", "true")]),
    ];
    let job = keda.about(&space.name, "a-scaled-job");
    let mut streams = futures::future::join_all(triggers.iter().map(|keda| keda.activity())).await;
    let mut strict = job.only(&[("query", own), ("threshold", "1")]).activity().await;
    site.show("queue{space=\"other\",app=\"render\"} 9");
    for stream in &mut streams {
        assert_eq!(next(stream).await, Some(false));
    }
    site.show(&format!("queue{{space=\"{}\",app=\"chat\"}} 1", space.name));
    for stream in streams.iter_mut().chain([&mut strict]) {
        assert_eq!(next(stream).await, Some(true));
    }
    triggers[0].becomes(0.0).await;
    job.fails(Code::NotFound, "ScaledJob").await;
    keda.with(&[("activationQueryName", "other")]).fails(Code::InvalidArgument, "[queue]").await;

    prometheus.stop();
    triggers[0].fails(Code::Unavailable, "cannot reach it").await;
    assert!(timeout(Duration::from_secs(1), triggers[0].activity().await.message()).await.is_err());
    crate::chart::assert_restricted(&space, crate::chart::pod_spec(&space.chart, "Deployment")).await;
}

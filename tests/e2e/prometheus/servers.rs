//! The operator's settings, and servers that misbehave.

use std::future::ready;

use axum::{extract::Request, response::IntoResponse};
use futures::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::Code;

use super::{dcgm, of};
use crate::support::{
    pages::Site,
    pki::Authority,
    process::{Process, gpu_scaler, refusal},
    prometheus::Prometheus,
    replace_file,
};

fn configured(folder: &TempDir, config: Value) -> std::process::Command {
    std::fs::write(folder.path().join("config"), config.to_string()).unwrap();
    let mut command = gpu_scaler(&["serve", "--log-level=debug", "--prometheus-config"]);
    command.arg(folder.path().join("config"));
    command
}

/// Passes on the requests that have these headers, as a gateway in front of Thanos or Mimir does.
fn forward(gateway: &Site, prometheus: &Prometheus, headers: &[(&'static str, &'static str)]) {
    let (url, headers) = (prometheus.url() + "/api/v1/query", headers.to_vec());
    gateway.answer(move |request: Request| {
        let allowed =
            headers.iter().all(|(name, value)| request.headers().get(*name).is_some_and(|given| given == value));
        let (url, right_path) = (url.clone(), request.uri().path() == "/prometheus/api/v1/query");
        async move {
            let form = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
            assert!(right_path && String::from_utf8_lossy(&form).contains("partial_response=false"));
            let request = crate::support::http().post(url).header("content-type", "application/x-www-form-urlencoded");
            match request.body(form).send().await {
                Ok(response) if allowed => {
                    (response.status(), response.bytes().await.unwrap_or_default()).into_response()
                }
                Ok(_) => StatusCode::UNAUTHORIZED.into_response(),
                Err(_) => StatusCode::BAD_GATEWAY.into_response(),
            }
        }
    });
}

async fn exporter() -> Site {
    Site::new(
        &(dcgm("DEV_GPU_UTIL", "a", &of("ml", "chat-0"), 60) + &dcgm("DEV_GPU_UTIL", "b", &of("ml", "render-0"), 9)),
    )
    .await
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn a_pods_name_in_two_clusters_is_an_error_until_one_is_chosen() {
    let page = |load: u32| crate::engines::vllm(load, 0) + ";" + &dcgm("DEV_GPU_UTIL", &load.to_string(), "", load / 4);
    let (east, west) = (Site::new(&page(4)).await, Site::new(&page(400)).await);
    let labels = |cluster| json!({"cluster": cluster, "namespace": "ml", "pod": "chat-0"});
    let prometheus = Prometheus::start(&[(&east, labels("east")), (&west, labels("west"))], &[]);
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let [unchosen, chosen] = [(0, json!({})), (1, json!({"cluster": "west"}))].map(|(number, labels)| {
        let server = json!({"name": "shared", "url": prometheus.url(), "labels": labels});
        Process::start(&mut configured(&folders[number], json!({"servers": [server]})))
    });
    let (unchosen, chosen) = (unchosen.keda().await.about("ml", "chat"), chosen.keda().await.about("ml", "chat"));
    let check = async |metric, value| {
        let why = "several values of the label cluster; have the operator choose this cluster's with labels";
        let (unchosen, chosen) = (unchosen.metric(metric), chosen.metric(metric));
        tokio::join!(unchosen.fails(Code::FailedPrecondition, why), chosen.becomes(value));
    };
    tokio::join!(check("requests", 400.0), check("gpu_utilization", 100.0));
}

/// A scaler that reaches Prometheus through a gateway, with a token and a tenant header.
struct BehindGateway {
    gateway: Site,
    scaler: Process,
    folder: TempDir,
}

impl BehindGateway {
    fn start(gateway: Site) -> Self {
        let folder = TempDir::new().unwrap();
        let token = folder.path().join("token");
        replace_file(&token, "secret-one\n");
        let server = json!({"name": "main", "url": gateway.url() + "/prometheus/", "bearerTokenFile": token, "headers": {"X-Scope-OrgID": "team-a"}});
        Self { scaler: Process::start(&mut configured(&folder, json!({"servers": [server]}))), gateway, folder }
    }

    async fn recovers(&self, prometheus: &Prometheus) {
        forward(&self.gateway, prometheus, &[("authorization", "Bearer secret-one"), ("x-scope-orgid", "team-a")]);
        self.scaler.keda().await.becomes(60.0).await;
    }

    async fn fails(&self, reason: &str) {
        self.scaler.keda().await.fails(Code::Unavailable, reason).await;
        assert!(!self.scaler.log().contains("secret-"));
    }
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn each_kind_of_failure_is_named_and_recovery_needs_no_restart() {
    let (site, elsewhere) = (exporter().await, Site::new("").await);
    let prometheus = Prometheus::scraping(&site);
    let partial =
        json!({"status": "success", "warnings": ["no store answered"], "data": {"resultType": "matrix", "result": []}});
    let echo = json!({"status": "error", "errorType": "422", "error": "bad Bearer secret-one"});
    let failures = [
        (200, "<html>secret-one</html>".into(), "something other than Prometheus's JSON"),
        (401, "secret-one".into(), "401 Unauthorized; check its credentials"),
        (307, String::new(), "redirects are not followed"),
        (200, partial.to_string(), "partial (no store answered)"),
        (422, echo.to_string(), "refused the query: bad Bearer …"),
        (200, " ".repeat(33 << 20), "larger than 32 MiB"),
    ];
    join_all(failures.map(async |(status, body, reason)| {
        let setup = BehindGateway::start(Site::new("").await);
        setup.recovers(&prometheus).await;
        let location = [("location", elsewhere.url())];
        setup.gateway.answer(move |_| ready((StatusCode::from_u16(status).unwrap(), location.clone(), body.clone())));
        setup.fails(reason).await;
        setup.recovers(&prometheus).await;
    }))
    .await;
    assert!(elsewhere.requests.lock().is_empty());
}

#[tokio::test]
async fn a_server_that_never_answers_is_named() {
    let gateway = Site::new("").await;
    gateway.answer(|_| std::future::pending::<()>());
    BehindGateway::start(gateway).fails("did not answer within").await;
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn a_new_token_needs_no_restart() {
    let site = exporter().await;
    let (prometheus, setup) = (Prometheus::scraping(&site), BehindGateway::start(Site::new("").await));
    setup.recovers(&prometheus).await;
    forward(&setup.gateway, &prometheus, &[("authorization", "Bearer secret-two")]);
    setup.fails("401").await;
    replace_file(&setup.folder.path().join("token"), "secret-two");
    setup.scaler.keda().await.becomes(60.0).await;
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn calls_and_workloads_share_their_queries() {
    let (site, gateway, folder) = (exporter().await, Site::new("").await, TempDir::new().unwrap());
    let impostor = Site::new(&dcgm("DEV_GPU_UTIL", "x", &of("ml", "chat-1"), 100)).await;
    let prometheus = Prometheus::start(&[(&site, json!({})), (&impostor, json!({}))], &[]);
    forward(&gateway, &prometheus, &[("authorization", "Basic bWU6cGFzcyB3b3Jk")]);
    replace_file(&folder.path().join("password"), "pass word\r\n");
    let basic = json!({"username": "me", "passwordFile": folder.path().join("password")});
    let servers = json!([{"name": "down", "url": format!("http://{}", crate::support::spare_address())}, {"name": "up", "url": gateway.url() + "/prometheus", "basicAuth": basic, "dcgmLabels": {"job": "job-0"}}]);
    let scaler = Process::start(&mut configured(&folder, json!({"servers": servers})));
    scaler.keda().await.fails(Code::Unavailable, "Prometheus \"down\": cannot reach it").await;
    scaler.keda().await.with(&[("prometheus", "other")]).fails(Code::InvalidArgument, "down, up").await;

    let keda = scaler.keda().await.with(&[("prometheus", "up")]);
    keda.becomes(60.0).await;
    keda.about("ml", "render").becomes(9.0).await;
    let (began, before) = (std::time::Instant::now(), gateway.requests.lock().len());
    for name in ["chat", "render"].repeat(200) {
        keda.about("ml", name).value().await.unwrap();
    }
    // Four layouts, once a second at most.
    assert!((gateway.requests.lock().len() - before) as u64 <= 4 * (began.elapsed().as_secs() + 2));
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn a_private_authority_and_a_client_certificate_reach_a_server_that_restarts() {
    let (site, folder) = (exporter().await, TempDir::new().unwrap());
    let file = |name: &str| folder.path().join(name);
    let web = json!({"tls_server_config": {
        "cert_file": file("tls.crt"), "key_file": file("tls.key"), "client_ca_file": file("ca.crt"), "client_auth_type": "RequireAndVerifyClientCert",
    }});
    std::fs::write(file("web"), web.to_string()).unwrap();
    let mut prometheus =
        Prometheus::start(&[(&site, json!({}))], &[&format!("--web.config.file={}", file("web").display())]);
    prometheus.stop();
    let server = json!({"name": "tls", "url": format!("https://{}", prometheus.address), "caFile": file("ca.crt"), "certFile": file("tls.crt"), "keyFile": file("tls.key")});
    let scaler = Process::start(&mut configured(&folder, json!({"servers": [server]})));
    let keda = scaler.keda().await;
    for reason in ["cannot read", "cannot reach it"] {
        keda.fails(Code::Unavailable, reason).await;
        Authority::new().write(folder.path(), prometheus.address.split(':').next().unwrap());
        prometheus.resume();
        keda.becomes(60.0).await;
        prometheus.stop();
    }
}

#[test]
fn a_mistake_in_the_settings_is_named_and_no_secret_is_shown() {
    let folder = TempDir::new().unwrap();
    for (server, reason) in [
        (json!({"name": "a", "url": "prometheus:9090"}), "must be like"),
        (json!({"name": "a", "url": "http://me:hunter2@prometheus"}), "not in the URL"),
        (json!({"name": "a", "url": "http://p", "headers": {"k": "hunter2"}, "bearerToken": "hunter2"}), "bearerToken"),
        (json!({"name": "a", "url": "http://p", "certFile": "c"}), "go together"),
    ] {
        let text = refusal(&mut configured(&folder, json!({"servers": [server]})));
        assert!(text.contains(reason) && !text.contains("hunter2"), "{text}");
    }
    assert!(refusal(&mut gpu_scaler(&["serve", "--default-source=prometheus"])).contains("--prometheus-url"));
}

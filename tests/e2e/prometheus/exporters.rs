//! Each exporter's names and units, and managed services' ways with them.

use axum::{extract::Request, response::IntoResponse};
use futures::future::join_all;
use http::StatusCode;
use serde_json::json;
use tonic::Code;

use super::{dcgm, laptop, of};
use crate::support::{
    api_server::SHARED,
    objects::Space,
    pages::Site,
    process::{Process, gpu_scaler},
    prometheus::Prometheus,
};

const GIB: u64 = 1 << 30;

fn amd(name: &str, pod: &str, value: u32) -> String {
    format!("{name}{{pod=\"{pod}\",namespace=\"ml\",gpu_id=\"0\"}} {value};")
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn every_exporter_is_read_in_its_own_units() {
    let slice = |pod| format!("{},GPU_I_ID=\"1\"", of("ml", pod));
    let shared = |pod, number: u32| format!("{},vgpu=\"{number}\"", of("ml", pod));
    let new_exporter = [
        dcgm("DEV_GPU_UTIL_RATIO", "a", &of("ml", "x1-0"), 0.83),
        dcgm("DEV_FB_USED_BYTES", "a", &of("ml", "x1-0"), 12 * GIB),
        dcgm("DEV_FB_FREE_BYTES", "a", &of("ml", "x1-0"), 35 * GIB),
        dcgm("DEV_FB_RESERVED_BYTES", "a", &of("ml", "x1-0"), GIB),
        dcgm("DEV_GPU_UTIL_RATIO", "b", &of("ml", "x2-1"), 0.95),
        dcgm("PROF_GR_ENGINE_UTIL_RATIO", "c", &slice("x3-0"), 1.02),
        dcgm("PROF_GR_ENGINE_UTIL_RATIO", "d", &slice("absurd-0"), 41.5),
        // A pod's own figure comes under both names.
        dcgm("DEV_GPU_UTIL_RATIO", "e", "", 0.9),
        dcgm("DEV_GPU_UTIL_RATIO", "e", &shared("own-0", 0), 0.2) + &dcgm("DEV_GPU_UTIL", "e", &shared("own-0", 0), 20),
        dcgm("DEV_GPU_UTIL_RATIO", "e", &shared("next-0", 1), 0.7)
            + &dcgm("DEV_GPU_UTIL", "e", &shared("next-0", 1), 70),
    ];
    let lower_case =
        dcgm("PROF_GR_ENGINE_ACTIVE", "f", &slice("lower-0"), 0.4) + &dcgm("DEV_GPU_UTIL", "f", &slice("lower-0"), 0);
    let pages = [
        new_exporter.concat(),
        dcgm("DEV_GPU_UTIL", "g", &of("ml", "x2-0"), 20),
        lower_case.to_lowercase(),
        dcgm("DEV_GPU_UTIL", "h", "k8s_namespace_name=\"ml\",k8s_pod_name=\"otel-0\"", 55),
        amd("gpu_gfx_activity", "x6-0", 64)
            + &amd("gpu_used_vram", "x6-0", 49_152)
            + &amd("gpu_total_vram", "x6-0", 196_608),
        amd("amd_gpu_gfx_activity", "prefixed-0", 31),
    ];
    let sites = join_all(pages.iter().map(|page| Site::new(page))).await;
    let prometheus = Prometheus::start(&sites.iter().map(|site| (site, json!({}))).collect::<Vec<_>>(), &[]);
    let scaler = laptop(&prometheus, &[]);
    let keda = scaler.keda().await;
    let cases = [
        ("x1", "gpu_utilization", 83.0),
        ("x1", "gpu_memory_used_mib", 12_288.0),
        ("x1", "gpu_memory_used", 25.0),
        ("x2", "gpu_utilization", 115.0),
        ("x3", "gpu_utilization", 100.0),
        ("own", "gpu_utilization", 20.0),
        ("lower", "gpu_utilization", 40.0),
        ("otel", "gpu_utilization", 55.0),
        ("x6", "gpu_utilization", 64.0),
        ("x6", "gpu_memory_used", 25.0),
        ("prefixed", "gpu_utilization", 31.0),
    ];
    join_all(cases.map(async |(name, metric, value)| keda.about("ml", name).metric(metric).becomes(value).await)).await;
    keda.about("ml", "absurd").fails(Code::Unavailable, "impossible value").await;
}

#[tokio::test]
#[ignore = "needs prometheus, etcd, kube-apiserver and helm"]
async fn a_series_of_a_pod_that_no_longer_exists_changes_no_share() {
    let space = Space::new(&SHARED).await;
    space.deploy("chat", &["a"]).await;
    let on_one_card = |pod| dcgm("DEV_GPU_UTIL", "a", &of(&space.name, pod), 80);
    let site = Site::new(&(on_one_card("chat-0") + &on_one_card("other-0"))).await;
    let prometheus = Prometheus::scraping(&site);
    let scaler =
        Process::start(&mut space.serve(&["--prometheus-url", &prometheus.url(), "--default-source=prometheus"]));
    let keda = space.keda(&scaler, "chat").await;
    keda.becomes(80.0).await;
    space.pods("other", &["a"]).await;
    keda.becomes(40.0).await;
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn a_server_that_refuses_patterns_for_names_gives_the_right_values() {
    let gpu = dcgm("DEV_GPU_UTIL", "a", &format!("{},vgpu=\"0\"", of("ml", "chat-0")), 72);
    let (exporter, engine) =
        (Site::new(&gpu).await, Site::new("vllm:num_requests_running 3;vllm:num_requests_waiting 2;my_jobs 7").await);
    let prometheus =
        Prometheus::start(&[(&exporter, json!({})), (&engine, json!({"namespace": "ml", "pod": "chat-0"}))], &[]);

    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let (managed, url) = (Site::new("").await, format!("{}/api/v1/query", prometheus.url()));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    managed.answer(move |request: Request| {
        let forward = client.post(&url).header("content-type", "application/x-www-form-urlencoded");
        async move {
            let form = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
            if form_urlencoded::parse(&form).any(|(_, value)| value.contains("__name__=~")) {
                let error =
                    json!({"status": "error", "error": "=~ is an unsupported matchtype for the __name__ label"});
                return (StatusCode::BAD_REQUEST, error.to_string()).into_response();
            }
            match forward.body(form).send().await {
                Ok(answer) => (answer.status(), answer.text().await.unwrap()).into_response(),
                Err(_) => StatusCode::BAD_GATEWAY.into_response(),
            }
        }
    });
    let scaler = Process::start(&mut gpu_scaler(&["serve", "--prometheus-url", &managed.url()]));
    let keda = scaler.keda().await;
    let (requests, own) = (keda.metric("requests"), keda.with(&[("series", "my:jobs"), ("targetValue", "5")]));
    tokio::join!(keda.becomes(72.0), requests.becomes(5.0), own.becomes(7.0));
    keda.metric("gpu_encoder").fails(Code::Unavailable, "no series for gpu_encoder at all").await;
}

//! `preview` on a real Prometheus's history, and the annotation on a real API server.

use std::{fmt::Write, process::Command, time::SystemTime};

use serde_json::{Value, json};

use crate::{
    doctor::findings,
    engines::serve,
    goals::play_vllm,
    reports::{events, report_becomes, start_reporting, tenant_kubeconfig},
    support::{
        api_server::SHARED,
        ensure, eventually,
        objects::Space,
        pages::Site,
        process::{gpu_scaler, refusal},
        prometheus::Prometheus,
        spare_address,
    },
};

const REPORT: &str = "chat.deployment.preview";
const ANNOTATION: &str = "gpu-scaler.dev/preview";

/// A vLLM that starts 4 requests a second, and is scraped in these minutes of the last two hours. A stretch that begins
/// with `true` follows a restart.
fn history(pod: &str, interval: u64, stretches: &[(bool, u64, u64)]) -> String {
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 7200;
    let (mut text, mut began) = (String::new(), 0);
    for (is_restart, from, to) in stretches {
        began = if *is_restart { from * 60 } else { began };
        for second in (from * 60..to * 60).step_by(interval as usize) {
            let requests = 4.0 * (second + interval - began) as f64;
            for (name, bound, value) in [
                ("num_requests_running", "", 8.0),
                ("num_requests_waiting", "", 0.0),
                ("time_to_first_token_seconds_count", "", requests),
                ("time_to_first_token_seconds_sum", "", requests * 0.05),
                ("time_to_first_token_seconds_bucket", ",le=\"0.1\"", requests * 0.9),
                ("time_to_first_token_seconds_bucket", ",le=\"1.0\"", requests * 0.98),
                ("time_to_first_token_seconds_bucket", ",le=\"+Inf\"", requests),
                ("inter_token_latency_seconds_count", "", requests * 100.0),
                ("inter_token_latency_seconds_sum", "", requests * 2.0),
            ] {
                writeln!(text, "vllm:{name}{{namespace=\"ml\",pod=\"{pod}\"{bound}}} {value} {}", start + second)
                    .unwrap();
            }
        }
    }
    text
}

fn preview(workload: &str, url: &str) -> Command {
    let mut command = gpu_scaler(&[
        "preview",
        workload,
        "-n",
        "ml",
        "--ttft=1s",
        "--start-up=2m",
        "--batch-limit=32",
        "--prometheus-url",
        url,
    ]);
    command.env("HOME", "/nonexistent").env_remove("KUBECONFIG").env_remove("KUBERNETES_SERVICE_HOST");
    command
}

fn answer(command: &mut Command) -> Value {
    let output = command.arg("-ojson").output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

fn assert_near(figure: &Value, expected: f64, error: f64) {
    assert!((figure.as_f64().unwrap() - expected).abs() <= error, "{figure} is not {expected}");
}

#[tokio::test]
#[ignore = "needs prometheus and promtool"]
async fn ended_pods_count_and_a_gap_or_a_counter_reset_is_not_idle_time() {
    // Nothing was scraped from minute 60 to 80. One pod was replaced at minute 30, and the other restarted at 100.
    let chat = [
        history("chat-84c45f8d4f-bbbbb", 30, &[(true, 0, 60), (false, 80, 100), (true, 100, 120)]),
        history("chat-84c45f8d4f-ccccc", 15, &[(true, 0, 30)]),
        history("chat-5f8d4f84c4-ddddd", 60, &[(true, 30, 60), (false, 80, 120)]),
        history("chat-api-84c45f8d4f-bbbbb", 30, &[(true, 115, 120)]),
    ];
    let calm = ["bbbbb", "ccccc"].map(|own| history(&format!("calm-84c45f8d4f-{own}"), 30, &[(true, 0, 120)]));
    let other_engine =
        history("tgi-0", 30, &[(true, 0, 120)]).replace("vllm:num_requests_running", "tgi_batch_current_size");
    let other_engine: String =
        other_engine.lines().filter(|line| line.starts_with("tgi")).flat_map(|line| [line, "\n"]).collect();
    let other_engine = other_engine.replace("tgi_batch_current_size", "tgi_queue_size") + &other_engine;
    // So few samples that the whole history cannot be asked for at once.
    let prometheus =
        Prometheus::with_history(&(chat.concat() + &calm.concat() + &other_engine), &["--query.max-samples=900"]).await;
    let url = prometheus.url();

    let svg = tempfile::NamedTempFile::new().unwrap();
    let chat = answer(preview("deployment/chat", &url).args(["--since=2h", "--gpus=2", "--svg"]).arg(svg.path()));
    let calm = answer(preview("deployment/calm", &url).args(["--since=2h", "--gpus=2"]));
    assert_near(&calm["readPercent"], 99.0, 1.0);
    assert_near(&chat["readPercent"], 83.0, 2.5);
    assert_near(&chat["actualGpuHours"], 2.0 * 2.0 * 100.0 / 60.0, 0.2);
    assert_near(&chat["actualLatePercent"], 2.0, 0.05);
    let share =
        |answer: &Value, end| answer["gpuHours"][end].as_f64().unwrap() / answer["actualGpuHours"].as_f64().unwrap();
    assert_near(&share(&chat, "low").into(), share(&calm, "low"), 0.1);
    // The high end is close to a third replica, and any unevenness at the roll-out buys it for a while.
    assert!((share(&calm, "high")..1.5).contains(&share(&chat, "high")), "{chat}");
    assert!(std::fs::read_to_string(svg.path()).unwrap().contains("the goal, high end"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, chat["scaledObject"].as_str().unwrap()).unwrap();
    assert_eq!(findings(gpu_scaler(&["doctor", "-f"]).arg(file.path())), [""; 0]);

    for (workload, advice) in [
        ("deployment/chat-api", "too short"),
        ("deployment/chta", "check the name and -n"),
        ("statefulset/tgi", "use metric: requests"),
    ] {
        let error = refusal(preview(workload, &url).arg("--since=2h"));
        assert!(error.contains(advice), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_url_or_a_wrong_goal_is_named() {
    let site = Site::new("<html>").await;
    for (url, cause) in [(site.url(), "check the URL"), (format!("http://{}", spare_address()), "cannot reach it")] {
        let error = refusal(&mut preview("deployment/chat", &url));
        assert!(error.contains(cause), "{error}");
    }
    assert!(refusal(preview("deployment/chat", &site.url()).arg("--percentile=200")).contains("percentile"));
    assert!(refusal(&mut preview("job/chat", &site.url())).contains("only a deployment or a statefulset"));
    assert!(refusal(&mut gpu_scaler(&["preview", "deploy/chat", "--ttft=2s"])).contains("--prometheus-url"));
}

fn reports_path(space: &Space) -> String {
    format!("/apis/gpu-scaler.dev/v1alpha1/namespaces/{}/scalingreports", space.name)
}

async fn preview_report(space: &Space) -> Option<Value> {
    space.admin.send("GET", &format!("{}/{REPORT}", reports_path(space)), "json", &Value::Null).await.ok()
}

async fn annotate(space: &Space, text: Value) {
    space
        .admin
        .patch(&space.workload("Deployment", "chat", 2, 2), json!({"metadata": {"annotations": {ANNOTATION: text}}}))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn an_annotation_goes_on_from_its_report_and_hands_what_it_learned_to_a_goal() {
    let space = Space::new(&SHARED).await;
    let sites = serve(&space, "chat", &["", ""]).await;
    sites.iter().for_each(play_vllm);
    space.admin.delete(&space.scaled_object("chat", &[]), 0).await;
    annotate(&space, "ttft=1s".into()).await;
    let projected = [95, 90, 99].map(|own| json!({"percentile": own, "replicaSeconds": [3600, 5400]}));
    let totals = json!({
        "seconds": 3600, "readSeconds": 3600, "replicaSeconds": 7200, "requests": 1000, "cellSeconds": 60, "projected": projected,
    });
    let stored = json!({"goal": "ttft=1s", "totals": totals, "learned": {"replica": {"largestBatch": 77}}});
    let report = space.object(
        "gpu-scaler.dev/v1alpha1",
        "ScalingReport",
        REPORT,
        json!({"status": {"updated": jiff::Timestamp::now(), "preview": stored}}),
    );
    space.admin.send("POST", &reports_path(&space), "json", &report).await.unwrap();

    let (_scaler, keda) = start_reporting(&space, &[]).await;
    let report = eventually(async || {
        ensure(preview_report(&space).await.unwrap(), |report| {
            report["status"]["summary"]["saving"].is_string() && report["status"]["validUntil"].is_string()
        })
    })
    .await;
    assert_eq!(report["metadata"]["ownerReferences"][0]["kind"], "Deployment");
    assert_near(&report["status"]["preview"]["actualGpuHours"], 2.0, 0.1);
    let kubeconfig = tenant_kubeconfig(&SHARED, &space).await;
    let answer = answer(gpu_scaler(&["preview", "deployment/chat", "-n", &space.name, "--kubeconfig"]).arg(kubeconfig));
    assert_near(&answer["gpuHours"]["high"], 1.5, 0.1);

    space.admin.apply(&serde_saphyr::from_str(answer["scaledObject"].as_str().unwrap()).unwrap()).await;
    let keda = keda.only(&[
        ("ttft", "1s"),
        ("scalerAddress", answer["scaledObject"].as_str().unwrap().split('"').nth(7).unwrap()),
    ]);
    report_becomes(&space, &keda, |own| own["status"]["triggers"]["0"]["learned"]["replica"]["largestBatch"] == 77.0)
        .await;
    annotate(&space, Value::Null).await;
    eventually(async || ensure(preview_report(&space).await, Option::is_none)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, kube-apiserver and helm"]
async fn a_mistake_in_the_annotation_is_an_event_on_the_workload() {
    let space = Space::new(&SHARED).await;
    space.deploy("chat", &[]).await;
    annotate(&space, "ttft=2s,percentil=p99".into()).await;
    let _scaler = start_reporting(&space, &[]).await;
    let is_ours = |event: &Value| event["reason"] == "PreviewFailing";
    let event = eventually(async || events(&space).await.into_iter().find(is_ours).ok_or("none")).await;
    assert_eq!(event["involvedObject"]["kind"], "Deployment");
    assert!(event["message"].as_str().unwrap().contains("percentile"), "{event}");
}

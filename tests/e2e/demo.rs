//! `demo`, as a new user meets it.

use std::process::Command;

use tonic_reflection::pb::{v1, v1alpha};

use crate::support::{
    ensure, eventually,
    keda::Keda,
    process::{Process, gpu_scaler},
};

async fn demo() -> (Process, Vec<String>) {
    let process = Process::start(&mut gpu_scaler(&["demo"]));
    let lines =
        process.logs("Ctrl-C").await.lines().filter(|line| line.starts_with("  grpcurl")).map(Into::into).collect();
    (process, lines)
}

#[tokio::test]
async fn the_demo_answers_for_its_workloads_and_scales_them() {
    let (mut process, lines) = demo().await;
    let keda = Keda::to(lines[0].split_whitespace().nth(2).unwrap());
    keda.about("demo", "idle").becomes(0.0).await;
    keda.about("demo", "chat").value_where(|value| value > Some(100.0)).await;
    eventually(async || ensure(process.log(), |log| log.lines().any(|l| l.contains("render") && l.contains("2 -> 3"))))
        .await;
    assert!(process.logs("(sure)").await.contains("ttft 2s at p95: 100.0% met"));
    process.logs("which is a saving of").await;
    assert!(process.terminate().await.success());
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_service() {
    let (_process, lines) = demo().await;
    let keda = Keda::to(lines[0].split_whitespace().nth(2).unwrap());
    macro_rules! services {
        ($version:ident) => {{
            let list = $version::server_reflection_request::MessageRequest::ListServices(String::new());
            let request = $version::ServerReflectionRequest { host: String::new(), message_request: Some(list) };
            let mut client = $version::server_reflection_client::ServerReflectionClient::new(keda.channel.clone());
            let replies = client.server_reflection_info(tokio_stream::iter([request])).await;
            format!("{:?}", replies.unwrap().into_inner().message().await.unwrap())
        }};
    }
    for listing in [services!(v1), services!(v1alpha)] {
        assert!(listing.contains("externalscaler.ExternalScaler"), "{listing}");
    }
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn the_grpcurl_lines_work_as_pasted() {
    let (process, lines) = demo().await;
    process.logs("nothing could wake it").await;
    let answers = ["externalscaler.ExternalScaler", "\"targetSize\": \"70\"", "metricValueFloat", "true", "true"];
    assert_eq!(lines.len(), answers.len());
    for (line, answer) in lines.iter().zip(answers) {
        Process::start(Command::new("sh").args(["-c", &format!("exec {line}")])).logs(answer).await;
    }
}

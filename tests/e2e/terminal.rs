//! `explain`, `top` and the command line itself, with no cluster.

use std::process::Command;

use serde_json::Value;

use crate::{
    manifests::in_project,
    service::sidecar,
    start_up::caller,
    support::{
        ensure, eventually,
        process::{Process, gpu_scaler, refusal},
        spare_address,
    },
};

pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_commands_work_against_the_demo_and_fit_a_narrow_terminal() {
    let demo = Process::start(&mut gpu_scaler(&["demo", "--log-level=info"]));
    let address = demo.address("--http-listen").await;
    demo.logs("nothing could wake it").await;
    let run = |args: &[&str]| printed(gpu_scaler(args).args(["--address", &address]).env("COLUMNS", "80"));

    let idle = run(&["explain", "idle"]);
    for part in
        ["demo/idle", "idle-1", "node-b", "measured", "nothing could wake it", "was last told 0", "grpcurl -plaintext"]
    {
        assert!(idle.contains(part), "{part} is not in {idle}");
    }
    let goal = run(&["explain", "llm"]);
    assert!(goal.contains("A goal of ttft 2s at p95") && goal.contains("  Met "), "{goal}");
    let top = run(&["top"]);
    assert!(
        top.contains("demo/idle-0 (IDLE)")
            && top.contains("Allocated but idle: 2 GPUs")
            && !top.contains("chat-0 (IDLE)"),
        "{top}"
    );
    for line in [idle, goal, top, run(&["doctor"])]
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| !line.contains("grpcurl"))
    {
        assert!(line.chars().count() <= 80 && !line.contains('\x1b'), "{line}");
    }
    let json: Value = serde_json::from_str(&run(&["top", "-o", "json"])).unwrap();
    assert_eq!(
        (json["workloads"].as_array().unwrap().len(), &json["workloads"][1]["decision"]["value"]),
        (4, &0.0.into())
    );
    assert!(refusal(&mut gpu_scaler(&["explain", "absent", "--address", &address])).contains("no workload absent"));
    assert!(refusal(&mut gpu_scaler(&["top", "--address", &spare_address()])).contains("cannot ask the scaler"));
}

#[tokio::test]
async fn a_sidecar_explains_what_keda_asked_and_shows_no_secret() {
    let (_gpus, process, keda) = sidecar("gpu GPU-a util=40").await;
    keda.becomes(40.0).await;
    let address = process.address("--http-listen").await;
    let explain = || printed(&mut gpu_scaler(&["explain", "chat", "--address", &address]));
    assert!(explain().contains("GPU-a") && explain().contains("has not asked"), "{}", explain());
    caller(&process, "grpc-go/1")
        .await
        .with(&[("targetValue", "20"), ("tlsClientKeyFromEnv", "hunter2")])
        .becomes(40.0)
        .await;
    let text = explain();
    assert!(text.contains("target of 20") && text.contains("was last told 40") && !text.contains("hunter2"), "{text}");
}

#[tokio::test]
async fn the_status_is_for_loopback_only() {
    let (_gpus, process, _keda) = sidecar("gpu GPU-a").await;
    let url = format!("http://{}/status", process.address("--http-listen").await);
    assert_eq!(process.page("/status").await.0, 200);
    assert_eq!(crate::support::http().get(&url).header("host", "rebound.example").send().await.unwrap().status(), 403);
    let through_a_mesh =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).local_address("127.0.0.6".parse().ok());
    assert_eq!(through_a_mesh.build().unwrap().get(&url).send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn json_logs_are_one_object_a_line() {
    let gpus = crate::support::gpus::Gpus::new("gpu GPU-a");
    let process = Process::start(&mut gpus.command(&["sidecar", "--log-format=json"]));
    let log =
        eventually(async || ensure(process.log(), |log| log.contains("reading GPUs") && log.ends_with('\n'))).await;
    for line in log.lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["level"], "INFO");
    }
}

#[test]
fn it_is_a_kubectl_plugin_and_has_completions() {
    let folder = tempfile::TempDir::new().unwrap();
    let plugin = folder.path().join("kubectl-gpu_scaler");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_gpu-scaler"), &plugin).unwrap();
    assert!(printed(Command::new(plugin).args(["explain", "--help"])).contains("Usage: kubectl gpu-scaler explain"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(printed(&mut gpu_scaler(&["completions", shell])).contains("all-namespaces"));
    }
}

#[test]
fn the_command_reference_is_the_help_text() {
    let help = |command: &[&str]| {
        printed(Command::new(env!("CARGO_BIN_EXE_gpu-scaler")).env_clear().args(command).arg("--help"))
    };
    let mut page = "# Commands\n\nThis page is the output of `--help`. Every flag has the environment twin that is shown beside it.\n".to_owned();
    let overview = help(&[]);
    let commands = overview
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("   "));
    for command in commands.filter_map(|line| line.split_whitespace().next()).filter(|command| *command != "help") {
        page += &format!(
            "\n## {command}\n\n```text\n{}```\n",
            help(&[command]).lines().map(|line| line.trim_end().to_owned() + "\n").collect::<String>()
        );
    }
    let path = in_project("docs/reference/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run the tests with UPDATE_DOCS=1");
}

//! `simulate`, as it is typed.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::{
    manifests::in_project,
    support::process::{gpu_scaler, refusal},
    terminal::printed,
};

fn simulate(folder: &Path, manifest: &str, args: &str) -> Command {
    let mut command = gpu_scaler(&["simulate", manifest, "--capacity=2"]);
    command.args(args.split(' ')).current_dir(folder).env("COLUMNS", "80");
    command
}

#[test]
fn a_file_of_requests_gives_figures_and_a_picture() {
    let folder = tempfile::tempdir().unwrap();
    let rows: String = (0..3000)
        .rev()
        .map(|n| format!("01.03.2026 10:{:02}:{:02},{};100\r\n", n / 300, n / 5 % 60, n % 5 * 2))
        .collect();
    fs::write(folder.path().join("load.csv"), format!("\u{feff}Requests\r\n\r\nTime;Tokens\r\n{rows}")).unwrap();
    let manifest = "kind: ScaledObject\nmetadata: {name: <a&b>}\nspec: {triggers: [{type: external, metadata: {}}]}";
    fs::write(folder.path().join("chat.yaml"), manifest).unwrap();
    let run = |args| printed(&mut simulate(folder.path(), "chat.yaml", args));

    // 5 requests a second fill 2.5 replicas, which at 70% is 4.
    let json: Value = serde_json::from_str(&run("--load=load.csv --replicas=1 --start-up=10s -o json")).unwrap();
    assert_eq!((&json["requests"], &json["seconds"]), (&3000.into(), &600.into()));
    assert!(
        json["events"][0]["from"] == 1 && json["mostReplicas"].as_u64() >= Some(4) && json["lateRequests"] != 0,
        "{json}"
    );

    let text = run("--load=load.csv --svg=run.svg");
    assert!(text.contains("0 of 3000 waited over 2s") && text.contains("0.67 GPU-hours"), "{text}");
    let picture = fs::read_to_string(folder.path().join("run.svg")).unwrap();
    assert!(picture.contains("&lt;a&amp;b&gt;") && picture.matches("<polyline").count() >= 6);

    for (args, cause) in [
        ("--load=absent.csv", "absent.csv: No such file"),
        ("--load=chat.yaml", "chat.yaml: line 1"),
        ("--load=steps:1 --svg=load.csv", "ends in .svg"),
        ("--load=steps:1 --warm-up=2h", "leaves nothing"),
        ("--load=steps:1 --outage=5m", "such as 20m..25m"),
    ] {
        let said = refusal(&mut simulate(folder.path(), "chat.yaml", args));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_sweep_of_the_example_recommends_a_target() {
    let (folder, manifest) = (tempfile::tempdir().unwrap(), in_project("deploy/examples/forecast.yaml"));
    let args = "--load=ramp:2,5 --duration=10m --sweep --svg=sweep.svg";
    let text = printed(&mut simulate(folder.path(), manifest.to_str().unwrap(), args));
    assert_eq!(text.matches("<- recommended").count(), 1, "{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(fs::read_to_string(folder.path().join("sweep.svg")).unwrap().contains("GPU-hours"));
}

#[test]
fn a_cron_trigger_wakes_the_workload_in_office_hours_only() {
    let changes = |start: &str| {
        let args = format!("--load=steps:0.2,0,0,0,0,0,0,0 --duration=16h --starts-at={start} -o json");
        let output = printed(&mut simulate(&in_project("deploy/examples"), "office-hours.yaml", &args));
        let json: Value = serde_json::from_str(&output).unwrap();
        let change = |event: &Value| (event["second"].as_u64().unwrap() / 3600, event["to"].as_u64().unwrap());
        json["events"].as_array().unwrap().iter().map(change).filter(|(hour, _)| *hour > 2).collect::<Vec<_>>()
    };
    // From 04:00 on a Monday, 07:00 is hour 3 and 19:00 is hour 15.
    assert_eq!(changes("2026-03-02T04:00"), [(3, 1), (15, 0)]);
    assert_eq!(changes("2026-03-07T04:00"), []);
}

#[test]
fn sizes_that_no_replica_could_serve_are_refused() {
    for (sizes, cause) in [("6000000/6000000", "raise --kv-cache"), ("1000/200,6000000/6000000", "a queue of")] {
        let mut command = gpu_scaler(&["simulate", "llm.yaml", "--load=steps:10", "--sizes", sizes]);
        let said = refusal(command.current_dir(in_project("deploy/examples")));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_trace_is_played_in_the_unit_that_is_asked_for_with_a_note_of_what_is_left_out() {
    let (folder, manifest) = (tempfile::tempdir().unwrap(), in_project("deploy/examples/forecast.yaml"));
    fs::write(folder.path().join("load.csv"), "timestamp,tokens\n0,10\n500,\n59500,10\n").unwrap();
    let command = |args| simulate(folder.path(), manifest.to_str().unwrap(), args);
    assert!(refusal(&mut command("--load=load.csv")).contains("--time-unit"));
    let text = printed(&mut command("--load=load.csv --time-unit=ms"));
    assert!(text.contains("2 requests in 1m,") && text.contains("left out 1 row with no token count"), "{text}");
}

#[test]
fn yaml_that_its_aliases_blow_up_is_refused_wherever_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let (long, aliases) = ("x".repeat(100_000), "*a,".repeat(100_000));
    let list = format!("[&a {long},{aliases}]");
    for (args, yaml) in [
        ("simulate --load=steps:1 --capacity=1", format!("kind: ScaledObject\nspec: {list}")),
        ("doctor -f", format!("kind: ScaledObject\nspec: {list}")),
        ("serve --scrape-config", format!("credentials: [{{name: a, namespaces: {list}}}]")),
        (
            "serve --prometheus-config",
            format!("servers: [{{name: &a {long}, url: a}}{}]", ", {name: *a, url: a}".repeat(20_000)),
        ),
        ("top --kubeconfig", format!("users: [{{name: a, user: {{as-groups: {list}}}}}]")),
    ] {
        fs::write(folder.path().join("big.yaml"), yaml).unwrap();
        let mut command = gpu_scaler(&args.split(' ').collect::<Vec<_>>());
        let output = command.arg("big.yaml").current_dir(&folder).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let names_the_cause = said.contains("aliases") || said.contains("budget");
        assert!(!output.status.success() && names_the_cause && said.len() < 2000, "{args}: {said:.2000}");
    }
}

use std::{fs, io::Write};

use serde_json::{Value, json};

use super::{assert_has, findings};
use crate::{manifests::in_project, support::process::gpu_scaler};

pub fn check(content: impl AsRef<[u8]>) -> Vec<String> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    findings(gpu_scaler(&["doctor", "-f", "-"]).stdin(file.reopen().unwrap()))
}

/// The YAML or the commands that this check prints.
pub fn shown(content: &str, check: &str) -> Option<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let output = gpu_scaler(&["doctor", "-o", "json", "-f"]).arg(file.path()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut all =
        report["sections"].as_array().unwrap().iter().flat_map(|section| section["findings"].as_array().unwrap());
    all.find(|finding| finding["check"] == check)?["fix"].as_str().map(Into::into)
}

pub fn object(metadata: Value, more: Value) -> Value {
    let mut trigger = json!({"type": "external-push", "metadata": {"scalerAddress": "gpu-scaler.keda:6000"}});
    trigger["metadata"].as_object_mut().unwrap().extend(metadata.as_object().unwrap().clone());
    let mut spec = json!({"scaleTargetRef": {"name": "chat"}, "minReplicaCount": 1, "triggers": [trigger]});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "chat"}, "spec": spec})
}

#[test]
fn the_examples_give_no_warning() {
    assert_eq!(findings(gpu_scaler(&["doctor", "-f"]).arg(in_project("deploy/examples"))), [""; 0]);
}

#[test]
fn a_pool_is_told_what_to_use_in_place_of_ttft_and_two_may_not_count_one_gateway() {
    let pool = |args: Value, goal: Value| {
        let spec = json!({"template": {"spec": {"containers": [{"args": args, "readinessProbe": {}}]}}});
        check(format!(
            "{}\n---\n{}",
            json!({"kind": "Deployment", "metadata": {"name": "chat"}, "spec": spec}),
            object(goal, json!({}))
        ))
    };
    let (decode, prefill) =
        (json!(["--disaggregation-mode", "decode"]), json!([r#"--kv-transfer-config={"kv_role": "kv_producer"}"#]));
    assert_has(
        &pool(decode.clone(), json!({"ttft": "2s"})),
        &["failure pools", "decode pool itl", "prefill pool ttft"],
    );
    assert_eq!(pool(prefill.clone(), json!({"ttft": "2s"})), [""; 0]);
    assert_has(&pool(prefill, json!({"itl": "50ms"})), &["failure pools", "this is a prefill pool"]);
    assert_eq!(pool(decode, json!({"itl": "50ms"})), [""; 0]);

    let first = object(json!({"itl": "50ms", "gateway": "epp"}), json!({})).to_string();
    assert_has(
        &check(format!("{first}\n---\n{}", first.replace("chat", "code"))),
        &["warning gateway", "code counts the same"],
    );
    let prefill = object(json!({"ttft": "2s", "gateway": "epp"}), json!({})).to_string().replace("chat", "prefill");
    let found = check(format!("{first}\n---\n{prefill}"));
    assert!(found.iter().all(|line| !line.contains("counts the same")), "{found:?}");
}

#[test]
fn each_mistake_is_named_with_its_object_and_key() {
    let none = || json!({});
    for (object, parts) in [
        (
            object(json!({"targetVaule": "80"}), none()),
            ["spec.triggers[0].metadata: targetVaule", "did you mean targetValue"],
        ),
        (object(json!({"targetValue": 80}), none()), ["metadata.targetValue is not a string", "targetValue: \"80\""]),
        (object(json!({"targetValue": "100"}), none()), ["failure target", "can never scale up"]),
        (object(json!({"targetValue": "0.7"}), none()), ["warning target", "did you mean 70"]),
        (object(json!({"scalerAddress": "http://gpu-scaler.keda:6000"}), none()), ["scaler-address", "no scheme"]),
        (object(json!({"scalerAddress": "gpu-scaler.keda:6001"}), none()), ["scaler-address", "6000"]),
        (object(none(), json!({"fallback": {"replicas": 3}})), ["warning fallback", "remove fallback"]),
        (object(none(), json!({"minReplicaCount": 0})), ["warning waking", "kept at one replica"]),
        (
            object(json!({"scaleToZero": "always"}), json!({"minReplicaCount": null})),
            ["warning waking", "stays at zero"],
        ),
        (object(none(), json!({"minReplicaCount": "1"})), ["spec.minReplicaCount", "without quotes"]),
        (object(none(), json!({"triggers": null})), ["failure object", "indentation"]),
    ] {
        let found = check(object.to_string());
        assert_has(&found, &[&parts[..], &["standard input: ScaledObject chat"]].concat());
        assert_eq!(found.len(), 1, "{found:#?}");
    }
    assert_eq!(check(object(json!({"targetValue": "99", "windowFromEnv": "W"}), none()).to_string()), [""; 0]);
}

#[test]
fn other_objects_in_the_files_are_taken_into_account() {
    let containers = json!([{"image": "vllm/vllm-openai:v0.9"}]);
    let items = json!([
        object(json!({"metric": "gpu_memory_used", "targetValue": "70"}), json!({})),
        {"kind": "Deployment", "metadata": {"name": "chat"}, "spec": {"template": {"spec": {"containers": containers}}}},
        {"kind": "Rollout", "metadata": {"name": "canary"}, "spec": {"workloadRef": {"name": "chat"}}},
        {"kind": "HorizontalPodAutoscaler", "metadata": {"name": "old"}, "spec": {"scaleTargetRef": {"name": "chat"}}},
    ]);
    let found = check(json!({"kind": "List", "items": items}).to_string());
    assert_has(&found, &["warning metric", "does not follow the load", "use ttft: 2s instead"]);
    assert_has(&found, &["failure scale-target", "kind: Rollout, name: canary"]);
    assert_has(&found, &["failure one-hpa", "old"]);
}

#[test]
fn a_prometheus_triggers_classic_mistakes_are_found_and_its_equivalent_is_valid() {
    let metadata = json!({"query": "avg(DCGM_FI_PROF_GR_ENGINE_ACTIVE{pod=~\"chat-.*\"})", "threshold": "0.75"});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        object(json!({}), json!({"triggers": [{"type": "prometheus", "metadata": metadata}]})).to_string(),
    )
    .unwrap();
    let found = findings(gpu_scaler(&["doctor", "-f"]).arg(file.path()));
    ["failure divided-twice", "warning pod-label", "warning no-data"]
        .iter()
        .for_each(|check| assert_has(&found, &[check]));

    let text = String::from_utf8(gpu_scaler(&["doctor", "-f"]).arg(file.path()).output().unwrap().stdout).unwrap();
    let printed = text.split("this trigger is:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let triggers = crate::manifests::documents(printed).remove(0);
    assert_eq!(
        (&triggers[0]["metadata"]["metric"], &triggers[0]["metadata"]["targetValue"]),
        (&json!("gpu_utilization"), &json!("75"))
    );
    assert_eq!(check(object(json!({}), json!({"triggers": triggers})).to_string()), [""; 0]);
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let yaml = fs::read_to_string(in_project("deploy/examples/deployment.yaml")).unwrap().replace("\"70\"", "\"100\"");
    let json = serde_json::to_string_pretty(&crate::manifests::documents(&yaml)[0]).unwrap();
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let expected = check(&yaml);
    assert_has(&expected, &["can never scale up"]);
    for saved in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [b"# caf\xe9\n", yaml.as_bytes(), b"\x1a"].concat(),
        format!("---\n# empty\n---\nkind: Secret\n--- \n{windows}...\n").into_bytes(),
        json.replace("  ", "\t").into_bytes(),
        format!("{{\"kind\": \"Secret\"}}\n{json}").into_bytes(),
        format!("{{\"kind\": \"ScaledObjectList\", \"items\": [{json}]}}").into_bytes(),
    ] {
        assert_eq!(check(&saved), expected, "{}", saved.escape_ascii());
    }
}

#[test]
fn a_file_that_cannot_be_read_fails_and_the_others_are_still_checked() {
    assert_has(&check("kind: ScaledObject\nspec:\n  a: [1\n"), &["failure file", "line"]);
    assert_has(&check("just words"), &["failure file", "plain text"]);
    assert_has(&check(""), &["warning file", "none of the 0 objects"]);
    let found = findings(gpu_scaler(&["doctor", "-f", "absent.yaml"]).arg(in_project("deploy/examples/llm.yaml")));
    assert_has(&found, &["absent.yaml | failure file"]);
    assert_eq!(found.len(), 1);
}

/// Work that grew with the square of the input would take many minutes here.
#[test]
fn each_of_thousands_of_workloads_gets_its_finding() {
    let workload = |number: usize| {
        let name = format!("chat-{number}");
        let mut scaled = object(json!({"targetValue": "100"}), json!({"scaleTargetRef": {"name": name}}));
        scaled["metadata"]["name"] = json!(name);
        let spec = json!({"template": {"spec": {"containers": [{"name": "main"}]}}});
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
        format!("---\n{scaled}\n---\n{deployment}\n")
    };
    let found = check((0..3000).map(workload).collect::<String>());
    assert_eq!(found.iter().filter(|finding| finding.contains("can never scale up")).count(), 3000);
}

/// The findings on a trigger of KEDA's Prometheus type, and the keys of the equivalent, which must pass in turn.
fn check_query(query: &str, threshold: &str) -> (Vec<String>, Value) {
    let metadata = json!({"query": query, "threshold": threshold, "ignoreNullValues": "false"});
    let scaled = object(json!({}), json!({"triggers": [{"type": "prometheus", "metadata": metadata}]})).to_string();
    let triggers =
        shown(&scaled, "equivalent").map(|yaml| crate::manifests::documents(&yaml).remove(0)).unwrap_or_default();
    if !triggers.is_null() {
        let found = check(object(json!({}), json!({"triggers": triggers})).to_string());
        assert!(found.iter().all(|finding| finding.contains("warning metric")), "{query}: {found:?}");
    }
    (check(scaled), triggers[0]["metadata"].clone())
}

#[test]
fn a_query_is_judged_by_its_parsed_form_and_its_series_units() {
    let used = "sum(DCGM_FI_DEV_FB_USED$)";
    let share = format!("100 * {used} / ({used} + sum(DCGM_FI_DEV_FB_FREE$))");
    for (query, threshold, finding, equivalent) in [
        ("sum(rate(DCGM_FI_DEV_GPU_UTIL$[1m]))", "1", "failure rate-of-gauge", "gpu_utilization 70"),
        ("avg(DCGM_FI_DEV_GPU_UTIL[30s])", "70", "failure promql", ""),
        ("sum(DCGM_FI_DEV_GPU_UTIL)", "70", "warning whole-cluster", "gpu_utilization 70"),
        ("sum(DCGM_FI_DEV_FB_USED_BYTES$)", "8589934592", "reserve at their start", ""),
        ("sum(DCGM_FI_DEV_FB_USED_BYTES$) / (1024 * 1024 * 1024)", "8", "reserve", ""),
        (&share, "80", "divided-twice", ""),
        ("vllm:num_requests_waiting$", "5", "failure many-series", "requests_waiting 5"),
        ("avg(vllm:num_requests_waiting$)", "5", "failure divided-twice", "requests_waiting 5"),
        ("sum by (pod) (vllm:num_requests_waiting$)", "5", "failure many-series", "requests_waiting 5"),
        ("sum(vllm:num_requests_waiting$) or vector(0)", "5", "warning no-data", "requests_waiting 5"),
        ("max(vllm:kv_cache_usage_perc$)", "0.8", "divided-twice", "kv_cache_used 80"),
        ("sum(vllm:num_requests_running$ + vllm:num_requests_waiting$)", "24", "", "requests 24"),
        ("sum(rate(vllm:request_success_total$[1m])) * 60", "120", "", "request_rate 2"),
        ("sum(avg_over_time(DCGM_FI_DEV_GPU_UTIL_RATIO$[1m]))", "1", "", "gpu_utilization 90"),
        ("sum(DCGM_FI_DEV_GPU_UTIL$)", "280", "", "gpu_utilization 280"),
        ("sum(amd_gpu_gfx_activity$)", "60", "", "gpu_utilization 60"),
        ("sum(DCGM_FI_DEV_SM_CLOCK$)", "900", "", ""),
        ("sum(DCGM_FI_DEV_GPU_UTIL_RATIO$)", "70", "failure unit", "gpu_utilization 70"),
        ("sum(vllm:kv_cache_usage_perc$)", "80", "failure unit", "kv_cache_used 80"),
        ("sum(vllm:num_requests_waiting$) / count(kube_pod_info)", "5", "divided-twice", "requests_waiting 5"),
        ("avg(DCGM_FI_DEV_GPU_UTIL$) * count(DCGM_FI_DEV_GPU_UTIL$)", "70", "", ""),
        ("sum(rate(nv_inference_request_failure$[1m]))", "1", "", ""),
        ("sum(DCGM_FI_DEV_FB_USED$) / sum(DCGM_FI_DEV_FB_FREE$)", "3", "divided-twice", ""),
        ("sum(avg_over_time(DCGM_FI_DEV_GPU_UTIL$[1e30]))", "70", "failure promql", ""),
        (
            &format!("{}DCGM_FI_DEV_GPU_UTIL{}", "(".repeat(1000), ")".repeat(1000)),
            "70",
            "many-series",
            "gpu_utilization 70",
        ),
    ] {
        let (found, keys) = check_query(&query.replace('$', "{exported_pod=~\"chat-.*\"}"), threshold);
        let printed = ["metric", "targetValue"].map(|key| keys[key].as_str().unwrap_or_default()).join(" ");
        assert_eq!(printed.trim(), equivalent, "{query}");
        if finding.is_empty() { assert_eq!(found, [""; 0], "{query}") } else { assert_has(&found, &[finding]) }
    }
}

#[test]
fn an_equivalent_keeps_how_a_pods_gpus_are_combined_and_which_model_is_counted() {
    let key = |query: &str, key: &str| check_query(query, "300").1[key].clone();
    assert_eq!(key("sum(avg by (exported_pod) (DCGM_FI_DEV_POWER_USAGE))", "aggregation"), Value::Null);
    assert_eq!(key("avg(sum by (exported_pod) (DCGM_FI_DEV_POWER_USAGE))", "aggregation"), "sum");
    assert_eq!(key(r#"sum(rate(nv_inference_request_success{model="chain"}[1m]))"#, "tritonModel"), "chain");
}

#[test]
fn another_products_trigger_is_skipped_but_a_slip_in_ours_is_not() {
    let at = |address: &str, key: &str, value: &str| {
        check(object(json!({"scalerAddress": address, key: value}), json!({})).to_string())
    };
    assert_eq!(at("keda-gpu-scaler.keda:6000", "profile", "vllm-inference"), [""; 0]);
    assert_eq!(at("keda-gpu-scaler.keda:6000", "metricType", "gpu_utilization"), [""; 0]);
    assert_has(&at("keda-gpu-scaler.keda:6000", "targetVaule", "70"), &["did you mean targetValue"]);
    assert_has(&at("gpu-scaler.keda:6000", "profile", "vllm-inference"), &["unknown key"]);
}

#[test]
fn a_fallback_that_is_a_floor_is_said_not_to_cover_an_outage() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let fallback = json!({"failureThreshold": 3, "replicas": 2, "behavior": "currentReplicasIfHigher"});
    fs::write(&file, object(json!({}), json!({"fallback": fallback})).to_string()).unwrap();
    assert!(
        crate::terminal::printed(gpu_scaler(&["doctor", "-f"]).arg(file.path())).contains("never while it is down")
    );
}

#[test]
fn a_template_that_would_cut_requests_or_has_no_probe_is_named() {
    let with = |grace: u32, mut container: Value| {
        container["command"] = json!(["vllm", "serve"]);
        let spec = json!({"template": {"spec": {"terminationGracePeriodSeconds": grace, "containers": [container]}}});
        let workload = json!({"kind": "Deployment", "metadata": {"name": "chat"}, "spec": spec});
        check(format!("{workload}\n---\n{}", object(json!({"ttft": "2s"}), json!({}))))
    };
    let mut container = json!({"readinessProbe": {}});
    assert_has(&with(30, container.clone()), &["warning template", "vLLM aborts", "kubectl patch deployment chat"]);
    container["args"] = json!(["--shutdown-timeout=100"]);
    assert_has(&with(200, container.clone()), &["warning template", "no preStop hook"]);
    container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 10}}});
    assert_has(&with(30, container.clone()), &["warning template", "may take 115s", "killed after 30s"]);
    assert_eq!(with(115, container.clone()), [""; 0]);
    let only_the_hook = json!({"readinessProbe": {}, "lifecycle": container["lifecycle"]});
    assert_has(&with(115, only_the_hook), &["warning template", "only the 10s"]);
    container["readinessProbe"].take();
    assert_has(&with(115, container.clone()), &["warning readiness", "{path: /health, port: 8000}"]);
    container["args"] = json!(["--shutdown-timeout=100", "--port", "8080"]);
    assert_has(&with(115, container), &["warning readiness", "port: 8080"]);
}

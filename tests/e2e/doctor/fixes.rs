//! Each mistake in a manifest is one finding, and doing what its fix says makes it go.

use regex_lite::Regex;
use serde_json::{Value, json};

use super::{
    assert_has,
    files::{check, object, shown},
};
use crate::{manifests::documents, support::process::gpu_scaler, terminal::printed};

/// `path` is as messages write it. What is missing on the way is made.
fn at<'a>(object: &'a mut Value, path: &str) -> &'a mut Value {
    let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    steps.fold(object, |part, step| match step.parse::<usize>() {
        Ok(position) => &mut part[position],
        Err(_) => &mut part[step],
    })
}

fn remove(object: &mut Value, parent: &str, key: &str) -> Value {
    at(object, parent).as_object_mut().unwrap().remove(key).unwrap()
}

/// Does what the finding says to the ScaledObject, or to the container of its target.
pub fn follow(finding: &str, scaled: &mut Value, container: &mut Value) {
    const KEYS: &str = "spec.triggers[0].metadata";
    let words = |pattern: &str| -> Option<Vec<String>> {
        let found = Regex::new(pattern).unwrap().captures(finding)?;
        Some(found.iter().skip(1).flatten().map(|word| word.as_str().into()).collect())
    };
    let before = (scaled.clone(), container.clone());
    if let Some([parent, key, how, place]) =
        words(r"(\S+)\.(\w+) is not a field.*\| (move|rename) it to (\S+)").as_deref()
    {
        let value = remove(scaled, parent, key);
        *at(scaled, &if how == "move" { place.clone() } else { format!("{parent}.{place}") }) = value;
    }
    if let Some([key, value, target @ ..]) = words(r#"\| use (\w+): (\w+)(?: with targetValue: "(\d+)")?"#).as_deref() {
        let mut keys = json!({"scalerAddress": at(scaled, KEYS)["scalerAddress"], key: value});
        target.iter().for_each(|target| keys["targetValue"] = target.as_str().into());
        *at(scaled, KEYS) = keys;
    }
    if let Some([parent, key]) = words(r"(\S+)\.(\w+) is not a field.*\| remove it").as_deref() {
        remove(scaled, parent, key);
    }
    if let Some([key, count]) = words(r"\| set (\w+Count): (\d+)").as_deref() {
        scaled["spec"][key] = count.parse::<u32>().unwrap().into();
    }
    if let Some([key]) = words(r"remove (idleReplicaCount|fallback)").as_deref() {
        remove(scaled, "spec", key);
    }
    if let Some([key, value]) = words(r#"\| (?:write|set) (\w+): "(\w+)""#).as_deref() {
        at(scaled, KEYS)[key] = value.as_str().into();
    }
    if let Some([key, value]) = words(r"metadata: (\w+): .*\| write .* such as (\w+)").as_deref() {
        at(scaled, KEYS)[key] = value.as_str().into();
    }
    if let Some([function]) = words(r"\| put (\w+)\(\) around it").as_deref() {
        let query = &mut at(scaled, KEYS)["query"];
        *query = format!("{function}({})", query.as_str().unwrap()).into();
    }
    if let Some([owner]) = words(r"set metricType: Value in (\S+)").as_deref() {
        at(scaled, owner)["metricType"] = "Value".into();
    }
    if finding.ends_with("| remove metricType") {
        remove(scaled, "spec.triggers[0]", "metricType");
    }
    if let Some([flag]) = words(r"\| add (--\S+) to the arguments").as_deref() {
        container["args"].as_array_mut().unwrap().push(flag.as_str().into());
    }
    assert!(before != (scaled.clone(), container.clone()), "nothing to do in {finding}");
}

/// Without those on how its pods start and end, which are another matter.
fn check_with(scaled: &Value, container: &Value) -> Vec<String> {
    let spec = json!({"template": {"spec": {"containers": [container]}}});
    let mut found =
        check(json!([scaled, {"kind": "Deployment", "metadata": {"name": "chat"}, "spec": spec}]).to_string());
    found.retain(|finding| !finding.contains("warning template") && !finding.contains("warning readiness"));
    found
}

#[track_caller]
fn assert_mended(mut scaled: Value, mut container: Value, cause: &str) {
    let found = check_with(&scaled, &container);
    assert_has(&found, &[cause]);
    assert_eq!(found.len(), 1, "{found:#?}");
    follow(&found[0], &mut scaled, &mut container);
    assert_eq!(check_with(&scaled, &container), [""; 0], "after {}", found[0]);
}

fn on_query(query: &str, threshold: &str) -> Value {
    let metadata = json!({
        "serverAddress": "http://prometheus.monitoring.svc:9090", "ignoreNullValues": "false",
        "query": query.replace('$', "{job=\"chat\"}"), "threshold": threshold,
    });
    json!({"type": "prometheus", "metadata": metadata})
}

fn with_triggers(triggers: &[Value]) -> Value {
    object(json!({}), json!({"triggers": triggers}))
}

const P95: &str = "histogram_quantile(0.95, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket$[5m])))";

#[test]
fn a_mistake_in_the_objects_own_fields_is_mended_as_it_says() {
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 60}});
    for (spec, cause) in [
        (json!({"maxReplicas": 8}), "spec.maxReplicas is not a field"),
        (json!({"minReplicas": 1, "minReplicaCount": null}), "rename it to minReplicaCount"),
        (json!({"name": "other"}), "spec.name is not a field"),
        (json!({"replicas": 2}), "remove it"),
        (json!({"behavior": behavior}), "spec.advanced.horizontalPodAutoscalerConfig.behavior"),
        (json!({"advanced": {"behavior": behavior}}), "spec.advanced.behavior is not a field"),
        (json!({"minReplicaCount": 5, "maxReplicaCount": 2}), "minimum of 5 is above the maximum of 2"),
        (json!({"idleReplicaCount": 0, "minReplicaCount": 0}), "warning waking"),
        (json!({"idleReplicaCount": 0}), "idleReplicaCount allows zero"),
        (json!({"idleReplicaCount": 1}), "not below minReplicaCount"),
        (json!({"minReplicaCount": 0}), "warning waking"),
        (json!({"fallback": {"failureThreshold": 3, "replicas": 2}}), "warning fallback"),
    ] {
        assert_mended(object(json!({}), spec), json!({}), cause);
    }
    let mut slipped = object(json!({}), json!({}));
    slipped["spec"]["triggers"][0]["ttft"] = "2s".into();
    assert_mended(slipped, json!({}), "spec.triggers[0].metadata.ttft");
}

#[test]
fn a_bare_number_is_told_to_get_quotes_only_where_that_is_enough() {
    assert_mended(object(json!({"ttft": 2}), json!({})), json!({}), "with its unit");
    assert_mended(object(json!({"targetValue": 80}), json!({})), json!({}), "is not a string");
}

#[test]
fn a_trigger_that_the_server_cannot_feed_is_given_one_that_it_can() {
    let (goal, requests) = (json!({"ttft": "2s"}), json!({"metric": "requests", "targetValue": "8"}));
    for (keys, container, advice) in [
        (&goal, json!({"image": "tritonserver:25.01-vllm-python-py3"}), "use metric: request_rate"),
        (&goal, json!({"image": "huggingface/text-embeddings-inference:1.8"}), "use metric: request_rate"),
        (&goal, json!({"image": "huggingface/text-generation-inference:3.3"}), "use metric: requests"),
        (&goal, json!({"command": ["ollama", "serve"]}), "use metric: gpu_utilization"),
        (&requests, json!({"image": "ollama/ollama"}), "has no metrics page"),
        (&requests, json!({"command": ["text-embeddings-router"]}), "does not offer requests"),
        (&requests, json!({"image": "tritonserver:25.01-trtllm-python-py3"}), "capped"),
        (&goal, json!({"args": ["python3", "-m", "sglang.launch_server"]}), "add --enable-metrics"),
        (&json!({}), json!({"args": ["sglang", "serve"]}), "takes a busy GPU for a full one"),
        (&requests, json!({"command": ["/app/llama-server"], "args": []}), "add --metrics"),
    ] {
        assert_mended(object(keys.clone(), json!({})), container, advice);
    }
    for args in [json!(["sglang", "serve", "$(FLAGS)"]), json!(["sglang", "serve", "--config=c.yaml"])] {
        assert_eq!(check_with(&object(goal.clone(), json!({})), &json!({"args": args})), [""; 0]);
    }
}

#[test]
fn a_query_that_the_hpa_would_misread_is_mended_as_it_says() {
    let mean = "sum(rate(tgi_request_duration_sum$[1m])) / sum(rate(tgi_request_duration_count$[1m]))";
    for (query, cause) in [
        (P95, "is a latency, and the HPA divides it by the replicas"),
        (mean, "is a latency"),
        ("histogram_quantile(0.9, sum(rate(http_request_duration_seconds_bucket[1m])) by (le))", "is a latency"),
        ("histogram_quantile(0.9, rate(vllm:time_to_first_token_seconds_bucket$[1m]))", "many-series"),
        ("avg(vllm:num_requests_running$)", "divided-twice"),
        ("vllm:num_requests_running$", "many-series"),
    ] {
        assert_mended(with_triggers(&[on_query(query, "2")]), json!({}), cause);
    }
    let own_query = json!({"query": P95.replace('$', ""), "targetValue": "2"});
    assert_mended(object(own_query, json!({})), json!({}), "is a latency");
    let mut total = on_query("sum(vllm:num_requests_running$)", "24");
    total["metadata"]["ignoreNullValues"] = "true".into();
    assert_mended(with_triggers(&[total]), json!({}), "no-data");
    let mut total = on_query("sum(vllm:num_requests_running$)", "24");
    total["metricType"] = "Value".into();
    assert_mended(with_triggers(&[total]), json!({}), "multiplied-twice");
}

#[test]
fn means_under_a_formula_are_judged_by_the_formulas_metric_type() {
    let means =
        ["avg(vllm:num_requests_running$)", "avg(vllm:kv_cache_usage_perc$)"].map(|query| on_query(query, "80"));
    let mut scaled = with_triggers(&means);
    scaled["spec"]["advanced"] = json!({"scalingModifiers": {"formula": "max(a / 24, b / 0.8)", "target": "1"}});
    assert_mended(scaled.clone(), json!({}), "in spec.advanced.scalingModifiers");
    scaled["spec"]["advanced"]["scalingModifiers"]["metricType"] = "Value".into();
    assert_eq!(check(scaled.to_string()), [""; 0]);
}

#[test]
fn a_latency_query_is_given_its_goal_and_the_command_that_previews_it() {
    let itl = "1000 * histogram_quantile(0.99, sum(rate(sglang_inter_token_latency_seconds_bucket$[2m])) by (le))";
    let mean =
        "sum(rate(vllm:time_to_first_token_seconds_sum$[1m])) / sum(rate(vllm:time_to_first_token_seconds_count$[1m]))";
    let whole = P95.replace("time_to_first_token", "e2e_request_latency");
    for (query, threshold, goal, flags) in [
        (P95, "1.5", json!({"ttft": "1.5s"}), "--ttft 1.5s"),
        (&format!("({P95} > 0) or vector(0)"), "0.5", json!({"ttft": "500ms"}), "--ttft 500ms"),
        (itl, "80", json!({"itl": "80ms", "percentile": "p99"}), "--itl 80ms --percentile p99"),
        (&P95.replace("vllm:", "dynamo_frontend_"), "3", json!({"ttft": "3s"}), "--ttft 3s"),
        (mean, "1", json!({"ttft": "1s"}), "--ttft 1s"),
        (&whole, "30", json!({"ttft": "2s"}), "--ttft 2s"),
    ] {
        let scaled = with_triggers(&[on_query(query, threshold)]).to_string();
        let triggers = documents(&shown(&scaled, "equivalent").unwrap()).remove(0);
        assert_eq!(triggers, object(goal, json!({}))["spec"]["triggers"], "{query}");
        assert_eq!(check(object(json!({}), json!({"triggers": triggers})).to_string()), [""; 0]);
        let forward = "kubectl -n monitoring port-forward service/prometheus 9090:9090 &";
        let preview = format!("gpu-scaler preview deployment/chat {flags} --prometheus-url 'http://localhost:9090'");
        assert_eq!(shown(&scaled, "preview").unwrap(), format!("{forward}\n{preview}"));
        printed(gpu_scaler(&Vec::from_iter(preview.split(' ').skip(1))).arg("--help"));
    }
    let mut outside = on_query(P95, "2");
    outside["metadata"]["serverAddress"] = "https://reader:hunter2@metrics.example.com/prom/".into();
    let command = shown(&with_triggers(&[outside]).to_string(), "preview").unwrap();
    assert!(
        command.starts_with("gpu-scaler") && command.ends_with("'https://metrics.example.com:443/prom'"),
        "{command}"
    );
}

#[test]
fn a_suggested_trigger_has_the_address_that_the_other_objects_use() {
    let ours = object(json!({"scalerAddress": "ml-gpu-scaler.platform.svc:6000"}), json!({}));
    let yaml = shown(&json!([ours, with_triggers(&[on_query(P95, "2")])]).to_string(), "equivalent").unwrap();
    assert_eq!(documents(&yaml)[0][0]["metadata"]["scalerAddress"], "ml-gpu-scaler.platform:6000");
}

#[test]
fn two_pools_may_share_a_picker_but_not_dynamos_frontend() {
    let pools = |program: &str| {
        let pool = |(name, role): (&str, &str)| {
            let keys = json!({"metric": "requests", "targetValue": "8", "gateway": "front"});
            let mut scaled = object(keys, json!({"scaleTargetRef": {"name": name}}));
            scaled["metadata"]["name"] = name.into();
            let containers = json!([{"args": [program, "--disaggregation-mode", role], "readinessProbe": {}}]);
            json!([scaled, {"kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"spec": {"containers": containers}}}}])
        };
        let mut found = check(json!([("a", "prefill"), ("b", "decode")].map(pool)).to_string());
        found.retain(|finding| finding.contains("warning gateway"));
        found
    };
    assert_eq!(pools("serve.py"), [""; 0]);
    assert_has(&pools("dynamo.sglang"), &["b counts the same requests", "remove gateway from both"]);
}

use super::*;
use crate::simulation::promql::Query;

#[test]
fn the_usual_queries_are_recognized_and_no_others() {
    let utilization = Query { utilization: true, ..Query::default() };
    let requests = Query { running: true, waiting: true, ..Query::default() };
    let window = Duration::from_secs(120);
    for (text, query) in [
        (r#"avg(DCGM_FI_DEV_GPU_UTIL{exported_pod=~"chat-.{5}", a="\""})"#, Query { per_pod: true, ..utilization }),
        ("sum(avg_over_time(DCGM_FI_DEV_GPU_UTIL{}[2m]))", Query { window, window_first: true, ..utilization }),
        ("sum(vllm:num_requests_running) + sum(vllm:num_requests_waiting)\n", requests),
        (
            "avg_over_time(sum(vllm:num_requests_waiting + vllm:num_requests_running)[2m:])",
            Query { window, ..requests },
        ),
        (
            "avg_over_time((sum(vllm:num_requests_running) + sum(vllm:num_requests_waiting))[2m:15s])",
            Query { window, ..requests },
        ),
    ] {
        assert_eq!(Query::parse(text), Some(query), "{text}");
    }
    for text in [
        "sum(DCGM_FI_DEV_GPU_UTIL) / 100",
        "max(DCGM_FI_DEV_GPU_UTIL)",
        "sum(DCGM_FI_DEV_GPU_UTIL + vllm:num_requests_waiting)",
        "sum(vllm:num_requests_running) + avg(vllm:num_requests_waiting)",
        "sum(vllm:num_requests_waiting + vllm:num_requests_waiting)",
        "sum(up)",
    ] {
        assert_eq!(Query::parse(text), None, "{text}");
    }
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    let behavior = |rules| json!({"advanced": {"horizontalPodAutoscalerConfig": {"behavior": {"scaleDown": rules}}}});
    let plain = || ours(json!({}));
    for (trigger, spec, cause) in [
        (json!({"type": "kafka"}), json!({}), "trigger 0: the type \"kafka\""),
        (json!({"type": "cron"}), json!({}), "trigger 0: it has no desiredReplicas"),
        (ours(json!({"metric": "gpu_power_watts", "targetValue": 300})), json!({}), "no gpu_power_watts"),
        (ours(json!({"targetVaule": "3"})), json!({}), "did you mean targetValue?"),
        (ours(json!({"targetValueFromEnv": "T"})), json!({}), "write it out"),
        (prometheus("sum(up)", 1), json!({}), "a query must be"),
        (plain(), json!({"minReplicaCount": 5, "maxReplicaCount": 2}), "from 5 to"),
        (json!({"type": "external", "useCachedMetrics": true}), json!({}), "useCachedMetrics"),
        (plain(), json!({"maxReplicas": 4}), "\"maxReplicas\" cannot be simulated"),
        (plain(), json!({"maxReplicaCount": -1}), "maxReplicaCount"),
        (plain(), json!({"advanced": {"scalingModifiers": {"formula": "a"}}}), "scalingModifiers"),
        (plain(), behavior(json!({"stabilisationWindowSeconds": 1})), "stabilisationWindowSeconds"),
        (plain(), behavior(json!({"stabilizationWindowSeconds": 4000})), "3600 at most"),
    ] {
        let refusal = format!("{:#}", read(&[trigger], spec).err().unwrap());
        assert!(refusal.contains(cause), "{refusal}");
    }
}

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
        (
            r#"sum(rate(vllm:request_success_total{model_name="m"}[2m]))"#,
            Query { finished: true, window, window_first: true, ..Query::default() },
        ),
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
        "sum(vllm:request_success_total)",
        "sum(rate(vllm:num_requests_running[2m]))",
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
        (ours(json!({"targetValue": 100})), json!({}), "set targetValue below 100"),
        (ours(json!({"metric": "gpu_power_watts", "targetValue": 300})), json!({}), "no gpu_power_watts"),
        (ours(json!({"targetVaule": "3"})), json!({}), "did you mean targetValue?"),
        (ours(json!({"targetValueFromEnv": "T"})), json!({}), "write it out"),
        (prometheus("sum(up)", 1), json!({}), "a query must be"),
        (plain(), json!({"minReplicaCount": 5, "maxReplicaCount": 2}), "from 5 to"),
        (json!({"type": "external", "useCachedMetrics": true}), json!({}), "useCachedMetrics"),
        (plain(), json!({"idleReplicaCount": 1, "minReplicaCount": 2}), "idleReplicaCount only as 0"),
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

#[test]
fn a_workload_with_an_idle_count_sleeps_and_wakes_to_its_minimum() {
    let trigger = ours(json!({"activationQuery": "sum(waiting)"}));
    let manifest = read(&[trigger], json!({"idleReplicaCount": 0, "minReplicaCount": 3})).unwrap();
    let (load, model) = (load("steps:3,0,0,3", 40), model());
    let outcome = run(&manifest, &load, &model, &|_| {});
    assert_eq!(outcome.events().map(|event| (event.from, event.to)).take(2).collect::<Vec<_>>(), [(3, 0), (0, 3)]);
    assert_eq!(sleep::SleepSummary::of(&outcome, &manifest, &load, &model, &|_| {}).unwrap().gpu_hours_if_awake, 2.0);
}

#[test]
fn a_query_for_the_rate_of_finished_requests_follows_the_load() {
    let manifest = read(&[prometheus("sum(rate(vllm:request_success_total[2m]))", 7)], json!({})).unwrap();
    let outcome = run(&manifest, &load("steps:12,45,45", 45), &model(), &|_| {});
    let at = |minute: usize| outcome.seconds[minute * 60 - 1].replicas;
    assert!(at(14) == 2 && (6..=8).contains(&at(45)), "{} and {}", at(14), at(45));
}

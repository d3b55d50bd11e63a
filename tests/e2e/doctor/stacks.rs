//! Manifests for KServe, llm-d, Dynamo's operator and Kueue.

use std::fs;

use serde_json::{Value, json};

use super::{
    assert_has,
    files::{check, object},
};
use crate::manifests::{documents, in_project};

fn example(name: &str) -> Vec<Value> {
    documents(&fs::read_to_string(in_project(&format!("deploy/examples/{name}.yaml"))).unwrap())
}

/// The findings on the example's LLMInferenceService, once its `spec` has been changed.
fn check_llm_service(change: impl Fn(&mut Value)) -> Vec<String> {
    let mut service = example("kserve-llm").remove(0);
    change(&mut service["spec"]);
    check(service.to_string())
}

fn keys(pool: &mut Value) -> &mut Value {
    &mut pool["scaling"]["keda"]["triggers"][0]["metadata"]
}

#[test]
fn a_trigger_in_an_llm_inference_service_is_checked_under_its_own_path() {
    assert_eq!(check_llm_service(|_| {}), [""; 0]);
    let found = check_llm_service(|spec| keys(spec)["targetVaule"] = "8".into());
    assert_has(&found, &["LLMInferenceService ml/chat | failure", "spec.scaling.keda.triggers[0].metadata: "]);
    let found = check_llm_service(|spec| {
        *keys(spec) = json!({"scalerAddress": "gpu-scaler.keda:6000", "metric": "gpu_memory_used", "targetValue": "70"})
    });
    assert_has(&found, &["warning metric", "vLLM takes its memory", "does not follow the load"]);
    let found = check_llm_service(|spec| spec["scaling"]["keda"]["idleReplicaCount"] = 0.into());
    assert_has(&found, &["spec.scaling.keda.idleReplicaCount allows zero", "remove idleReplicaCount"]);
}

#[test]
fn scaling_that_kserve_would_refuse_is_named() {
    for (path, value, cause) in [
        (["replicas", ""], json!(2), "beside replicas"),
        (["scaling", "wva"], json!({}), "both wva and keda"),
        (["scaling", "minReplicas"], json!(0), "idleReplicaCount: 0"),
        (["scaling", "minReplicas"], json!(9), "no less than minReplicas"),
        (["scaling", "maxReplicas"], Value::Null, "needs a maxReplicas"),
        (["scaling", "keda"], json!("triggers"), "has no keda.triggers"),
    ] {
        let found = check_llm_service(|spec| match path {
            [key, ""] => spec[key] = value.clone(),
            [key, inner] => spec[key][inner] = value.clone(),
        });
        assert_has(&found, &["failure object: spec.scaling", cause]);
    }
}

#[test]
fn each_pool_of_an_llm_inference_service_is_checked_as_what_it_is() {
    let found = check_llm_service(|spec| {
        keys(spec)["gateway"] = "chat-epp-service".into();
        spec["prefill"] = json!({"scaling": spec["scaling"]});
    });
    assert_has(&found, &["decode pool | failure pools: spec.scaling.keda.triggers[0]"]);
    assert_eq!(found.len(), 1, "{found:#?}");
    let found = check_llm_service(|spec| {
        spec["prefill"] = json!({"scaling": spec["scaling"]});
        keys(&mut spec["prefill"])["ttft"] = "soon".into();
    });
    assert_has(&found, &["prefill pool | failure trigger: spec.prefill.scaling.keda.triggers[0].metadata"]);
}

#[test]
fn a_predictor_that_kserve_still_scales_has_two_autoscalers() {
    let mut objects = example("kserve-predictor");
    objects[0]["metadata"]["annotations"]["serving.kserve.io/autoscalerClass"] = "none".into();
    assert_has(&check(json!(objects).to_string()), &["failure one-hpa", "autoscalerClass: external"]);
}

#[test]
fn a_target_that_cannot_be_scaled_is_given_the_one_that_can() {
    let owned = json!({"name": "chat", "ownerReferences": [{"kind": "DynamoComponentDeployment"}]});
    let queued = json!({"name": "chat", "labels": {"kueue.x-k8s.io/queue-name": "serving"}});
    for (kind, metadata, fix) in [
        ("InferenceService", Value::Null, "NAME-predictor"),
        ("LLMInferenceService", Value::Null, "spec.scaling.keda"),
        ("DynamoGraphDeployment", Value::Null, "ScalingAdapter"),
        ("Deployment", owned, "ScalingAdapter"),
        ("StatefulSet", queued, "only to and from zero"),
    ] {
        let scaled = object(json!({}), json!({"scaleTargetRef": {"kind": kind, "name": "chat"}}));
        let found = check(json!([scaled, {"kind": kind, "metadata": metadata}]).to_string());
        assert_has(&found, &["failure scale-target", fix]);
    }
}

#[test]
fn a_workload_that_an_operator_makes_gets_no_patch_that_would_be_undone() {
    let template = json!({
        "metadata": {"labels": {"app.kubernetes.io/part-of": "llminferenceservice"}},
        "spec": {"containers": [{"command": ["vllm", "serve"], "readinessProbe": {}}]},
    });
    let workload = json!({"kind": "Deployment", "metadata": {"name": "chat"}, "spec": {"template": template}});
    let found = check(json!([workload, object(json!({"ttft": "2s"}), json!({}))]).to_string());
    assert_has(&found, &["warning template", "in the LLMInferenceService's template"]);
    assert!(!found.concat().contains("kubectl"), "{found:?}");
}

/// The picker does not start if it meets a key that it does not know, and 0.10 has only this one for the wait.
#[test]
fn the_pickers_example_holds_requests_with_the_key_that_every_version_knows() {
    let values = example("gateway-llm-d-router").remove(0);
    let picker = &values["router"]["epp"];
    let file = &picker["pluginsCustomConfig"][picker["pluginsConfigFile"].as_str().unwrap()];
    let config = documents(file.as_str().unwrap()).remove(0);
    assert_eq!(config["featureGates"], json!(["flowControl"]));
    assert_eq!(Vec::from_iter(config["flowControl"].as_object().unwrap().keys()), ["defaultRequestTTL"]);
}

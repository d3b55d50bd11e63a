//! Checks of a target that KServe, Dynamo's operator or Kueue has a say in.

use serde_json::Value;

use super::Section;
use crate::status::survey::{json::Json, object::Object};

const DYNAMO_FIX: &str = "target the component's DynamoGraphDeploymentScalingAdapter, as docs/guides/stacks.md shows";

/// The kinds that people take for a target, and that have no `/scale`.
const UNSCALABLE: [(&str, &str); 3] = [
    ("InferenceService", "target its Deployment, NAME-predictor, as docs/guides/stacks.md shows"),
    ("LLMInferenceService", "move the triggers into its spec.scaling.keda, as docs/guides/stacks.md shows"),
    ("DynamoGraphDeployment", DYNAMO_FIX),
];

/// `workload` is the object's target, or null. Returns whether it is the wrong one.
pub fn is_wrong(section: &mut Section, object: &Object, workload: &Value) -> bool {
    let target = object.target();
    let is_dynamos = |owner: &Value| owner["kind"] == "DynamoComponentDeployment";
    let queue = workload.text("/metadata/labels/kueue.x-k8s.io~1queue-name");
    let (cause, fix) = match UNSCALABLE.iter().find(|(kind, _)| *kind == target.kind) {
        Some((_, fix)) => ("has no /scale, so KEDA cannot scale it", *fix),
        None if workload.list("/metadata/ownerReferences").iter().any(is_dynamos) => {
            ("belongs to Dynamo's operator, which sets its replicas back", DYNAMO_FIX)
        }
        None if target.kind == "StatefulSet" && !queue.is_empty() && object.json["spec"]["maxReplicaCount"] != 1 => (
            "is under Kueue, which lets a StatefulSet scale only to and from zero",
            "run it as a Deployment or a LeaderWorkerSet",
        ),
        None => return false,
    };
    section.fail("scale-target", format!("{target} {cause}"), fix);
    true
}

/// `service` is the InferenceService whose predictor is the target.
pub fn kserve_lets_go(section: &mut Section, service: &Value) {
    if service.text("/metadata/annotations/serving.kserve.io~1autoscalerClass") != "external" {
        let cause = format!("KServe sets the replicas of the InferenceService {} too", service.name());
        section.fail("one-hpa", cause, "annotate it with serving.kserve.io/autoscalerClass: external");
    }
}

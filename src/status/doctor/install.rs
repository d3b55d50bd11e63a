//! Checks of what the chart has installed. They need no scaler to answer.

use serde_json::Value;

use super::{Section, some_of};
use crate::status::survey::{facts::Platform, json::Json, scalers, scalers::Scalers};

const INSTANCE: &str = "/metadata/labels/app.kubernetes.io~1instance";
pub const OUTAGE: &str = "so its workloads keep their replicas, and KEDA starts no fallback";

/// `part` is any object or pod of the release.
pub fn upgrade(part: &Value, more_flags: &str) -> String {
    let (release, namespace) = (part.text(INSTANCE), part.namespace());
    format!("helm upgrade {release} deploy/helm/gpu-scaler -n {namespace} --reuse-values{more_flags}")
}

/// The scaler's Service has the name of its Deployment.
pub fn address(deployment: &Value) -> String {
    format!("{}.{}:6000", deployment.name(), deployment.namespace())
}

/// The Deployment of an install that serves this namespace, and of one that runs if there are several.
pub fn serving<'a>(platform: &'a Platform, namespace: &str) -> Option<&'a Value> {
    let serves = |deployment: &&Value| {
        let watched = scalers::watched_namespaces(deployment.pod_template());
        watched.is_empty() || watched.contains(&namespace)
    };
    platform.installs.iter().filter(serves).max_by_key(|own| own.at("/status/readyReplicas").as_u64())
}

/// One failure for each install that a trigger names, and that has no pod. `in_use` says whether any trigger is ours.
pub fn without_pods(section: &mut Section, platform: &Platform, scalers: &Scalers, in_use: bool) {
    let has_pod = |deployment: &Value| {
        let is_its =
            |pod: &Value| pod.namespace() == deployment.namespace() && pod.text(INSTANCE) == deployment.text(INSTANCE);
        scalers.all.iter().any(|scaler| scaler.pod.is_null() || is_its(&scaler.pod))
    };
    let is_named = |deployment: &Value| {
        let mut services = scalers.services.values().flatten().flatten();
        services.any(|own| own.json.name() == deployment.name() && own.json.namespace() == deployment.namespace())
    };
    let stopped = platform.installs.iter().filter(|own| !has_pod(own) && (scalers.all.is_empty() || is_named(own)));
    for deployment in stopped {
        let (name, kubectl) = (deployment.name(), format!("kubectl -n {}", deployment.namespace()));
        let (why, fix) = match deployment.condition("ReplicaFailure").text("/message") {
            _ if deployment["spec"]["replicas"] == 0 => {
                ("is scaled to 0".into(), format!("start it:\n{kubectl} scale deployment {name} --replicas=2"))
            }
            "" => ("has no pod".into(), format!("see {kubectl} describe deployment {name}")),
            refusal => (format!("cannot create a pod ({refusal})"), "remove what refuses its pods".into()),
        };
        section.fail("scaler", format!("the Deployment {}/{name} {why}, {OUTAGE}", deployment.namespace()), fix);
    }
    if !scalers.all.is_empty() || !platform.installs.is_empty() {
        return;
    }
    let cause = format!("no scaler pod was found, {OUTAGE}");
    match scalers.services.values().flatten().flatten().find(|service| service.pods.is_empty()) {
        _ if !in_use => section.skip("scaler", "it is not installed"),
        Some(service) => {
            section.fail("scaler", cause, format!("start a pod behind the Service {}", service.json.name()))
        }
        None => section.fail("scaler", cause, "install it, as docs/guides/install.md describes"),
    }
}

/// Helm cannot put a Role into a namespace that is gone, so every upgrade fails while it is listed.
pub fn deleted_namespaces(section: &mut Section, platform: &Platform) {
    for deployment in &platform.installs {
        let (gone, left): (Vec<_>, Vec<_>) = scalers::watched_namespaces(deployment.pod_template())
            .into_iter()
            .partition(|namespace| platform.deleted_namespaces.contains(*namespace));
        let fix = match (gone.is_empty(), left.is_empty()) {
            (true, _) => continue,
            // With an empty list it would watch every namespace.
            (_, true) => format!(
                "it serves no other, so remove it:\nhelm uninstall {} -n {}",
                deployment.text(INSTANCE),
                deployment.namespace()
            ),
            _ => format!(
                "list the others:\n{}",
                upgrade(deployment, &format!(" --set 'namespaces={{{}}}'", left.join(",")))
            ),
        };
        section.fail(
            "namespaces",
            format!("the chart's namespaces lists {}, which has been deleted", some_of(&gone)),
            fix,
        );
    }
}

/// Returns whether that keeps the agents from running.
pub fn missing_runtime_class(section: &mut Section, platform: &Platform) -> bool {
    for (daemon_set, class) in &platform.missing_runtime_classes {
        let cause = format!("no agent can be created, because the cluster has no RuntimeClass {class}");
        let command = upgrade(daemon_set, " --set agent.runtimeClassName=");
        section.fail("agents", cause, format!("use the nodes' default runtime:\n{command}"));
    }
    !platform.missing_runtime_classes.is_empty()
}

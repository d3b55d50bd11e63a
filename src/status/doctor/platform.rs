//! Checks of KEDA, the scaler and its sources.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Finding, Level, Section, install, some_of};
use crate::{
    collect::{agents::status::NodeStatus, prometheus::probe::PrometheusServer},
    kube::api::failure::Failure,
    status::survey::{facts::Platform, json::Json, pods, scalers, scalers::Scalers},
};

/// The minor number of a 2.x version, and the whole text.
fn keda_version(operator: &Value) -> Option<(u32, &str)> {
    let tag = operator.text("/spec/template/spec/containers/0/image").split('@').next()?.rsplit(':').next()?;
    [tag, operator.text("/metadata/labels/app.kubernetes.io~1version")].into_iter().find_map(|text| {
        Some((text.trim_start_matches('v').strip_prefix("2.")?.split('.').next()?.parse().ok()?, text))
    })
}

pub fn keda(platform: &Platform) -> Section {
    let mut section = Section::new("KEDA");
    let operator = platform.keda_operator.as_ref();
    let version = operator.and_then(keda_version);
    match (&platform.keda_crds, operator) {
        (Err(Failure { code: Some(404), .. }), _) => {
            section.fail("keda", "the cluster has no ScaledObject resource", "install KEDA, with its CRDs")
        }
        (Err(failure), _) => section.skip("keda", failure),
        (Ok(_), Some(operator)) if operator.at("/status/availableReplicas").as_u64().unwrap_or(0) == 0 => {
            let logs = format!("kubectl -n {} logs deployment/{}", operator.namespace(), operator.name());
            section.fail("keda", "KEDA's operator has no available pod", format!("see {logs}"))
        }
        (Ok(_), Some(_)) => section.ok("keda", "its operator is running"),
        (Ok(_), None) => section.ok("keda", "its CRDs are installed"),
    }
    match version {
        Some((..14, text)) => section.warn(
            "keda-version",
            format!("KEDA {text} is older than any that gpu-scaler has run with"),
            "upgrade KEDA to 2.17 or later",
        ),
        Some((_, text)) => section.ok("keda-version", text),
        None => section.skip("keda-version", "no operator Deployment with a version was found"),
    }

    let needed = if version.is_some_and(|(minor, _)| minor < 9) { "v2beta2" } else { "v2" };
    match &platform.autoscaling {
        Ok(group) if group.list("/versions").iter().any(|served| served["version"] == needed) => {
            section.ok("autoscaling-api", format!("autoscaling/{needed} is served"))
        }
        Ok(_) => section.fail(
            "autoscaling-api",
            format!("this KEDA needs autoscaling/{needed}, which the cluster does not serve, so it crashes with: no matches for kind \"HorizontalPodAutoscaler\""),
            if needed == "v2" { "upgrade Kubernetes to 1.23 or later, with autoscaling/v2 on" } else { "upgrade KEDA: from 2.9 on it uses autoscaling/v2" },
        ),
        Err(failure) => section.skip("autoscaling-api", failure),
    }
    metrics_api(&mut section, &platform.metrics_api);
    section
}

fn metrics_api(section: &mut Section, api: &Result<Value, Failure>) {
    const CHECK: &str = "metrics-api";
    let api = match api {
        Ok(api) => api,
        Err(Failure { code: Some(404), .. }) => {
            let cause =
                "nothing serves external.metrics.k8s.io, so HPAs get no value and `kubectl get --raw` says NotFound";
            return section.fail(CHECK, cause, "install KEDA's metrics server, with its APIService");
        }
        Err(failure) => return section.skip(CHECK, failure),
    };
    let (owner, available) = (
        format!("{}/{}", api.text("/spec/service/namespace"), api.text("/spec/service/name")),
        api.condition("Available"),
    );
    if !owner.contains("keda") {
        let fix = "a cluster has only one such adapter; hand it to KEDA as docs/guides/migrate.md describes";
        section.fail(CHECK, format!("external.metrics.k8s.io belongs to {owner}, so no HPA reaches KEDA"), fix);
    } else if available["status"] == "True" {
        section.ok(CHECK, format!("served by {owner}"));
    } else {
        let fix = "check KEDA's metrics server, and that the API server can reach its port";
        section.fail(CHECK, format!("{owner} is not available: {}", available.text("/message")), fix);
    }
}

/// `in_use` says whether any trigger depends on it.
pub fn scaler(scalers: &Scalers, platform: Option<&Platform>, in_use: bool) -> Section {
    let mut section = Section::new("gpu-scaler");
    if let Some(right) = scalers.missing_right() {
        section.skip("scaler", right);
        return section;
    }
    if let Some(platform) = platform {
        install::without_pods(&mut section, platform, scalers, in_use);
        install::deleted_namespaces(&mut section, platform);
    }
    let before = section.findings.len();
    for scaler in &scalers.all {
        let running = scaler.pod.text("/status/phase") == "Running" && pods::stuck(&scaler.pod).is_none();
        let look = format!("kubectl -n {} describe pod {}", scaler.pod.namespace(), scaler.pod.name());
        match &scaler.status {
            Ok(status) => match status.kubernetes_problem.as_ref().filter(|_| platform.is_some()) {
                Some(problem) => {
                    let (cause, otherwise) =
                        (format!("{}: {problem}", scaler.name), "see why the API server does not answer it");
                    section.add("scaler", Finding::of_error(Level::Failure, &cause, otherwise))
                }
                None if status.command == "sidecar"
                    && section.findings.iter().any(|found| found.message.contains("(sidecar")) => {}
                None => {
                    section.ok("scaler", format!("{} answers ({} {})", scaler.name, status.command, status.version))
                }
            },
            Err(problem) if scaler.pod.is_null() => section.fail(
                "scaler",
                format!("{}: {problem}", scaler.name),
                "start it, or give its --http-listen as --address",
            ),
            Err(problem) if problem.contains("403") => {
                section.skip("scaler", format!("you may not port-forward to {}", scaler.name))
            }
            Err(problem) if running => section.fail("scaler", format!("{}: {problem}", scaler.name), look),
            Err(_) => section.fail(
                "scaler",
                format!(
                    "{} is not running: {}",
                    scaler.name,
                    pods::stuck(&scaler.pod).unwrap_or("it is starting".into())
                ),
                look,
            ),
        }
    }

    // Replicas that are all down are one outage.
    if platform.is_some() && scalers.is_down() {
        section.findings.truncate(before + 1);
        section.findings[before..]
            .iter_mut()
            .for_each(|own| own.message += &format!(". No replica is Ready, {}", install::OUTAGE));
    }

    let nodes: Vec<&NodeStatus> = scalers.statuses().flat_map(|status| &status.nodes).collect();
    let mut containers = scalers.all.iter().filter_map(|scaler| scalers::container(&scaler.pod));
    let serves = |pod: &&Value| scalers::container(pod).is_some_and(|own| own.list("/args").contains(&"serve".into()));
    if let Some((platform, pod)) = platform.zip(scalers.all.iter().map(|scaler| &scaler.pod).find(serves)) {
        match platform.denied.as_deref() {
            Ok([]) => section.ok("rbac", "the scaler has its permissions"),
            Ok(denied) => section.fail(
                "rbac",
                format!("the scaler may not {}", some_of(denied)),
                format!("restore the chart's roles:\n{}", install::upgrade(pod, "")),
            ),
            Err(failure) => section.skip("rbac", failure),
        }
        let writes_costs = containers.clone().any(|container| container.settings("deletion-costs").contains(&"true"));
        let lack = match &platform.denied_costs[..] {
            [] => (!writes_costs).then(|| "runs without --deletion-costs".to_owned()),
            denied => Some(format!("may not {}", some_of(denied))),
        };
        if let Some(lack) = lack {
            let cause = format!(
                "the scaler {lack}, so a busy pod may go before an idle one, and a Deployment that cannot drain \
                 shrinks only when all of its pods are idle"
            );
            let command = install::upgrade(pod, " --set admissionPolicy=true");
            let fix = format!("as someone who may create a ValidatingAdmissionPolicy, run:\n{command}");
            section.warn("deletion-costs", cause, fix);
        }
        if containers.any(|container| !container.settings("agent-service-account").is_empty()) {
            agents(&mut section, platform, scalers.problem().is_none().then_some(&nodes));
        }
    }
    readings(&mut section, &nodes);
    scalers
        .statuses()
        .find(|status| !status.prometheus.is_empty())
        .iter()
        .flat_map(|status| &status.prometheus)
        .for_each(|server| prometheus(&mut section, server));
    section
}

/// With no scaler to ask, a Running agent has to be taken on trust.
fn agents(section: &mut Section, platform: &Platform, reporting: Option<&Vec<&NodeStatus>>) {
    let nodes = match &platform.nodes {
        Ok(nodes) => nodes,
        Err(failure) => return section.skip("agents", failure),
    };
    let running = platform
        .agents
        .iter()
        .filter(|pod| pod.text("/status/phase") == "Running")
        .map(|pod| pod.text("/spec/nodeName"));
    let running: BTreeSet<&str> = running.collect();
    let covered = reporting.map_or(running.clone(), |nodes| nodes.iter().map(|node| node.name.as_str()).collect());
    let has_gpus = |node: &&Value| {
        node.labels("/status/capacity").iter().any(|(name, count)| name.starts_with("nvidia.com/") && count != "0")
    };
    let gpu_nodes: Vec<&str> = nodes.iter().filter(has_gpus).map(Json::name).collect();
    let (unheard, absent): (Vec<&str>, Vec<&str>) =
        gpu_nodes.iter().filter(|node| !covered.contains(*node)).partition(|node| running.contains(*node));
    if !absent.is_empty() && !install::missing_runtime_class(section, platform) {
        let fix = "check the chart's preset, agent.nodeSelector and agent.tolerations, and the DaemonSet's events";
        section.warn("agents", format!("no agent runs on {}, so pods there are silent", some_of(&absent)), fix);
    }
    if !unheard.is_empty() {
        section.warn(
            "agents",
            format!("the agent on {} is not heard", some_of(&unheard)),
            "its log says why it cannot reach the scaler",
        );
    }
    if absent.is_empty() && unheard.is_empty() {
        section.ok("agents", format!("one on each of {} GPU nodes", gpu_nodes.len()));
    }
}

fn readings(section: &mut Section, nodes: &[&NodeStatus]) {
    let gpus = || nodes.iter().flat_map(|node| node.gpus.iter().map(move |gpu| (&node.name, gpu)));
    let faults = nodes.iter().filter_map(|node| Some(format!("{}: {}", node.name, node.fault.as_ref()?)));
    let faults: BTreeSet<_> = faults
        .chain(gpus().filter(|(_, gpu)| gpu.lost).map(|(node, gpu)| format!("{node}: {} is lost", gpu.id)))
        .collect();
    let unsupported: BTreeSet<&str> = gpus().flat_map(|(_, gpu)| &gpu.unsupported).map(String::as_str).collect();
    if !faults.is_empty() {
        section.warn("readings", some_of(&Vec::from_iter(faults)), "run nvidia-smi and `gpu-scaler gpus` there");
    } else if !unsupported.is_empty() {
        section.ok("readings", format!("NVML works; some GPUs lack {}", Vec::from_iter(unsupported).join(", ")));
    } else if !nodes.is_empty() {
        section.ok("readings", "NVML works");
    }
}

fn prometheus(section: &mut Section, server: &PrometheusServer) {
    let name = &server.name;
    match &server.problem {
        Some(problem) => section.fail("prometheus", problem, "mend its URL or credentials in the chart's values"),
        None if !server.has_gpu_series => section.ok("prometheus", format!("{name} answers, and has no series of dcgm-exporter's")),
        None if server.pod_labels.is_empty() => section.warn(
            "prometheus",
            format!("no GPU series in {name} names a workload's pod: either none has a GPU now, or dcgm-exporter's pod mapping is off"),
            "set DCGM_EXPORTER_KUBERNETES=true, and on GKE DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE=device-name",
        ),
        None => section.ok("prometheus", format!("{name} answers; GPU series name pods in {}", server.pod_labels.join(" and "))),
    }
}

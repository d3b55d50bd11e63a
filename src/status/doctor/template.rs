//! Checks of how a workload's pods begin and end, from its manifest alone.

use serde::Deserialize;
use serde_json::Value;

use super::Section;
use crate::{
    kube::cluster::kinds::shutdown_of_template,
    model::{
        arguments::Arguments,
        drain::{PreStop, Shutdown},
        pod::made_from,
        trigger::ScaleIn,
    },
    status::{
        drain_patch::{EXIT_SECONDS, Undrained},
        finding::Finding,
        survey::{
            json::Json,
            object::{Declared, Object},
        },
    },
};

/// A shorter hook is meant for traffic to stop, and not for requests to finish.
const MIN_SLEEP_SECONDS: u32 = 30;

/// A server's path that passes once its model is loaded, its flag for the port, and the port without that.
const HEALTH: [(&str, &str, &str, u16); 4] = [
    ("vLLM", "/health", "--port", 8000),
    ("SGLang", "/health", "--port", 30000),
    ("TGI", "/health", "--port", 80),
    ("Triton", "/v2/health/ready", "--http-port", 8000),
];

fn probe_fix(shutdown: &Shutdown, template: &Value) -> String {
    let container = &template["spec"]["containers"][shutdown.container_position];
    let [command, args] =
        ["command", "args"].map(|list| Vec::<String>::deserialize(&container[list]).unwrap_or_default());
    let known = HEALTH.iter().find(|(name, ..)| shutdown.server.is_some_and(|server| server.name == *name));
    let probe = known.and_then(|(_, path, flag, usual)| {
        let port = Arguments::of(&command, &args).value(flag).map_or(Some(*usual), |given| given.parse().ok())?;
        Some(format!("add readinessProbe: {{httpGet: {{path: {path}, port: {port}}}}}"))
    });
    probe.unwrap_or("add one that passes once the model is loaded".into())
}

/// `workload` is the object's target, or null. Where a scaler has measured its requests, that one's advice is better.
pub fn check(section: &mut Section, object: &Object, workload: &Value, is_ours: &dyn Fn(&Declared<'_>) -> bool) {
    let triggers: Vec<_> = object.triggers().filter(is_ours).filter_map(|own| own.parsed()).collect();
    let Some(shutdown) = shutdown_of_template(workload.pod_template()).filter(|_| !triggers.is_empty()) else { return };
    let is_routed =
        shutdown.server.map_or(triggers.iter().any(|own| own.signal.is_from_pages()), |own| own.is_routed_by_readiness);
    if is_routed && !shutdown.has_readiness_probe {
        let cause = format!(
            "the container {} has no readinessProbe, so a new pod gets requests while it loads its model",
            shutdown.container_name
        );
        section.warn("readiness", cause, probe_fix(&shutdown, workload.pod_template()));
    }
    let is_judged = |finding: &Finding| finding.check == "scale-in" && finding.fix.is_some();
    let Some(server) = shutdown.server.filter(|_| !section.findings.iter().any(is_judged)) else { return };
    let templates = workload.at("/spec/leaderWorkerTemplate");
    let workers =
        shutdown_of_template(&templates["workerTemplate"]).filter(|_| templates["leaderTemplate"].is_object());
    let (name, grace, sleep) = (server.name, shutdown.grace, shutdown.pre_stop.seconds());
    let needed = shutdown
        .server_wait
        .filter(|wait| *wait > 0)
        .map(|wait| wait.saturating_add(sleep.saturating_add(EXIT_SECONDS)));
    let holds = triggers.iter().any(|own| own.scale_in == ScaleIn::Auto && own.signal.is_per_pod());
    let cause = match (needed, &workers) {
        _ if shutdown.drain_time().is_zero() => {
            let effect =
                if holds { "only idle pods are removed, and a roll-out" } else { "each scale-in and roll-out" };
            format!("{name} aborts its requests when its pod is deleted, so {effect} cuts requests")
        }
        _ if shutdown.server_wait == Some(0) && sleep < MIN_SLEEP_SECONDS && shutdown.pre_stop != PreStop::Other => {
            format!("{name} aborts its requests at SIGTERM, so they have only the {sleep}s of the preStop hook")
        }
        (Some(needed), _) if needed > grace => {
            format!("{name} and its preStop hook may take {needed}s to end, but the pod is killed after {grace}s")
        }
        (_, Some(workers)) if workers.grace < grace => {
            format!("the leader has {grace}s to drain, but its workers are killed after {}s", workers.grace)
        }
        _ if is_routed && shutdown.pre_stop == PreStop::None => {
            format!("with no preStop hook, {name} gets SIGTERM while requests are still being sent to it")
        }
        _ => return section.ok("template", format!("{name} has up to {}s to drain", shutdown.drain_time().as_secs())),
    };
    let (namespace, target) = (object.json.namespace(), &object.target());
    let undrained = Undrained {
        namespace,
        target,
        shutdown: &shutdown,
        workers: workers.as_ref(),
        longest: None,
        takes_jobs: false,
        made_from: made_from(&workload.pod_template().labels("/metadata/labels").into_iter().collect()),
    };
    section.warn("template", cause, undrained.fix());
}

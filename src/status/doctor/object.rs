//! Checks of one object's state in the cluster.

use serde_json::Value;

use super::{Section, install, manifest, some_of, targets};
use crate::{
    model::text::counted,
    status::{
        survey::{
            Survey,
            facts::Surroundings,
            hpa,
            json::Json,
            object::{Declared, Object},
            pods, scalers,
            session::shell_quoted,
        },
        trigger::TriggerStatus,
    },
};

/// While one of these fails, KEDA can have no value for the HPA.
const BEFORE_THE_HPA: [&str; 9] =
    ["object", "trigger", "scaler-address", "metrics-page", "promql", "many-series", "value", "gateway", "waking"];

/// What is known of the cluster as a whole.
pub struct Cluster<'a> {
    pub survey: &'a Survey,
    /// The Deployment of the scaler that this object should name.
    pub install: Option<&'a Value>,
    pub is_keda_broken: bool,
    pub kubectl: &'a str,
}

pub fn check(section: &mut Section, object: &Object, around: &Surroundings, cluster: &Cluster<'_>) {
    let Cluster { survey, kubectl, .. } = cluster;
    let ours: Vec<_> = object.triggers().filter(|trigger| survey.scalers.own(trigger)).collect();
    let unreached = ours.iter().filter(|trigger| !address(section, trigger, cluster)).count();
    let is_cut_off = unreached > 0 || survey.outage_by_reports().is_some();
    let has_target = !object.is_job() && !object.target().name.is_empty();
    if has_target && !target(section, object, around) {
        return;
    }
    let workloads = survey.workloads_of(object);
    workloads.iter().for_each(|workload| section.add_status(workload));
    if !has_target {
        if object.is_inferred {
            section.skip("hpa", "it has none, as when it is paused, and only the HPA shows you its target");
        }
        return;
    }

    stuck_pods(section, &around.pods, workloads, object.json.namespace());
    let is_explained = is_cut_off || cluster.is_keda_broken || section.has_failed(&BEFORE_THE_HPA);
    match (&around.hpas, around.own_hpa(object)) {
        (Err(failure), _) => return section.skip("hpa", failure),
        (_, None) if object.is_paused() => section.ok("hpa", "the object is paused, so it has none"),
        (_, None) if is_cut_off => {}
        (_, None) => missing_hpa(section, object, is_explained, kubectl),
        (_, Some(_)) if is_cut_off => {}
        (_, Some(own)) => {
            if has_metrics(section, object, own, &ours, kubectl) {
                let has_failed = !is_explained && !reads(section, object, around, workloads, kubectl);
                reading(section, around, own, workloads, is_explained || has_failed);
            }
        }
    }
    let rivals =
        around.hpas.iter().flatten().map(Json::name).filter(|name| *name != object.json.text("/status/hpaName"));
    manifest::one_hpa(section, &rivals.collect::<Vec<_>>());
}

fn missing_hpa(section: &mut Section, object: &Object, is_explained: bool, kubectl: &str) {
    let (namespace, name) = (object.json.namespace(), object.json.name());
    let message = object.json.condition("Ready").text("/message");
    if message.contains("no metric specs returned") && !section.has_failed(&["object", "scaler-address"]) {
        let pause = format!("{kubectl} -n {namespace} annotate scaledobject {name} autoscaling.keda.sh/paused");
        section.fail(
            "hpa",
            "KEDA has made no HPA, as it could not reach the scaler then, and it waits up to 17 minutes to try again",
            format!("have it try now, by pausing and resuming:\n{pause}=true && {pause}-"),
        );
    } else if !is_explained {
        let fix = format!("see {kubectl} -n {namespace} describe scaledobject {name}");
        section.fail("hpa", format!("KEDA has made no HPA. {message}").trim(), fix);
    }
}

/// Returns false for one that cannot be scaled.
fn target(section: &mut Section, object: &Object, around: &Surroundings) -> bool {
    const CHECK: &str = "scale-target";
    let target = object.target();
    match &around.scale {
        _ if manifest::rollout(section, object, around.rollouts.iter()) => {}
        _ if targets::is_wrong(section, object, &around.workload) => {}
        Ok(Some(scale)) => {
            let replicas = counted(scale.at("/spec/replicas").as_u64().unwrap_or(0), "replica");
            section.ok(CHECK, format!("{target} has {replicas}"));
        }
        Ok(None) => section.fail(
            CHECK,
            format!("{target} does not exist"),
            "correct the name, kind and apiVersion in scaleTargetRef",
        ),
        Err(failure) if failure.code == Some(403) => section.skip(CHECK, failure),
        Err(failure) => section.fail(CHECK, failure.to_string(), "scaleTargetRef must name something that has /scale"),
    }
    !section.has_failed(&[CHECK])
}

/// Returns false where KEDA is known to reach no scaler there. An outage is not the address's fault, and is told elsewhere.
fn address(section: &mut Section, trigger: &Declared<'_>, Cluster { survey, install, .. }: &Cluster<'_>) -> bool {
    const CHECK: &str = "scaler-address";
    let (address, scalers) = (trigger.address(), &survey.scalers);
    if section.has_failed(&[CHECK]) && trigger.service().is_none() {
        return false;
    }
    let (name, service) = match trigger.service().and_then(|name| scalers.services.get_key_value(&name)) {
        Some((name, Ok(service))) => (name, service),
        Some((_, Err(problem))) => {
            section.skip(CHECK, problem);
            return true;
        }
        None => {
            section.skip(CHECK, format!("{address} is not a Service's name"));
            return true;
        }
    };
    let port = address.rsplit(':').next().and_then(|port| port.parse::<u64>().ok());
    let has_port = |service: &Value| {
        service.text("/spec/clusterIP") == "None"
            || service.list("/spec/ports").iter().any(|own| own["port"].as_u64() == port)
    };
    let is_scalers = |pod: &&Value| scalers::container(pod).is_some();
    let cause = match service {
        None if scalers.all.is_empty() && install.is_none() => return false,
        None if name.namespace.is_none() => {
            format!("{address} has no namespace, so KEDA looks in its own, and finds no such Service")
        }
        None => format!("there is no Service at {address}"),
        Some(service) if !has_port(&service.json) => format!("the Service at {address} has no such port"),
        Some(service) if service.pods.iter().any(|pod| is_scalers(&pod)) => {
            section.ok(CHECK, format!("{address} leads to the scaler"));
            return service.pods.iter().filter(is_scalers).any(pods::is_ready);
        }
        Some(service) if service.pods.is_empty() && (scalers.all.is_empty() || service.is_of_chart()) => return false,
        Some(_) => format!("no gpu-scaler pod is behind {address}"),
    };
    let is_named = |own: &Value| own.name() == name.name && Some(own.namespace()) == name.namespace.as_deref();
    let fix = match install {
        Some(own) if service.is_none() && is_named(own) => format!("restore it:\n{}", install::upgrade(own, "")),
        Some(own) => format!("write scalerAddress: {}", install::address(own)),
        None => "write the scaler's SERVICE.NAMESPACE:6000".into(),
    };
    // The manifest alone may have shown it already.
    if !section.has_failed(&[CHECK]) {
        section.fail(CHECK, cause, fix);
    }
    false
}

fn stuck_pods(section: &mut Section, pods: &[Value], workloads: &[TriggerStatus], namespace: &str) {
    let pods = pods::describe(pods);
    // The scaler's own findings have the cause and the fix for those pods.
    let is_short = workloads.iter().any(|workload| workload.has_condition("ShortOfGPUs"));
    let is_failing = section.findings.iter().any(|finding| finding.check == "containers");
    let unexplained = pods.iter().filter(|pod| !if pod.node.is_empty() { is_short } else { is_failing });
    let stuck: Vec<_> = unexplained.filter_map(|pod| Some((&pod.name, pod.trouble.as_ref()?))).collect();
    let Some((first, _)) = stuck.first() else { return };
    let listed = some_of(&stuck.iter().map(|(name, why)| format!("{name} ({why})")).collect::<Vec<_>>());
    let fix = format!("kubectl -n {namespace} describe pod {first}");
    if workloads.iter().any(|workload| workload.has_condition("NoReplicaServing")) {
        return;
    }
    if pods.iter().all(|pod| pod.state != "serving") {
        section.fail("serving", format!("no pod is serving, and the replicas are held: {listed}"), fix);
    } else {
        section.warn("pods", format!("replicas are held for pods that do not start: {listed}"), fix);
    }
}

fn has_metrics(section: &mut Section, object: &Object, own: &Value, ours: &[Declared<'_>], kubectl: &str) -> bool {
    if object.is_inferred && hpa::external_metrics(own).is_empty() {
        let cause = "the HPA has no external metric: KEDA may not have reached the scaler when it last reconciled";
        section.fail("hpa-metric", cause, "ask whoever runs the scaler to run doctor");
        return false;
    }
    let names = match object.has_formula() {
        true => {
            object.json.list("/status/externalMetricNames").iter().filter_map(Value::as_str).map(Into::into).collect()
        }
        false => hpa::external_metrics(own),
    };
    let lost =
        ours.iter().find(|trigger| !names.iter().any(|name| name.starts_with(&format!("s{}-", trigger.position))));
    if let Some(trigger) = lost {
        let instead = if hpa::external_metrics(own).is_empty() && object.triggers().count() == 1 {
            "has only cpu 80%, in place of"
        } else {
            "lacks"
        };
        section.fail(
            "hpa-metric",
            format!("the HPA {instead} the metric of trigger {}: KEDA could not reach the scaler when it last reconciled", trigger.position),
            format!(
                "have KEDA ask again, as --heal-hpa does by itself:\n{kubectl} -n {} annotate hpa {} --overwrite nudge=\"$(date +%s)\"",
                own.namespace(),
                own.name()
            ),
        );
    }
    lost.is_none()
}

/// An empty list is a hold, and looks like a failure to the HPA.
fn is_empty_list(metric: &str, workloads: &[TriggerStatus]) -> bool {
    let holds = |own: &TriggerStatus| own.decision.as_ref().is_some_and(|decision| decision.value.is_none());
    workloads.iter().any(|own| metric.ends_with(&format!("-{}", own.metric)) && holds(own))
}

/// Repeats the HPA's requests. Returns whether none has failed.
fn reads(
    section: &mut Section,
    object: &Object,
    around: &Surroundings,
    workloads: &[TriggerStatus],
    kubectl: &str,
) -> bool {
    for (metric, answer) in around.raw.iter().filter(|(metric, _)| !is_empty_list(metric, workloads)) {
        match hpa::raw_value(answer) {
            Ok(value) if workloads.iter().any(|workload| workload.holds_metric(metric)) => {
                section.ok("hpa-reads", format!("{metric} = {value}, which is held"))
            }
            Ok(value) => section.ok("hpa-reads", format!("{metric} = {value}")),
            Err(_) if answer.as_ref().is_err_and(|failure| failure.code == Some(403)) => {
                section.skip("hpa-reads", "you may not list external.metrics.k8s.io")
            }
            Err(problem) => section.fail(
                "hpa-reads",
                format!("reading {metric} as the HPA does fails: {problem}"),
                format!(
                    "see the log of KEDA's operator, after this request:\n{kubectl} get --raw {}",
                    shell_quoted(&object.raw_path(metric))
                ),
            ),
        }
    }
    !section.has_failed(&["hpa-reads"])
}

/// What the HPA itself last made of its metrics. `is_explained` says that another finding tells why it has no value.
fn reading(section: &mut Section, around: &Surroundings, own: &Value, workloads: &[TriggerStatus], is_explained: bool) {
    let last_reason = own.condition("ScalingActive").text("/reason");
    let asleep = last_reason == "ScalingDisabled";
    let mut unknown = hpa::unknown_metrics(own);
    unknown.retain(|metric| !is_empty_list(metric, workloads));
    let answer_for = |metric: &str| around.raw.iter().find(|(name, _)| name == metric).map(|(_, answer)| answer);
    let is_readable = |metric: &&str| answer_for(metric).is_some_and(|answer| hpa::raw_value(answer).is_ok());
    if !asleep && !unknown.is_empty() && is_explained && unknown.iter().all(|metric| answer_for(metric).is_some()) {
        return;
    }
    let decision = workloads
        .first()
        .filter(|_| own.list("/spec/metrics").len() == 1)
        .and_then(|workload| workload.decision.as_ref());
    let reasons = hpa::reasons(own, decision).join(" ");
    if asleep || unknown.is_empty() {
        section.ok("hpa", reasons);
    } else if unknown.iter().all(is_readable)
        && ["", "ValidMetricFound", "FailedGetExternalMetric"].contains(&last_reason)
    {
        section.skip("hpa", "it shows <unknown> until it reads the values above, which it does every 15s");
    } else if own.list("/status/currentMetrics").is_empty() && own.condition("ScalingActive")["status"] != "False" {
        let cause = "targets show <unknown> because the HPA has not filled in its status: it has not synced yet, or the replicas are outside its bounds";
        section.warn("hpa", cause, "look again in 15s");
    } else if unknown.len() < own.list("/spec/metrics").len() {
        let cause = format!(
            "{} shows <unknown> because the HPA cannot read it. The other metrics can still add replicas, but not remove any",
            some_of(&unknown)
        );
        section.warn("hpa", cause, "remove that trigger, or give it what it needs: for cpu and memory, metrics-server and requests on every container");
    } else {
        let fix = format!("see kubectl -n {} describe hpa {}", own.namespace(), own.name());
        section.fail("hpa", format!("every target shows <unknown>. {reasons}"), fix);
    }
}

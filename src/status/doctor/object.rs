//! Checks of one object's state in the cluster.

use serde_json::Value;

use super::{Section, manifest, some_of, targets};
use crate::{
    model::text::counted,
    status::{
        survey::{
            facts::Surroundings,
            hpa,
            json::Json,
            object::{Declared, Object},
            pods, scalers,
            scalers::Scalers,
            session::shell_quoted,
        },
        trigger::TriggerStatus,
    },
};

/// `workloads` are what the scalers say of this object.
pub fn check(
    section: &mut Section,
    object: &Object,
    around: &Surroundings,
    scalers: &Scalers,
    workloads: &[TriggerStatus],
    kubectl: &str,
) {
    let ours: Vec<_> = object.triggers().filter(|trigger| scalers.own(trigger)).collect();
    ours.iter().for_each(|trigger| address(section, trigger, scalers));
    workloads.iter().for_each(|workload| section.add_status(workload));
    if object.is_inferred && object.target().name.is_empty() {
        return section.skip("hpa", "it has none, as when it is paused, and only the HPA shows you its target");
    }
    if object.is_job() {
        return;
    }

    let target = object.target();
    match &around.scale {
        _ if manifest::rollout(section, object, around.rollouts.iter()) => return,
        _ if targets::is_wrong(section, object, &around.workload) => return,
        Ok(Some(scale)) => section.ok(
            "scale-target",
            format!("{target} has {}", counted(scale.at("/spec/replicas").as_u64().unwrap_or(0), "replica")),
        ),
        Ok(None) => section.fail(
            "scale-target",
            format!("{target} does not exist"),
            "mend the name, kind and apiVersion in scaleTargetRef",
        ),
        Err(failure) if failure.code == Some(403) => section.skip("scale-target", failure),
        Err(failure) => {
            section.fail("scale-target", failure.to_string(), "scaleTargetRef must name something that has /scale")
        }
    }
    stuck_pods(section, &around.pods, workloads, object.json.namespace());
    match (&around.hpas, around.own_hpa(object)) {
        (Err(failure), _) => return section.skip("hpa", failure),
        (_, None) if object.is_paused() => section.ok("hpa", "the object is paused, so it has none"),
        (_, None) => {
            let cause = format!("KEDA has made no HPA. {}", object.json.condition("Ready").text("/message"));
            section.fail(
                "hpa",
                cause.trim(),
                "mend the other failures; KEDA tries again by itself, ever more slowly, and at once after an edit",
            )
        }
        (_, Some(own)) => {
            if has_metrics(section, object, own, &ours, kubectl) {
                reading(section, object, around, own, workloads, kubectl);
            }
        }
    }
    let rivals =
        around.hpas.iter().flatten().map(Json::name).filter(|name| *name != object.json.text("/status/hpaName"));
    manifest::one_hpa(section, &rivals.collect::<Vec<_>>());
}

fn address(section: &mut Section, trigger: &Declared<'_>, scalers: &Scalers) {
    const CHECK: &str = "scaler-address";
    let address = trigger.address();
    let Some((name, service)) = trigger.service().and_then(|name| scalers.services.get_key_value(&name)) else {
        return section.skip(CHECK, format!("{address} is not a Service's name"));
    };
    let fix = scalers.all.iter().find(|scaler| !scaler.pod.is_null()).map_or(
        "write SERVICE.NAMESPACE:6000".into(),
        |scaler| {
            format!(
                "write SERVICE.NAMESPACE:6000; a scaler runs in {0}, so see: kubectl -n {0} get services",
                scaler.pod.namespace()
            )
        },
    );
    let port = address.rsplit(':').next().and_then(|port| port.parse::<u64>().ok());
    match service {
        Err(problem) => section.skip(CHECK, problem),
        Ok(None) if name.namespace.is_none() => section.fail(
            CHECK,
            format!("{address} has no namespace, so KEDA looks in its own, and finds no such Service"),
            fix,
        ),
        Ok(None) => section.fail(CHECK, format!("there is no Service at {address}"), fix),
        Ok(Some(service))
            if service.json.text("/spec/clusterIP") != "None"
                && !service.json.list("/spec/ports").iter().any(|own| own["port"].as_u64() == port) =>
        {
            section.fail(CHECK, format!("the Service at {address} has no such port"), fix)
        }
        Ok(Some(service)) if !service.pods.iter().any(|pod| scalers::container(pod).is_some()) => {
            section.fail(CHECK, format!("no gpu-scaler pod is behind {address}"), fix)
        }
        Ok(Some(_)) => section.ok(CHECK, format!("{address} leads to the scaler")),
    }
}

fn stuck_pods(section: &mut Section, pods: &[Value], workloads: &[TriggerStatus], namespace: &str) {
    let pods = pods::describe(pods);
    // That condition has the cause and the fix for the pods with no node.
    let is_short = workloads.iter().any(|workload| workload.has_condition("ShortOfGPUs"));
    let unexplained = pods.iter().filter(|pod| !(is_short && pod.node.is_empty()));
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
    let formula = !object.json.text("/spec/advanced/scalingModifiers/formula").is_empty();
    let names = match formula {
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
                "once the scaler is reachable, --heal-hpa restores it. By hand:\n{kubectl} -n {} annotate hpa {} --overwrite nudge=\"$(date +%s)\"",
                own.namespace(),
                own.name()
            ),
        );
    }
    lost.is_none()
}

fn reading(
    section: &mut Section,
    object: &Object,
    around: &Surroundings,
    own: &Value,
    workloads: &[TriggerStatus],
    kubectl: &str,
) {
    let holding = |metric: &str| {
        workloads.iter().any(|w| {
            metric.ends_with(&format!("-{}", w.metric)) && w.decision.as_ref().is_some_and(|d| d.value.is_none())
        })
    };
    let asleep = own.condition("ScalingActive")["reason"] == "ScalingDisabled";
    for (metric, answer) in around.raw.iter().filter(|(metric, _)| !holding(metric)) {
        let command = format!("{kubectl} get --raw {}", shell_quoted(&object.raw_path(metric)));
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
                format!("see the failures above. The right request is:\n{command}"),
            ),
        }
    }
    let unknown: Vec<_> = hpa::unknown_metrics(own).into_iter().filter(|metric| !holding(metric)).collect();
    let decision = workloads
        .first()
        .filter(|_| own.list("/spec/metrics").len() == 1)
        .and_then(|workload| workload.decision.as_ref());
    let reasons = hpa::reasons(own, decision).join(" ");
    if asleep || unknown.is_empty() {
        section.ok("hpa", reasons);
    } else if own.list("/status/currentMetrics").is_empty() && own.condition("ScalingActive")["status"] != "False" {
        let cause = "targets show <unknown> because the HPA has not filled in its status: it has not synced yet, or the replicas are outside its bounds";
        section.warn("hpa", cause, "look again in 15s; the values above are what it will get");
    } else if unknown.len() < own.list("/spec/metrics").len() {
        let cause = format!(
            "{} shows <unknown> because the HPA cannot read it. The other metrics can still add replicas, but not remove any",
            some_of(&unknown)
        );
        section.warn(
            "hpa",
            cause,
            "mend or remove that trigger; cpu and memory need metrics-server, and requests on every container",
        );
    } else {
        section.fail(
            "hpa",
            format!("every target shows <unknown>. {reasons}"),
            "see the failures above; if there are none, it has only just recovered",
        );
    }
}

//! Checks of a workload's pods.

use std::{collections::BTreeSet, time::Duration};

use super::{Evidence, Finding};
use crate::{
    model::{
        observation::{NoSampleReason, Observation, ObservedPod},
        pod::{Phase, PodTrouble, TroubleKind},
        text::{counted, some_of},
        time::Moment,
        trigger::{Port, Trigger},
        window,
    },
    status::shortage::Reason,
};

const FAILING_GRACE: Duration = Duration::from_secs(20);
/// A start may take this long, or twice as long as the slowest that has been seen.
const START_GRACE: Duration = Duration::from_secs(15 * 60);
/// A node autoscaler needs a few minutes for the first node of a workload that wakes.
const FIRST_NODE_GRACE: Duration = Duration::from_secs(5 * 60);
const PENDING_GRACE: Duration = Duration::from_secs(60);
/// An agent is replaced, and a new scaler replica hears every node, in less than this.
const SILENCE_GRACE: Duration = Duration::from_secs(30);

fn live_pods(observation: &Observation) -> impl Iterator<Item = &ObservedPod> {
    observation.all_pods().iter().filter(|pod| pod.phase == Phase::Live)
}

fn troubled(observation: &Observation, kind: TroubleKind) -> Vec<(&ObservedPod, &PodTrouble)> {
    let with_trouble = live_pods(observation).filter_map(|pod| Some((pod, pod.trouble()?)));
    with_trouble.filter(|(_, trouble)| trouble.kind == kind).collect()
}

/// The cause, the fix, and when the first of the pods failed.
fn failing(observation: &Observation, kubectl: &str) -> Option<(String, String, Option<Moment>)> {
    let failing = troubled(observation, TroubleKind::Failing);
    let (pod, trouble) = failing.first()?;
    let cause =
        format!("{} cannot run, such as {} ({})", counted(failing.len() as u64, "pod"), pod.name, trouble.detail);
    // A container that has never run has no log.
    let command = if trouble.detail.contains("exit code") { "logs --previous" } else { "describe pod" };
    let since = failing.iter().filter_map(|(_, trouble)| trouble.since).min();
    Some((cause, format!("see {kubectl} {command} {}", pod.name), since))
}

pub fn some_failing(evidence: &Evidence<'_>) -> Option<Finding> {
    evidence.status.serving.filter(|serving| *serving > 0)?;
    let (cause, fix, since) = failing(evidence.observed?.1, &evidence.kubectl())?;
    Some(Finding::warning(cause, fix).condition_after(PENDING_GRACE, "ContainersFailing").since(since))
}

pub fn none_serving(evidence: &Evidence<'_>) -> Option<Finding> {
    let (_, observation) = evidence.observed?;
    let replicas = evidence.status.replicas.filter(|replicas| *replicas > 0 && evidence.status.serving == Some(0))?;
    let symptom = |reason, detail: String, fix: String, grace| {
        let cause = format!("0 of {} are serving: {detail}", counted(replicas.into(), "replica"));
        Finding::failure(cause, fix).only_after(grace, reason)
    };
    let last_served = observation.pods.iter().filter_map(|pod| pod.ready.last_end()).max();

    let kubectl = evidence.kubectl();
    if let Some((detail, fix, since)) = failing(observation, &kubectl) {
        return Some(symptom("PodsFailing", detail, fix, FAILING_GRACE).since(since.max(last_served)));
    }
    if let Some(pod) = live_pods(observation).find(|pod| !pod.ready.holds() && pod.ready.last_end().is_some()) {
        let detail = format!("{} was Ready, and no longer is", pod.record);
        let fix = format!("see its readiness probe and its node, in {kubectl} describe pod {}", pod.name);
        // A container that has restarted once has its model to load again.
        return Some(symptom("PodsUnready", detail, fix, PENDING_GRACE).since(last_served));
    }
    let start_grace = START_GRACE.max(evidence.longest_start_up * 2);
    if let Some(pod) = live_pods(observation).find(|pod| !pod.ready.holds() && pod.trouble().is_none()) {
        let fix = format!("see {kubectl} logs {}, and its readiness probe", pod.name);
        return Some(symptom("SlowStart", format!("{} is taking too long to start", pod.record), fix, start_grace));
    }
    Some(match evidence.shortage().filter(|shortage| shortage.reason != Reason::PodsNotCreated) {
        Some(shortage) => symptom("PodsPending", shortage.cause, shortage.fix, FIRST_NODE_GRACE),
        None => {
            let fix = "see the Events of the workload, which may be out of quota".into();
            symptom("PodsMissing", "its pods have not been created".into(), fix, start_grace)
        }
    })
}

pub fn short_of_gpus(evidence: &Evidence<'_>) -> Option<Finding> {
    let shortage = evidence.shortage()?;
    let (reason, grace) = match shortage.reason {
        Reason::PodsPending => ("PodsPending", PENDING_GRACE),
        Reason::RollOutPending => ("RollOutPending", START_GRACE),
        Reason::PodsQueued => ("PodsQueued", PENDING_GRACE),
        Reason::PodsNotCreated => ("PodsNotCreated", PENDING_GRACE),
    };
    Some(Finding::warning(shortage.cause, shortage.fix).only_after(grace, reason).since(shortage.since))
}

pub fn silent(evidence: &Evidence<'_>) -> Option<Finding> {
    let ((trigger, observation), decision) = (evidence.observed?, evidence.status.decision.as_ref());
    if !trigger.signal.is_per_pod() || decision.is_some_and(|decision| decision.silent_pods == 0) {
        return None;
    }
    let means = window::summarize(&observation.pods, observation.now, trigger.window, None).pods;
    let serving = || observation.pods.iter().zip(&means).filter(|(pod, _)| pod.is_serving());
    let silent: Vec<_> = serving()
        .filter_map(|(pod, mean)| Some((pod, mean.as_ref().err()?)))
        .filter(|(_, why)| **why != NoSampleReason::Settling)
        .collect();
    let (example, why) = silent.first()?;
    let nodes = Vec::from_iter(BTreeSet::from_iter(silent.iter().filter_map(|(pod, _)| pod.node())));
    let places = if nodes.is_empty() { String::new() } else { format!(", on {}", some_of(&nodes)) };
    let cause = format!(
        "{} of {} Ready pods have no readings{places}. {}: {why}",
        silent.len(),
        serving().count(),
        example.record
    );
    let finding =
        Finding::of_error(evidence.level(), &cause, "each of these pods keeps its replica until it has readings");
    let finding = Finding { fix: wrong_port(trigger, example).or(finding.fix), ..finding };
    let reason = if matches!(why, NoSampleReason::NoAgent(_)) { "NoAgent" } else { "NoReadings" };
    Some(finding.condition_after(SILENCE_GRACE, reason))
}

/// The fix for a trigger whose `port` is none of those that the pod declares.
fn wrong_port(trigger: &Trigger, pod: &ObservedPod) -> Option<String> {
    let Some(Port::Number(port)) = trigger.optional_keys().page_location().port else { return None };
    let declared: Vec<_> = pod.kubernetes()?.network.ports.iter().map(|(_, own)| own.to_string()).collect();
    (!declared.is_empty() && !declared.contains(&port.to_string()) && !pod.readings.has_had_page).then(|| {
        format!("remove the key port from the trigger, since the pod declares {}, and not {port}", some_of(&declared))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        pod::{KubernetesPod, Pod, PodNetwork, PodOrigin},
        trigger::sources,
    };

    #[test]
    fn a_port_is_blamed_only_where_the_pod_declares_others() {
        let fix = |port: &str, declared: &[u16]| {
            let keys = [("ttft".into(), "2s".into()), ("port".into(), port.into())].into();
            let ports = declared.iter().map(|port| ("http".into(), *port)).collect();
            let details = KubernetesPod { network: PodNetwork { ports, ..Default::default() }, ..Default::default() };
            let record = Pod { origin: PodOrigin::Kubernetes(details), ..Pod::default() }.into();
            let trigger = Trigger::parse(&keys, &sources::built_in()).unwrap();
            wrong_port(&trigger, &ObservedPod { record, readings: Default::default() })
        };
        assert!(fix("8080", &[8000]).unwrap().ends_with("the pod declares 8000, and not 8080"));
        assert_eq!([fix("8000", &[8000]), fix("8080", &[])], [None, None]);
    }
}

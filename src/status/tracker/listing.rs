//! What `/status` tells `explain`, `doctor` and `top`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::StatusTracker;
use crate::{
    collect::{agents::status::NodeStatus, prometheus::probe::PrometheusServer},
    model::{
        observation::{NoSampleReason, Observation, ObservedPod},
        pod::{Phase, Pod},
        scaled_object::{ObjectName, TriggerKey, written_entries},
        trigger::{TriggerRequest, depends_on_environment},
        units::Milli,
        window,
    },
    status::{
        inspection::{Inspection, Subject, inspect},
        trigger::{PodStatus, TriggerStatus},
    },
};

/// How much of a workload's load `top` shows, where the source has kept that much.
const SHOWN_HISTORY: Duration = Duration::from_secs(60);

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    /// `serve`, `sidecar` or `demo`.
    pub command: String,
    pub grpc_port: u16,
    pub kubernetes_problem: Option<String>,
    pub workloads: Vec<TriggerStatus>,
    pub nodes: Vec<NodeStatus>,
    pub prometheus: Vec<PrometheusServer>,
}

/// What is asked for. An empty part stands for all.
#[derive(Default)]
pub struct Filter {
    pub namespace: String,
    pub name: String,
}

impl Filter {
    fn admits(&self, object: &ObjectName) -> bool {
        let fits = |wanted: &str, own: &str| wanted.is_empty() || wanted == own;
        fits(&self.namespace, &object.namespace) && fits(&self.name, &object.name)
    }
}

impl StatusTracker {
    /// A fresh look at every declared trigger that could be ours, and at every one that KEDA has asked about.
    pub fn statuses(&self, filter: &Filter) -> Vec<TriggerStatus> {
        let workloads = &self.scaler.workloads;
        let mut asked: Vec<_> = self.scaler.asked_lately().iter().map(|own| own.request.clone()).collect();
        asked.retain(|request| filter.admits(&request.object));
        let mut declared: Vec<_> = workloads.declared().into_iter().map(|declared| declared.request).collect();
        if asked.is_empty() {
            declared.extend(workloads.default_request(&ObjectName::new(&filter.namespace, &filter.name)));
        }
        declared.retain(|request| filter.admits(&request.object) && !depends_on_environment(&request.metadata));

        // What KEDA really sent comes last and wins, as only that has the values from the environment.
        let distinct: BTreeMap<_, _> =
            declared.into_iter().chain(asked).map(|own| (TriggerKey::of(&own), own)).collect();
        let with_changes = !filter.name.is_empty();
        let mut all: Vec<_> = distinct.into_values().filter_map(|own| self.status_of(own, with_changes)).collect();
        all.sort_by(|a, b| (&a.namespace, &a.name, &a.metadata).cmp(&(&b.namespace, &b.name, &b.metadata)));
        all
    }

    /// `None` for a trigger that is not valid, and for an object that has been deleted since it was asked about.
    fn status_of(&self, request: TriggerRequest, with_changes: bool) -> Option<TriggerStatus> {
        let subject = Subject { subscription: self.scaler.look_up(&request).map_err(Arc::new), request };
        let Subject { request, subscription } = &subject;
        let trigger = match subscription {
            Ok(subscription) => subscription.trigger.clone(),
            Err(_) => self.scaler.parse_declared(&request.metadata).ok()?,
        };
        let key = TriggerKey::of(request);
        let tracked = self.triggers_of(&key.object).into_iter().find(|tracked| tracked.lock().key == key);
        let mut memory = tracked.as_ref().map(|tracked| tracked.lock().memory).unwrap_or_default();
        let Inspection { mut status, observation, error, .. } =
            inspect(&self.scaler, &subject, SHOWN_HISTORY, &mut memory);
        if error.as_ref().is_some_and(|error| error.is_unknown_object()) {
            return None;
        }

        let time = self.scaler.clock.wall_time();
        ObjectName { namespace: status.namespace, name: status.name } = key.object;
        status.metadata = written_entries(&request.metadata).map(|(key, value)| (key.clone(), value.clone())).collect();
        status.last_told = subscription.as_ref().ok().and_then(|subscription| subscription.last_response(time.now));
        let has_read_pods = trigger.signal.is_per_pod() && !error.is_some_and(|error| error.is_misconfiguration());
        if let Some(observation) = observation.filter(|_| has_read_pods) {
            let gpus_of = |pod: &Pod| self.snapshots.read().gpus_of(&request.object.namespace, pod, observation.now);
            status.history = load_history(&observation, trigger.window);
            status.pods = describe_pods(&observation, trigger.window, gpus_of);
        }
        let tracked = tracked.as_ref().map(|tracked| tracked.lock());
        status.set_conditions(tracked.as_ref().map(|tracked| tracked.conditions.current()).unwrap_or_default());
        if let Some(tracked) = tracked {
            status.gpu_usage = tracked.meter.add_to(tracked.stored_usage.as_ref(), time);
            status.changes = tracked.changes.recent().filter(|_| with_changes).cloned().collect();
        }
        Some(status)
    }
}

/// Oldest first. Beyond the window, it goes back only as far as there are readings.
fn load_history(observation: &Observation, window: Duration) -> Vec<Option<f64>> {
    let mut totals = window::summarize(&observation.pods, observation.now, SHOWN_HISTORY, None).totals;
    let known = totals.iter().rposition(Option::is_some).map_or(0, |oldest| oldest + 1);
    totals.truncate(known.max(window.as_secs() as usize));
    totals.into_iter().rev().map(|total| total.map(Milli::to_f64)).collect()
}

fn describe_pods(observation: &Observation, window: Duration, gpus_of: impl Fn(&Pod) -> Vec<String>) -> Vec<PodStatus> {
    let now = observation.now;
    let is_headless = |pod: &ObservedPod| observation.groups.as_ref().is_some_and(|groups| groups.is_headless(pod));
    let describe = |(pod, mean): (&ObservedPod, Result<Milli, NoSampleReason>)| {
        let state = match (pod.phase, pod.ready.holds(), &mean) {
            (Phase::Gone, ..) => "gone",
            (Phase::Terminating, ..) => "draining",
            _ if pod.trouble().is_some_and(|trouble| trouble.kind.is_gate()) => "queued",
            (_, false, _) => "starting",
            (_, _, Ok(_)) => "measured",
            _ if is_headless(pod) => "headless",
            (_, _, Err(_)) => "silent",
        };
        let last_good_sample = pod.readings.samples.iter().rfind(|(_, value)| value.is_ok());
        PodStatus {
            name: pod.name.to_string(),
            node: pod.node().map(ToString::to_string).unwrap_or_default(),
            gpus: gpus_of(pod),
            state: state.into(),
            value: mean.as_ref().ok().map(|mean| mean.to_f64()),
            age_seconds: last_good_sample.map(|(at, _)| now.since(*at).as_secs_f64()),
            reason: mean.err().filter(|_| state == "silent").as_ref().map(ToString::to_string),
            trouble: pod
                .trouble()
                .filter(|_| matches!(state, "starting" | "queued"))
                .map(|trouble| trouble.detail.clone()),
        }
    };
    let means = window::summarize(observation.all_pods(), now, window, None).pods;
    let in_window = observation.all_pods().iter().zip(means).filter(|(pod, _)| pod.matters_after(now - window));
    let mut pods: Vec<_> = in_window.map(describe).collect();
    pods.sort_by(|a, b| a.name.cmp(&b.name));
    pods
}

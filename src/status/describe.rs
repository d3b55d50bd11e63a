//! The scaler's state, described for `explain`, `doctor` and `top`. Nothing here changes what is collected.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::inspection::Inspection;
use crate::{
    model::{
        groups::is_worker,
        observation::{NoSampleReason, Observation, ObservedPod},
        pod::{Phase, Pod},
        scaled_object::ObjectName,
        trigger::{Metadata, TriggerRequest, depends_on_environment},
        units::Milli,
        window,
    },
    scaler::{Scaler, Subscription},
    status::live::{PodStatus, WorkloadStatus},
};

/// How much of a workload's load `top` shows, where the source has kept that much.
const SHOWN_HISTORY: Duration = Duration::from_secs(60);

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

/// Gives the ids of the GPUs that a pod in a namespace has.
pub type GpusOfPod<'a> = &'a dyn Fn(&str, &Pod) -> Vec<String>;

fn without_env(metadata: &Metadata) -> Metadata {
    let plain = metadata.iter().filter(|(key, _)| !key.trim().to_ascii_lowercase().ends_with("fromenv"));
    plain.map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Scaler {
    /// The triggers whose value KEDA has asked this replica for lately.
    pub fn asked_lately(&self) -> Vec<Arc<Subscription>> {
        let now = self.clock.now();
        self.subscriptions().into_iter().filter(|subscription| subscription.last_asked(now).is_some()).collect()
    }

    /// Every declared trigger that could be ours, and every one that KEDA has asked about.
    pub fn workloads(&self, filter: &Filter, gpus_of: GpusOfPod<'_>) -> Vec<WorkloadStatus> {
        let mut asked = self.asked_lately();
        asked.retain(|subscription| filter.admits(&subscription.request.object));
        let mut declared: Vec<_> = self.workloads.declared().into_iter().map(|declared| declared.request).collect();
        if asked.is_empty() {
            declared.extend(self.workloads.default_request(&ObjectName::new(&filter.namespace, &filter.name)));
        }
        declared.retain(|request| filter.admits(&request.object) && !depends_on_environment(&request.metadata));

        // What KEDA really sent comes last and wins, as only that has the values from the environment.
        let requests = declared.into_iter().chain(asked.iter().map(|subscription| subscription.request.clone()));
        let distinct: BTreeMap<_, _> =
            requests.map(|request| ((request.object.clone(), without_env(&request.metadata)), request)).collect();
        distinct.into_values().filter_map(|request| self.describe_request(request, gpus_of)).collect()
    }

    /// `None` for a trigger that is not valid, and for an object that has been deleted since it was asked about.
    fn describe_request(&self, request: TriggerRequest, gpus_of: GpusOfPod<'_>) -> Option<WorkloadStatus> {
        let subscription = self.look_up(&request);
        let trigger = match &subscription {
            Ok(subscription) => subscription.trigger.clone(),
            Err(_) => self.parse_declared(&request.metadata).ok()?,
        };
        let last_told =
            subscription.as_ref().ok().and_then(|subscription| subscription.last_response(self.clock.now()));
        let Inspection { observation, outcome, state, .. } = match subscription {
            Ok(subscription) => self.inspect(&subscription, trigger.history().max(SHOWN_HISTORY)),
            Err(error) => self.inspect_refused(&request, error.into()),
        };
        if outcome.as_ref().is_err_and(|error| error.is_unknown_object()) {
            return None;
        }
        let ObjectName { namespace, name } = request.object;
        let metadata = without_env(&request.metadata);
        let mut status = WorkloadStatus { namespace, name, metadata, last_told, ..state.into_status() };
        let has_read_pods = trigger.signal.is_per_pod() && !outcome.is_err_and(|error| error.is_misconfiguration());
        if let Some(observation) = observation.filter(|_| has_read_pods) {
            status.history = load_history(&observation, trigger.window);
            status.pods = describe_pods(&observation, trigger.window, |pod| gpus_of(&status.namespace, pod));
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
    let are_workers_headless = observation.groups.as_ref().is_some_and(|groups| groups.are_workers_headless);
    let describe = |(pod, mean): (&ObservedPod, Result<Milli, NoSampleReason>)| {
        let state = match (pod.phase, pod.ready.holds(), &mean) {
            (Phase::Gone, ..) => "gone",
            (Phase::Terminating, ..) => "draining",
            (_, false, _) => "starting",
            (_, _, Ok(_)) => "measured",
            _ if are_workers_headless && is_worker(pod) => "headless",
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
            trouble: pod.trouble().filter(|_| state == "starting").map(|trouble| trouble.detail.clone()),
        }
    };
    let means = window::summarize(observation.all_pods(), now, window, None).pods;
    let in_window = observation.all_pods().iter().zip(means).filter(|(pod, _)| pod.matters_after(now - window));
    let mut pods: Vec<_> = in_window.map(describe).collect();
    pods.sort_by(|a, b| a.name.cmp(&b.name));
    pods
}

//! What is kept about one trigger from one assessment to the next.

use std::{sync::Arc, time::Duration};

use tracing::{info, warn};

use super::{Subject, changes::ChangeLog};
use crate::{
    collect::agents::store::SharedSnapshots,
    model::{
        error::ScalerError,
        gpu::counts::GpuCounts,
        observation::{Observation, ObservedPod},
        scaled_object::{Fingerprint, ObjectName},
        time::{Moment, WallTime},
    },
    scaler::{Scaler, Subscription},
    status::{
        conditions::{ConditionTracker, ConditionType, Evidence, Symptom, Transition},
        gpu_usage::{GpuMeter, GpuUsage, MAX_BRIDGED_GAP},
        inspection::Inspection,
        live::Condition,
        report::{Change, TriggerState},
    },
};

/// A Deployment may be applied a little after its ScaledObject.
const MISSING_TARGET_GRACE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct AssessedTrigger {
    /// In its ScaledObject, where that can be read.
    pub position: Option<usize>,
    pub fingerprint: Option<Fingerprint>,
    /// `None` for a trigger that was refused.
    pub subscription: Option<Arc<Subscription>>,
    /// KEDA has asked this replica about it lately. Only such a replica speaks of it, so that no other doubles that.
    pub is_asked: bool,
    pub assessed_at: Moment,
    pub current: TriggerState,
    /// Since when its state, its serving replicas and its GPUs have stayed the same.
    pub steady_since: Moment,
    pub tracker: ConditionTracker,
    pub changes: ChangeLog,
    pub meter: GpuMeter,
    /// The totals that its report had when that was last read.
    pub stored_usage: Option<GpuUsage>,
    pub has_seen_report: bool,
    pub has_query_matched: bool,
    longest_start_up: Duration,
    last_observed: Moment,
}

impl AssessedTrigger {
    pub(super) fn new(position: Option<usize>) -> Self {
        Self { position, ..Self::default() }
    }

    /// Whether this replica is the one to write its report and export its series.
    pub fn is_reported(&self) -> bool {
        self.is_asked && self.position.is_some()
    }

    pub(super) fn assess(&mut self, subject: &Subject, scaler: &Scaler, snapshots: &SharedSnapshots) {
        let mut inspection = match &subject.subscription {
            Ok(subscription) => scaler.inspect(subscription, subscription.trigger.history()),
            Err(error) => scaler.inspect_refused(&subject.request, error.clone()),
        };
        let time = scaler.clock.wall_time();
        let fingerprint = Some(Fingerprint::of(&subject.request.metadata));
        let is_edited = std::mem::replace(&mut self.fingerprint, fingerprint) != fingerprint;
        if subject.asked.is_some() && !self.is_asked {
            self.tracker.conditions(time).iter().for_each(|condition| log_start(&subject.request.object, condition));
        }
        (self.subscription, self.is_asked) = (subject.subscription.clone().ok(), subject.asked.is_some());
        self.has_query_matched &= !is_edited;
        if let Some(activation) = &mut inspection.state.activation {
            self.has_query_matched |= activation.has_matched;
            activation.has_matched = self.has_query_matched;
        }

        if inspection.observation.is_some() {
            self.last_observed = time.now;
        }
        let is_missing = matches!(inspection.outcome.as_ref().map_err(|error| &**error), Err(ScalerError::NotFound(_)));
        let gpus = match &inspection.observation {
            Some(observation) => self.count_gpus(&subject.request.object.namespace, observation, snapshots),
            // While the cluster cannot be read, it has probably kept its GPUs.
            None if is_missing || time.now.since(self.last_observed) > MAX_BRIDGED_GAP => GpuCounts::default(),
            None => GpuCounts { allocated: self.meter.present.allocated, ..GpuCounts::default() },
        };
        let TriggerState { state, serving, .. } = inspection.state;
        if (state, serving, gpus.allocated) != (self.current.state, self.current.serving, self.meter.present.allocated)
        {
            self.steady_since = time.now;
        }
        self.meter.record(gpus, time.now);
        self.changes.follow(&self.current, &inspection.state, self.subscription.as_deref(), time);
        if let Some(symptoms) = self.symptoms(&inspection) {
            self.track(symptoms, subject, time);
        }
        (self.current, self.assessed_at) = (inspection.state, time.now);
    }

    fn count_gpus(&self, namespace: &str, observation: &Observation, snapshots: &SharedSnapshots) -> GpuCounts {
        let (snapshots, now) = (snapshots.read(), observation.now);
        let signal = self.subscription.as_ref().map(|subscription| &subscription.trigger.signal);
        let of_pod = |pod: &ObservedPod| GpuCounts::of_pod(pod, snapshots.count_gpus(namespace, pod, now), signal, now);
        observation.all_pods().iter().map(of_pod).fold(GpuCounts::default(), |sum, counts| sum + counts)
    }

    /// `None` while the cluster cannot be read. Nothing is then known to have started or ended.
    fn symptoms(&mut self, inspection: &Inspection) -> Option<Vec<Symptom>> {
        let Inspection { observation, learned, outcome, state } = inspection;
        if let Some(error) = outcome.as_ref().err().filter(|error| error.is_misconfiguration()) {
            return Some(vec![misconfigured(error)]);
        }
        let observation = observation.as_ref().filter(|observation| observation.staleness.is_none())?;
        let start_ups = observation.pods.iter().filter_map(|pod| pod.start_up);
        self.longest_start_up = start_ups.max().unwrap_or(self.longest_start_up);
        let evidence = Evidence {
            trigger: &self.subscription.as_ref()?.trigger,
            observation,
            decision: outcome.as_ref().ok(),
            learned: learned.as_deref(),
            error: state.error.as_deref(),
            goal: state.goal.as_ref(),
            batching: state.batching.as_ref(),
            activation: state.activation.as_ref(),
            longest_start_up: self.longest_start_up,
        };
        Some(evidence.symptoms())
    }

    fn track(&mut self, symptoms: Vec<Symptom>, subject: &Subject, time: WallTime) {
        let object = &subject.request.object;
        for transition in self.tracker.update(symptoms, time) {
            match transition {
                Transition::Started(condition) => {
                    if self.is_asked {
                        log_start(object, &condition);
                    }
                    self.changes.add(Change::condition_started(&condition));
                }
                Transition::Ended(condition) => {
                    if self.is_asked {
                        info!(%object, "{} has ended", condition.r#type);
                    }
                    self.changes.add(Change::condition_ended(&condition, time.whole_second(time.now)));
                }
            }
        }
    }
}

fn log_start(object: &ObjectName, condition: &Condition) {
    warn!(%object, "{}: {}", condition.r#type, condition.message);
}

fn misconfigured(error: &ScalerError) -> Symptom {
    let (reason, grace) = match error {
        ScalerError::NotFound(_) => ("TargetNotFound", MISSING_TARGET_GRACE),
        ScalerError::OverLimit(_) => ("OverLimit", Duration::ZERO),
        ScalerError::Invalid(_) => ("BadMetadata", Duration::ZERO),
        _ => ("NotOffered", Duration::ZERO),
    };
    let fix = "until that is mended, this trigger does not scale the workload";
    Symptom::new(ConditionType::InvalidTrigger, reason, &error.to_string(), fix, grace)
}

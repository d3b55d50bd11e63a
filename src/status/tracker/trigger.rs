//! What is kept about one trigger from one look to the next.

use std::{sync::Arc, time::Duration};

use tracing::{info, warn};

use crate::{
    collect::agents::store::SharedSnapshots,
    kube::lease::Role,
    model::{
        error::ScalerError,
        gpu::counts::GpuCounts,
        observation::{Observation, ObservedPod},
        scaled_object::{ScaleTarget, TriggerKey},
        time::{Moment, WallTime},
    },
    policy::{CostChange, CostPlanner},
    scaler::{Scaler, Subscription},
    status::{
        changes::{Change, ChangeLog},
        conditions::{ConditionTracker, only_in},
        gpu_usage::{GpuMeter, GpuUsage, MAX_BRIDGED_GAP},
        inspection::{Inspection, Memory, Subject, inspect},
        trigger::TriggerStatus,
    },
};

#[derive(Default)]
pub struct TrackedTrigger {
    pub key: TriggerKey,
    /// In its ScaledObject, where that can be read.
    pub position: Option<usize>,
    /// `None` for a trigger that was refused.
    pub subscription: Option<Arc<Subscription>>,
    /// KEDA has asked this replica about it lately. Only such a replica logs its conditions and exports its series.
    pub is_asked: bool,
    /// Every replica can tell from the ScaledObject that it is this install's, and what KEDA sends for it.
    pub is_sent_to_service: bool,
    pub updated_at: Moment,
    /// With its conditions.
    pub status: TriggerStatus,
    /// Since when its state, its serving replicas and its GPUs have stayed the same.
    pub steady_since: Moment,
    pub conditions: ConditionTracker,
    pub changes: ChangeLog,
    pub meter: GpuMeter,
    /// The totals that its report had when that was last read.
    pub stored_usage: Option<GpuUsage>,
    pub has_seen_report: bool,
    pub(in super::super) memory: Memory,
    /// The deletion costs that its pods should have, and did not at the last look.
    pub cost_changes: Vec<CostChange>,
    cost_planner: CostPlanner,
    last_observed: Moment,
    /// As of the last update of its conditions.
    setup: Option<Setup>,
}

/// What only a person changes: the trigger, its object's target and bounds, and whether all that is refused.
type Setup = (TriggerKey, Option<(ScaleTarget, u32, u32)>, bool);

impl TrackedTrigger {
    pub(super) fn new(position: Option<usize>) -> Self {
        Self { position, ..Self::default() }
    }

    /// Whether this replica is the one to write its report and its Events.
    pub fn is_written_as(&self, role: Role) -> bool {
        self.position.is_some()
            && match role {
                Role::Writer => self.is_asked || self.is_sent_to_service,
                // What the writer cannot know of is left to the replica that KEDA asks.
                Role::Standby => self.is_asked && !self.is_sent_to_service,
                Role::Unelected => self.is_asked,
            }
    }

    pub(super) fn update(&mut self, subject: &Subject, is_asked: bool, scaler: &Scaler, snapshots: &SharedSnapshots) {
        let key = TriggerKey::of(&subject.request);
        self.memory.has_query_matched &= key == self.key;
        (self.key, self.subscription) = (key, subject.subscription.clone().ok());
        let Inspection { mut status, observation, error, decision } =
            inspect(scaler, subject, Duration::ZERO, &mut self.memory);
        let time = scaler.clock.wall_time();

        let is_missing = matches!(error.as_deref(), Some(ScalerError::NotFound(_)));
        let gpus = match &observation {
            Some(observation) => {
                self.last_observed = time.now;
                self.count_gpus(&subject.request.object.namespace, observation, snapshots)
            }
            None if is_missing || time.now.since(self.last_observed) > MAX_BRIDGED_GAP => GpuCounts::default(),
            // While the cluster cannot be read, it has probably kept its GPUs.
            None => GpuCounts { allocated: self.meter.present.allocated, ..GpuCounts::default() },
        };
        let object = scaler.workloads.scaled_object(&self.key.object);
        let is_paused = object.as_ref().is_some_and(|object| object.paused);
        self.cost_changes = match (observation.as_ref().filter(|own| own.staleness.is_none()), &self.subscription) {
            (Some(observation), Some(own)) if !is_paused => {
                self.cost_planner.plan(&own.trigger, observation, decision.as_ref())
            }
            (Some(observation), _) => CostPlanner::withdraw(observation),
            (None, _) => Vec::new(),
        };
        let before = (self.status.state, self.status.serving, self.meter.present.allocated);
        if (status.state, status.serving, gpus.allocated) != before {
            self.steady_since = time.now;
        }
        self.meter.record(gpus, time.now);
        self.changes.follow(&self.status, &status, self.subscription.as_deref(), time);

        // While the cluster cannot be read, nothing is known to have started or ended.
        let is_current = observation.is_some_and(|observation| observation.staleness.is_none());
        let is_refused = error.is_some_and(|error| error.is_misconfiguration());
        if is_current || is_refused {
            let setup =
                (self.key.clone(), object.map(|own| (own.target, own.min_replicas, own.max_replicas)), is_refused);
            let is_edited = self.setup.as_ref().is_some_and(|before| *before != setup);
            self.conditions.update(&status.findings, is_edited, time);
            self.setup = Some(setup);
        }
        status.set_conditions(self.conditions.current());
        self.note_conditions(&status, is_asked, time);
        (self.status, self.is_asked, self.updated_at) = (status, is_asked, time.now);
    }

    fn count_gpus(&self, namespace: &str, observation: &Observation, snapshots: &SharedSnapshots) -> GpuCounts {
        let (snapshots, now) = (snapshots.read(), observation.now);
        let signal = self.subscription.as_ref().map(|subscription| &subscription.trigger.signal);
        let of_pod = |pod: &ObservedPod| GpuCounts::of_pod(pod, snapshots.count_gpus(namespace, pod, now), signal, now);
        observation.all_pods().iter().map(of_pod).fold(GpuCounts::default(), |sum, counts| sum + counts)
    }

    fn note_conditions(&mut self, status: &TriggerStatus, is_asked: bool, time: WallTime) {
        let (object, before, now) = (&self.key.object, &self.status.conditions, &status.conditions);
        Change::of_conditions(before, now, time).for_each(|change| self.changes.add(change));
        if is_asked {
            let logged = if self.is_asked { &before[..] } else { &[] };
            only_in(now, logged).for_each(|started| warn!(%object, "{}: {}", started.r#type, started.message));
            only_in(logged, now).for_each(|ended| info!(%object, "{} has ended", ended.r#type));
        }
    }
}

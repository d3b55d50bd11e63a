//! One trigger that the scaler follows, and the little that is remembered about it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::limits::NamespaceBudget;
use crate::{
    collect::SourceQueries,
    demand::{
        Demand, Learner, Settings, StoredModel,
        preview::{Preview, PreviewTotals},
    },
    model::{
        block::BlockCutter,
        drain::DrainHistory,
        error::OverLimit,
        observation::{Observation, ObservedPod},
        preview::previewed,
        replica::{
            size::ReplicaSize,
            work::{EngineWork, Response},
        },
        time::Moment,
        trigger::{Policy, Trigger, TriggerRequest},
        workload::Workload,
    },
    policy::{Decision, ResponseTracker, WorkMeter},
    scaler::responses::LastResponse,
};

/// How long a call keeps a trigger subscribed, and how long `explain` shows what KEDA was told.
pub const CALL_MEMORY: Duration = Duration::from_secs(120);
/// A stored model is taken only by a learner that has had no more blocks than this, which is 10 minutes.
const MAX_BLOCKS_BEFORE_RESTORE: u32 = 40;

pub struct Subscription {
    pub request: TriggerRequest,
    pub trigger: Trigger,
    /// It was read from a ScaledObject that has `…FromEnv` keys. It keeps the source warm, but its target is a guess.
    pub is_provisional: bool,
    pub budget: Arc<NamespaceBudget>,
    pub(super) queries: SourceQueries,
    pub(super) state: Mutex<SubscriptionState>,
    /// No call waits for it: what it has learned is published in the state.
    pub(super) learning: Mutex<Learning>,
}

#[derive(Default)]
pub(super) struct Learning {
    cutter: BlockCutter,
    /// Most triggers learn nothing, and so have none.
    learner: Option<Box<Learner>>,
    /// Only for an annotated workload.
    preview: Option<Box<Preview>>,
    /// Each only for a metric that is corrected by it.
    pub(super) work: Option<Box<WorkMeter>>,
    response: Option<Box<ResponseTracker>>,
    blocks: u32,
    /// The cut requests that the learner has been told of.
    cuts: u64,
    /// Its report has been read, or found missing.
    has_seen_report: bool,
}

#[derive(Default)]
pub struct SubscriptionState {
    pub declaration: Option<Declaration>,
    pub last_call: Option<Moment>,
    pub over_limit: Option<OverLimit>,
    pub replica_size: ReplicaSize,
    pub demand: Option<Arc<Demand>>,
    /// `None` until it has been measured while a pod serves.
    pub work: Option<EngineWork>,
    pub work_due: Option<Moment>,
    pub response: Response,
    pub next_block: Option<Moment>,
    pub drain: Arc<DrainHistory>,
    pub drain_updated: Option<Moment>,
    pub last_answer: Option<(Moment, Decision)>,
    /// What KEDA was last told. It is kept for `explain`, and no decision reads it.
    pub last_response: Option<(Moment, LastResponse)>,
    /// The last few decisions that KEDA got, latest first. One of them is the reason for a change of replicas.
    pub told: VecDeque<(Moment, Decision)>,
}

/// That a ScaledObject has this trigger.
#[derive(Clone)]
pub struct Declaration {
    /// When the ScaledObject was created. Under a limit, older ones come first.
    pub created: Arc<str>,
    /// KEDA has recorded this scaler's metric for it, or else its address looks like this scaler's.
    pub is_surely_ours: bool,
}

impl Subscription {
    pub(super) fn new(request: TriggerRequest, trigger: Trigger, queries: SourceQueries) -> Self {
        Self {
            request,
            trigger,
            is_provisional: false,
            budget: Arc::default(),
            queries,
            state: Mutex::default(),
            learning: Mutex::default(),
        }
    }

    pub fn has_pod_selector(&self) -> bool {
        self.trigger.optional_keys().pod_selector().is_some()
    }

    /// The pods in a replica, where a `podSelector` picks them.
    pub(super) fn selected_size(&self, workload: &Workload) -> Option<u32> {
        let size = self.has_pod_selector().then(|| self.state.lock().replica_size)?;
        Some(size.pods_per_replica(&workload.pods, workload.replicas))
    }

    /// Whether an HPA depends on this scaler for the trigger, as far as the ScaledObject tells.
    pub fn is_declared_for_this_scaler(&self) -> bool {
        self.state.lock().declaration.as_ref().is_some_and(|declaration| declaration.is_surely_ours)
    }

    /// When KEDA last asked this replica for the value, if that was lately.
    pub fn last_asked(&self, now: Moment) -> Option<Moment> {
        self.state.lock().last_response.as_ref().map(|(at, _)| *at).filter(|at| now.since(*at) <= CALL_MEMORY)
    }

    pub fn demand(&self) -> Option<Arc<Demand>> {
        self.state.lock().demand.clone()
    }

    pub fn drain_history(&self) -> Arc<DrainHistory> {
        self.state.lock().drain.clone()
    }

    /// Goes on from what a report has counted.
    pub fn restore_cuts(&self, total: u64, template: Option<&str>) {
        let mut state = self.state.lock();
        let cuts = &mut Arc::make_mut(&mut state.drain).cuts;
        cuts.total = cuts.total.max(total);
        cuts.template = cuts.template.take().or(template.map(Into::into));
    }

    pub(super) fn follow_draining(&self, observation: Observation) {
        let mut history = DrainHistory::clone(&observation.drain);
        history.update(&self.trigger, &observation);
        self.state.lock().drain = history.into();
    }

    pub(super) fn follow_response(&self, observation: &Observation) {
        let response = self.learning.lock().response.get_or_insert_default().update(&self.trigger, observation);
        self.state.lock().response = response;
    }

    pub fn told(&self) -> Vec<(Moment, Decision)> {
        self.state.lock().told.iter().cloned().collect()
    }

    /// Whether it learns, and has yet to be given what its report has kept.
    pub fn awaits_stored_model(&self) -> bool {
        self.trigger.signal.is_learned() && !self.learning.lock().has_seen_report
    }

    /// To be called once a block.
    pub(super) fn learn(&self, observation: &Observation) {
        let mut learning = self.learning.lock();
        let Some(block) = learning.cutter.cut(observation) else { return };
        let goal = self.trigger.signal.goal().copied();
        let settings = Settings {
            goal,
            most_running: goal
                .is_none()
                .then(|| self.trigger.target.to_f64() / f64::from(observation.pods_per_replica)),
            window: self.trigger.window,
            follows_rise: self.trigger.policy == Policy::Forecast,
            hpa: observation.hpa_settings.clone(),
            replicas: observation.replicas_with_gpus(),
        };
        learning.blocks = learning.blocks.saturating_add(1);
        let cuts = observation.drain.cuts.seen_by_this_process;
        let new_cuts = cuts.saturating_sub(std::mem::replace(&mut learning.cuts, cuts));
        let Learning { learner, preview, .. } = &mut *learning;
        let learner = learner.get_or_insert_default();
        learner.count_cut(new_cuts as f64, &block);
        learner.learn(&block, &settings);
        if let Some(goal) = goal.filter(|_| previewed(&self.request.object).is_some()) {
            let shows_arguments = |pod: &ObservedPod| pod.shutdown().is_some_and(|own| own.shows_arguments);
            let preview = preview.get_or_insert_with(|| Preview::new(&goal).into());
            preview.add(learner, &block, &settings, observation.pods.iter().all(shows_arguments));
        }
        self.state.lock().demand = Some(learner.demand().clone().into());
    }

    /// Goes on from what the report has kept. Only the first call counts.
    pub fn restore(&self, stored: Option<&StoredModel>) {
        let mut learning = self.learning.lock();
        let is_in_time =
            !std::mem::replace(&mut learning.has_seen_report, true) && learning.blocks <= MAX_BLOCKS_BEFORE_RESTORE;
        if let Some(stored) = stored.filter(|_| is_in_time && self.trigger.signal.is_learned()) {
            let learner = learning.learner.get_or_insert_default();
            learner.restore(stored, self.trigger.signal.goal());
            self.state.lock().demand = Some(learner.demand().clone().into());
        }
    }

    /// To be called after `restore`. Nothing was read for the time `unread`.
    pub fn restore_preview(&self, totals: &PreviewTotals, unread: Duration) {
        let Learning { learner, preview, .. } = &mut *self.learning.lock();
        if let Some((goal, learner)) = self.trigger.signal.goal().zip(learner.as_deref()) {
            preview.get_or_insert_with(|| Preview::new(goal).into()).restore(totals, unread, learner);
        }
    }

    pub fn preview_totals(&self) -> Option<PreviewTotals> {
        Some(self.learning.lock().preview.as_ref()?.totals.clone())
    }

    /// `value` is the latest, if that was measured.
    pub fn stored_model(&self, value: Option<f64>) -> Option<StoredModel> {
        Some(self.learning.lock().learner.as_ref()?.to_stored(self.trigger.signal.goal(), value))
    }

    pub fn last_response(&self, now: Moment) -> Option<LastResponse> {
        let (at, response) = self.state.lock().last_response.clone()?;
        let age = now.since(at);
        (age <= CALL_MEMORY).then_some(LastResponse { seconds_ago: age.as_secs_f64(), ..response })
    }
}

impl SubscriptionState {
    pub fn is_wanted(&self, now: Moment) -> bool {
        self.declaration.is_some() || self.last_call.is_some_and(|at| now.since(at) <= CALL_MEMORY)
    }
}

//! From a trigger to a decision: finds the workload's pods and readings, and waits briefly when they are not there.

pub mod demo;
mod error;
mod queries;
mod recent;
pub mod serve;
pub mod sidecar;
pub mod status;
mod told;

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep_until};

pub use self::error::ScalerError;
use crate::{
    core::{
        observation::Observation,
        policy::{Decision, decide},
        scaled_object::ObjectName,
        time::Moment,
        trigger::{InvalidTrigger, Metadata, Source, Trigger},
    },
    runtime::clock,
    sources::agents::store::SnapshotStore,
    workloads::kubernetes::index::TriggerRequest,
};

/// KEDA sets no deadline, and a blocked call holds one of its few workers.
const GATE: Duration = Duration::from_secs(2);
/// Waiting calls look again on a timer. Waking them on each report would cost calls × nodes.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub type SharedSnapshots = Arc<RwLock<SnapshotStore>>;

/// A way of knowing which pods a workload has, and what they read.
pub trait View: Send + Sync + 'static {
    fn observe(&self, request: &TriggerRequest, now: Moment) -> Result<Observation, ScalerError>;

    fn snapshots(&self) -> &SharedSnapshots;

    /// The triggers that it knows of without being asked.
    fn requests(&self) -> Vec<TriggerRequest>;

    fn answers_any_name(&self) -> bool {
        false
    }

    /// Someone has asked this, and will again.
    fn expect_again(&self, _question: &TriggerRequest) {}
}

#[derive(Clone)]
pub struct Answer {
    pub decision: Decision,
    /// KEDA before 2.18 acts on a pushed `false` without asking the object's other triggers.
    pub may_push_inactive: bool,
}

#[derive(Clone)]
pub struct Scaler {
    view: Arc<dyn View>,
    told: Arc<Mutex<told::Log>>,
    recent: Arc<Mutex<recent::Recent>>,
    pub default_source: Source,
}

impl Scaler {
    pub fn new(view: Arc<dyn View>, default_source: Source) -> Self {
        Self { view, told: Arc::default(), recent: Arc::default(), default_source }
    }

    pub fn snapshots(&self) -> &SharedSnapshots {
        self.view.snapshots()
    }

    pub fn note_told(&self, request: &Arc<TriggerRequest>, outcome: &Result<Decision, ScalerError>) {
        self.told.lock().record(request, outcome);
    }

    pub fn asked_lately(&self) -> Vec<TriggerRequest> {
        self.told.lock().all().into_iter().map(|(request, _)| request).collect()
    }

    pub fn parse(&self, metadata: &Metadata) -> Result<Trigger, InvalidTrigger> {
        Trigger::parse_for(metadata, self.default_source)
    }

    pub fn request(&self, object: ObjectName, metadata: Metadata) -> Result<TriggerRequest, ScalerError> {
        let request = TriggerRequest { trigger: self.parse(&metadata)?, object, metadata };
        self.view.expect_again(&request);
        Ok(request)
    }

    pub fn observe(&self, request: &TriggerRequest) -> Result<Observation, ScalerError> {
        self.view.observe(request, clock::now())
    }

    pub fn answer_now(&self, request: &TriggerRequest) -> Result<Answer, ScalerError> {
        let observation = self.observe(request)?;
        Ok(Answer {
            decision: decide(&request.trigger, &observation)?,
            may_push_inactive: !observation.hpa_settings.other_triggers,
        })
    }

    /// For a call from outside. The outer error is that there is no such question.
    pub async fn ask(
        &self,
        object: ObjectName,
        metadata: Metadata,
    ) -> Result<(Arc<TriggerRequest>, Result<Decision, ScalerError>), ScalerError> {
        if let Some((request, answer)) =
            self.recent.lock().get([&object.namespace, &object.name], &metadata, clock::now())
        {
            return Ok((request, Ok(answer.decision)));
        }
        let request = Arc::new(self.request(object, metadata)?);
        let outcome = self.answer(&request).await;
        if let Ok(answer) = &outcome {
            self.recent.lock().put(request.clone(), answer.clone(), clock::now());
        }
        Ok((request, outcome.map(|answer| answer.decision)))
    }

    /// The gate: answers as soon as the data is there, or fails with the reason why it is not.
    async fn answer(&self, request: &TriggerRequest) -> Result<Answer, ScalerError> {
        let deadline = Instant::now() + GATE;
        loop {
            let began = Instant::now();
            match self.answer_now(request) {
                Err(reason) if reason.is_transient() && Instant::now() < deadline => {
                    sleep_until(deadline.min(Instant::now() + LOOK_AGAIN.max(began.elapsed() * 10))).await
                }
                outcome => return outcome,
            }
        }
    }
}

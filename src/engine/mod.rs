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

pub use self::error::NoAnswer;
use crate::{
    core::{
        gpu::history::Reports,
        index::Question,
        object::ObjectName,
        observation::Observation,
        policy::{Decision, decide},
        time::Moment,
        trigger::{InvalidTrigger, Metadata, Source, Trigger},
    },
    net::clock,
};

/// KEDA sets no deadline, and a blocked call holds one of its few workers.
const GATE: Duration = Duration::from_secs(2);
/// Waiting calls look again on a timer. Waking them on each report would cost calls × nodes.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub type SharedReports = Arc<RwLock<Reports>>;

/// A way of knowing which pods a workload has, and what they read.
pub trait View: Send + Sync + 'static {
    fn observe(&self, question: &Question, now: Moment) -> Result<Observation, NoAnswer>;

    fn reports(&self) -> &SharedReports;

    /// The triggers that it knows of without being asked.
    fn questions(&self) -> Vec<Question>;

    fn answers_any_name(&self) -> bool {
        false
    }

    /// Someone has asked this, and will again.
    fn expect_again(&self, _question: &Question) {}
}

#[derive(Clone)]
pub struct Answer {
    pub decision: Decision,
    /// KEDA before 2.18 acts on a pushed `false` without asking the object's other triggers.
    pub may_push_inactive: bool,
}

#[derive(Clone)]
pub struct Engine {
    view: Arc<dyn View>,
    told: Arc<Mutex<told::Log>>,
    recent: Arc<Mutex<recent::Recent>>,
    pub default_source: Source,
}

impl Engine {
    pub fn new(view: Arc<dyn View>, default_source: Source) -> Self {
        Self { view, told: Arc::default(), recent: Arc::default(), default_source }
    }

    pub fn reports(&self) -> &SharedReports {
        self.view.reports()
    }

    pub fn note_told(&self, question: &Arc<Question>, outcome: &Result<Decision, NoAnswer>) {
        self.told.lock().record(question, outcome);
    }

    pub fn asked_lately(&self) -> Vec<Question> {
        self.told.lock().all().into_iter().map(|(question, _)| question).collect()
    }

    pub fn parse(&self, metadata: &Metadata) -> Result<Trigger, InvalidTrigger> {
        Trigger::parse_for(metadata, self.default_source)
    }

    pub fn question(&self, object: ObjectName, metadata: Metadata) -> Result<Question, NoAnswer> {
        let question = Question { trigger: self.parse(&metadata)?, object, metadata };
        self.view.expect_again(&question);
        Ok(question)
    }

    pub fn observe(&self, question: &Question) -> Result<Observation, NoAnswer> {
        self.view.observe(question, clock::now())
    }

    pub fn answer_now(&self, question: &Question) -> Result<Answer, NoAnswer> {
        let seen = self.observe(question)?;
        Ok(Answer { decision: decide(&question.trigger, &seen)?, may_push_inactive: !seen.setting.other_triggers })
    }

    /// For a call from outside. The outer error is that there is no such question.
    pub async fn ask(
        &self,
        object: ObjectName,
        metadata: Metadata,
    ) -> Result<(Arc<Question>, Result<Decision, NoAnswer>), NoAnswer> {
        if let Some((question, answer)) =
            self.recent.lock().get([&object.namespace, &object.name], &metadata, clock::now())
        {
            return Ok((question, Ok(answer.decision)));
        }
        let question = Arc::new(self.question(object, metadata)?);
        let outcome = self.answer(&question).await;
        if let Ok(answer) = &outcome {
            self.recent.lock().put(question.clone(), answer.clone(), clock::now());
        }
        Ok((question, outcome.map(|answer| answer.decision)))
    }

    /// The gate: answers as soon as the data is there, or fails with the reason why it is not.
    async fn answer(&self, question: &Question) -> Result<Answer, NoAnswer> {
        let deadline = Instant::now() + GATE;
        loop {
            let began = Instant::now();
            match self.answer_now(question) {
                Err(reason) if reason.may_pass() && Instant::now() < deadline => {
                    sleep_until(deadline.min(Instant::now() + LOOK_AGAIN.max(began.elapsed() * 10))).await
                }
                outcome => return outcome,
            }
        }
    }
}

//! Writes each object's ScalingReport and Events. docs/reference/reports.md has the rules.
//!
//! Nothing here is in the path of a call. A report is read again before each write, so a new writer goes on from it, and
//! an Event marks the difference between the two.
//!
//! A read that fails tells of the API server, and pauses everything. A write also passes its namespace's admission
//! webhooks and quotas, so it runs in the background, and its failure pauses only that namespace.

mod events;
pub mod format;
mod schedule;
#[cfg(test)]
mod tests;
mod update;
mod writes;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use tokio::time::{Instant, sleep};
use tracing::warn;

use self::{
    events::{EventRecorder, Notice},
    format::Report,
    schedule::{Due, Schedule, Turn},
    writes::{Outcome, Writes},
};
use crate::{
    demand::StoredModel,
    kube::{
        api::{client::Api, event::SCALED_OBJECT, failure::Failure},
        lease::{Lease, Role},
        reports,
    },
    model::{
        preview,
        scaled_object::{self, ObjectName, ScaleTarget, ScaledObject},
        time::Moment,
    },
    runtime::{backoff::Backoff, counters::COUNTERS, error_log::ErrorLog, supervisor},
    status::tracker::{SharedTrigger, StatusTracker},
};

/// Reports and Events together.
const WRITES_PER_SECOND: f64 = 5.0;
const READ_PAUSE: Duration = Duration::from_millis(50);
/// What is due is worked out again after this long.
const PASS: Duration = Duration::from_secs(2);
/// For a namespace in which the CRD or the permission is missing, or writes fail.
const REFUSAL_PAUSE: Duration = Duration::from_secs(60);
/// For this long after its start, a replica believes the conditions that it finds in a report.
const NEW_REPLICA: Duration = Duration::from_secs(120);

pub struct Reporter {
    tracker: Arc<StatusTracker>,
    api: Api,
    lease: Option<Arc<Lease>>,
    events: EventRecorder,
    schedule: Schedule,
    writes: Writes,
    /// The namespaces in which reports were refused, and when.
    refused: HashMap<String, Moment>,
    backoff: Backoff,
    error_log: ErrorLog,
}

impl Reporter {
    pub fn start(tracker: Arc<StatusTracker>, api: Api, lease: Option<Arc<Lease>>) {
        supervisor::spawn_restarting("writes reports", move || {
            Self::new(tracker.clone(), api.clone(), lease.clone()).run()
        });
    }

    fn new(tracker: Arc<StatusTracker>, api: Api, lease: Option<Arc<Lease>>) -> Self {
        Self {
            tracker,
            api,
            lease,
            events: EventRecorder::new(),
            schedule: Schedule::default(),
            writes: Writes::default(),
            refused: HashMap::new(),
            backoff: Backoff::new(Duration::from_secs(2), Duration::from_secs(60)),
            error_log: ErrorLog::about("keeping reports"),
        }
    }

    async fn run(mut self) {
        loop {
            let began = Instant::now();
            match self.pass().await {
                Ok(()) => sleep((PASS / 2).saturating_sub(began.elapsed())).await,
                Err(failure) => {
                    self.error_log.note(Some(&failure.to_string()));
                    sleep(self.backoff.next(failure.retry_after)).await;
                }
            }
        }
    }

    /// Fails when the API server needs a pause.
    async fn pass(&mut self) -> Result<(), Failure> {
        let (objects, now) = (self.tracker.objects(), self.now());
        self.refused.retain(|_, at| now.since(*at) < REFUSAL_PAUSE);
        self.events.forget_quiet(now);
        self.read_ahead(&objects).await?;
        self.keep_pace().await;

        let (began, role) = (Instant::now(), self.role());
        let due = self.schedule.due(objects, role, |namespace| self.refused.contains_key(namespace), self.now());
        let mut waiting = VecDeque::from(due);
        while !waiting.is_empty() && began.elapsed() < PASS && self.role() == role {
            match waiting
                .iter()
                .position(|due| !self.writes.is_busy(&due.object.namespace))
                .and_then(|next| waiting.remove(next))
            {
                Some(due) => self.report(due).await?,
                None => sleep(READ_PAUSE).await,
            }
            self.keep_pace().await;
        }
        Ok(())
    }

    /// Every replica reads each report once, since KEDA or `explain` may ask it. What was learned is read first.
    async fn read_ahead(&mut self, objects: &[(ObjectName, Vec<SharedTrigger>)]) -> Result<(), Failure> {
        let (began, role) = (Instant::now(), self.role());
        let may_wait = |trigger: &SharedTrigger| {
            let trigger = trigger.lock();
            let awaits_model = trigger.subscription.as_ref().is_some_and(|own| own.awaits_stored_model());
            trigger.position?;
            (awaits_model || !trigger.has_seen_report && !trigger.is_written_as(role)).then_some(!awaits_model)
        };
        let unread = objects.iter().filter_map(|own| Some((own.1.iter().filter_map(may_wait).min()?, own)));
        let mut unread: Vec<_> = unread.collect();
        unread.sort_by_key(|(may_wait, _)| *may_wait);
        for (_, (object, triggers)) in unread.into_iter().take_while(|_| began.elapsed() < PASS) {
            if !self.refused.contains_key(&object.namespace) {
                self.read(object, triggers)
                    .await
                    .map(drop)
                    .or_else(|failure| self.note_failed_read(object, failure))?;
                sleep(READ_PAUSE).await;
            }
        }
        Ok(())
    }

    /// The triggers go on from the report. It is empty if there is none, or if it is ignored.
    async fn read(&self, object: &ObjectName, triggers: &[SharedTrigger]) -> Result<(Option<Value>, Report), Failure> {
        let json = reports::read(&self.api, object).await?;
        let report = json.as_ref().map(Report::read).transpose();
        let report =
            report.inspect_err(|why| warn!(%object, "its ScalingReport is ignored and replaced, because {why}"));
        let (report, time) = (report.ok().flatten().unwrap_or_default(), self.tracker.scaler.clock.wall_time());
        self.take_over_from_preview(object, &report, triggers).await?;
        update::resume(&report, triggers, time.now.since(self.tracker.scaler.started) < NEW_REPLICA, time);
        Ok((json, report))
    }

    /// A goal that has learned nothing itself starts from what a preview of its workload has.
    async fn take_over_from_preview(
        &self,
        object: &ObjectName,
        own: &Report,
        triggers: &[SharedTrigger],
    ) -> Result<(), Failure> {
        let has_learned =
            own.triggers.values().any(|entry| entry.learned.as_ref().is_some_and(|own| own.goal.is_some()));
        let subscriptions = triggers.iter().filter_map(|trigger| trigger.lock().subscription.clone());
        let goals: Vec<_> =
            subscriptions.filter(|own| own.trigger.signal.goal().is_some() && own.awaits_stored_model()).collect();
        let owner = self.tracker.scaler.workloads.scaled_object(object).filter(|_| !has_learned && !goals.is_empty());
        // Its name goes into a path.
        let can_have_preview =
            |target: &ScaleTarget| preview::KINDS.contains(&&*target.kind) && scaled_object::name(&target.name).is_ok();
        let Some(target) = owner.map(|own| own.target).filter(can_have_preview) else { return Ok(()) };
        let name = preview::report_name(&object.namespace, &target);
        let report = reports::read(&self.api, &name).await?.and_then(|json| Report::read(&json).ok());
        if let Some(learned) = report.and_then(|report| report.preview?.learned).map(StoredModel::handed_over) {
            goals.iter().for_each(|goal| goal.restore(Some(&learned)));
        }
        Ok(())
    }

    async fn report(&mut self, due: Due) -> Result<(), Failure> {
        let Some(owner) = self.tracker.scaler.workloads.scaled_object(&due.object) else { return Ok(()) };
        if !self.refused.contains_key(&due.object.namespace) {
            match self.read(&due.object, &due.triggers).await {
                Ok((json, stored)) => {
                    self.start_write(due, &owner, json, &stored);
                    return Ok(());
                }
                Err(failure) => self.note_failed_read(&due.object, failure)?,
            }
        }
        if !due.triggers.is_empty() {
            let turn = Turn::new(&due.triggers, false, self.now());
            let after = turn.conditions.clone();
            let notices = Notice::between(&self.schedule.note(&due.object, turn).unwrap_or_default(), &after);
            self.start_events(due.object, owner.uid.to_string(), notices);
        }
        Ok(())
    }

    fn start_write(
        &mut self,
        Due { object, triggers }: Due,
        owner: &ScaledObject,
        json: Option<Value>,
        stored: &Report,
    ) {
        let time = self.tracker.scaler.clock.wall_time();
        let turn = Turn::new(&triggers, true, time.now);
        let report = update::updated(stored, &triggers, owner, self.schedule.validity(), time);
        // Of an object that this replica has stopped writing about, it only removes the triggers that are gone.
        if triggers.is_empty() && report.triggers.len() == stored.triggers.len() {
            return self.writes.take_a_turn();
        }
        let notices = Notice::between(&update::conditions_in(stored), &update::conditions_in(&report));
        let (api, uid, status) = (self.api.clone(), owner.uid.to_string(), report.to_json());
        self.writes.start(object.namespace.clone(), 1, async move {
            let owned_by = reports::Owner { kind: SCALED_OBJECT, name: &object.name, uid: &uid };
            match reports::write(&api, &object, owned_by, json, status).await {
                Ok(()) => Outcome::Written { object, uid, turn, notices },
                Err(failure) => Outcome::NotWritten(object, failure),
            }
        });
    }

    fn start_events(&mut self, object: ObjectName, uid: String, mut notices: Vec<Notice>) {
        let (api, time) = (self.api.clone(), self.tracker.scaler.clock.wall_time());
        notices.retain(|_| self.events.admit(&object, time.now));
        if !notices.is_empty() {
            self.writes.start(object.namespace.clone(), notices.len() as u32, async move {
                Outcome::Recorded(events::record(&api, &object, &uid, notices, time).await)
            });
        }
    }

    /// Waits until the next write may start, and follows up those that end meanwhile.
    async fn keep_pace(&mut self) {
        while let Some(outcome) = self.writes.ended_before_next_turn().await {
            match outcome {
                Outcome::Written { object, uid, turn, notices } => {
                    COUNTERS.report_writes.inc();
                    self.backoff.reset();
                    if self.refused.is_empty() {
                        self.error_log.note(None);
                    }
                    self.schedule.note(&object, turn);
                    self.start_events(object, uid, notices);
                }
                // Someone else has written it. The next pass goes on from that.
                Outcome::NotWritten(_, Failure { code: Some(409), .. }) => {}
                Outcome::NotWritten(object, failure) => self.note_refusal(&object, &failure),
                Outcome::Recorded(failure) => self.events.note(failure),
            }
        }
    }

    fn role(&self) -> Role {
        self.lease.as_ref().map_or(Role::Unelected, |lease| lease.role())
    }

    /// Passes on a failure that is no refusal.
    fn note_failed_read(&mut self, object: &ObjectName, failure: Failure) -> Result<(), Failure> {
        if !matches!(failure.code, Some(400 | 403 | 500)) {
            return Err(failure);
        }
        self.note_refusal(object, &failure);
        Ok(())
    }

    fn note_refusal(&mut self, object: &ObjectName, failure: &Failure) {
        let problem = match failure.code {
            Some(404) => {
                "the cluster has no ScalingReport resource; install it with the chart's reports.installCrd".into()
            }
            _ => format!("in the namespace {}: {failure}", object.namespace),
        };
        if self.refused.is_empty() {
            self.error_log.note(Some(&format!("{problem}. Scaling does not depend on reports")));
        }
        self.refused.insert(object.namespace.clone(), self.now());
    }

    fn now(&self) -> Moment {
        self.tracker.scaler.clock.now()
    }
}

//! Writes a ScalingReport and Events for each object that KEDA asks this replica about. docs/reference/reports.md has the rules.
//!
//! Nothing here is in the path of a call. A report is read again before each write, so replicas need no watch and no
//! leader: of two that write at once, the API server lets one through, and only that one records the Events.

mod events;
pub mod format;
mod schedule;
mod store;
#[cfg(test)]
mod tests;
mod update;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::warn;

use self::{
    events::{EventRecorder, Notice},
    schedule::{Due, Schedule},
    store::ReportStore,
};
use crate::{
    kube::api::{client::Api, failure::Failure},
    model::{
        scaled_object::{ObjectName, ScaledObject},
        time::Moment,
    },
    runtime::{backoff::Backoff, counters::COUNTERS, error_log::ErrorLog, supervisor},
    status::tracker::{SharedTrigger, StatusTracker},
};

/// Reports and Events together, for all replicas together.
const WRITES_PER_SECOND: f64 = 5.0;
const MIN_SHARE_OF_WRITES: f64 = 0.1;
const RESTORE_PAUSE: Duration = Duration::from_millis(50);
/// What is due is worked out again after this long.
const PASS: Duration = Duration::from_secs(2);
/// For a namespace in which the CRD or the permission is missing, or writes fail.
const REFUSAL_PAUSE: Duration = Duration::from_secs(60);
/// For this long after its start, a replica believes the conditions that it finds in a report.
const NEW_REPLICA: Duration = Duration::from_secs(120);

pub struct Reporter {
    tracker: Arc<StatusTracker>,
    store: ReportStore,
    events: EventRecorder,
    schedule: Schedule,
    /// The namespaces in which reports were refused, and when.
    refused: HashMap<String, Moment>,
    backoff: Backoff,
    error_log: ErrorLog,
}

impl Reporter {
    pub fn start(tracker: Arc<StatusTracker>, api: Api) {
        supervisor::spawn_restarting("writes reports", move || Self::new(tracker.clone(), api.clone()).run());
    }

    fn new(tracker: Arc<StatusTracker>, api: Api) -> Self {
        Self {
            tracker,
            store: ReportStore(api.clone()),
            events: EventRecorder::new(api),
            schedule: Schedule::default(),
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
        self.restore_models(&objects).await?;

        let (began, total) = (Instant::now(), objects.len());
        let due = self.schedule.due(objects, |namespace| self.refused.contains_key(namespace), self.now());
        // KEDA has one connection, and so asks one replica about each object. Then the shares add up to the whole budget.
        let share = (self.schedule.asked_objects() as f64 / total as f64).max(MIN_SHARE_OF_WRITES);
        for due in due.into_iter().take_while(|_| began.elapsed() < PASS) {
            let writes = self.report(&due).await?;
            sleep(Duration::from_secs_f64(f64::from(writes.max(1)) / WRITES_PER_SECOND / share)).await;
        }
        Ok(())
    }

    /// A standby replica reads these too, so that it agrees with the one that KEDA asks.
    async fn restore_models(&mut self, objects: &[(ObjectName, Vec<SharedTrigger>)]) -> Result<(), Failure> {
        let awaits_model = |trigger: &SharedTrigger| {
            let trigger = trigger.lock();
            trigger.position.is_some() && trigger.subscription.as_ref().is_some_and(|own| own.awaits_stored_model())
        };
        let began = Instant::now();
        for (object, triggers) in objects.iter().filter(|(_, triggers)| triggers.iter().any(awaits_model)) {
            if self.refused.contains_key(&object.namespace) || began.elapsed() > PASS {
                continue;
            }
            match self.store.read(object).await {
                Ok(stored) => update::restore_models(&stored.report, triggers),
                Err(failure) => self.note_refusal(object, failure)?,
            }
            sleep(RESTORE_PAUSE).await;
        }
        Ok(())
    }

    /// Returns the number of writes.
    async fn report(&mut self, due: &Due) -> Result<u32, Failure> {
        let Some(owner) = self.tracker.scaler.workloads.scaled_object(&due.object) else { return Ok(0) };
        if !self.refused.contains_key(&due.object.namespace) {
            match self.write_report(due, &owner).await {
                Ok(writes) => return Ok(writes),
                // Another replica was quicker. The next pass sees what it wrote.
                Err(Failure { code: Some(409), .. }) => return Ok(1),
                Err(failure) => self.note_refusal(&due.object, failure)?,
            }
        }
        let time = self.tracker.scaler.clock.wall_time();
        if due.triggers.is_empty() {
            return Ok(0);
        }
        let conditions = update::conditions_of(&due.triggers);
        let before = self.schedule.note_unstored(due, conditions.clone(), time.now);
        let notices = Notice::between(&before, &conditions);
        Ok(self.events.record(&due.object, &owner.uid, notices, false, time).await)
    }

    async fn write_report(&mut self, due: &Due, owner: &ScaledObject) -> Result<u32, Failure> {
        let stored = self.store.read(&due.object).await?;
        if let Some(problem) = &stored.problem {
            warn!(object = %due.object, "its ScalingReport is ignored and replaced, because {problem}");
        }
        let time = self.tracker.scaler.clock.wall_time();
        let is_new = time.now.since(self.tracker.scaler.started) < NEW_REPLICA;
        update::take_over(&stored.report, &due.triggers, is_new, time);
        let (report, seen) =
            (update::updated(&stored.report, &due.triggers, owner, time), Schedule::look_at(&due.triggers));
        let conditions = update::conditions_in(&report);
        if !update::is_worth_writing(&stored.report, &report, &due.triggers, time) {
            let written_at = time.moment(stored.report.updated);
            self.schedule.note_stored(due, seen, conditions, written_at, time.now);
            return Ok(0);
        }

        self.store.write(&due.object, &owner.uid, &stored, &report).await?;
        COUNTERS.report_writes.inc();
        self.backoff.reset();
        if self.refused.is_empty() {
            self.error_log.note(None);
        }
        let notices = Notice::between(&update::conditions_in(&stored.report), &conditions);
        self.schedule.note_stored(due, seen, conditions, time.now, time.now);
        Ok(1 + self.events.record(&due.object, &owner.uid, notices, true, time).await)
    }

    /// Passes on a failure that is no refusal.
    fn note_refusal(&mut self, object: &ObjectName, failure: Failure) -> Result<(), Failure> {
        let problem = match failure.code {
            Some(404) => {
                "the cluster has no ScalingReport resource; install it with the chart's reports.installCrd".into()
            }
            // A 500 can be one namespace's alone, as from an admission webhook, so it must not stop the others.
            Some(400 | 403 | 413 | 422 | 500) => failure.to_string(),
            _ => return Err(failure),
        };
        if self.refused.is_empty() {
            self.error_log.note(Some(&format!("{problem}. Scaling does not depend on reports")));
        }
        self.refused.insert(object.namespace.clone(), self.now());
        Ok(())
    }

    fn now(&self) -> Moment {
        self.tracker.scaler.clock.now()
    }
}

//! Keeps a ScalingReport for each workload with the preview annotation, and an Event for a mistake in it.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use tokio::time::sleep;

use super::{Figures, PreviewReport, sources::MAX_AGE};
use crate::{
    kube::{
        api::{event::Event, failure::Failure},
        cluster::Cluster,
        lease::{Lease, Role},
        reports::{self, Owner},
    },
    model::{
        error::OverLimit,
        preview::{ANNOTATION, Annotated, report_name},
        scaled_object::ObjectName,
        text::printable,
        time::Moment,
    },
    runtime::{error_log::ErrorLog, supervisor},
    scaler::{Scaler, Subscription},
    status::{
        reports::format::{Report, Summary},
        trigger::State,
    },
};

const REASON: &str = "PreviewFailing";
const PASS: Duration = Duration::from_secs(2);
const REQUEST_PAUSE: Duration = Duration::from_millis(200);
/// A report is written every minute while it is young or cannot be written, and then as often as any other.
const YOUNG: Duration = Duration::from_secs(20 * 60);
const FIRST_PERIOD: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_secs(300);
/// It takes a few seconds to read a workload's pods for the first time.
const SETTLING: Duration = Duration::from_secs(10);
/// A goal that is applied as the annotation is removed still finds the report.
const HANDOVER: Duration = Duration::from_secs(10);

pub struct PreviewWriter {
    scaler: Arc<Scaler>,
    cluster: Arc<Cluster>,
    lease: Option<Arc<Lease>>,
    service: Option<ObjectName>,
    /// By the report's name.
    followed: HashMap<ObjectName, Followed>,
    /// The reports whose annotation has gone, and since when.
    orphans: BTreeMap<ObjectName, Moment>,
    /// When to look for those that were left while this replica was not the writer. `None` once it has.
    search_at: Option<Moment>,
    /// The namespaces in which a write has failed lately, as behind a webhook that hangs, and when.
    failed: HashMap<String, Moment>,
    error_log: ErrorLog,
}

struct Followed {
    annotated: Annotated,
    /// When its report is to be read or written next.
    due: Moment,
    /// Since when it has had this problem, and whether that has been written.
    problem: Option<(String, Moment, bool)>,
}

impl PreviewWriter {
    pub fn start(scaler: Arc<Scaler>, cluster: Arc<Cluster>, lease: Option<Arc<Lease>>, service: Option<ObjectName>) {
        supervisor::spawn_restarting("writes previews", move || {
            let mut writer = Self {
                scaler: scaler.clone(),
                cluster: cluster.clone(),
                lease: lease.clone(),
                service: service.clone(),
                followed: HashMap::new(),
                orphans: BTreeMap::new(),
                search_at: Some(Moment(i64::MIN)),
                failed: HashMap::new(),
                error_log: ErrorLog::about("keeping previews"),
            };
            async move {
                loop {
                    sleep(PASS).await;
                    // An index that is not current may lack an annotation that is still there.
                    if writer.cluster.check_watches(writer.now()).is_ok() {
                        writer.pass().await;
                    }
                }
            }
        });
    }

    async fn pass(&mut self) {
        let (mut before, began) = (std::mem::take(&mut self.followed), self.now());
        self.failed.retain(|_, at| began.since(*at) < FIRST_PERIOD);
        for annotated in self.scaler.workloads.previews() {
            let name = report_name(&annotated.namespace, &annotated.target);
            let known = before.remove(&name).filter(|known| known.annotated == annotated);
            let mut followed = known.unwrap_or(Followed { annotated, due: self.now(), problem: None });
            self.follow(&name, &mut followed).await;
            self.orphans.remove(&name);
            self.followed.insert(name, followed);
        }
        let now = self.now();
        self.orphans.extend(before.into_keys().map(|name| (name, now)));
        if !self.is_writer() {
            self.orphans.clear();
            self.search_at = Some(now);
        } else if let Err(failure) = self.remove_orphans().await {
            self.error_log.note(Some(&failure.to_string()));
        }
    }

    async fn follow(&mut self, name: &ObjectName, followed: &mut Followed) {
        let (subscription, problem) = self.look(&followed.annotated);
        let now = self.now();
        if followed.problem.as_ref().map(|(text, ..)| text) != problem.as_ref() {
            let was_written = followed.problem.as_ref().is_some_and(|(.., is_written)| *is_written);
            followed.due = if was_written { followed.due.min(now + SETTLING) } else { followed.due };
            followed.problem = problem.map(|text| (text, now, false));
        }
        let lasting =
            followed.problem.as_mut().filter(|(_, since, _)| now.since(*since) >= SETTLING && self.is_writer());
        let is_news = lasting.as_ref().is_some_and(|(.., is_written)| !is_written);
        let must_read = subscription.as_ref().is_some_and(|own| own.awaits_stored_model());
        if self.failed.contains_key(&name.namespace)
            || !is_news && (now < followed.due || !must_read && !self.is_writer())
        {
            return;
        }
        let problem = lasting.map(|(text, _, is_written)| {
            *is_written = true;
            text.clone()
        });
        let event = problem.clone().filter(|_| is_news);
        let outcome = self.keep_report(name, &followed.annotated, subscription.as_deref(), problem).await;
        followed.due = now + *outcome.as_ref().unwrap_or(&FIRST_PERIOD);
        let mut failure = outcome.err();
        if let Some(problem) = event {
            failure = failure.or(self.record(&followed.annotated, &problem).await.err());
        }
        // With 409, someone else has written it.
        let failure = failure.filter(|own| own.code != Some(409));
        if failure.is_some() {
            self.failed.insert(name.namespace.clone(), self.now());
        }
        self.error_log.note(failure.map(|own| own.to_string()).as_deref());
        sleep(REQUEST_PAUSE).await;
    }

    /// Its subscription, and what keeps it from being followed.
    fn look(&self, annotated: &Annotated) -> (Option<Arc<Subscription>>, Option<String>) {
        let request = match annotated.request() {
            Ok(request) => request,
            Err(why) => return (None, Some(why)),
        };
        match self.scaler.subscription(&request) {
            Some(own) => (Some(own.clone()), self.scaler.answer_now(&own).err().map(|error| error.to_string())),
            None => {
                let error = self.scaler.look_up(&request).err().unwrap_or(OverLimit::NamespaceTriggers.into());
                (None, Some(error.to_string()))
            }
        }
    }

    /// Returns the time until it is due again.
    async fn keep_report(
        &self,
        name: &ObjectName,
        annotated: &Annotated,
        subscription: Option<&Subscription>,
        problem: Option<String>,
    ) -> Result<Duration, Failure> {
        let json = reports::read(&self.cluster.api, name).await?;
        let report = json.as_ref().and_then(|json| Report::read(json).ok()).unwrap_or_default();
        let (stored, time) = (report.preview.unwrap_or_default(), self.scaler.clock.wall_time());
        let is_same_goal = stored.goal == annotated.text && !stored.goal.is_empty();
        if let Some(own) = subscription.filter(|own| own.awaits_stored_model()) {
            own.restore(stored.learned.as_ref());
            let unread = time.now.since(time.moment(report.updated));
            stored.totals.iter().filter(|_| is_same_goal).for_each(|totals| own.restore_preview(totals, unread));
        }
        if !self.is_writer() {
            return Ok(Duration::ZERO);
        }

        // A preview that is over a limit for a while keeps what it has.
        let totals = subscription.and_then(Subscription::preview_totals).or(stored.totals.filter(|_| is_same_goal));
        let observation = subscription.and_then(|own| self.scaler.observe(own, Duration::ZERO).ok());
        let gpus = observation.iter().flat_map(|own| &own.pods).map(|pod| u32::from(pod.requested_gpus())).max();
        let gpus = gpus.unwrap_or(stored.figures.gpus_per_replica).max(1);
        let figures = totals.as_ref().map(|totals| Figures::of(totals, gpus, 0.0)).unwrap_or_default();
        let is_young = figures.seconds < YOUNG.as_secs_f64();
        let summary = Summary {
            metric: "preview".into(),
            serving: observation.as_ref().map(|own| own.serving_replicas()),
            goal_met: figures.actual_late_percent.map(|late| format!("{:.1}%", 100.0 - late)),
            saving: (figures.actual_gpu_hours > 0.0)
                .then(|| figures.saving(figures.gpu_hours).in_words(|own| format!("{own}%"))),
            problems: problem.as_ref().map(|_| REASON.into()),
            gpu_hours: Some(figures.actual_gpu_hours),
            state: if problem.is_some() { State::Failing } else { State::Measured },
            ..Summary::default()
        };
        let preview = PreviewReport {
            goal: annotated.text.clone(),
            since: if is_same_goal { stored.since } else { time.whole_second(time.now) },
            problem,
            scaler_address: self.service.as_ref().map(|own| format!("{}.{}:6000", own.name, own.namespace)),
            figures,
            totals,
            learned: subscription.and_then(|own| own.stored_model(None)).or(stored.learned),
        };
        let valid_until = Some(time.whole_second(time.now + MAX_AGE));
        let report = Report {
            updated: time.whole_second(time.now),
            valid_until,
            summary,
            preview: Some(preview),
            ..Report::default()
        };
        let Annotated { target, uid, .. } = annotated;
        let owner = Owner { kind: [&target.api_version, &target.kind], name: &target.name, uid };
        reports::write(&self.cluster.api, name, owner, json, report.to_json()).await?;
        Ok(if is_young { FIRST_PERIOD } else { PERIOD })
    }

    async fn record(&self, annotated: &Annotated, problem: &str) -> Result<(), Failure> {
        let (Annotated { namespace, target, uid, text }, time) = (annotated, self.scaler.clock.wall_time());
        // The API server refuses the same name from a second writer.
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((uid, text, problem));
        let event = Event {
            object: &ObjectName::new(namespace, &target.name),
            kind: [&target.api_version, &target.kind],
            uid,
            name: Some(format!("gpu-scaler.preview.{hash:x}")),
            is_warning: true,
            reason: REASON.into(),
            message: printable(&format!("The annotation {ANNOTATION} is not being followed: {problem}"), 1000),
            time: time.whole_second(time.now),
        };
        event.record(&self.cluster.api).await
    }

    async fn remove_orphans(&mut self) -> Result<(), Failure> {
        let now = self.now();
        if self.search_at.is_some_and(|at| at <= now) {
            self.search_at = Some(now + PERIOD);
            for namespace in self.cluster.namespaces() {
                let found = reports::list_previews(&self.cluster.api, namespace).await?;
                self.orphans
                    .extend(found.into_iter().filter(|own| !self.followed.contains_key(own)).map(|own| (own, now)));
            }
            self.search_at = None;
        }
        let due: Vec<_> = self.orphans.extract_if(.., |_, since| now.since(*since) >= HANDOVER).collect();
        for (name, _) in due {
            reports::delete(&self.cluster.api, &name)
                .await
                .inspect_err(|_| self.search_at = Some(now + FIRST_PERIOD))?;
            sleep(REQUEST_PAUSE).await;
        }
        Ok(())
    }

    fn is_writer(&self) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.role() != Role::Standby)
    }

    fn now(&self) -> Moment {
        self.scaler.clock.now()
    }
}

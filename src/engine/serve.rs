//! The view of `serve`: a cluster's objects, with readings from any source.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{NoAnswer, SharedReports, View};
use crate::{
    cluster::Cluster,
    core::{
        engines::timeline,
        gpu::wish::Wish,
        index::{Question, Tracked},
        object::ObjectName,
        observation::{Observation, Track},
        time::{Moment, STEP},
        trigger::{Metadata, Signal, Source, Waker},
    },
    net::clock,
    prometheus::Prometheus,
    scrape::{Scraper, Want},
};

const MOST_REMEMBERED: usize = 10_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(120);

pub struct ServeView {
    /// `None` when no Kubernetes is configured.
    pub cluster: Option<Arc<Cluster>>,
    pub reports: SharedReports,
    pub scraper: Arc<Scraper>,
    pub prometheus: Option<Arc<Prometheus>>,
    pub allow_raw_queries: bool,
    pub default_source: Source,
    /// Questions that the ScaledObjects alone do not give, because of `…FromEnv` or grpcurl.
    pub asked: Mutex<HashMap<(ObjectName, Metadata), (Moment, Question)>>,
}

impl View for ServeView {
    fn reports(&self) -> &SharedReports {
        &self.reports
    }

    fn questions(&self) -> Vec<Question> {
        self.cluster.iter().flat_map(|cluster| cluster.state.read().index.questions(self.default_source)).collect()
    }

    fn observe(&self, question: &Question, now: Moment) -> Result<Observation, NoAnswer> {
        let trigger = &question.trigger;
        let scope = (self.cluster.as_ref())
            .map(|cluster| Some((cluster, cluster.scope_of(&question.object.namespace)?)))
            .map(|scope| scope.ok_or_else(|| NoAnswer::OtherNamespace(question.object.clone())))
            .transpose()?;
        if let Signal::Query(query) = &trigger.signal {
            return self.observe_query(question, query, now);
        }
        if matches!(trigger.waker, Some(Waker::Query(_))) {
            self.allow_raw()?;
        }
        let Some((cluster, scope)) = scope else { return self.observe_unmanaged(question, now) };

        let state = cluster.state.read();
        state.check_object(scope, &question.object, now).map_err(NoAnswer::Blind)?;
        let mut seen = match (&trigger.signal, trigger.source) {
            (_, Source::Prometheus) => {
                // It is asked only once the object is known to exist.
                state
                    .index
                    .object(&question.object)
                    .ok_or_else(|| crate::core::index::NotFound::Object(question.object.clone()))?;
                let data = self.pod_data(question)?;
                state.index.observe(question, now, |pod| {
                    super::queries::track(&data, question, &pod.pod.name, &pod.ready, now)
                })?
            }
            (Signal::Gpu(metric), _) => {
                let reports = self.reports.read();
                state.index.observe(question, now, |pod| pod.gpu_track(question, *metric, &reports, now))?
            }
            _ => state.index.observe(question, now, |pod| self.scraped(question, pod, now))?,
        };
        seen.demand = self.demand(question, &seen)?;
        Ok(seen)
    }

    fn expect_again(&self, question: &Question) {
        let Some(cluster) = self.cluster.as_ref().filter(|_| needs_keeping_warm(question)) else { return };
        if cluster
            .state
            .read()
            .index
            .object(&question.object)
            .is_some_and(|object| !object.declares(&question.metadata))
        {
            let mut asked = self.asked.lock();
            if asked.len() < MOST_REMEMBERED {
                asked.insert((question.object.clone(), question.metadata.clone()), (clock::now(), question.clone()));
            }
        }
    }
}

/// Agents send what the default trigger needs unasked.
fn needs_keeping_warm(question: &Question) -> bool {
    let trigger = &question.trigger;
    let usual =
        matches!(trigger.signal, Signal::Gpu(metric) if !Wish::of(metric, trigger.history()).exceeds(Wish::USUAL));
    trigger.source != Source::Nvml || trigger.can_wake() || !usual
}

impl ServeView {
    fn scraped(&self, question: &Question, pod: &Tracked, now: Moment) -> Track {
        let trigger = &question.trigger;
        let Some((metric, series)) = trigger.signal.on_page() else { return Track::default() };
        let want = Want { hint: &trigger.hint, series, window: trigger.history() };
        (self.scraper.pages(&pod.pod, pod.ready.holds(), &want, |pages| timeline::track(pages, metric, trigger, now)))
            .unwrap_or_else(|gap| Track::failing(gap, now))
    }

    /// Scrapes and queries go on for as long as they are looked at. Looking at every trigger, and not only at
    /// those that KEDA asks this replica about, keeps a standby warm.
    pub async fn keep_warm(self: Arc<Self>) {
        loop {
            let began = tokio::time::Instant::now();
            let mut questions = self.questions();
            // Where the environment says what to read, only KEDA's own question is right.
            questions.retain(|question| needs_keeping_warm(question) && !question.depends_on_environment());
            self.asked.lock().retain(|_, (at, question)| {
                questions.push(question.clone());
                clock::now().since(*at) <= REMEMBERED_FOR
            });
            for question in &questions {
                let _ = self.observe(question, clock::now());
                tokio::task::yield_now().await;
            }
            tokio::time::sleep_until(began + STEP).await;
        }
    }
}

//! The view of `serve`: a cluster's objects, with readings from any source.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{ScalerError, SharedSnapshots, View};
use crate::{
    core::{
        observation::{Observation, PodReadings},
        scaled_object::ObjectName,
        time::{Moment, STEP},
        trigger::{ActivationQuery, Metadata, Signal, Source},
    },
    engines::timeline,
    gpu::subscription::GpuSubscription,
    runtime::clock,
    sources::{
        pods::{Scraper, Want},
        prometheus::Prometheus,
    },
    workloads::kubernetes::{
        Cluster,
        index::{Tracked, TriggerRequest},
    },
};

const MAX_REMEMBERED: usize = 10_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(120);

pub struct ServeView {
    /// `None` when no Kubernetes is configured.
    pub cluster: Option<Arc<Cluster>>,
    pub snapshots: SharedSnapshots,
    pub scraper: Arc<Scraper>,
    pub prometheus: Option<Arc<Prometheus>>,
    pub allow_raw_queries: bool,
    pub default_source: Source,
    /// Questions that the ScaledObjects alone do not give, because of `…FromEnv` or grpcurl.
    pub asked: Mutex<HashMap<(ObjectName, Metadata), (Moment, TriggerRequest)>>,
}

impl View for ServeView {
    fn snapshots(&self) -> &SharedSnapshots {
        &self.snapshots
    }

    fn requests(&self) -> Vec<TriggerRequest> {
        self.cluster.iter().flat_map(|cluster| cluster.state.read().index.requests(self.default_source)).collect()
    }

    fn observe(&self, request: &TriggerRequest, now: Moment) -> Result<Observation, ScalerError> {
        let trigger = &request.trigger;
        let scope = (self.cluster.as_ref())
            .map(|cluster| Some((cluster, cluster.scope_of(&request.object.namespace)?)))
            .map(|scope| scope.ok_or_else(|| ScalerError::OtherNamespace(request.object.clone())))
            .transpose()?;
        if let Signal::Query(query) = &trigger.signal {
            return self.observe_query(request, query, now);
        }
        if matches!(trigger.activation_query, Some(ActivationQuery::Query(_))) {
            self.allow_raw()?;
        }
        let Some((cluster, scope)) = scope else { return self.observe_unmanaged(request, now) };

        let state = cluster.state.read();
        state.check_object(scope, &request.object, now).map_err(ScalerError::CacheStale)?;
        let mut observation = match (&trigger.signal, trigger.source) {
            (_, Source::Prometheus) => {
                // It is asked only once the object is known to exist.
                state
                    .index
                    .object(&request.object)
                    .ok_or_else(|| crate::workloads::kubernetes::index::NotFound::Object(request.object.clone()))?;
                let data = self.pod_data(request)?;
                state.index.observe(request, now, |pod| {
                    super::queries::track(&data, request, &pod.pod.name, &pod.ready, now)
                })?
            }
            (Signal::Gpu(metric), _) => {
                let snapshots = self.snapshots.read();
                state.index.observe(request, now, |pod| pod.gpu_track(request, *metric, &snapshots, now))?
            }
            _ => state.index.observe(request, now, |pod| self.scraped(request, pod, now))?,
        };
        observation.demand = self.demand(request, &observation)?;
        Ok(observation)
    }

    fn expect_again(&self, request: &TriggerRequest) {
        let Some(cluster) = self.cluster.as_ref().filter(|_| needs_keeping_warm(request)) else { return };
        if cluster.state.read().index.object(&request.object).is_some_and(|object| !object.declares(&request.metadata))
        {
            let mut asked = self.asked.lock();
            if asked.len() < MAX_REMEMBERED {
                asked.insert((request.object.clone(), request.metadata.clone()), (clock::now(), request.clone()));
            }
        }
    }
}

/// Agents send what the default trigger needs unasked.
fn needs_keeping_warm(request: &TriggerRequest) -> bool {
    let trigger = &request.trigger;
    let usual = matches!(trigger.signal, Signal::Gpu(metric) if !GpuSubscription::of(metric, trigger.history()).exceeds(GpuSubscription::DEFAULT));
    trigger.source != Source::Nvml || trigger.can_wake() || !usual
}

impl ServeView {
    fn scraped(&self, request: &TriggerRequest, pod: &Tracked, now: Moment) -> PodReadings {
        let trigger = &request.trigger;
        let Some((metric, series)) = trigger.signal.on_page() else { return PodReadings::default() };
        let want = Want { location: &trigger.location, series, window: trigger.history() };
        (self.scraper.pages(&pod.pod, pod.ready.holds(), &want, |pages| timeline::track(pages, metric, trigger, now)))
            .unwrap_or_else(|reason| PodReadings::failing(reason, now))
    }

    /// Scrapes and queries go on for as long as they are looked at. Looking at every trigger, and not only at
    /// those that KEDA asks this replica about, keeps a standby warm.
    pub async fn keep_warm(self: Arc<Self>) {
        loop {
            let began = tokio::time::Instant::now();
            let mut requests = self.requests();
            // Where the environment says what to read, only KEDA's own question is right.
            requests.retain(|request| needs_keeping_warm(request) && !request.depends_on_environment());
            self.asked.lock().retain(|_, (at, request)| {
                requests.push(request.clone());
                clock::now().since(*at) <= REMEMBERED_FOR
            });
            for request in &requests {
                let _ = self.observe(request, clock::now());
                tokio::task::yield_now().await;
            }
            tokio::time::sleep_until(began + STEP).await;
        }
    }
}

//! The part of `serve`'s view that comes from Prometheus.

use std::{sync::Arc, time::Duration};

use super::{ScalerError, serve::ServeView};
use crate::{
    core::{
        observation::{Demand, HpaSettings, NoSampleReason, Observation, ObservedPod, Phase, PodReadings, Replicas},
        text::quoted,
        time::{Moment, Spans},
        trigger::{ActivationQuery, Signal, Source},
        units::Milli,
    },
    engines::timeline,
    sources::prometheus::{Data, Prometheus, QueryKind, dcgm, promql},
    workloads::{by_name::pod_names::could_own, kubernetes::index::TriggerRequest},
};

/// Or why it is not there. That makes the pods silent, so that rules which need no readings still apply.
pub type PodData = Result<Arc<Data>, String>;

fn namespace(request: &TriggerRequest) -> &str {
    if request.object.namespace.is_empty() { "default" } else { &request.object.namespace }
}

impl ServeView {
    fn server(&self, request: &TriggerRequest) -> Result<(&Arc<Prometheus>, usize), ScalerError> {
        let none = "this scaler has no Prometheus; give it --prometheus-url (prometheus.url in the chart)";
        let prometheus = self.prometheus.as_ref().ok_or_else(|| ScalerError::NotSetUp(none.into()))?;
        let trigger = &request.trigger;
        let server = prometheus.choose(trigger.prometheus.as_deref(), trigger.server_address.as_deref());
        Ok((prometheus, server.map_err(ScalerError::NotOffered)?))
    }

    pub(super) fn allow_raw(&self) -> Result<(), ScalerError> {
        let off =
            "raw PromQL is off; use a metric or an activationQueryName, or have the operator pass --allow-raw-queries";
        if self.allow_raw_queries { Ok(()) } else { Err(ScalerError::NotSetUp(off.into())) }
    }

    pub(super) fn pod_data(&self, request: &TriggerRequest) -> Result<PodData, ScalerError> {
        let (prometheus, server) = self.server(request)?;
        let namespace = namespace(request).to_owned();
        let subject = match &request.trigger.signal {
            Signal::Gpu(metric) => QueryKind::Gpus(namespace, *metric),
            Signal::Series(series) => QueryKind::Series(namespace, series.clone()),
            _ => QueryKind::Engines(namespace),
        };
        Ok(prometheus.get(&request.object.namespace, server, subject, request.trigger.history()))
    }

    /// `urgent` says from the result whether the workload's waking now depends on it.
    fn instant(
        &self,
        request: &TriggerRequest,
        query: &str,
        read: impl Fn(&[f64]) -> Demand,
        urgent: impl Fn(&Demand) -> bool,
    ) -> Result<Demand, ScalerError> {
        let ((prometheus, server), subject) = (self.server(request)?, QueryKind::Instant(query.into()));
        let demand = prometheus
            .get(&request.object.namespace, server, subject.clone(), Duration::ZERO)
            .map_err(|problem| discreet(request, problem))
            .and_then(|data| match &*data {
                Data::Values(values) => read(values),
                _ => Err("the query has no result".into()),
            });
        if urgent(&demand) {
            prometheus.hurry(server, subject);
        }
        Ok(demand)
    }

    /// It needs nothing from the cluster, so it serves ScaledJobs too, and outlasts the API server.
    pub(super) fn observe_query(
        &self,
        request: &TriggerRequest,
        query: &str,
        now: Moment,
    ) -> Result<Observation, ScalerError> {
        self.allow_raw()?;
        let trigger = &request.trigger;
        let read = |values: &[f64]| match values {
            [] if trigger.empty_is_zero => Ok(Milli::ZERO),
            [] => Err("the query's result is empty; if that means 0, set ignoreNullValues: \"true\"".into()),
            [value] => number(*value),
            _ => Err(format!("the query gives {} series, and it must give one; wrap it in sum()", values.len()).into()),
        };
        let demand = self
            .instant(request, query, read, |demand| !demand.as_ref().is_ok_and(|value| *value > trigger.activation))?;
        let lone = |cluster: &Arc<crate::workloads::kubernetes::Cluster>| {
            cluster.state.read().index.object(&request.object).is_some_and(|object| object.triggers.len() == 1)
        };
        let hpa_settings =
            HpaSettings { other_triggers: !self.cluster.as_ref().is_none_or(lone), ..HpaSettings::default() };
        Ok(Observation { now, replicas: Replicas::Alone, hpa_settings, pods: Vec::new(), demand: Some(demand) })
    }

    /// The activation query's result. No series means no demand, as `queue > 0` gives none.
    pub(super) fn demand(
        &self,
        request: &TriggerRequest,
        observation: &Observation,
    ) -> Result<Option<Demand>, ScalerError> {
        let query = match &request.trigger.activation_query {
            None => return Ok(None),
            Some(ActivationQuery::Query(query)) => query.clone(),
            Some(ActivationQuery::Named(name)) => {
                let template = self.server(request)?.0.activation_query(name).map_err(ScalerError::NotOffered)?;
                let query = promql::fill(template, namespace(request), &request.object.name);
                query.ok_or_else(|| ScalerError::NotOffered(format!("{} is not a Kubernetes name", request.object)))?
            }
        };
        self.instant(request, &query, highest, |_| matches!(observation.replicas, Replicas::Scale { spec: 0, .. }))
            .map(Some)
    }

    /// With no Kubernetes, the pods are those whose names fit and whose series are current.
    pub(super) fn observe_unmanaged(&self, request: &TriggerRequest, now: Moment) -> Result<Observation, ScalerError> {
        if request.trigger.source != Source::Prometheus {
            return Err(ScalerError::NoCluster);
        }
        if request.trigger.pod_selector.is_some() {
            return Err(ScalerError::NotSetUp("podSelector needs Kubernetes, which is not configured".into()));
        }
        let data = self.pod_data(request)?.map_err(ScalerError::CacheStale)?;
        let (spans, silence_reason) = match &*data {
            Data::Gpus(pods, silence_reason) => {
                (pods.iter().filter_map(|(name, pod)| Some((name, pod.span()?))).collect(), silence_reason)
            }
            Data::Pages(pods, silence_reason) => {
                (pods.iter().filter_map(|(name, pod)| Some((name, pod.span()?))).collect(), silence_reason)
            }
            Data::Values(_) => (Vec::new(), &NoSampleReason::Pending),
        };
        let pods = spans.into_iter().filter(|(name, _)| could_own(&request.object.name, name)).map(|(name, span)| {
            let (mut ready, live) = (Spans::default(), span.end > now);
            ready.set(true, span.start);
            ready.set(live, span.end);
            let track = track(&Ok(data.clone()), request, name, &ready, now);
            ObservedPod {
                start_up: None,
                name: format!("pod {name}"),
                uid: "".into(),
                node: "".into(),
                phase: if live { Phase::Live } else { Phase::Gone },
                ready,
                readings: track,
            }
        });
        let mut observation = Observation {
            now,
            replicas: Replicas::Alone,
            hpa_settings: HpaSettings::default(),
            pods: pods.collect(),
            demand: None,
        };
        if observation.pods.iter().all(|pod| pod.phase == Phase::Gone) {
            return Err(ScalerError::CacheStale(format!(
                "no pod is named like one of {}: {silence_reason}",
                quoted(&request.object.name)
            )));
        }
        observation.demand = self.demand(request, &observation)?;
        Ok(observation)
    }
}

/// The server quotes a query that it refuses, and one from the environment may be a Secret.
fn discreet(request: &TriggerRequest, problem: String) -> Arc<str> {
    let secret = request.metadata.keys().any(|key| key.trim().to_ascii_lowercase().ends_with("queryfromenv"));
    match problem.split_once("refused the query").filter(|_| secret) {
        Some((server, _)) => {
            format!("{server}refused the query (which is not shown, as it is from the environment)").into()
        }
        None => problem.into(),
    }
}

/// NaN may hide demand, so it is passed over only when another series shows some.
fn highest(values: &[f64]) -> Demand {
    let most = values.iter().copied().fold(0.0, f64::max);
    number(if most == 0.0 && values.iter().any(|value| value.is_nan()) { f64::NAN } else { most })
}

/// Any trace of work counts, however far below a thousandth.
fn number(value: f64) -> Demand {
    let least = Milli::new((value > 0.0).into());
    let usable = Milli::from_f64(value).filter(|value| *value <= Milli::LARGEST * 1000);
    usable
        .map(|value| value.max(least))
        .ok_or_else(|| format!("the query gives {value:e}, which is no amount of work").into())
}

pub fn track(data: &PodData, request: &TriggerRequest, pod: &str, ready: &Spans, now: Moment) -> PodReadings {
    let trigger = &request.trigger;
    let silent = |silence_reason: NoSampleReason| PodReadings { silence_reason, ..PodReadings::default() };
    match (data.as_deref(), &trigger.signal, trigger.signal.on_page()) {
        (Ok(Data::Gpus(pods, silence_reason)), Signal::Gpu(metric), _) => {
            pods.get(pod).map_or(PodReadings::failing(silence_reason.clone(), now), |scrapes| PodReadings {
                samples: dcgm::samples(scrapes, [namespace(request), pod], ready, trigger, *metric),
                fresh: scrapes.fresh(),
                silence_reason: silence_reason.clone(),
                queue: None,
            })
        }
        (Ok(Data::Pages(pods, silence_reason)), _, Some((metric, _))) => {
            pods.get(pod).map_or(PodReadings::failing(silence_reason.clone(), now), |scrapes| {
                let pages: Vec<_> = scrapes.scrapes.iter().map(|(at, page)| (*at, page)).collect();
                PodReadings {
                    fresh: scrapes.fresh(),
                    silence_reason: silence_reason.clone(),
                    ..timeline::track(&pages, metric, trigger, now)
                }
            })
        }
        (Err(problem), ..) => silent(NoSampleReason::Fault(problem.as_str().into())),
        _ => PodReadings::default(),
    }
}

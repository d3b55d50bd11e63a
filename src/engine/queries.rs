//! The part of `serve`'s view that comes from Prometheus.

use std::{sync::Arc, time::Duration};

use super::{NoAnswer, serve::ServeView};
use crate::{
    core::{
        engines::timeline,
        index::Question,
        observation::{Demand, Gap, Observation, Phase, PodSeries, Replicas, Setting, Track},
        prometheus::{dcgm, promql, unmanaged::could_own},
        text::quoted,
        time::{Moment, Spans},
        trigger::{Signal, Source, Waker},
        units::Milli,
    },
    prometheus::{Data, Prometheus, Subject},
};

/// Or why it is not there. That makes the pods silent, so that rules which need no readings still apply.
pub type PodData = Result<Arc<Data>, String>;

fn namespace(question: &Question) -> &str {
    if question.object.namespace.is_empty() { "default" } else { &question.object.namespace }
}

impl ServeView {
    fn server(&self, question: &Question) -> Result<(&Arc<Prometheus>, usize), NoAnswer> {
        let none = "this scaler has no Prometheus; give it --prometheus-url (prometheus.url in the chart)";
        let prometheus = self.prometheus.as_ref().ok_or_else(|| NoAnswer::NotSetUp(none.into()))?;
        let trigger = &question.trigger;
        let server = prometheus.choose(trigger.prometheus.as_deref(), trigger.server_address.as_deref());
        Ok((prometheus, server.map_err(NoAnswer::NotOffered)?))
    }

    pub(super) fn allow_raw(&self) -> Result<(), NoAnswer> {
        let off =
            "raw PromQL is off; use a metric or an activationQueryName, or have the operator pass --allow-raw-queries";
        if self.allow_raw_queries { Ok(()) } else { Err(NoAnswer::NotSetUp(off.into())) }
    }

    pub(super) fn pod_data(&self, question: &Question) -> Result<PodData, NoAnswer> {
        let (prometheus, server) = self.server(question)?;
        let namespace = namespace(question).to_owned();
        let subject = match &question.trigger.signal {
            Signal::Gpu(metric) => Subject::Gpus(namespace, *metric),
            Signal::Series(series) => Subject::Series(namespace, series.clone()),
            _ => Subject::Engines(namespace),
        };
        Ok(prometheus.get(&question.object.namespace, server, subject, question.trigger.history()))
    }

    /// `urgent` says from the result whether the workload's waking now depends on it.
    fn instant(
        &self,
        question: &Question,
        query: &str,
        read: impl Fn(&[f64]) -> Demand,
        urgent: impl Fn(&Demand) -> bool,
    ) -> Result<Demand, NoAnswer> {
        let ((prometheus, server), subject) = (self.server(question)?, Subject::Instant(query.into()));
        let demand = prometheus
            .get(&question.object.namespace, server, subject.clone(), Duration::ZERO)
            .map_err(|problem| discreet(question, problem))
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
    pub(super) fn observe_query(&self, question: &Question, query: &str, now: Moment) -> Result<Observation, NoAnswer> {
        self.allow_raw()?;
        let trigger = &question.trigger;
        let read = |values: &[f64]| match values {
            [] if trigger.empty_is_zero => Ok(Milli::ZERO),
            [] => Err("the query's result is empty; if that means 0, set ignoreNullValues: \"true\"".into()),
            [value] => number(*value),
            _ => Err(format!("the query gives {} series, and it must give one; wrap it in sum()", values.len()).into()),
        };
        let demand = self
            .instant(question, query, read, |demand| !demand.as_ref().is_ok_and(|value| *value > trigger.activation))?;
        let lone = |cluster: &Arc<crate::cluster::Cluster>| {
            cluster.state.read().index.object(&question.object).is_some_and(|object| object.triggers.len() == 1)
        };
        let setting = Setting { other_triggers: !self.cluster.as_ref().is_none_or(lone), ..Setting::default() };
        Ok(Observation { now, replicas: Replicas::Alone, setting, pods: Vec::new(), demand: Some(demand) })
    }

    /// The activation query's result. No series means no demand, as `queue > 0` gives none.
    pub(super) fn demand(&self, question: &Question, seen: &Observation) -> Result<Option<Demand>, NoAnswer> {
        let query = match &question.trigger.waker {
            None => return Ok(None),
            Some(Waker::Query(query)) => query.clone(),
            Some(Waker::Named(name)) => {
                let template = self.server(question)?.0.activation_query(name).map_err(NoAnswer::NotOffered)?;
                let query = promql::fill(template, namespace(question), &question.object.name);
                query.ok_or_else(|| NoAnswer::NotOffered(format!("{} is not a Kubernetes name", question.object)))?
            }
        };
        self.instant(question, &query, highest, |_| matches!(seen.replicas, Replicas::Scale { spec: 0, .. })).map(Some)
    }

    /// With no Kubernetes, the pods are those whose names fit and whose series are current.
    pub(super) fn observe_unmanaged(&self, question: &Question, now: Moment) -> Result<Observation, NoAnswer> {
        if question.trigger.source != Source::Prometheus {
            return Err(NoAnswer::NoCluster);
        }
        if question.trigger.pod_selector.is_some() {
            return Err(NoAnswer::NotSetUp("podSelector needs Kubernetes, which is not configured".into()));
        }
        let data = self.pod_data(question)?.map_err(NoAnswer::Blind)?;
        let (spans, unheard) = match &*data {
            Data::Gpus(pods, unheard) => {
                (pods.iter().filter_map(|(name, pod)| Some((name, pod.span()?))).collect(), unheard)
            }
            Data::Pages(pods, unheard) => {
                (pods.iter().filter_map(|(name, pod)| Some((name, pod.span()?))).collect(), unheard)
            }
            Data::Values(_) => (Vec::new(), &Gap::Pending),
        };
        let pods = spans.into_iter().filter(|(name, _)| could_own(&question.object.name, name)).map(|(name, span)| {
            let (mut ready, live) = (Spans::default(), span.end > now);
            ready.set(true, span.start);
            ready.set(live, span.end);
            let track = track(&Ok(data.clone()), question, name, &ready, now);
            PodSeries {
                start_up: None,
                name: format!("pod {name}"),
                uid: "".into(),
                node: "".into(),
                phase: if live { Phase::Live } else { Phase::Gone },
                ready,
                track,
            }
        });
        let mut seen = Observation {
            now,
            replicas: Replicas::Alone,
            setting: Setting::default(),
            pods: pods.collect(),
            demand: None,
        };
        if seen.pods.iter().all(|pod| pod.phase == Phase::Gone) {
            return Err(NoAnswer::Blind(format!(
                "no pod is named like one of {}: {unheard}",
                quoted(&question.object.name)
            )));
        }
        seen.demand = self.demand(question, &seen)?;
        Ok(seen)
    }
}

/// The server quotes a query that it refuses, and one from the environment may be a Secret.
fn discreet(question: &Question, problem: String) -> Arc<str> {
    let secret = question.metadata.keys().any(|key| key.trim().to_ascii_lowercase().ends_with("queryfromenv"));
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

pub fn track(data: &PodData, question: &Question, pod: &str, ready: &Spans, now: Moment) -> Track {
    let trigger = &question.trigger;
    let silent = |unheard: Gap| Track { unheard, ..Track::default() };
    match (data.as_deref(), &trigger.signal, trigger.signal.on_page()) {
        (Ok(Data::Gpus(pods, unheard)), Signal::Gpu(metric), _) => {
            pods.get(pod).map_or(Track::failing(unheard.clone(), now), |scrapes| Track {
                samples: dcgm::samples(scrapes, [namespace(question), pod], ready, trigger, *metric),
                fresh: scrapes.fresh(),
                unheard: unheard.clone(),
                queue: None,
            })
        }
        (Ok(Data::Pages(pods, unheard)), _, Some((metric, _))) => {
            pods.get(pod).map_or(Track::failing(unheard.clone(), now), |scrapes| {
                let pages: Vec<_> = scrapes.scrapes.iter().map(|(at, page)| (*at, page)).collect();
                Track {
                    fresh: scrapes.fresh(),
                    unheard: unheard.clone(),
                    ..timeline::track(&pages, metric, trigger, now)
                }
            })
        }
        (Err(problem), ..) => silent(Gap::Fault(problem.as_str().into())),
        _ => Track::default(),
    }
}

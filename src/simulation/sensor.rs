//! What one trigger sees of the fleet, as late as its source would show it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    Model,
    fleet::{Fleet, Replica},
    manifest::Scaling,
    promql::Query,
};
use crate::{
    core::{
        observation::{Demand, HpaSettings, NoSampleReason, Observation, ObservedPod, Phase, PodReadings, Replicas},
        policy::decide,
        time::{FRESH, Moment, Spans},
        trigger::{Signal, Source},
        units::Milli,
    },
    engines::{
        page::{EngineMetrics, Page},
        timeline,
    },
};

/// The usual ServiceMonitor's interval, and how often dcgm-exporter reads the GPUs.
const SCRAPE: Duration = Duration::from_secs(15);
const COLLECT: Duration = Duration::from_secs(30);

pub struct Reading {
    /// `None` is an empty list.
    pub value: Option<Milli>,
    pub active: bool,
}

struct Record {
    ready: Spans,
    /// Every pod is scraped at its own time.
    offset: u64,
    /// What its exporter shows.
    collected: f64,
    /// Oldest first. `kv_cache` has the share of its slots in use, which stands for the GPU's utilization too.
    pages: VecDeque<(Moment, Page)>,
}

pub struct Sensor<'a> {
    pub scaling: &'a Scaling,
    model: &'a Model,
    hpa_settings: HpaSettings,
    records: BTreeMap<usize, Record>,
    /// The query's result at each scrape, where a window is laid over that.
    results: VecDeque<(Moment, f64)>,
    random: fastrand::Rng,
    engine: Arc<str>,
}

impl<'a> Sensor<'a> {
    pub fn new(scaling: &'a Scaling, model: &'a Model, hpa_settings: HpaSettings) -> Self {
        let (records, results, random) = (BTreeMap::new(), VecDeque::new(), fastrand::Rng::with_seed(model.seed));
        Self { scaling, model, hpa_settings, records, results, random, engine: "vLLM".into() }
    }

    fn is_scraped(&self) -> bool {
        self.scaling.trigger.source == Source::Prometheus
    }

    fn fresh(&self) -> Duration {
        if self.is_scraped() { SCRAPE * 2 + FRESH } else { FRESH }
    }

    fn is_out(&self, now: Moment) -> bool {
        self.model.outage.contains(&now.since(Moment(0)))
    }

    /// To be called once a second.
    pub fn look(&mut self, fleet: &Fleet<'_>, now: Moment) {
        let (scraped, out, second) = (self.is_scraped(), self.is_out(now), now.since(Moment(0)).as_secs());
        let query = self.scaling.query;
        let from_gpu = query.map_or(matches!(self.scaling.trigger.signal, Signal::Gpu(_)), |query| query.utilization);
        let from = now - query.map_or(self.scaling.trigger.history(), |query| query.window) - self.fresh();
        for id in &fleet.present {
            self.records.entry(*id).or_insert_with(|| Record {
                ready: Spans::default(),
                offset: self.random.u64(..COLLECT.as_secs()),
                collected: 0.0,
                pages: VecDeque::new(),
            });
        }
        self.records.retain(|id, record| {
            let replica = &fleet.replicas[*id];
            record.ready.set(replica.is_ready(now), replica.ready_at.min(now).max(now - Duration::from_secs(1)));
            let is_due = |period: Duration, shift: u64| !scraped || (second + shift).is_multiple_of(period.as_secs());
            // The two clocks are unrelated, so a value waits in the exporter for a time that differs from pod to pod.
            if !from_gpu || is_due(COLLECT, record.offset * 7 + *id as u64) || record.pages.is_empty() {
                record.collected = replica.utilization;
            }
            // A GPU is reported from its pod's creation, but a server has no page until it is up.
            let shown = if from_gpu { replica.phase != Phase::Gone } else { replica.is_ready(now) };
            if shown && !out && is_due(SCRAPE, record.offset) {
                record.pages.push_back((now, Ok(figures(replica, record.collected, &self.engine))));
            }
            while record.pages.pop_front_if(|(at, _)| *at < from).is_some() {}
            replica.phase != Phase::Gone || !record.pages.is_empty()
        });
        if let Some(query) = query.filter(|query| !query.window_first && !query.window.is_zero()) {
            let due = second.is_multiple_of(SCRAPE.as_secs());
            self.results.extend(due.then(|| self.across_pods(query, now)).flatten().map(|result| (now, result)));
            while self.results.pop_front_if(|(at, _)| now.since(*at) >= query.window).is_some() {}
        }
    }

    /// `None` is a failed call. `demand` is whether a request waits at the balancer, or has just passed it.
    pub fn read(&self, fleet: &Fleet<'_>, now: Moment, demand: bool) -> Option<Reading> {
        let trigger = &self.scaling.trigger;
        let (pods, demand): (_, Option<Demand>) = match self.scaling.query {
            Some(_) if self.is_out(now) => return None,
            Some(query) => {
                let over_time = !query.window_first && !query.window.is_zero();
                let result = if over_time {
                    mean(self.results.iter().map(|(_, result)| *result))
                } else {
                    self.across_pods(query, now)
                };
                (Vec::new(), Some(Ok(Milli::from_f64(result.or(trigger.empty_is_zero.then_some(0.0))?)?)))
            }
            None => {
                let pods = self.records.iter().map(|(id, record)| self.series(&fleet.replicas[*id], record, now));
                let demand = if self.is_out(now) { Err("an outage".into()) } else { Ok(Milli::whole(demand.into())) };
                (pods.collect(), trigger.activation_query.is_some().then_some(demand))
            }
        };
        let replicas = Replicas::Scale { spec: fleet.size(), status: fleet.size() };
        let decision =
            decide(trigger, &Observation { now, replicas, hpa_settings: self.hpa_settings, pods, demand }).ok()?;
        Some(Reading { value: decision.value.map(|value| value.exact), active: decision.activity.is_active() })
    }

    fn series(&self, replica: &Replica, record: &Record, now: Moment) -> ObservedPod {
        let trigger = &self.scaling.trigger;
        let readings = match trigger.signal {
            Signal::Engine(metric) => {
                let pages: Vec<_> = record.pages.iter().map(|(at, page)| (*at, page)).collect();
                timeline::track(&pages, metric, trigger, now)
            }
            _ => {
                let lag = if self.is_scraped() { COLLECT } else { Duration::ZERO };
                let sample = |(at, page): &(Moment, Page)| {
                    let settled = replica.ready_at <= *at - lag;
                    let value = page.as_ref().ok().and_then(|figures| Milli::from_f64(figures.kv_cache?));
                    (*at, value.filter(|_| settled).ok_or(NoSampleReason::Settling))
                };
                PodReadings { samples: record.pages.iter().map(sample).collect(), ..PodReadings::default() }
            }
        };
        ObservedPod {
            name: String::new(),
            uid: self.engine.clone(),
            node: self.engine.clone(),
            phase: replica.phase,
            ready: record.ready.clone(),
            start_up: replica.is_ready(now).then_some(self.model.start_up),
            readings: PodReadings { fresh: self.fresh(), ..readings },
        }
    }

    /// `None` is an empty result.
    fn across_pods(&self, query: Query, now: Moment) -> Option<f64> {
        // A series ends with the first scrape that lacks it.
        let reach = if query.window_first { query.window } else { SCRAPE };
        let value = |(_, page): &(Moment, Page)| {
            let figures = page.as_ref().ok()?;
            let parts = [
                (query.utilization, figures.kv_cache),
                (query.running, figures.running),
                (query.waiting, figures.waiting),
            ];
            parts.into_iter().filter(|(used, _)| *used).map(|(_, part)| part).sum::<Option<f64>>()
        };
        let own = |record: &Record| {
            mean(record.pages.iter().rev().take_while(|(at, _)| now.since(*at) < reach).filter_map(value))
        };
        let values = self.records.values().filter_map(own);
        if query.per_pod { mean(values) } else { values.reduce(|sum, value| sum + value) }
    }
}

fn figures(replica: &Replica, utilization: f64, engine: &Arc<str>) -> EngineMetrics {
    EngineMetrics {
        engine: engine.clone(),
        running: Some(replica.running.into()),
        waiting: Some(replica.waiting.len() as f64),
        kv_cache: Some(utilization),
        requests: Some(replica.finished as f64),
        wait_ms: Some(replica.waited_ms as f64),
        waited: Some(replica.started as f64),
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0_u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

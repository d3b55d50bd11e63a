//! What the fleet exports, as late as a source would show it.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use super::{Model, fleet::Fleet, promql::Query};
use crate::{
    collect::{
        engines::latency::{BUCKET_PERIOD, SLOW_BUCKET_PERIOD},
        scraping::pace,
    },
    model::{
        page::{EngineMetrics, Page},
        pod::{Phase, Pod},
        time::{FRESH, Moment, STEP},
    },
};

/// How often dcgm-exporter reads the GPUs.
pub const EXPORTER_PERIOD: Duration = Duration::from_secs(30);

pub struct Collector {
    /// `None` for agents and direct scrapes.
    scrape_interval: Option<Duration>,
    /// How far back any subscriber looks. `None` while there is none.
    pub history: Option<Duration>,
    pub reads_buckets: bool,
    /// Of direct scrapes.
    pub page_period: Duration,
    /// While it lasts, no reading arrives.
    outage: Range<Duration>,
    /// By the replica's number.
    records: BTreeMap<usize, ReplicaRecord>,
    random: fastrand::Rng,
}

#[derive(Default)]
pub struct ReplicaRecord {
    /// Every pod is scraped at its own time.
    offset: u64,
    /// What its exporter shows.
    exported_utilization: Option<f64>,
    /// Both are oldest first.
    pub utilization: VecDeque<(Moment, f64)>,
    pub pages: VecDeque<(Moment, Page)>,
}

impl Collector {
    pub fn new(scrape_interval: Option<Duration>, model: &Model) -> Self {
        let (outage, random) = (model.outage.clone(), fastrand::Rng::with_seed(model.seed));
        Self {
            scrape_interval,
            history: None,
            reads_buckets: false,
            page_period: STEP,
            outage,
            records: BTreeMap::new(),
            random,
        }
    }

    pub fn is_scraped(&self) -> bool {
        self.scrape_interval.is_some()
    }

    /// How long a sample stands for the present.
    pub fn fresh(&self) -> Duration {
        self.scrape_interval.map_or(pace::fresh_at(self.page_period), |interval| interval * 2 + FRESH)
    }

    pub fn is_out(&self, now: Moment) -> bool {
        self.outage.contains(&now.since(Moment(0)))
    }

    pub fn record_of(&self, pod: &Pod) -> Option<&ReplicaRecord> {
        self.records.get(&pod.id.rsplit_once('-')?.1.parse().ok()?)
    }

    /// To be called once a second.
    pub fn collect(&mut self, fleet: &Fleet<'_>, now: Moment) {
        let Some(history) = self.history else { return };
        for number in &fleet.present {
            let new =
                || ReplicaRecord { offset: self.random.u64(..EXPORTER_PERIOD.as_secs()), ..ReplicaRecord::default() };
            self.records.entry(*number).or_insert_with(new);
        }
        let (second, is_out, from) = (now.since(Moment(0)).as_secs(), self.is_out(now), now - history - self.fresh());
        let scrape_interval = self.scrape_interval;
        let (reads_buckets, page_period) = (self.reads_buckets, self.page_period);
        let bucket_period = if reads_buckets { BUCKET_PERIOD } else { SLOW_BUCKET_PERIOD };
        self.records.retain(|number, record| {
            let replica = &fleet.replicas[*number];
            let is_due = |period: Option<Duration>, shift: u64| {
                period.is_none_or(|period| (second + shift).is_multiple_of(period.as_secs()))
            };
            // The two clocks are unrelated, so a value waits in the exporter for a time that differs from pod to pod.
            if is_due(scrape_interval.and(Some(EXPORTER_PERIOD)), record.offset * 7 + *number as u64) {
                record.exported_utilization = None;
            }
            let utilization = *record.exported_utilization.get_or_insert(replica.utilization);
            if replica.phase != Phase::Gone && !is_out && is_due(scrape_interval, record.offset) {
                // A GPU is reported from its pod's creation, but a server has no page until it is up.
                record.utilization.push_back((now, utilization));
            }
            let is_urgent =
                |page: &Page| replica.phase == Phase::Terminating || page.as_ref().is_ok_and(EngineMetrics::has_queue);
            let period = if record.pages.back().is_none_or(|(_, page)| is_urgent(page)) { STEP } else { page_period };
            let is_page_due = match scrape_interval {
                Some(_) => is_due(scrape_interval, record.offset),
                None => now.since(Moment(0)).as_millis() % period.as_millis() < STEP.as_millis(),
            };
            if replica.phase != Phase::Gone && !is_out && replica.is_ready(now) && is_page_due {
                let with_buckets = match scrape_interval {
                    Some(_) => reads_buckets,
                    None => {
                        period * 2 > bucket_period
                            || second % bucket_period.as_secs() < period.as_secs_f64().ceil() as u64
                    }
                };
                let durations = (with_buckets && fleet.shutdown.is_some()).then(|| replica.engine.durations().into());
                let page = EngineMetrics { durations, ..replica.engine.page(with_buckets && reads_buckets) };
                record.pages.push_back((now, Ok(page)));
            }
            while record.utilization.pop_front_if(|(at, _)| *at < from).is_some() {}
            while record.pages.pop_front_if(|(at, _)| *at < from).is_some() {}
            replica.phase != Phase::Gone || !record.utilization.is_empty()
        });
    }

    /// What Prometheus would answer. `None` is an empty result.
    pub fn evaluate(&self, query: Query, now: Moment) -> Option<f64> {
        let step = self.scrape_interval.unwrap_or(STEP);
        if query.window_first || query.window.is_zero() {
            // A series ends with the first scrape that lacks it.
            return self.across_pods(query, now, if query.window_first { query.window } else { step });
        }
        let last_step = Moment(now.0 - now.0 % step.as_millis() as i64);
        let steps = (0..).map(|back| last_step - step * back).take_while(|at| now.since(*at) < query.window);
        mean(steps.filter_map(|at| self.across_pods(query, at, step)))
    }

    /// Each pod's mean over the `span` up to `at`, added up or averaged.
    fn across_pods(&self, query: Query, at: Moment, span: Duration) -> Option<f64> {
        let is_within = |taken: &Moment| *taken <= at && at.since(*taken) < span;
        let requests = |page: &Page| {
            let metrics = page.as_ref().ok()?;
            let parts = [(query.running, metrics.running), (query.waiting, metrics.waiting)];
            parts.into_iter().filter(|(used, _)| *used).map(|(_, part)| part).sum::<Option<f64>>()
        };
        // Like Prometheus, it needs two samples, and extends them by no more than a step.
        let rate = |record: &ReplicaRecord| {
            let pages = record.pages.iter().filter(|(taken, _)| is_within(taken));
            let mut counts = pages.filter_map(|(taken, page)| Some((*taken, page.as_ref().ok()?.requests?)));
            let ((from, before), (until, after)) = counts.next().zip(counts.next_back())?;
            let (seen, step) = (until.since(from), self.scrape_interval.unwrap_or(STEP));
            Some((after - before) / seen.as_secs_f64() * (seen + step).div_duration_f64(span).min(1.0))
        };
        let of_pod = |record: &ReplicaRecord| match query.utilization {
            _ if query.finished => rate(record),
            true => mean(record.utilization.iter().filter(|(taken, _)| is_within(taken)).map(|(_, percent)| *percent)),
            false => {
                mean(record.pages.iter().filter(|(taken, _)| is_within(taken)).filter_map(|(_, page)| requests(page)))
            }
        };
        let values = self.records.values().filter_map(of_pod);
        if query.per_pod { mean(values) } else { values.reduce(|sum, value| sum + value) }
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0_u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

//! `source: pods`: reads inference servers' metrics straight from their pods.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{
    MetricSource, SourceReadings, Subscriber,
    scraping::{Credentials, Endpoint, PageHistory, PageReader, PageRequest, Scraper, Wanted},
};
use crate::{
    collect::engines::{page, table, timeline::PageQuery, unused},
    model::{
        error::ScalerError,
        exposition::Sample,
        observation::{NoSampleReason, PodReadings},
        page::{EngineMetrics, Page},
        pod::Pod,
        replica::groups,
        scaled_object::ObjectName,
        series_selector::SeriesSelector,
        time::Moment,
        trigger::{KeyReader, SourceKind, Trigger, sources},
    },
};

/// Reads the trigger's own series, or with `None` the engine's metrics.
#[derive(Clone, PartialEq)]
pub struct EngineReader(Option<SeriesSelector>);

impl PageReader for EngineReader {
    type Figures = EngineMetrics;
    const USUAL_PORTS: &[u16] = &[8000, 30000, 8002, 8080, 3000, 80];
    const MAX_READERS: usize = 16;
    const KEYS: [&str; 3] = ["port", "path", "credentials"];

    fn known_names(with_buckets: bool) -> impl Iterator<Item = &'static str> {
        table::all_names(with_buckets)
    }

    fn own_series(&self) -> Option<&SeriesSelector> {
        self.0.as_ref()
    }

    fn read(&self, samples: &[Sample]) -> Result<EngineMetrics, NoSampleReason> {
        page::interpret(
            samples,
            self.0.as_ref(),
            "turn on the server's metrics, or set port and path, or name a series",
        )
    }

    fn fits(&self, samples: &[Sample]) -> bool {
        self.0.is_none() && page::recognize(samples).is_some() || self.read(samples).is_ok()
    }

    fn adds_up_ranks(&self) -> bool {
        self.0.is_none()
    }

    fn needs_close_look(page: &EngineMetrics) -> bool {
        page.has_queue()
    }
}

pub struct ScrapeQuery {
    request: PageRequest<EngineReader>,
    pages: PageQuery,
}

pub struct PodSource(Scraper<EngineReader>);

impl PodSource {
    pub fn new(allow_loopback: bool, credentials: Arc<Credentials>) -> std::io::Result<Self> {
        Scraper::new(allow_loopback, credentials).map(Self)
    }

    /// What a pod that has had no request stands for. `None` while no pod needs that, as is usual.
    fn unused_pages(&self, query: &ScrapeQuery, pods: &[Arc<Pod>]) -> Option<HashMap<TwinKey, EngineMetrics>> {
        let lacking = self.0.read(&query.request, pods, |_, history| lacks_series(history));
        lacking.contains(&Ok(Some(true))).then(|| {
            let pages = self.0.read(&query.request, pods, |pod, history| {
                let (_, latest) = history.pages.back()?;
                Some((twin_key(pod, history)?, unused::like(latest.as_ref().ok().filter(|page| !page.is_follower)?)))
            });
            pages.into_iter().filter_map(|page| page.ok()??).collect()
        })
    }
}

impl MetricSource for PodSource {
    type Query = ScrapeQuery;

    fn kind(&self) -> &'static SourceKind {
        &sources::PODS
    }

    fn check(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<ScrapeQuery, ScalerError> {
        let pages = PageQuery::of(trigger).ok_or_else(|| ScalerError::not_measured(trigger))?;
        let request = PageRequest {
            namespace: object.namespace.clone(),
            location: keys.page_location().clone(),
            reader: EngineReader(pages.series.clone()),
            history: pages.history,
            period: pages.period,
            with_buckets: pages.is_goal,
        };
        self.0.check(&request)?;
        Ok(ScrapeQuery { request, pages })
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, ScrapeQuery>], now: Moment) {
        let wanted = subscribers.iter().map(|own| Wanted {
            request: &own.query.request,
            pods: own.pods(),
            is_urgent: false,
            are_pods_stale: own.is_stale(),
        });
        self.0.subscribe(wanted, now);
    }

    fn read(&self, query: &ScrapeQuery, pods: &[Arc<Pod>], _: Duration, now: Moment) -> SourceReadings {
        let unused_pages = self.unused_pages(query, pods);
        let read = self.0.read(&query.request, pods, |pod, history| {
            let unused = unused_pages.as_ref().and_then(|pages| pages.get(&twin_key(pod, history)?));
            let readings = match unused.filter(|_| lacks_series(history)) {
                Some(unused) => query.pages.readings(&idle_until_first_series(history, unused), now),
                None => query.pages.readings(&history.pages, now),
            };
            PodReadings { fresh: history.fresh, has_had_page: history.first_read.is_some(), ..readings }
        });
        let silent = |problem: String| PodReadings::failing(NoSampleReason::Fault(problem.into()), now);
        read.into_iter().map(|readings| readings.map_or_else(silent, Option::unwrap_or_default)).collect()
    }
}

/// Pods of one template, whose pages are at the same port and path, run the same server. If one shows series and
/// another shows none, the second has had no request yet.
#[derive(PartialEq, Eq, Hash)]
struct TwinKey {
    revision: String,
    /// A group's leader and workers share a revision, but not a template.
    is_worker: bool,
    endpoint: Endpoint,
}

fn twin_key(pod: &Pod, history: &PageHistory<EngineReader>) -> Option<TwinKey> {
    Some(TwinKey {
        revision: pod.revision()?.into(),
        is_worker: groups::is_worker(pod),
        endpoint: history.endpoint.clone()?,
    })
}

/// A page that has lost its series is no proof of an idle pod, so only those before its first series count.
fn is_before_first_series(history: &PageHistory<EngineReader>, (at, page): &(Moment, Page)) -> bool {
    matches!(page, Err(NoSampleReason::NoSeries(_))) && history.first_read.is_none_or(|first| *at < first)
}

fn lacks_series(history: &PageHistory<EngineReader>) -> bool {
    history.pages.iter().take_while(|(_, page)| page.is_err()).any(|dated| is_before_first_series(history, dated))
}

fn idle_until_first_series(history: &PageHistory<EngineReader>, unused: &EngineMetrics) -> Vec<(Moment, Page)> {
    let idle_or_own = |dated: &(Moment, Page)| match is_before_first_series(history, dated) {
        true => (dated.0, Ok(unused.clone())),
        false => dated.clone(),
    };
    history.pages.iter().map(idle_or_own).collect()
}

//! `source: pods`: reads inference servers' metrics straight from their pods.

use std::{sync::Arc, time::Duration};

use super::{
    MetricSource, SourceReadings, Subscriber,
    scraping::{Credentials, PageReader, PageRequest, Scraper, Wanted},
};
use crate::{
    core::{
        exposition::Sample,
        observation::{NoSampleReason, PodReadings},
        pod::Pod,
        scaled_object::ObjectName,
        series_selector::SeriesSelector,
        time::{FRESH, Moment},
        trigger::{DEFAULT_WINDOW, KeyReader, Signal, SourceKind, Trigger},
    },
    engines::{page, page::EngineMetrics, table, timeline::PageQuery},
    scaler::ScalerError,
};

pub static KIND: SourceKind = SourceKind {
    name: "pods",
    default_window: DEFAULT_WINDOW,
    max_sample_age: FRESH,
    measures: Signal::is_from_pages,
    read_keys: |keys| _ = keys.page_location(),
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

    fn own_name(&self) -> Option<&str> {
        self.0.as_ref().map(|series| series.name.as_str())
    }

    fn read(&self, samples: &[Sample]) -> Result<EngineMetrics, NoSampleReason> {
        page::interpret(
            samples,
            self.0.as_ref(),
            "turn on the server's metrics, or set port and path, or name a series",
        )
    }
}

pub struct ScrapeQuery {
    request: PageRequest<EngineReader>,
    pages: PageQuery,
}

pub struct PodSource(Scraper<EngineReader>);

impl PodSource {
    pub fn new(allow_loopback: bool, credentials: Arc<Credentials>) -> reqwest::Result<Self> {
        Scraper::new(allow_loopback, credentials).map(Self)
    }
}

impl MetricSource for PodSource {
    type Query = ScrapeQuery;

    fn kind(&self) -> &'static SourceKind {
        &KIND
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
            with_buckets: pages.is_goal,
        };
        self.0.check(&request)?;
        Ok(ScrapeQuery { request, pages })
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, ScrapeQuery>], now: Moment) {
        let wanted =
            subscribers.iter().map(|own| Wanted { request: &own.query.request, pods: own.pods(), is_urgent: false });
        self.0.subscribe(wanted, now);
    }

    fn read(&self, query: &ScrapeQuery, pods: &[Arc<Pod>], _: Duration, now: Moment) -> SourceReadings {
        let read = self.0.read(&query.request, pods, |_, history| PodReadings {
            has_had_page: history.has_had_page,
            ..query.pages.readings(&history.pages, now)
        });
        let silent = |problem: String| PodReadings::failing(NoSampleReason::Fault(problem.into()), now);
        read.into_iter().map(|readings| readings.map_or_else(silent, Option::unwrap_or_default)).collect()
    }
}

//! One page of one pod: the task that scrapes it, and its recent contents.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    endpoints::Candidates,
    finder::{Finder, Round},
};
use crate::{
    core::{
        exposition::{Names, Sample},
        observation::PodReadings,
        series_selector::SeriesSelector,
        time::{FRESH, Moment, STEP},
        trigger::PageLocation,
    },
    engines::{fetch::Fetcher, page, page::Page, table, timeline::PageQuery},
    runtime::{clock, supervisor},
};

const MAX_SERIES: usize = 16;

pub struct ScrapeClient {
    fetcher: Fetcher,
    engine_names: Arc<Names>,
    engine_names_with_buckets: Arc<Names>,
}

impl ScrapeClient {
    pub fn new() -> reqwest::Result<Self> {
        let names = |with_buckets| Arc::new(Names::new(table::all_names(with_buckets)));
        Ok(Self { fetcher: Fetcher::new()?, engine_names: names(false), engine_names_with_buckets: names(true) })
    }

    fn names_for(&self, wanted: &[Option<SeriesSelector>], with_buckets: bool) -> Arc<Names> {
        if wanted.iter().all(Option::is_none) {
            return if with_buckets { &self.engine_names_with_buckets } else { &self.engine_names }.clone();
        }
        let own_names = wanted.iter().flatten().map(|series| series.name.as_str());
        Arc::new(Names::new(own_names.chain(table::all_names(with_buckets).map(|name| name as &str))))
    }
}

/// How many of one namespace's scrapes may be under way. A pod that was slow last time waits among its like, and
/// delays no other.
pub struct ScrapeSlots {
    quick: Semaphore,
    slow: Semaphore,
}

impl Default for ScrapeSlots {
    fn default() -> Self {
        Self { quick: Semaphore::new(512), slow: Semaphore::new(128) }
    }
}

pub struct ScrapeTarget {
    pub location: PageLocation,
    /// Whether the latest round of subscriptions asked for it.
    pub is_wanted: bool,
    state: Arc<Mutex<TargetState>>,
    task: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct TargetState {
    candidates: Option<Candidates>,
    histories: Vec<SeriesHistory>,
    has_goal: bool,
}

struct SeriesHistory {
    /// `None` for the engine's own metrics.
    series: Option<SeriesSelector>,
    /// The last round of subscriptions that asked for it.
    subscribed: Moment,
    is_wanted: bool,
    keep_for: Duration,
    pages: VecDeque<(Moment, Page)>,
}

impl ScrapeTarget {
    pub fn new(location: PageLocation) -> Self {
        Self { location, is_wanted: false, state: Arc::default(), task: None }
    }

    pub fn keep_scraping(
        &mut self,
        candidates: Candidates,
        queries: &[&PageQuery],
        (client, slots): (&Arc<ScrapeClient>, &Arc<ScrapeSlots>),
        now: Moment,
    ) {
        let mut state = self.state.lock();
        state.candidates = Some(candidates);
        state.has_goal = queries.iter().any(|query| query.is_goal);
        state.histories.iter_mut().for_each(|history| history.is_wanted = false);
        queries.iter().for_each(|query| state.want(query, now));
        self.is_wanted = true;
        self.task.get_or_insert_with(|| {
            let (state, client, slots) = (self.state.clone(), client.clone(), slots.clone());
            let scraping = move || scrape(state.clone(), client.clone(), slots.clone());
            AbortOnDropHandle::new(supervisor::spawn_restarting("scrapes a pod", scraping))
        });
    }

    /// Stops the task if nothing wants the page. Returns whether any of its pages is still within a window.
    pub fn tidy(&mut self, now: Moment) -> bool {
        if !self.is_wanted {
            self.task = None;
        }
        let mut state = self.state.lock();
        state.histories.retain(|history| now.since(history.subscribed) <= history.keep_for);
        !state.histories.is_empty()
    }

    pub fn read(&self, query: &PageQuery, now: Moment) -> Result<PodReadings, String> {
        let state = self.state.lock();
        match state.histories.iter().find(|history| history.series == query.series) {
            Some(history) => Ok(query.readings(&history.pages, now)),
            None if state.histories.len() >= MAX_SERIES => {
                Err(format!("{MAX_SERIES} series are read from it already, which is the limit"))
            }
            None => Ok(PodReadings::default()),
        }
    }
}

impl TargetState {
    fn want(&mut self, query: &PageQuery, now: Moment) {
        let keep_for = query.history + FRESH;
        let has_room = self.histories.len() < MAX_SERIES;
        match self.histories.iter_mut().find(|history| history.series == query.series) {
            Some(history) => {
                history.keep_for = if history.is_wanted { history.keep_for.max(keep_for) } else { keep_for };
                (history.subscribed, history.is_wanted) = (now, true);
            }
            None if has_room => {
                let (series, pages) = (query.series.clone(), VecDeque::new());
                self.histories.push(SeriesHistory { series, subscribed: now, is_wanted: true, keep_for, pages });
            }
            None => {}
        }
    }

    fn next_round(&self) -> Option<(Candidates, Vec<Option<SeriesSelector>>)> {
        let wanted = self.histories.iter().filter(|history| history.is_wanted);
        Some((self.candidates.clone()?, wanted.map(|history| history.series.clone()).collect()))
    }

    fn record(&mut self, series: &Option<SeriesSelector>, page: Page, now: Moment) {
        if let Some(history) = self.histories.iter_mut().find(|history| history.series == *series) {
            while history.pages.pop_front_if(|(at, _)| now.since(*at) > history.keep_for).is_some() {}
            history.pages.push_back((now, page));
        }
    }
}

async fn scrape(state: Arc<Mutex<TargetState>>, client: Arc<ScrapeClient>, slots: Arc<ScrapeSlots>) {
    // Each series may be on a page of its own.
    let mut finders: Vec<(Option<SeriesSelector>, Finder)> = Vec::new();
    let mut was_slow = false;
    // The first step is short by chance, which spreads pods that started together over the second.
    let mut next = Instant::now() + STEP / 4 + STEP.mul_f64(fastrand::f64());
    for round_number in 0_u64.. {
        let slot = if was_slow { &slots.slow } else { &slots.quick }.acquire().await;
        let Some((candidates, wanted)) = state.lock().next_round() else { return };
        finders.retain(|(series, _)| wanted.contains(series));
        for series in &wanted {
            if finders.iter().all(|(known, _)| known != series) {
                finders.push((series.clone(), Finder::default()));
            }
        }

        let with_buckets =
            state.lock().has_goal && round_number.is_multiple_of(crate::engines::latency::BUCKET_PERIOD.as_secs());
        let (began, names) = (Instant::now(), client.names_for(&wanted, with_buckets));
        let round =
            Round { fetcher: &client.fetcher, candidates: &candidates, wanted: &names, pages: Mutex::default() };
        let mut scrapes = Vec::new();
        for (series, finder) in &mut finders {
            scrapes.push(scrape_series(&state, &round, series, finder));
        }
        join_all(scrapes).await;
        was_slow = began.elapsed() >= STEP / 2;
        drop((slot, round));

        sleep_until(next).await;
        next = (next + STEP).max(Instant::now() + STEP / 2);
    }
}

async fn scrape_series(
    state: &Mutex<TargetState>,
    round: &Round<'_>,
    series: &Option<SeriesSelector>,
    finder: &mut Finder,
) {
    let advice = "turn on the server's metrics, or set port and path, or name a series";
    let interpret = |samples: &[Sample]| page::interpret(samples, series.as_ref(), advice);
    let samples = finder.scrape(round, |samples| interpret(samples).is_ok()).await;
    let page = samples.and_then(|samples| interpret(&samples));
    state.lock().record(series, page, clock::now());
}

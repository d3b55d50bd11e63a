//! One page of one pod: the task that scrapes it, and its recent contents.

use std::{io, sync::Arc, sync::OnceLock, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Credentials, PageHistory, PageReader, PageRequest,
    budget::{Allowance, ScrapeBudget},
    connection::IdleConnections,
    endpoints::Candidates,
    fetch::{Fetcher, Visit},
    finder::{Endpoint, Finder, Round},
    pace::Pace,
};
use crate::{
    collect::engines::latency::{BUCKET_PERIOD, SLOW_BUCKET_PERIOD},
    model::{
        exposition::{Names, Parser},
        observation::NoSampleReason,
        pod::{Phase, Pod},
        series_selector::SeriesSelector,
        time::{Moment, STEP},
        trigger::PageLocation,
    },
    runtime::{clock, supervisor},
};

const URGENT_PERIOD: Duration = Duration::from_millis(250);

/// Scrapes have threads of their own, so that no page delays a call from KEDA.
fn scraping_threads() -> io::Result<Handle> {
    static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();
    let start = || Builder::new_multi_thread().worker_threads(2).thread_name("scrapes").enable_all().build();
    RUNTIME.get_or_init(start).as_ref().map(|runtime| runtime.handle().clone()).map_err(io::Error::other)
}

pub struct ScrapeClient {
    threads: Handle,
    fetcher: Fetcher,
    pub credentials: Arc<Credentials>,
    known_names: Arc<Names>,
    known_names_with_buckets: Arc<Names>,
}

impl ScrapeClient {
    pub fn new<Reader: PageReader>(credentials: Arc<Credentials>) -> io::Result<Self> {
        let [known_names, known_names_with_buckets] =
            [false, true].map(|with_buckets| Names::new(Reader::known_names(with_buckets)).into());
        let (threads, fetcher) = (scraping_threads()?, Fetcher::new()?);
        Ok(Self { threads, fetcher, credentials, known_names, known_names_with_buckets })
    }

    /// The known names, and all that the readers want.
    fn names_for<Reader: PageReader>(&self, readers: &[Reader], with_buckets: bool) -> (&Names, Arc<Names>) {
        let known = if with_buckets { &self.known_names_with_buckets } else { &self.known_names };
        if readers.iter().all(|reader| reader.own_series().is_none()) {
            return (known, known.clone());
        }
        let own_names = readers.iter().filter_map(Reader::own_series).map(|series| series.name.as_str());
        (known, Arc::new(Names::new(own_names.chain(Reader::known_names(with_buckets).map(|name| name as &str)))))
    }

    async fn fetcher(&self, credentials: Option<&str>) -> Result<Fetcher, NoSampleReason> {
        let Some(name) = credentials else { return Ok(self.fetcher.clone()) };
        self.credentials.fetcher(name).await.map_err(|problem| NoSampleReason::Fault(problem.into()))
    }
}

pub struct ScrapeTarget<Reader: PageReader> {
    pub location: PageLocation,
    /// Whether the latest round of subscriptions asked for it.
    pub is_wanted: bool,
    /// As it was when its candidates were listed.
    pod: Option<Arc<Pod>>,
    state: Arc<Mutex<TargetState<Reader>>>,
    task: Option<AbortOnDropHandle<()>>,
}

struct TargetState<Reader: PageReader> {
    candidates: Option<Arc<Candidates>>,
    histories: Vec<PageHistory<Reader>>,
    with_buckets: bool,
    /// The shortest that a trigger wants.
    period: Duration,
    /// Ends the wait for the next scrape, when that has become shorter.
    hurry: Arc<Notify>,
}

impl<Reader: PageReader> ScrapeTarget<Reader> {
    pub fn new(location: PageLocation) -> Self {
        let state = TargetState {
            candidates: None,
            histories: Vec::new(),
            with_buckets: false,
            period: STEP,
            hurry: Arc::default(),
        };
        Self { location, is_wanted: false, pod: None, state: Arc::new(state.into()), task: None }
    }

    /// `None` if the pod has changed.
    pub fn candidates_of(&self, pod: &Arc<Pod>) -> Option<Arc<Candidates>> {
        self.pod.as_ref().filter(|known| Arc::ptr_eq(known, pod))?;
        self.state.lock().candidates.clone()
    }

    pub fn want(
        &mut self,
        pod: &Arc<Pod>,
        candidates: Arc<Candidates>,
        requests: &[&PageRequest<Reader>],
        is_urgent: bool,
        now: Moment,
    ) {
        let mut state = self.state.lock();
        let period_before = state.next_period();
        state.candidates = Some(candidates);
        state.with_buckets = requests.iter().any(|request| request.with_buckets);
        // The last pages of a pod tell whether it cut requests.
        let at_most = [(is_urgent, URGENT_PERIOD), (pod.phase == Phase::Terminating, STEP)];
        let at_most = at_most.into_iter().filter_map(|(holds, period)| holds.then_some(period));
        state.period = requests.iter().map(|request| request.period).chain(at_most).min().unwrap_or(STEP);
        state.histories.iter_mut().for_each(|history| history.is_wanted = false);
        requests.iter().for_each(|request| state.want(request, now));
        if state.next_period() < period_before {
            state.hurry.notify_one();
        }
        (self.is_wanted, self.pod) = (true, Some(pod.clone()));
    }

    pub fn keep_scraping(&mut self, client: &Arc<ScrapeClient>, budget: &Arc<ScrapeBudget>) {
        self.task.get_or_insert_with(|| {
            let (timers, _threads) = (Handle::current(), client.threads.enter());
            let (state, client, budget) = (self.state.clone(), client.clone(), budget.clone());
            let credentials = self.location.credentials.clone();
            let scraping =
                move || scrape(state.clone(), client.clone(), budget.clone(), credentials.clone(), timers.clone());
            AbortOnDropHandle::new(supervisor::spawn_restarting("scrapes a pod", scraping))
        });
    }

    /// Stops the task if nothing wants the page. Returns whether any of its pages is still within a window.
    pub fn tidy(&mut self, now: Moment) -> bool {
        if !self.is_wanted {
            self.task = None;
        }
        let mut state = self.state.lock();
        state.histories.retain(|history| now.since(history.subscribed) <= history.keep_for + history.fresh);
        !state.histories.is_empty()
    }

    pub fn read<T>(
        &self,
        reader: &Reader,
        summarize: impl FnOnce(&PageHistory<Reader>) -> T,
    ) -> Result<Option<T>, String> {
        let state = self.state.lock();
        match state.histories.iter().find(|history| history.reader == *reader) {
            None if state.histories.len() >= Reader::MAX_READERS => {
                Err(format!("{} series are read from it already, which is the limit", Reader::MAX_READERS))
            }
            history => Ok(history.map(summarize)),
        }
    }
}

impl<Reader: PageReader> TargetState<Reader> {
    fn want(&mut self, request: &PageRequest<Reader>, now: Moment) {
        let keep_for = request.history;
        let has_room = self.histories.len() < Reader::MAX_READERS;
        match self.histories.iter_mut().find(|history| history.reader == request.reader) {
            Some(history) => {
                history.keep_for = if history.is_wanted { history.keep_for.max(keep_for) } else { keep_for };
                (history.subscribed, history.is_wanted) = (now, true);
            }
            None if has_room => self.histories.push(PageHistory::new(request.reader.clone(), keep_for, now)),
            None => {}
        }
    }

    fn next_round(&self) -> Option<(Arc<Candidates>, Vec<Reader>)> {
        let wanted = self.histories.iter().filter(|history| history.is_wanted);
        Some((self.candidates.clone()?, wanted.map(|history| history.reader.clone()).collect()))
    }

    fn next_period(&self) -> Duration {
        let is_eager = |history: &PageHistory<Reader>| {
            history.is_wanted
                && history.pages.back().is_none_or(|(_, page)| page.as_ref().is_ok_and(Reader::needs_close_look))
        };
        if self.histories.iter().any(is_eager) { self.period.min(STEP) } else { self.period }
    }

    fn record(
        &mut self,
        reader: &Reader,
        page: Result<Reader::Figures, NoSampleReason>,
        endpoint: &Option<Endpoint>,
        budget: &ScrapeBudget,
    ) {
        if let Some(history) = self.histories.iter_mut().find(|history| history.reader == *reader) {
            history.endpoint.clone_from(endpoint);
            history.record((clock::now(), page), &budget.history);
        }
    }
}

/// It falls due by the `timers` of the subscription loop, so that both follow one clock, also when a bench moves it.
async fn scrape<Reader: PageReader>(
    state: Arc<Mutex<TargetState<Reader>>>,
    client: Arc<ScrapeClient>,
    budget: Arc<ScrapeBudget>,
    credentials: Option<String>,
    timers: Handle,
) {
    // Each series may be on a page of its own.
    let mut finders: Vec<(Reader, Finder)> = Vec::new();
    let (mut was_slow, mut next, mut buckets_read) = (false, None, None);
    let (mut pace, hurry) = (Pace::default(), state.lock().hurry.clone());
    let (mut period, mut connections, mut connected_with) = (STEP, IdleConnections::default(), None);
    loop {
        let slot = if was_slow { &budget.slow_scrapes } else { &budget.quick_scrapes }.acquire().await;
        let Some((candidates, readers)) = state.lock().next_round() else { return };
        finders.retain(|(reader, _)| readers.contains(reader));
        for reader in &readers {
            if finders.iter().all(|(known, _)| known != reader) {
                finders.push((reader.clone(), Finder::default()));
            }
        }

        let began = Instant::now();
        let bucket_period = if state.lock().with_buckets { BUCKET_PERIOD } else { SLOW_BUCKET_PERIOD };
        let with_buckets = buckets_read.is_none_or(|last: Instant| began >= last + bucket_period - period / 2);
        if with_buckets {
            buckets_read = Some(began);
        }
        let (known_names, names) = client.names_for(&readers, with_buckets);
        match client.fetcher(credentials.as_deref()).await {
            Ok(fetcher) => {
                if connected_with.replace(fetcher.tls.clone()).is_some_and(|old| !Arc::ptr_eq(&old, &fetcher.tls)) {
                    connections = IdleConnections::default();
                }
                let new_parser = || Parser::with_filter(&names, Reader::filter(&readers, known_names));
                let round = Round {
                    fetcher: &fetcher,
                    candidates: &candidates,
                    new_parser: &new_parser,
                    visit: Visit { connections: &connections, allowance: Allowance::new(&budget) },
                    keys: Reader::KEYS,
                    pages: Mutex::default(),
                    took: Mutex::default(),
                };
                let mut scrapes = Vec::new();
                for (reader, finder) in &mut finders {
                    scrapes.push(scrape_for(&state, &round, reader, finder));
                }
                let has_pattern = readers.iter().filter_map(Reader::own_series).any(SeriesSelector::has_pattern);
                budget.cpu.meter(has_pattern, join_all(scrapes)).await;
                round.took.into_inner().into_iter().for_each(|took| pace.note(took));
            }
            Err(why) => readers.iter().for_each(|reader| state.lock().record(reader, Err(why.clone()), &None, &budget)),
        }
        was_slow = began.elapsed() >= STEP / 2;
        drop(slot);

        let fresh = pace.fresh(state.lock().period);
        state.lock().histories.iter_mut().for_each(|history| history.fresh = fresh);

        next = loop {
            period = pace.period(state.lock().next_period());
            // The first step is short by chance, which spreads pods that started together over the period.
            let first = || began + STEP / 4 + period.mul_f64(fastrand::f64());
            let due = next.map_or_else(first, |last: Instant| (last + period).max(began + period / 2));
            let wait = {
                let _timers = timers.enter();
                timeout_at(due, hurry.notified())
            };
            if wait.await.is_err() {
                break Some(due);
            }
        };
    }
}

async fn scrape_for<Reader: PageReader>(
    state: &Mutex<TargetState<Reader>>,
    round: &Round<'_>,
    reader: &Reader,
    finder: &mut Finder,
) {
    let samples = finder.scrape(round, reader).await;
    let page = samples.and_then(|samples| reader.read(&samples));
    state.lock().record(reader, page, &finder.answered_at, round.visit.allowance.budget);
}

//! One page of one pod: the task that scrapes it, and its recent contents.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Credentials, PageReader, PageRequest,
    endpoints::Candidates,
    finder::{Endpoint, Finder, Round},
    pace::Pace,
};
use crate::{
    collect::engines::{
        fetch::Fetcher,
        latency::{BUCKET_PERIOD, SLOW_BUCKET_PERIOD},
    },
    model::{
        exposition::Names,
        observation::NoSampleReason,
        pod::{Phase, Pod},
        time::{FRESH, Moment, STEP},
        trigger::PageLocation,
    },
    runtime::{clock, supervisor},
};

const URGENT_PERIOD: Duration = Duration::from_millis(250);

pub struct ScrapeClient {
    fetcher: Fetcher,
    pub credentials: Arc<Credentials>,
    known_names: Arc<Names>,
    known_names_with_buckets: Arc<Names>,
}

impl ScrapeClient {
    pub fn new<Reader: PageReader>(credentials: Arc<Credentials>) -> reqwest::Result<Self> {
        let [known_names, known_names_with_buckets] =
            [false, true].map(|with_buckets| Names::new(Reader::known_names(with_buckets)).into());
        Ok(Self { fetcher: Fetcher::new()?, credentials, known_names, known_names_with_buckets })
    }

    fn names_for<Reader: PageReader>(&self, readers: &[Reader], with_buckets: bool) -> Arc<Names> {
        if readers.iter().all(|reader| reader.own_name().is_none()) {
            return if with_buckets { &self.known_names_with_buckets } else { &self.known_names }.clone();
        }
        let own_names = readers.iter().filter_map(Reader::own_name);
        Arc::new(Names::new(own_names.chain(Reader::known_names(with_buckets).map(|name| name as &str))))
    }

    async fn fetcher(&self, credentials: Option<&str>) -> Result<Fetcher, NoSampleReason> {
        let Some(name) = credentials else { return Ok(self.fetcher.clone()) };
        self.credentials.fetcher(name).await.map_err(|problem| NoSampleReason::Fault(problem.into()))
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

pub struct PageHistory<Reader: PageReader> {
    reader: Reader,
    /// The last round of subscriptions that asked for it.
    subscribed: Moment,
    is_wanted: bool,
    keep_for: Duration,
    /// Oldest first.
    pub pages: VecDeque<(Moment, Result<Reader::Figures, NoSampleReason>)>,
    /// How long a page stands for the present.
    pub fresh: Duration,
    /// When a page could first be read, however long ago.
    pub first_read: Option<Moment>,
    /// Where the latest page came from.
    pub endpoint: Option<Endpoint>,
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

    pub fn keep_scraping(&mut self, client: &Arc<ScrapeClient>, slots: &Arc<ScrapeSlots>) {
        self.task.get_or_insert_with(|| {
            let (state, client, slots) = (self.state.clone(), client.clone(), slots.clone());
            let credentials = self.location.credentials.clone();
            let scraping = move || scrape(state.clone(), client.clone(), slots.clone(), credentials.clone());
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
            None if has_room => {
                let (reader, pages) = (request.reader.clone(), VecDeque::new());
                self.histories.push(PageHistory {
                    reader,
                    subscribed: now,
                    is_wanted: true,
                    keep_for,
                    pages,
                    fresh: FRESH,
                    first_read: None,
                    endpoint: None,
                });
            }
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

    fn record(&mut self, reader: &Reader, page: Result<Reader::Figures, NoSampleReason>, endpoint: &Option<Endpoint>) {
        let now = clock::now();
        if let Some(history) = self.histories.iter_mut().find(|history| history.reader == *reader) {
            let keep_for = history.keep_for + history.fresh;
            while history.pages.pop_front_if(|(at, _)| now.since(*at) > keep_for).is_some() {}
            history.endpoint.clone_from(endpoint);
            history.first_read = history.first_read.or(page.is_ok().then_some(now));
            history.pages.push_back((now, page));
        }
    }
}

async fn scrape<Reader: PageReader>(
    state: Arc<Mutex<TargetState<Reader>>>,
    client: Arc<ScrapeClient>,
    slots: Arc<ScrapeSlots>,
    credentials: Option<String>,
) {
    // Each series may be on a page of its own.
    let mut finders: Vec<(Reader, Finder)> = Vec::new();
    let (mut was_slow, mut next, mut buckets_read) = (false, None, None);
    let (mut pace, hurry) = (Pace::default(), state.lock().hurry.clone());
    let mut period = STEP;
    loop {
        let slot = if was_slow { &slots.slow } else { &slots.quick }.acquire().await;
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
        let names = client.names_for(&readers, with_buckets);
        match client.fetcher(credentials.as_deref()).await {
            Ok(fetcher) => {
                let round = Round {
                    fetcher: &fetcher,
                    candidates: &candidates,
                    wanted: &names,
                    keys: Reader::KEYS,
                    pages: Mutex::default(),
                    took: Mutex::default(),
                };
                let mut scrapes = Vec::new();
                for (reader, finder) in &mut finders {
                    scrapes.push(scrape_for(&state, &round, reader, finder));
                }
                join_all(scrapes).await;
                round.took.into_inner().into_iter().for_each(|took| pace.note(took));
            }
            Err(why) => readers.iter().for_each(|reader| state.lock().record(reader, Err(why.clone()), &None)),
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
            if timeout_at(due, hurry.notified()).await.is_err() {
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
    state.lock().record(reader, page, &finder.answered_at);
}

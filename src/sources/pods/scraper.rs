//! The pods that are being scraped, each by a task of its own, and their recent pages.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

use super::{
    endpoints::{Candidates, PageLocation},
    finder::{Finder, Round},
};
use crate::{
    core::{
        observation::NoSampleReason,
        time::{FRESH, Moment, STEP},
    },
    engines::{
        exposition::{Names, Sample},
        fetch::Fetcher,
        page,
        page::Page,
        series_selector::SeriesSelector,
        table,
    },
    runtime::clock,
    workloads::kubernetes::index::Pod,
};

const MAX_TARGETS: usize = 10_000;
const MAX_HINTS: usize = 4;
const MAX_SERIES: usize = 16;
/// Scraping stops this long after the last sign that a pod is wanted and Ready, since its address may go to another.
const WANT_LIFE: Duration = Duration::from_secs(3);

/// What a trigger wants from a pod.
pub struct Want<'a> {
    pub location: &'a PageLocation,
    /// `None` for the engine's own metrics.
    pub series: Option<&'a SeriesSelector>,
    pub window: Duration,
}

type Key = (Arc<str>, PageLocation);

#[derive(Default)]
struct ScrapeTarget {
    candidates: Option<Candidates>,
    running: bool,
    /// By the series' text, which is empty for the engine.
    tracks: BTreeMap<String, SeriesHistory>,
}

struct SeriesHistory {
    series: Option<SeriesSelector>,
    wanted: Moment,
    window: Duration,
    pages: VecDeque<(Moment, Page)>,
}

pub struct Scraper {
    fetcher: Fetcher,
    allow_loopback: bool,
    engine_names: Arc<Names>,
    targets: Mutex<BTreeMap<Key, Arc<Mutex<ScrapeTarget>>>>,
    /// A pod that was slow last time waits among its like, and delays no other.
    quick: Semaphore,
    slow: Semaphore,
}

impl Scraper {
    pub fn start(allow_loopback: bool) -> reqwest::Result<Arc<Self>> {
        let (quick, slow) = (Semaphore::new(512), Semaphore::new(128));
        let engine_names = Arc::new(Names::new(table::all_names()));
        let scraper = Arc::new(Self {
            fetcher: Fetcher::new()?,
            allow_loopback,
            engine_names,
            targets: Mutex::default(),
            quick,
            slow,
        });
        let expiring = scraper.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FRESH).await;
                let now = clock::now();
                expiring.targets.lock().retain(|_, target| {
                    let mut target = target.lock();
                    target.tracks.retain(|_, track| now.since(track.wanted) <= track.window + FRESH);
                    target.running || !target.tracks.is_empty()
                });
            }
        });
        Ok(scraper)
    }

    /// Passes the pod's pages to `read`, oldest first. While the pod is Ready, this also keeps them coming.
    pub fn pages<T>(
        self: &Arc<Self>,
        pod: &Pod,
        ready: bool,
        want: &Want<'_>,
        read: impl FnOnce(&[(Moment, &Page)]) -> T,
    ) -> Result<T, NoSampleReason> {
        let key = (pod.uid.clone(), want.location.clone());
        let shared = {
            let mut targets = self.targets.lock();
            match targets.get(&key) {
                Some(target) => target.clone(),
                None if !ready => return Err(NoSampleReason::Pending),
                None if targets
                    .range((pod.uid.clone(), PageLocation::default())..)
                    .take_while(|(other, _)| other.0 == pod.uid)
                    .count()
                    >= MAX_HINTS =>
                {
                    return Err(NoSampleReason::Fault(
                        format!("it is scraped with {MAX_HINTS} settings of port and path already, which is the limit")
                            .into(),
                    ));
                }
                None if targets.len() < MAX_TARGETS => targets.entry(key).or_default().clone(),
                None => {
                    return Err(NoSampleReason::Fault(
                        format!("{MAX_TARGETS} pods are being scraped, which is the limit").into(),
                    ));
                }
            }
        };
        let (mut target, text) = (shared.lock(), want.series.map_or("", |series| &series.text));
        if ready {
            self.keep_scraping(&shared, &mut target, pod, want, text)?;
        }
        let pages = target.tracks.get(text).into_iter().flat_map(|track| &track.pages);
        Ok(read(&pages.map(|(at, page)| (*at, page)).collect::<Vec<_>>()))
    }

    fn keep_scraping(
        self: &Arc<Self>,
        shared: &Arc<Mutex<ScrapeTarget>>,
        target: &mut ScrapeTarget,
        pod: &Pod,
        want: &Want<'_>,
        text: &str,
    ) -> Result<(), NoSampleReason> {
        target.candidates = None;
        target.candidates = Some(
            pod.network
                .candidates(want.location, self.allow_loopback)
                .map_err(|why| NoSampleReason::Fault(why.into()))?,
        );
        if target.tracks.len() >= MAX_SERIES && !target.tracks.contains_key(text) {
            return Err(NoSampleReason::Fault(
                format!("{MAX_SERIES} series are read from it already, which is the limit").into(),
            ));
        }
        let new = || SeriesHistory {
            series: want.series.cloned(),
            wanted: Moment::default(),
            window: want.window,
            pages: VecDeque::new(),
        };
        let track = target.tracks.entry(text.into()).or_insert_with(new);
        (track.wanted, track.window) = (clock::now(), track.window.max(want.window));
        if !std::mem::replace(&mut target.running, true) {
            tokio::spawn(self.clone().scrape(shared.clone()));
        }
        Ok(())
    }

    async fn scrape(self: Arc<Self>, target: Arc<Mutex<ScrapeTarget>>) {
        let (mut finders, mut was_slow) = (Vec::<(Option<SeriesSelector>, Finder)>::new(), false);
        // The first step is short by chance, which spreads pods that started together over the second.
        let mut next = Instant::now() + STEP / 4 + STEP.mul_f64(fastrand::f64());
        loop {
            let slot = if was_slow { &self.slow } else { &self.quick }.acquire().await;
            let Some((candidates, series)) = target.lock().next_round() else { return };
            let custom: Vec<&SeriesSelector> = series.iter().flatten().collect();
            let names = match custom.is_empty() {
                true => self.engine_names.clone(),
                false => Arc::new(Names::new(
                    custom.iter().map(|series| &*series.name).chain(table::all_names().map(|name| name as &str)),
                )),
            };
            let began = Instant::now();
            // Each series may be on a page of its own.
            finders.retain(|(known, _)| series.contains(known));
            for series in &series {
                if finders.iter().all(|(known, _)| known != series) {
                    finders.push((series.clone(), Finder::default()));
                }
            }
            let round =
                Round { fetcher: &self.fetcher, candidates: &candidates, wanted: &names, pages: Mutex::default() };
            let mut tracks = Vec::new();
            for (series, finder) in &mut finders {
                tracks.push(scrape_one(&target, &round, series.as_ref(), finder));
            }
            futures::future::join_all(tracks).await;
            was_slow = began.elapsed() >= STEP / 2;
            drop((slot, round));

            sleep_until(next).await;
            next = (next + STEP).max(Instant::now() + STEP / 2);
        }
    }
}

async fn scrape_one(
    target: &Mutex<ScrapeTarget>,
    round: &Round<'_>,
    series: Option<&SeriesSelector>,
    finder: &mut Finder,
) {
    let page =
        finder.scrape(round, |samples| read(series, samples).is_ok()).await.and_then(|samples| read(series, &samples));
    let now = clock::now();
    if let Some(track) = target.lock().tracks.get_mut(series.map_or("", |series| &series.text)) {
        track.pages.retain(|(at, _)| now.since(*at) <= track.window + FRESH);
        track.pages.push_back((now, page));
    }
}

fn read(series: Option<&SeriesSelector>, samples: &[Sample]) -> Page {
    series.map_or_else(|| page::read(samples).ok_or_else(page::unrecognized), |series| series.read(samples))
}

impl ScrapeTarget {
    /// `None` ends the task.
    fn next_round(&mut self) -> Option<(Candidates, Vec<Option<SeriesSelector>>)> {
        let wanted = self.tracks.values().filter(|track| clock::now().since(track.wanted) <= WANT_LIFE);
        let series: Vec<_> = wanted.map(|track| track.series.clone()).collect();
        let round = self.candidates.clone().filter(|_| !series.is_empty()).map(|candidates| (candidates, series));
        self.running = round.is_some();
        round
    }
}

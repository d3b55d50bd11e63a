//! The engines' pages beside a trigger's own metric.
//!
//! A GPU metric's pods may have none, and nobody has asked for them to be scraped. So one pod is tried, less and less
//! often, and the rest are left alone until it shows an engine that batches.

use std::{slice, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::registry::BoundQuery;
use crate::model::{
    block::{BLOCK, PAGES_NEEDED},
    observation::{NoSampleReason, PodReadings},
    pod::Pod,
    replica::groups::is_worker,
    time::Moment,
    workload::Workload,
};

/// By then no source remembers the last attempt.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const MAX_DOUBLINGS: u32 = 4;
/// A source that has not answered in this time has no page.
const MAX_ATTEMPT: Duration = Duration::from_secs(30);

pub struct EnginePages {
    /// The likeliest comes first.
    pub(super) sources: Vec<BoundQuery>,
    /// `None` where the trigger's own metric is on those pages.
    search: Option<Mutex<Search>>,
}

/// Which pods to read, and from which of the sources.
pub enum Wanted {
    Nothing,
    OnePod(Box<Workload>),
    AllPods { source: usize },
}

#[derive(Default)]
struct Search {
    stage: Stage,
    failures: u32,
}

#[derive(Clone, Default)]
enum Stage {
    #[default]
    Due,
    Trying {
        pod: Arc<Pod>,
        since: Moment,
    },
    Found {
        source: usize,
        checked: Moment,
    },
    Failed {
        at: Moment,
        pods: usize,
    },
}

/// The first source in which one of the pods shows an engine that batches. `Err` while an answer is outstanding.
type Outcome = Result<Option<usize>, ()>;

impl EnginePages {
    pub(super) fn new(sources: Vec<BoundQuery>, must_search: bool) -> Self {
        Self { sources, search: must_search.then(Mutex::default) }
    }

    /// To be called once in each round of subscriptions.
    pub(super) fn wanted(&self, workload: &Workload, now: Moment) -> Wanted {
        let Some(search) = &self.search else { return Wanted::AllPods { source: 0 } };
        let mut search = search.lock();
        search.advance(&workload.pods, now, |pod, only| self.outcome(pod, only, now));
        match &search.stage {
            Stage::Due | Stage::Failed { .. } => Wanted::Nothing,
            Stage::Trying { pod, .. } => Wanted::OnePod(Workload::alone(vec![pod.clone()]).into()),
            Stage::Found { source, .. } => Wanted::AllPods { source: *source },
        }
    }

    fn outcome(&self, pod: &Arc<Pod>, only: Option<usize>, now: Moment) -> Outcome {
        for (number, source) in self.sources.iter().enumerate().filter(|(own, _)| only.is_none_or(|only| only == *own))
        {
            let readings = source.read(slice::from_ref(pod), PAGES_NEEDED, now).pods.pop().unwrap_or_default();
            if readings.occupancy.iter().any(|page| page.running.is_some()) {
                return Ok(Some(number));
            }
            if readings.samples.is_empty() {
                return Err(());
            }
        }
        Ok(None)
    }

    /// One for each pod.
    pub(super) fn read(&self, pods: &[Arc<Pod>], now: Moment) -> Vec<PodReadings> {
        let source = match self.search.as_ref().map(|search| search.lock().stage.clone()) {
            None => Ok(Some(0)),
            Some(Stage::Found { source, .. }) => Ok(Some(source)),
            Some(Stage::Failed { .. }) => Ok(None),
            Some(Stage::Trying { pod, .. }) => self.outcome(&pod, None, now),
            Some(Stage::Due) => candidates(pods).next().map_or(Ok(None), |pod| self.outcome(pod, None, now)),
        };
        let mut readings = match source {
            Ok(Some(source)) => self.sources[source].read(pods, PAGES_NEEDED, now).pods,
            Ok(None) => vec![PodReadings::failing(NoSampleReason::Pending, now); pods.len()],
            Err(()) => Vec::new(),
        };
        readings.resize_with(pods.len(), PodReadings::default);
        readings
    }
}

fn candidates(pods: &[Arc<Pod>]) -> impl Iterator<Item = &Arc<Pod>> + Clone {
    pods.iter().filter(|pod| pod.is_serving() && !is_worker(pod))
}

fn ready_since(pod: &&Arc<Pod>) -> Option<Moment> {
    pod.ready.changes().last()
}

impl Search {
    fn advance(&mut self, pods: &[Arc<Pod>], now: Moment, outcome: impl Fn(&Arc<Pod>, Option<usize>) -> Outcome) {
        let (serving, live) = (candidates(pods), || pods.iter().filter(|pod| pod.is_live()).count());
        let found = match &self.stage {
            Stage::Trying { pod, .. } if serving.clone().all(|own| own.id != pod.id) => return self.try_one(pods, now),
            Stage::Trying { pod, since } => match outcome(pod, None) {
                Err(()) if now.since(*since) < MAX_ATTEMPT => return,
                outcome => outcome.unwrap_or_default(),
            },
            Stage::Found { source, checked } if now.since(*checked) >= BLOCK && serving.clone().next().is_some() => {
                serving.clone().any(|pod| outcome(pod, Some(*source)) != Ok(None)).then_some(*source)
            }
            Stage::Found { .. } => return,
            Stage::Due => return self.try_one(pods, now),
            Stage::Failed { at, pods: before } => {
                // Some servers show their metrics only once they have traffic, and by then the workload has grown.
                let has_changed = || live() > *before || serving.clone().any(|pod| ready_since(&pod) > Some(*at));
                let (waited, pause) = (now.since(*at), FIRST_PAUSE * (1 << (self.failures - 1).min(MAX_DOUBLINGS)));
                if waited >= pause || waited >= FIRST_PAUSE && has_changed() {
                    self.try_one(pods, now);
                }
                return;
            }
        };
        (self.stage, self.failures) = match found {
            Some(source) => (Stage::Found { source, checked: now }, 0),
            None => (Stage::Failed { at: now, pods: live() }, self.failures.saturating_add(1)),
        };
    }

    /// The oldest pod has surely loaded its model, and the newest has the latest template. They take turns.
    fn try_one(&mut self, pods: &[Arc<Pod>], now: Moment) {
        let pod = match self.failures % 2 {
            0 => candidates(pods).min_by_key(ready_since),
            _ => candidates(pods).max_by_key(ready_since),
        };
        self.stage = pod.map_or(Stage::Due, |pod| Stage::Trying { pod: pod.clone(), since: now });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods(count: i64) -> Vec<Arc<Pod>> {
        let pod = |number: i64| {
            let mut pod = Pod { id: number.to_string().into(), ..Pod::default() };
            pod.ready.set(true, Moment(number - 100));
            Arc::new(pod)
        };
        (0..count).map(pod).collect()
    }

    /// The minutes in which a pod was tried, and the stage at the end.
    fn play(minutes: i64, count: impl Fn(i64) -> i64, has_page: impl Fn(i64) -> bool) -> (Vec<i64>, Stage) {
        let (mut search, mut tried) = (Search::default(), Vec::new());
        for second in 0..minutes * 60 {
            let minute = second / 60;
            search.advance(&pods(count(minute)), Moment(second * 1000), |_, _| Ok(has_page(minute).then_some(0)));
            tried.extend(matches!(search.stage, Stage::Trying { .. }).then_some(minute));
        }
        (tried, search.stage)
    }

    #[test]
    fn pods_with_no_page_are_tried_one_at_a_time_and_less_and_less_often() {
        assert_eq!(play(60, |_| 20, |_| false).0, [0, 1, 3, 7, 15, 31, 47]);
    }

    #[test]
    fn a_page_that_comes_with_the_traffic_is_found_when_the_workload_grows() {
        let (tried, stage) = play(22, |minute| if minute < 20 { 1 } else { 2 }, |minute| minute >= 19);
        assert!(tried.last() == Some(&20) && matches!(stage, Stage::Found { .. }), "{tried:?}");
    }

    #[test]
    fn pods_are_no_longer_scraped_once_none_has_a_page() {
        assert!(matches!(play(6, |_| 3, |minute| minute < 5).1, Stage::Failed { .. }));
    }
}

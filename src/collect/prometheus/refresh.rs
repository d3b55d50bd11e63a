//! The task that runs one query again and again.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    answer::QueryError,
    ended_pods::PodLister,
    fetch::{Fetcher, QueryKind, QueryResult},
    server::{Asker, Server},
};
use crate::{
    model::{time::Moment, trigger::sources::MAX_SCRAPE_AGE},
    runtime::{backoff::Backoff, clock, error_log::ErrorLog},
};

const URGENT_PERIOD: Duration = Duration::from_secs(1);
const DEFAULT_PERIOD: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(10);
const MIN_GAP: Duration = Duration::from_millis(100);

/// What a query's subscribers need together.
#[derive(Clone, PartialEq)]
pub struct Needs {
    pub window: Duration,
    /// A workload's waking depends on it, so it runs every second.
    pub is_urgent: bool,
    /// The namespace whose slots it uses.
    pub owner: Arc<str>,
}

pub struct QueryState {
    pub needs: watch::Sender<Needs>,
    pub outcome: Mutex<Outcome>,
}

#[derive(Default)]
pub struct Outcome {
    /// It outlasts a server that is unavailable, but no other failure.
    pub latest: Option<LatestResult>,
    /// The last attempt's, if that failed.
    pub failure: Option<QueryError>,
}

pub struct LatestResult {
    pub asked: Moment,
    pub window: Duration,
    pub result: Arc<QueryResult>,
}

pub async fn keep_refreshing(server: &Server, kind: &QueryKind, state: &QueryState, list_pods: &PodLister) {
    let mut error_log = ErrorLog::about(format!("querying Prometheus {:?}", server.config.name));
    let (mut rhythm, mut backoff) = (None, None);
    let mut fetcher = Fetcher::new(kind, list_pods);
    loop {
        let (began, asked, needs) = (Instant::now(), clock::now(), state.needs.borrow().clone());
        // Enough to hold the scrape in force when the window begins, and the one before it for a rate.
        let range = needs.window + rhythm.map_or(MAX_SCRAPE_AGE, |(_, fresh)| fresh * 2);
        let result = fetcher.fetch(Asker { server, namespace: &needs.owner }, range).await;
        // A tenant's query is the tenant's to mend, and its error may quote it.
        if !matches!(kind, QueryKind::Instant(_)) {
            error_log.note(result.as_ref().err().map(ToString::to_string).as_deref());
        }
        match result {
            Ok(result) => {
                (rhythm, backoff) = (result.rhythm(), None);
                let latest = LatestResult { asked, window: needs.window, result: result.into() };
                *state.outcome.lock() = Outcome { latest: Some(latest), failure: None };
                wait_until_due(state, began, needs.window, period(rhythm)).await;
            }
            Err(failure) => {
                state.outcome.lock().note_failure(failure);
                // A server in trouble is never asked more often than a healthy one.
                let first_retry = if needs.is_urgent { URGENT_PERIOD } else { period(rhythm) };
                let backoff = backoff.get_or_insert_with(|| Backoff::new(first_retry, LAST_RETRY));
                sleep(backoff.next(None)).await;
            }
        }
    }
}

impl Outcome {
    fn note_failure(&mut self, failure: QueryError) {
        if !matches!(failure, QueryError::Unavailable(_)) {
            self.latest = None;
        }
        self.failure = Some(failure);
    }
}

/// Three queries for each of Prometheus's own scrapes.
fn period(rhythm: Option<(Duration, Duration)>) -> Duration {
    rhythm.map_or(DEFAULT_PERIOD, |(scrape_interval, _)| (scrape_interval / 3).clamp(URGENT_PERIOD, DEFAULT_PERIOD))
}

/// A query is due early when it becomes urgent, or when a trigger needs a longer window.
async fn wait_until_due(state: &QueryState, began: Instant, window: Duration, period: Duration) {
    sleep(MIN_GAP).await;
    let mut changes = state.needs.subscribe();
    loop {
        let needs = changes.borrow_and_update().clone();
        let due = began + if needs.is_urgent { URGENT_PERIOD } else { period };
        if needs.window > window || timeout_at(due, changes.changed()).await.is_err() {
            return;
        }
    }
}

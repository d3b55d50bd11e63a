//! The latest result of each query that some trigger subscribes to, and the task that refreshes it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    PrometheusServers,
    answer::QueryError,
    fetch::{QueryKind, QueryResult, fetch},
    scrapes::MAX_FRESH,
};
use crate::{
    core::{fair_share::fair_share, time::Moment},
    runtime::{clock, error_log::ErrorLog, supervisor},
};

/// Under this limit, each namespace gets a fair share.
const MAX_QUERIES: usize = 5000;
const MAX_QUERIES_PER_NAMESPACE: usize = 1000;
const URGENT_PERIOD: Duration = Duration::from_secs(1);
const DEFAULT_PERIOD: Duration = Duration::from_secs(5);
/// A result older than this is not used, even while no newer one has failed.
const RESULT_LIFETIME: Duration = Duration::from_secs(15);

/// The server's position, and what to ask it.
type QueryKey = (usize, QueryKind);

pub struct QueryRequest {
    /// The namespace whose limit it counts against.
    pub owner: String,
    pub key: QueryKey,
    pub window: Duration,
    pub is_secret: bool,
}

/// What a query's subscribers need together.
#[derive(Clone, Copy, Default)]
struct Needs {
    window: Duration,
    /// A workload's waking depends on it, so it runs every second.
    is_urgent: bool,
}

#[derive(Default)]
struct QueryState {
    needs: Needs,
    latest: Option<LatestResult>,
}

struct LatestResult {
    asked: Moment,
    window: Duration,
    result: Result<Arc<QueryResult>, QueryError>,
}

struct RunningQuery {
    state: Arc<Mutex<QueryState>>,
    _task: AbortOnDropHandle<()>,
}

pub struct QueryCache {
    servers: Arc<PrometheusServers>,
    running: RwLock<HashMap<QueryKey, RunningQuery>>,
    /// The namespaces that want more queries than they may have, with that number.
    limited: RwLock<HashMap<String, usize>>,
}

impl QueryCache {
    pub fn new(servers: Arc<PrometheusServers>) -> Self {
        Self { servers, running: RwLock::default(), limited: RwLock::default() }
    }

    /// Each request comes with whether it is urgent. Queries that are not among them stop.
    pub fn subscribe(&self, requests: &[(&QueryRequest, bool)]) {
        let wanted = self.within_limits(requests);
        let mut running = self.running.write();
        running.retain(|key, _| wanted.contains_key(key));
        for (key, needs) in wanted {
            match running.get(key) {
                Some(query) => query.state.lock().needs = needs,
                None => _ = running.insert(key.clone(), self.start(key.clone(), needs)),
            }
        }
    }

    fn within_limits<'a>(&self, requests: &[(&'a QueryRequest, bool)]) -> HashMap<&'a QueryKey, Needs> {
        // For each namespace, its distinct queries, numbered in the order in which they were asked for.
        let mut ranks: HashMap<&str, HashMap<&QueryKey, usize>> = HashMap::new();
        for (request, _) in requests {
            let own = ranks.entry(&request.owner).or_default();
            let next = own.len();
            own.entry(&request.key).or_insert(next);
        }
        let share = fair_share(ranks.values().map(HashMap::len), MAX_QUERIES).unwrap_or(usize::MAX);
        let limit = share.min(MAX_QUERIES_PER_NAMESPACE);
        let over_limit = ranks.iter().filter(|(_, own)| own.len() > limit);
        *self.limited.write() = over_limit.map(|(namespace, _)| ((*namespace).into(), limit)).collect();

        let mut wanted: HashMap<&QueryKey, Needs> = HashMap::new();
        for (request, is_urgent) in requests.iter().filter(|(request, _)| ranks[&*request.owner][&request.key] < limit)
        {
            let needs = wanted.entry(&request.key).or_default();
            *needs = Needs { window: needs.window.max(request.window), is_urgent: needs.is_urgent || *is_urgent };
        }
        wanted
    }

    fn start(&self, key: QueryKey, needs: Needs) -> RunningQuery {
        let state = Arc::new(Mutex::new(QueryState { needs, latest: None }));
        let (servers, shared) = (self.servers.clone(), state.clone());
        let refreshing = move || refresh(servers.clone(), key.clone(), shared.clone());
        RunningQuery {
            state,
            _task: AbortOnDropHandle::new(supervisor::spawn_restarting("queries Prometheus", refreshing)),
        }
    }

    /// Never waits, and starts nothing.
    pub fn get(&self, request: &QueryRequest, now: Moment) -> Result<Arc<QueryResult>, String> {
        let name = &self.servers.get(request.key.0).config.name;
        let not_yet = || format!("Prometheus {name:?} has not answered yet");
        let Some(state) = self.running.read().get(&request.key).map(|query| query.state.clone()) else {
            let over_limit =
                |limit| format!("this namespace has {limit} different Prometheus queries, which is the limit");
            return Err(self.limited.read().get(&request.owner).map_or_else(not_yet, over_limit));
        };
        let state = state.lock();
        let LatestResult { asked, window, result } = state.latest.as_ref().ok_or_else(not_yet)?;
        match result {
            Err(QueryError::Refused(_)) if request.is_secret => Err(format!(
                "Prometheus {name:?}: it refused the query (which is not shown, as it is from the environment)"
            )),
            Err(error) => Err(format!("Prometheus {name:?}: {error}")),
            Ok(_) if now.since(*asked) > RESULT_LIFETIME => {
                Err(format!("Prometheus {name:?} is slow: its last answer has expired"))
            }
            Ok(result) if *window >= request.window => Ok(result.clone()),
            Ok(_) => Err(not_yet()),
        }
    }
}

async fn refresh(servers: Arc<PrometheusServers>, (server, kind): QueryKey, state: Arc<Mutex<QueryState>>) {
    let server = servers.get(server);
    let mut error_log = ErrorLog::about(format!("querying Prometheus {:?}", server.config.name));
    let mut rhythm = None;
    loop {
        let (asked, window) = (clock::now(), state.lock().needs.window);
        // Enough to hold the scrape in force when the window begins, and the one before it for a rate.
        let range = window + rhythm.map_or(MAX_FRESH, |(_, fresh)| fresh * 2);
        let result = fetch(server, &kind, range).await;
        rhythm = result.as_ref().ok().and_then(QueryResult::rhythm);
        // A tenant's query is the tenant's to mend, and its error may quote it.
        if !matches!(kind, QueryKind::Instant(_)) {
            error_log.note(result.as_ref().err().map(ToString::to_string).as_deref());
        }
        let period = match rhythm {
            _ if result.is_err() => URGENT_PERIOD * 2,
            Some((interval, _)) => (interval / 3).clamp(URGENT_PERIOD, DEFAULT_PERIOD),
            None => DEFAULT_PERIOD,
        };
        state.lock().latest = Some(LatestResult { asked, window, result: result.map(Arc::new) });
        wait_until_due(&state, asked, window, period).await;
    }
}

/// A query is due early when it becomes urgent, or when a trigger needs a longer window.
async fn wait_until_due(state: &Mutex<QueryState>, asked: Moment, window: Duration, period: Duration) {
    const LOOK: Duration = Duration::from_millis(100);
    loop {
        sleep(LOOK).await;
        let needs = state.lock().needs;
        let period = if needs.is_urgent { URGENT_PERIOD - LOOK } else { period };
        if clock::now().since(asked) >= period || needs.window > window {
            return;
        }
    }
}

//! The latest result of each query that some trigger subscribes to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    PrometheusServers,
    answer::QueryError,
    ended_pods::PodLister,
    fetch::{QueryKind, QueryResult},
    refresh::{Needs, QueryState, keep_refreshing},
};
use crate::{
    model::{fair_share::fair_share, time::Moment},
    runtime::supervisor,
};

/// Under this limit, each namespace gets a fair share.
const MAX_QUERIES: usize = 5000;
const MAX_QUERIES_PER_NAMESPACE: usize = 1000;
/// A result older than this is not used.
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

struct RunningQuery {
    state: Arc<QueryState>,
    _task: AbortOnDropHandle<()>,
}

pub struct QueryCache {
    servers: Arc<PrometheusServers>,
    list_pods: PodLister,
    running: RwLock<HashMap<QueryKey, RunningQuery>>,
    /// The namespaces that want more queries than they may have, with that number.
    limited: RwLock<HashMap<String, usize>>,
}

impl QueryCache {
    pub fn new(servers: Arc<PrometheusServers>, list_pods: PodLister) -> Self {
        Self { servers, list_pods, running: RwLock::default(), limited: RwLock::default() }
    }

    /// Each request comes with whether it is urgent. Queries that are not among them stop.
    pub fn subscribe(&self, requests: &[(&QueryRequest, bool)]) {
        let wanted = self.within_limits(requests);
        let mut running = self.running.write();
        running.retain(|key, _| wanted.contains_key(key));
        for (key, needs) in wanted {
            match running.get(key) {
                Some(query) if *query.state.needs.borrow() == needs => {}
                Some(query) => _ = query.state.needs.send_replace(needs),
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
            let first = || Needs { window: Duration::ZERO, is_urgent: false, owner: request.owner.as_str().into() };
            let needs = wanted.entry(&request.key).or_insert_with(first);
            needs.window = needs.window.max(request.window);
            needs.is_urgent |= *is_urgent;
            // A query that two namespaces share must not wait behind the busier one's others.
            if ranks[&*request.owner].len() < ranks[&*needs.owner].len() {
                needs.owner = request.owner.as_str().into();
            }
        }
        wanted
    }

    fn start(&self, key: QueryKey, needs: Needs) -> RunningQuery {
        let state = Arc::new(QueryState { needs: watch::Sender::new(needs), outcome: Mutex::default() });
        let (servers, shared, list_pods) = (self.servers.clone(), state.clone(), self.list_pods.clone());
        let refreshing = move || {
            let (servers, (server, kind), state) = (servers.clone(), key.clone(), shared.clone());
            let list_pods = list_pods.clone();
            async move { keep_refreshing(servers.get(server), &kind, &state, &list_pods).await }
        };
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
        let outcome = state.outcome.lock();
        let failure = || outcome.failure.as_ref().map(|failure| self.describe(failure, request));
        match &outcome.latest {
            Some(latest) if now.since(latest.asked) > RESULT_LIFETIME => {
                Err(failure().unwrap_or_else(|| format!("Prometheus {name:?} is slow: its last answer has expired")))
            }
            Some(latest) if latest.window >= request.window => Ok(latest.result.clone()),
            _ => Err(failure().unwrap_or_else(not_yet)),
        }
    }

    /// Why the last attempt failed, if it did. An earlier result may still be in use.
    pub fn failure(&self, request: &QueryRequest) -> Option<String> {
        let running = self.running.read();
        let outcome = running.get(&request.key)?.state.outcome.lock();
        Some(self.describe(outcome.failure.as_ref()?, request))
    }

    fn describe(&self, failure: &QueryError, request: &QueryRequest) -> String {
        let name = &self.servers.get(request.key.0).config.name;
        match failure {
            QueryError::Refused(_) if request.is_secret => {
                format!("Prometheus {name:?}: it refused the query (which is not shown, as it is from the environment)")
            }
            _ => format!("Prometheus {name:?}: {failure}"),
        }
    }
}

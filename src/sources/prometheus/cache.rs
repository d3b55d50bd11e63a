//! The latest answer to each question that some trigger has asked lately.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    config::Config,
    fetch::{Data, QueryKind, fetch},
    scrapes::MAX_FRESH,
    server::Server,
};
use crate::{
    core::{status::PrometheusServer, time::Moment},
    runtime::{clock, error_log::ErrorLog},
};

const MAX_QUERIES: usize = 5000;
const MAX_FOR_A_NAMESPACE: usize = 1000;
/// A question that nobody has asked for this long is dropped.
const UNUSED: Duration = Duration::from_secs(60);
const QUICK: Duration = Duration::from_secs(1);
const DEFAULT: Duration = Duration::from_secs(5);
/// An answer older than this is not used, even while no newer one has failed.
const ANSWER_LIFE: Duration = Duration::from_secs(15);

type Key = (usize, QueryKind);

struct Slot {
    /// The namespace that asked first.
    owner: String,
    asked: Moment,
    /// When someone last needed to hear of a change within a second.
    hurried: Option<Moment>,
    /// The longest window lately, and when it was last wanted.
    window: (Duration, Moment),
    /// When it was asked, and the window that it covers.
    answer: Option<(Moment, Duration, Result<Arc<Data>, String>)>,
}

pub struct Prometheus {
    servers: Vec<Server>,
    activation_queries: std::collections::BTreeMap<String, String>,
    slots: Mutex<HashMap<Key, Slot>>,
}

impl Prometheus {
    /// `None` when no server is configured.
    pub fn new(config: Config) -> Option<Arc<Self>> {
        let servers: Vec<_> = config.servers.into_iter().map(Server::new).collect();
        (!servers.is_empty())
            .then(|| Arc::new(Self { servers, activation_queries: config.activation_queries, slots: Mutex::default() }))
    }

    /// A trigger can only choose among the operator's servers.
    pub fn choose(&self, name: Option<&str>, address: Option<&str>) -> Result<usize, String> {
        let fits = |server: &Server| {
            name.is_none_or(|name| server.config.name.eq_ignore_ascii_case(name))
                && address.is_none_or(|url| server.config.is_at(url))
        };
        self.servers.iter().position(fits).ok_or_else(|| {
            let names: Vec<_> = self.servers.iter().map(|server| server.config.name.as_str()).collect();
            let key = if address.is_some() { "serverAddress is not the URL" } else { "prometheus is not the name" };
            format!(
                "{key} of a server that the operator has configured; remove it, or set prometheus to one of: {}",
                names.join(", ")
            )
        })
    }

    pub fn activation_query(&self, name: &str) -> Result<&str, String> {
        let found = self.activation_queries.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, query)| query.as_str()).ok_or_else(|| {
            let names: Vec<_> = self.activation_queries.keys().map(String::as_str).collect();
            format!("activationQueryName is none of those that the operator has defined: [{}]", names.join(", "))
        })
    }

    pub async fn probe(&self) -> Vec<PrometheusServer> {
        futures::future::join_all(self.servers.iter().map(super::probe::probe)).await
    }

    /// Never waits. The first call starts the refreshing, and says so.
    pub fn get(
        self: &Arc<Self>,
        owner: &str,
        server: usize,
        kind: QueryKind,
        window: Duration,
    ) -> Result<Arc<Data>, String> {
        let (now, key, mut slots) = (clock::now(), (server, kind), self.slots.lock());
        if !slots.contains_key(&key) {
            if slots.len() >= MAX_QUERIES {
                return Err(format!("{MAX_QUERIES} different Prometheus queries are in use, which is the limit"));
            }
            if slots.values().filter(|slot| slot.owner == owner).count() >= MAX_FOR_A_NAMESPACE {
                return Err(format!(
                    "this namespace has {MAX_FOR_A_NAMESPACE} different Prometheus queries, which is the limit"
                ));
            }
            tokio::spawn(self.clone().refresh(key.clone()));
        }
        let slot = slots.entry(key).or_insert_with(|| Slot {
            owner: owner.into(),
            asked: now,
            hurried: None,
            window: (window, now),
            answer: None,
        });
        slot.asked = now;
        if window >= slot.window.0 || now.since(slot.window.1) > UNUSED {
            slot.window = (window, now);
        }
        let name = &self.servers[server].config.name;
        match &slot.answer {
            Some((_, _, Err(problem))) => Err(problem.clone()),
            Some((at, ..)) if now.since(*at) > ANSWER_LIFE => {
                Err(format!("Prometheus {name:?} is slow: its last answer has expired"))
            }
            Some((_, covered, Ok(data))) if *covered >= window => Ok(data.clone()),
            _ => Err(format!("Prometheus {name:?} has not answered yet")),
        }
    }

    /// Has the query run every second for a while, as a workload's waking depends on it.
    pub fn hurry(&self, server: usize, kind: QueryKind) {
        if let Some(slot) = self.slots.lock().get_mut(&(server, kind)) {
            slot.hurried = Some(clock::now());
        }
    }

    async fn refresh(self: Arc<Self>, key: Key) {
        let mut error_log = ErrorLog::about("querying Prometheus");
        let mut rhythm = None;
        loop {
            let Some(window) = self.slots.lock().get(&key).map(|slot| slot.window.0) else { return };
            let asked = clock::now();
            // Enough to hold the scrape in force when the window begins, and the one before it for a rate.
            let range = window + rhythm.map_or(MAX_FRESH, |(_, fresh)| fresh * 2);
            let outcome = fetch(&self.servers[key.0], &key.1, range).await;
            rhythm = outcome.as_ref().ok().and_then(Data::rhythm);
            // A tenant's query is the tenant's to mend, and its error may quote it.
            if !matches!(key.1, QueryKind::Instant(_)) {
                error_log.note(outcome.as_ref().err().map(String::as_str));
            }
            let period = match rhythm {
                _ if outcome.is_err() => QUICK * 2,
                Some((interval, _)) => (interval / 3).clamp(QUICK, DEFAULT),
                None => DEFAULT,
            };
            self.slots
                .lock()
                .entry(key.clone())
                .and_modify(|slot| slot.answer = Some((asked, window, outcome.map(Arc::new))));
            if !self.wait_until_due(&key, asked, window, period).await {
                return;
            }
        }
    }

    /// False when the question has been dropped instead.
    async fn wait_until_due(&self, key: &Key, asked: Moment, window: Duration, period: Duration) -> bool {
        loop {
            sleep(QUICK / 10).await;
            let (now, mut slots) = (clock::now(), self.slots.lock());
            let Some(slot) = slots.get(key).filter(|slot| now.since(slot.asked) <= UNUSED) else {
                slots.remove(key);
                return false;
            };
            let hurried = slot.hurried.is_some_and(|at| now.since(at) <= UNUSED / 4);
            if now.since(asked) >= if hurried { QUICK - QUICK / 10 } else { period } || slot.window.0 > window {
                return true;
            }
        }
    }
}

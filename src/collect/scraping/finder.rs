//! Finds a pod's metrics page among the likely ones, and stays with it.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::{
    PageReader,
    endpoints::Candidates,
    fetch::{Failure, Fetcher, Visit},
    other_ranks::OtherRanks,
};
use crate::model::{
    exposition::{Parser, Sample},
    observation::NoSampleReason,
};

/// A search makes up to two dozen requests, and each may leave a line in the server's log.
const SEARCH_PAUSE: Duration = Duration::from_secs(5);
/// A pod that has shown no page in this many searches probably has none, as a headless worker. It is searched less often.
const EAGER_SEARCHES: u32 = 12;
const LONG_SEARCH_PAUSE: Duration = Duration::from_secs(30);
/// While a page is known, a search holds up its next reading. So any other port gets only this long.
const DETOUR_TIME: Duration = Duration::from_secs(2);
const FAILURES_UNTIL_SEARCH: u32 = 3;

/// A port and a path.
pub type Endpoint = (u16, String);
/// Shared by all that read the page.
pub type Samples = Arc<[Sample]>;
type Outcome = Result<Samples, Failure>;

/// One scrape's requests to one pod. A page that several triggers want is fetched once.
pub struct Round<'a> {
    pub fetcher: &'a Fetcher,
    pub candidates: &'a Candidates,
    /// It keeps what all of the pod's readers want.
    pub new_parser: &'a (dyn Fn() -> Parser<'a> + Sync),
    pub visit: Visit<'a>,
    /// How a user sets the port, the path and the credentials.
    pub keys: [&'a str; 3],
    pub pages: Mutex<HashMap<String, Arc<OnceCell<Outcome>>>>,
    /// The longest that a page took, of those that came.
    pub took: Mutex<Option<Duration>>,
}

impl Round<'_> {
    pub async fn fetch(&self, port: u16, path: &str) -> Outcome {
        let url = format!("{}://{}{path}", self.fetcher.scheme, SocketAddr::new(self.candidates.ip, port));
        let page = self.pages.lock().entry(url.clone()).or_default().clone();
        let timed = async || {
            let began = Instant::now();
            self.fetcher.fetch(&url, (self.new_parser)(), &self.visit).await.map(Samples::from).inspect(|_| {
                let mut took = self.took.lock();
                *took = took.max(Some(began.elapsed()));
            })
        };
        page.get_or_init(timed).await.clone()
    }
}

#[derive(Default)]
pub struct Finder {
    found: Option<Endpoint>,
    /// Where the latest outcome came from.
    pub answered_at: Option<Endpoint>,
    failures: u32,
    fruitless_searches: u32,
    /// With why it found no page at all.
    last_search: Option<(Instant, Option<NoSampleReason>)>,
    other_ranks: OtherRanks,
}

impl Finder {
    /// The samples of the pages that fit the reader, or else those of any page at all.
    pub async fn scrape(&mut self, round: &Round<'_>, reader: &impl PageReader) -> Result<Samples, NoSampleReason> {
        let samples = self.first_page(round, |samples| reader.fits(samples)).await?;
        match self.answered_at.as_ref().filter(|_| reader.adds_up_ranks()) {
            Some(first) => self.other_ranks.add(round, first, samples).await,
            None => Ok(samples),
        }
    }

    async fn first_page(
        &mut self,
        round: &Round<'_>,
        fits: impl Fn(&[Sample]) -> bool,
    ) -> Result<Samples, NoSampleReason> {
        let fetch = async |port: u16, path: &str| round.fetch(port, path).await;
        let ports = &round.candidates.ports;
        let good = |outcome: &Outcome| outcome.as_ref().is_ok_and(|samples| fits(samples));
        let pause = if self.fruitless_searches < EAGER_SEARCHES { SEARCH_PAUSE } else { LONG_SEARCH_PAUSE };
        let paused = self.last_search.as_ref().filter(|(at, _)| at.elapsed() < pause);
        // A search would take another rank's page for this one.
        let stays = self.failures < FAILURES_UNTIL_SEARCH || paused.is_some() || self.other_ranks.are_known();
        match (&self.found, paused) {
            (Some((port, path)), _) if stays => {
                let outcome = fetch(*port, path).await;
                self.answered_at.clone_from(&self.found);
                self.failures = if good(&outcome) { 0 } else { self.failures + 1 };
                return outcome.map_err(|failure| explain(*port, &failure, round.keys));
            }
            (None, Some((_, Some(reason)))) => return Err(reason.clone()),
            _ => {}
        }

        let search = async |(port, paths): &(u16, Vec<String>)| {
            let mut attempts = Vec::new();
            for path in paths {
                let outcome = match self.found.as_ref().is_some_and(|(known, _)| known != port) {
                    true => timeout(DETOUR_TIME, fetch(*port, path)).await.unwrap_or(Err(Failure::Refused)),
                    false => fetch(*port, path).await,
                };
                let last = good(&outcome) || !matches!(outcome, Ok(_) | Err(Failure::Status(_) | Failure::Unusable(_)));
                attempts.push((*port, path.clone(), outcome));
                if last {
                    break;
                }
            }
            attempts
        };
        // The likeliest port is nearly always right. The others are tried at once, as each may time out.
        let (first, others) = ports.split_at(ports.len().min(1));
        let mut attempts: Vec<_> = join_all(first.iter().map(search)).await.concat();
        if !attempts.iter().any(|(.., outcome)| good(outcome)) {
            attempts.extend(join_all(others.iter().map(search)).await.concat());
        }
        let has_reached_pod = attempts.iter().any(|(.., outcome)| !matches!(outcome, Err(Failure::Unreachable)));
        let best = attempts.into_iter().min_by_key(|(.., outcome)| match outcome {
            _ if good(outcome) => 0,
            Err(
                Failure::Unusable(_)
                | Failure::OverBudget
                | Failure::Tls(_)
                | Failure::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN),
            ) => 1,
            Ok(_) => 2,
            Err(Failure::NeedsTls | Failure::TokenUnchecked) => 3,
            Err(Failure::Status(_)) => 4,
            Err(_) => 5,
        });
        let Some((port, path, outcome)) = best else { return Err(NoSampleReason::Pending) };
        self.answered_at = Some((port, path.clone()));
        if good(&outcome) {
            (self.found, self.failures, self.fruitless_searches) = (Some((port, path)), 0, 0);
        } else if self.found.is_none() {
            self.fruitless_searches += 1;
            // A series may appear with the first request, so a page without it is read on while the search goes on.
            (self.found, self.failures) = (outcome.is_ok().then_some((port, path)), FAILURES_UNTIL_SEARCH);
        }
        let outcome = outcome.map_err(|failure| match explain(port, &failure, round.keys) {
            // A NetworkPolicy lets only some ports through, and a pod that refuses those has no page.
            NoSampleReason::Unreachable(text) if has_reached_pod && matches!(failure, Failure::Unreachable) => {
                NoSampleReason::Fault(text)
            }
            reason => reason,
        });
        self.last_search = Some((Instant::now(), outcome.as_ref().err().cloned()));
        outcome
    }
}

pub fn explain(port: u16, failure: &Failure, [port_key, path_key, credentials_key]: [&str; 3]) -> NoSampleReason {
    let fix = match failure {
        Failure::Late => format!("; the server is stuck, or another one has that port: check {port_key}"),
        Failure::OverBudget => "; make the pages smaller, or scrape fewer pods".into(),
        Failure::Unreachable | Failure::Refused => format!(
            "; check {port_key}, and let the scaler in as in deploy/examples/allow-scrapes.yaml (NetworkPolicy) or \
             allow-scrapes-istio.yaml"
        ),
        Failure::Status(status) if status.is_redirection() => {
            format!(", and only one redirect on the same port is followed; set {port_key} and {path_key}")
        }
        Failure::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            format!("; set {credentials_key} to a credential that may read the page")
        }
        Failure::Status(_) => format!(
            "; turn on the server's metrics, or set {port_key} and {path_key} (with Istio, see deploy/examples/allow-scrapes-istio.yaml)"
        ),
        Failure::TokenUnchecked => "; its ServiceAccount probably may not have tokens reviewed, so bind it to the ClusterRole system:auth-delegator".into(),
        Failure::NeedsTls => format!(
            "; set {credentials_key} to a credential with tls (with Istio, see deploy/examples/allow-scrapes-istio.yaml)"
        ),
        Failure::Tls(_) => format!("; check the tls settings of what {credentials_key} names"),
        Failure::Unusable(_) => String::new(),
    };
    let text = format!("port {port} {failure}{fix}").into();
    match failure {
        Failure::Unreachable | Failure::Status(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            NoSampleReason::Unreachable(text)
        }
        _ => NoSampleReason::Fault(text),
    }
}

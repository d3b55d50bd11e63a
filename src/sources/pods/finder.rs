//! Finds a pod's metrics page among the likely ones, and stays with it.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use super::endpoints::Candidates;
use crate::{
    core::{
        exposition::{Names, Sample},
        observation::NoSampleReason,
    },
    engines::fetch::{Failure, Fetcher},
};

/// A search makes up to two dozen requests, and each may leave a line in the server's log.
const SEARCH_PAUSE: Duration = Duration::from_secs(5);
const FAILURES_UNTIL_SEARCH: u32 = 3;

type Outcome = Result<Vec<Sample>, Failure>;

/// One second's requests to one pod. A page that several triggers want is fetched once.
pub struct Round<'a> {
    pub fetcher: &'a Fetcher,
    pub candidates: &'a Candidates,
    pub wanted: &'a Names,
    pub pages: Mutex<HashMap<String, Arc<OnceCell<Outcome>>>>,
}

impl Round<'_> {
    async fn fetch(&self, port: u16, path: &str) -> Outcome {
        let url = format!("http://{}{path}", SocketAddr::new(self.candidates.0, port));
        let page = self.pages.lock().entry(url.clone()).or_default().clone();
        page.get_or_init(|| self.fetcher.fetch(&url, self.wanted)).await.clone()
    }
}

#[derive(Default)]
pub struct Finder {
    found: Option<(u16, String)>,
    failures: u32,
    last_search: Option<(Instant, Result<Vec<Sample>, NoSampleReason>)>,
}

impl Finder {
    /// The samples of the page that `fits`, or else those of any page at all.
    pub async fn scrape(
        &mut self,
        round: &Round<'_>,
        fits: impl Fn(&[Sample]) -> bool,
    ) -> Result<Vec<Sample>, NoSampleReason> {
        let fetch = async |port: u16, path: &str| round.fetch(port, path).await;
        let ports = &round.candidates.1;
        let good = |outcome: &Outcome| outcome.as_ref().is_ok_and(|samples| fits(samples));
        let paused = self.last_search.as_ref().filter(|(at, _)| at.elapsed() < SEARCH_PAUSE);
        match (&self.found, paused) {
            (Some((port, path)), _) if self.failures < FAILURES_UNTIL_SEARCH || paused.is_some() => {
                let outcome = fetch(*port, path).await;
                self.failures = if good(&outcome) { 0 } else { self.failures + 1 };
                return outcome.map_err(|failure| explain(*port, &failure));
            }
            (None, Some((_, outcome))) => return outcome.clone(),
            _ => {}
        }

        let search = async |(port, paths): &(u16, Vec<String>)| {
            let mut attempts = Vec::new();
            for path in paths {
                let outcome = fetch(*port, path).await;
                let last = good(&outcome) || matches!(outcome, Err(Failure::Refused | Failure::Late));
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
        let best = attempts.into_iter().min_by_key(|(.., outcome)| match outcome {
            _ if good(outcome) => 0,
            Err(Failure::Unusable(_)) => 1,
            Ok(_) => 2,
            Err(Failure::Status(_)) => 3,
            Err(_) => 4,
        });
        let Some((port, path, outcome)) = best else { return Err(NoSampleReason::Pending) };
        if good(&outcome) {
            (self.found, self.failures) = (Some((port, path)), 0);
        }
        let outcome = outcome.map_err(|failure| explain(port, &failure));
        self.last_search.insert((Instant::now(), outcome)).1.clone()
    }
}

fn explain(port: u16, failure: &Failure) -> NoSampleReason {
    let fix = match failure {
        Failure::Refused | Failure::Late => {
            "; check port, and let the scaler in as in deploy/examples/allow-scrapes.yaml (NetworkPolicy) or \
             allow-scrapes-istio.yaml"
        }
        Failure::Status(status) if status.is_redirection() => ", and redirects are not followed; set path",
        Failure::Status(_) => {
            "; turn on the server's metrics, or set port and path (with Istio, see deploy/examples/allow-scrapes-istio.yaml)"
        }
        Failure::Unusable(_) => "",
    };
    NoSampleReason::Fault(format!("port {port} {failure}{fix}").into())
}

//! Scrapes metrics pages straight from pods, for engines and for gateways.
//!
//! A page is scraped once, however many triggers read it.

pub mod budget;
pub mod connection;
mod credentials;
mod endpoints;
pub mod fetch;
mod filter;
mod finder;
mod history;
mod other_ranks;
pub mod pace;
mod target;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use parking_lot::RwLock;

use self::{
    budget::ScrapeBudget,
    endpoints::Candidates,
    filter::ReadersFilter,
    target::{ScrapeClient, ScrapeTarget},
};
pub use self::{
    credentials::Credentials,
    finder::Endpoint,
    history::{HeapSize, PageHistory},
};
use crate::model::{
    error::ScalerError,
    exposition::{Filter, Names, Sample},
    fair_share::fair_share,
    observation::NoSampleReason,
    pod::Pod,
    series_selector::SeriesSelector,
    time::Moment,
    trigger::PageLocation,
};

/// Under this limit, each namespace gets a fair share.
const MAX_TARGETS: usize = 10_000;
const MAX_LOCATIONS_PER_POD: usize = 4;

/// What a trigger makes of a page. Triggers with equal readers share one history.
pub trait PageReader: Clone + PartialEq + Send + Sync + 'static {
    type Figures: HeapSize + Send + 'static;
    /// They are tried after those that the pod declares.
    const USUAL_PORTS: &[u16];
    /// For one page.
    const MAX_READERS: usize;
    /// For errors: how a user sets the page's port, its path and its credentials.
    const KEYS: [&str; 3];

    fn known_names(with_buckets: bool) -> impl Iterator<Item = &'static str>;
    /// A series that the trigger names itself.
    fn own_series(&self) -> Option<&SeriesSelector>;
    fn read(&self, samples: &[Sample]) -> Result<Self::Figures, NoSampleReason>;

    /// What is kept of a page for all these readers.
    fn filter<'a>(readers: &'a [Self], known_names: &'a Names) -> Box<dyn Filter + 'a> {
        Box::new(ReadersFilter::new(readers, known_names))
    }

    /// Whether this is the page to stay with.
    fn fits(&self, samples: &[Sample]) -> bool {
        self.read(samples).is_ok()
    }

    /// Whether the pages of a pod's other data-parallel ranks count too.
    fn adds_up_ranks(&self) -> bool {
        false
    }

    /// Whether the next page is wanted within a second, whatever the period.
    fn needs_close_look(_: &Self::Figures) -> bool {
        false
    }
}

/// What one trigger wants of each of some pods.
pub struct PageRequest<Reader> {
    pub namespace: String,
    pub location: PageLocation,
    pub reader: Reader,
    pub history: Duration,
    /// Between two pages.
    pub period: Duration,
    pub with_buckets: bool,
}

pub struct Wanted<'a, Reader> {
    pub request: &'a PageRequest<Reader>,
    pub pods: &'a [Arc<Pod>],
    /// A request is waiting for whatever the page shows next, so it is scraped more often.
    pub is_urgent: bool,
    /// The API server has not confirmed them lately, so their addresses may be other pods' by now.
    pub are_pods_stale: bool,
}

pub struct Scraper<Reader: PageReader> {
    client: Arc<ScrapeClient>,
    /// Inside a cluster, a loopback address would be the scaler's own pod.
    allow_loopback: bool,
    namespaces: RwLock<HashMap<String, Arc<RwLock<NamespaceTargets<Reader>>>>>,
}

struct NamespaceTargets<Reader: PageReader> {
    by_pod: HashMap<Arc<str>, Vec<ScrapeTarget<Reader>>>,
    budget: Arc<ScrapeBudget>,
    /// Its share of `MAX_TARGETS`, while it wants more than that.
    limited_to: Option<usize>,
}

impl<Reader: PageReader> NamespaceTargets<Reader> {
    fn shared(budget: Arc<ScrapeBudget>) -> Arc<RwLock<Self>> {
        Arc::new(Self { by_pod: HashMap::new(), budget, limited_to: None }.into())
    }
}

/// The pages that one namespace's triggers want: for each pod and location, every request that reads it.
struct WantedPages<'a, Reader> {
    pages: Vec<WantedPage<'a, Reader>>,
    positions: HashMap<(&'a str, &'a PageLocation), usize>,
}

struct WantedPage<'a, Reader> {
    pod: &'a Arc<Pod>,
    location: &'a PageLocation,
    requests: Vec<&'a PageRequest<Reader>>,
    is_urgent: bool,
}

impl<'a, Reader> WantedPages<'a, Reader> {
    fn new() -> Self {
        Self { pages: Vec::new(), positions: HashMap::new() }
    }

    fn add(&mut self, pod: &'a Arc<Pod>, wanted: &Wanted<'a, Reader>) {
        let location = &wanted.request.location;
        let position = *self.positions.entry((&pod.id, location)).or_insert_with(|| {
            self.pages.push(WantedPage { pod, location, requests: Vec::new(), is_urgent: false });
            self.pages.len() - 1
        });
        self.pages[position].requests.push(wanted.request);
        self.pages[position].is_urgent |= wanted.is_urgent;
    }
}

impl<Reader: PageReader> Scraper<Reader> {
    pub fn new(allow_loopback: bool, credentials: Arc<Credentials>) -> io::Result<Self> {
        Ok(Self {
            client: ScrapeClient::new::<Reader>(credentials)?.into(),
            allow_loopback,
            namespaces: RwLock::default(),
        })
    }

    pub fn check(&self, request: &PageRequest<Reader>) -> Result<(), ScalerError> {
        let [.., key] = Reader::KEYS;
        request
            .location
            .credentials
            .iter()
            .try_for_each(|name| self.client.credentials.check_use(key, name, &request.namespace))
    }

    /// Replaces all that is scraped. Only Ready pods are, since the address of any other may go to another pod.
    pub fn subscribe<'a>(&self, all: impl Iterator<Item = Wanted<'a, Reader>>, now: Moment) {
        let mut wanted: HashMap<&str, WantedPages<'_, Reader>> = HashMap::new();
        let may_disclose_credential =
            |own: &Wanted<'a, Reader>| own.are_pods_stale && own.request.location.credentials.is_some();
        for own in all.filter(|own| !may_disclose_credential(own)) {
            let of_namespace = wanted.entry(&own.request.namespace).or_insert_with(WantedPages::new);
            own.pods.iter().filter(|pod| pod.ready.holds()).for_each(|pod| of_namespace.add(pod, &own));
        }
        let share = fair_share(wanted.values().map(|wanted| wanted.pages.len()), MAX_TARGETS);

        // Each namespace has a lock of its own, so that updating a large one blocks no other's calls.
        let namespaces = {
            let mut namespaces = self.namespaces.write();
            namespaces.retain(|name, targets| wanted.contains_key(name.as_str()) || !targets.read().by_pod.is_empty());
            for name in wanted.keys() {
                namespaces.entry((*name).into()).or_insert_with(|| NamespaceTargets::shared(ScrapeBudget::of(name)));
            }
            namespaces.clone()
        };
        for (name, targets) in namespaces {
            let pages = wanted.get(name.as_str()).map_or(&[][..], |wanted| &wanted.pages);
            self.update(&mut targets.write(), pages, share, now);
        }
    }

    /// For each pod, what `summarize` makes of its pages. `None` until it has any, and an error if it never will.
    pub fn read<T>(
        &self,
        request: &PageRequest<Reader>,
        pods: &[Arc<Pod>],
        summarize: impl Fn(&Pod, &PageHistory<Reader>) -> T,
    ) -> Vec<Result<Option<T>, String>> {
        let targets = self.namespaces.read().get(&request.namespace).cloned();
        let targets = targets.unwrap_or_else(|| NamespaceTargets::shared(Arc::default()));
        let targets = targets.read();
        let read_pod = |pod: &Arc<Pod>| match self.target_of(pod, &request.location, &targets)? {
            Some(target) => target.read(&request.reader, |history| summarize(pod, history)),
            None => Ok(None),
        };
        pods.iter().map(read_pod).collect()
    }

    fn candidates(&self, pod: &Pod, location: &PageLocation) -> Result<Candidates, &'static str> {
        pod.kubernetes().ok_or("it has no IP address")?.network.candidates(
            location,
            Reader::USUAL_PORTS,
            self.allow_loopback,
        )
    }

    fn update(
        &self,
        targets: &mut NamespaceTargets<Reader>,
        wanted: &[WantedPage<'_, Reader>],
        share: Option<usize>,
        now: Moment,
    ) {
        targets.limited_to = share.filter(|share| wanted.len() > *share);
        targets.by_pod.values_mut().flatten().for_each(|target| target.is_wanted = false);
        for WantedPage { pod, location, requests, is_urgent } in wanted.iter().take(share.unwrap_or(usize::MAX)) {
            let of_pod = targets.by_pod.entry(pod.id.clone()).or_default();
            let known =
                of_pod.iter().find(|target| target.location == **location).and_then(|target| target.candidates_of(pod));
            let Some(candidates) = known.or_else(|| self.candidates(pod, location).ok().map(Arc::new)) else {
                continue;
            };
            if of_pod.len() < MAX_LOCATIONS_PER_POD && of_pod.iter().all(|target| target.location != **location) {
                of_pod.push(ScrapeTarget::new(PageLocation::clone(location)));
            }
            if let Some(target) = of_pod.iter_mut().find(|target| target.location == **location) {
                target.want(pod, candidates, requests, *is_urgent, now);
                target.keep_scraping(&self.client, &targets.budget);
            }
        }
        targets.by_pod.retain(|_, of_pod| {
            of_pod.retain_mut(|target| target.tidy(now));
            !of_pod.is_empty()
        });
    }

    /// A page that is fetched with a credential is another target than the same page without it.
    fn target_of<'a>(
        &self,
        pod: &Pod,
        location: &PageLocation,
        targets: &'a NamespaceTargets<Reader>,
    ) -> Result<Option<&'a ScrapeTarget<Reader>>, String> {
        let of_pod = targets.by_pod.get(&pod.id).map_or(&[][..], Vec::as_slice);
        let target = of_pod.iter().find(|target| target.location == *location);
        if pod.ready.holds() && !target.is_some_and(|target| target.is_wanted) {
            self.candidates(pod, location)?;
            if target.is_none() && of_pod.len() >= MAX_LOCATIONS_PER_POD {
                return Err(format!(
                    "it is scraped with {MAX_LOCATIONS_PER_POD} settings of port and path already, which is the limit"
                ));
            }
            if let Some(share) = targets.limited_to {
                return Err(format!(
                    "{share} pods of this namespace are being scraped, which is its share of the limit of {MAX_TARGETS}"
                ));
            }
        }
        Ok(target)
    }
}

//! `source: pods`: reads inference servers' metrics straight from their pods.
//!
//! A page is scraped once a second, however many triggers read it.

mod endpoints;
mod finder;
mod scraper;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::RwLock;

use self::{
    endpoints::Candidates,
    scraper::{ScrapeClient, ScrapeSlots, ScrapeTarget},
};
use super::{MetricSource, SourceReadings, Subscriber};
use crate::{
    core::{
        fair_share::fair_share,
        observation::{NoSampleReason, PodReadings},
        pod::Pod,
        scaled_object::ObjectName,
        time::{FRESH, Moment},
        trigger::{DEFAULT_WINDOW, KeyReader, PageLocation, Signal, SourceKind, Trigger},
    },
    engines::timeline::PageQuery,
    scaler::ScalerError,
};

pub static KIND: SourceKind = SourceKind {
    name: "pods",
    default_window: DEFAULT_WINDOW,
    max_sample_age: FRESH,
    measures: Signal::is_from_pages,
    read_keys: |keys| _ = keys.page_location(),
};

/// Under this limit, each namespace gets a fair share.
const MAX_TARGETS: usize = 10_000;
const MAX_LOCATIONS_PER_POD: usize = 4;

pub struct ScrapeQuery {
    namespace: String,
    location: PageLocation,
    pages: PageQuery,
}

pub struct PodSource {
    client: Arc<ScrapeClient>,
    /// Inside a cluster, a loopback address would be the scaler's own pod.
    allow_loopback: bool,
    namespaces: RwLock<HashMap<String, Arc<RwLock<NamespaceTargets>>>>,
}

#[derive(Default)]
struct NamespaceTargets {
    by_pod: HashMap<Arc<str>, Vec<ScrapeTarget>>,
    slots: Arc<ScrapeSlots>,
    /// Its share of `MAX_TARGETS`, while it wants more than that.
    limited_to: Option<usize>,
}

/// The pages that one namespace's triggers want: for each pod and location, every query that reads it.
#[derive(Default)]
struct WantedPages<'a> {
    pages: Vec<WantedPage<'a>>,
    positions: HashMap<(&'a str, &'a PageLocation), usize>,
}

struct WantedPage<'a> {
    pod: &'a Pod,
    location: &'a PageLocation,
    queries: Vec<&'a PageQuery>,
}

impl<'a> WantedPages<'a> {
    fn add(&mut self, pod: &'a Pod, query: &'a ScrapeQuery) {
        let position = *self.positions.entry((&pod.id, &query.location)).or_insert_with(|| {
            self.pages.push(WantedPage { pod, location: &query.location, queries: Vec::new() });
            self.pages.len() - 1
        });
        self.pages[position].queries.push(&query.pages);
    }
}

impl PodSource {
    pub fn new(allow_loopback: bool) -> reqwest::Result<Self> {
        Ok(Self { client: ScrapeClient::new()?.into(), allow_loopback, namespaces: RwLock::default() })
    }

    fn candidates(&self, pod: &Pod, location: &PageLocation) -> Result<Candidates, &'static str> {
        pod.kubernetes().ok_or("it has no IP address")?.network.candidates(location, self.allow_loopback)
    }

    fn update(&self, targets: &mut NamespaceTargets, wanted: &[WantedPage<'_>], share: Option<usize>, now: Moment) {
        targets.limited_to = share.filter(|share| wanted.len() > *share);
        targets.by_pod.values_mut().flatten().for_each(|target| target.is_wanted = false);
        for WantedPage { pod, location, queries } in wanted.iter().take(share.unwrap_or(usize::MAX)) {
            let Ok(candidates) = self.candidates(pod, location) else { continue };
            let of_pod = targets.by_pod.entry(pod.id.clone()).or_default();
            if of_pod.len() < MAX_LOCATIONS_PER_POD && of_pod.iter().all(|target| target.location != **location) {
                of_pod.push(ScrapeTarget::new(PageLocation::clone(location)));
            }
            if let Some(target) = of_pod.iter_mut().find(|target| target.location == **location) {
                target.keep_scraping(candidates, queries, (&self.client, &targets.slots), now);
            }
        }
        targets.by_pod.retain(|_, of_pod| {
            of_pod.retain_mut(|target| target.tidy(now));
            !of_pod.is_empty()
        });
    }

    fn read_pod(
        &self,
        query: &ScrapeQuery,
        pod: &Pod,
        targets: &NamespaceTargets,
        now: Moment,
    ) -> Result<PodReadings, String> {
        let of_pod = targets.by_pod.get(&pod.id).map_or(&[][..], Vec::as_slice);
        let target = of_pod.iter().find(|target| target.location == query.location);
        if pod.ready.holds() && !target.is_some_and(|target| target.is_wanted) {
            self.candidates(pod, &query.location)?;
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
        target.map_or(Ok(PodReadings::default()), |target| target.read(&query.pages, now))
    }
}

impl MetricSource for PodSource {
    type Query = ScrapeQuery;

    fn kind(&self) -> &'static SourceKind {
        &KIND
    }

    fn check(
        &self,
        object: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<ScrapeQuery, ScalerError> {
        let pages = PageQuery::of(trigger).ok_or_else(|| ScalerError::not_measured(trigger))?;
        Ok(ScrapeQuery { namespace: object.namespace.clone(), location: keys.page_location().clone(), pages })
    }

    /// Only Ready pods are scraped, since the address of any other may go to another pod.
    fn subscribe(&self, subscribers: &[Subscriber<'_, ScrapeQuery>], now: Moment) {
        let mut wanted: HashMap<&str, WantedPages<'_>> = HashMap::new();
        for subscriber in subscribers {
            let of_namespace = wanted.entry(subscriber.namespace).or_default();
            subscriber
                .pods()
                .iter()
                .filter(|pod| pod.ready.holds())
                .for_each(|pod| of_namespace.add(pod, subscriber.query));
        }
        let share = fair_share(wanted.values().map(|wanted| wanted.pages.len()), MAX_TARGETS);

        // Each namespace has a lock of its own, so that updating a large one blocks no other's calls.
        let namespaces = {
            let mut namespaces = self.namespaces.write();
            namespaces.retain(|name, targets| wanted.contains_key(name.as_str()) || !targets.read().by_pod.is_empty());
            wanted.keys().for_each(|name| _ = namespaces.entry((*name).into()).or_default());
            namespaces.clone()
        };
        for (name, targets) in namespaces {
            let pages = wanted.get(name.as_str()).map_or(&[][..], |wanted| &wanted.pages);
            self.update(&mut targets.write(), pages, share, now);
        }
    }

    fn read(&self, query: &ScrapeQuery, pods: &[Arc<Pod>], _: Duration, now: Moment) -> SourceReadings {
        let targets = self.namespaces.read().get(&query.namespace).cloned().unwrap_or_default();
        let targets = targets.read();
        let silent = |problem: String| PodReadings::failing(NoSampleReason::Fault(problem.into()), now);
        pods.iter().map(|pod| self.read_pod(query, pod, &targets, now).unwrap_or_else(silent)).collect()
    }
}

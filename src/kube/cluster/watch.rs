//! Keeps one resource in the index current: a list, and a watch that starts where the list does.
//!
//! kube's watcher does not serve here. It opens the watch only after the last page, by when a slow list's version has
//! expired. It also hides `Retry-After`, and does not say when a watch is open.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::core::{Request, WatchEvent, params::ListParams};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Cluster, Scope,
    freshness::{TRUST, WatchFreshness},
    kinds::{Item, Kind, Pods},
    listing::Listing,
};
use crate::{
    kube::api::{connection::DETECTION_TIME, failure::Failure},
    model::time::Moment,
    runtime::{backoff::Backoff, clock, error_log::ErrorLog},
};

/// The API server itself gives up on a request after a minute.
const REQUEST_TIME: Duration = Duration::from_secs(70);
/// The API server sends a bookmark about once a minute. A watch with none for this long is reopened, even if no
/// replica count rests on it.
const MAX_SILENCE: Duration = Duration::from_secs(130);
/// For the events that were missed to arrive, before a watch counts as open.
const CATCH_UP: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_millis(400);
const LAST_RETRY: Duration = Duration::from_secs(15);
const PAGE_SIZE: u32 = 500;

#[derive(Deserialize)]
struct Page<T> {
    metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta,
    items: Option<Vec<T>>,
}

pub(super) struct Watch {
    pub cluster: Arc<Cluster>,
    pub scope: Scope,
    resource: &'static str,
    path: String,
    error_log: Mutex<ErrorLog>,
    /// While a list is under way.
    listing: Mutex<Option<Listing>>,
    /// Its place in the history: that of the list, or of the last event or bookmark.
    version: Mutex<String>,
}

pub async fn follow<K: Kind>(cluster: Arc<Cluster>, scope: Scope) {
    let within = if scope.namespace.is_empty() { String::new() } else { format!("/namespaces/{}", scope.namespace) };
    let path = format!("{}{within}/{}", K::API, K::RESOURCE);
    let error_log = ErrorLog::about(format!("watching {path}")).into();
    let watch = Watch {
        cluster,
        scope,
        resource: K::RESOURCE,
        path,
        error_log,
        listing: Mutex::default(),
        version: Mutex::default(),
    };
    let mut backoff = Backoff::new(FIRST_RETRY, LAST_RETRY);
    loop {
        watch.note(WatchFreshness::lost);
        let began = Instant::now();
        let Err(failure) = watch.list_and_watch::<K>().await;
        if began.elapsed() > TRUST {
            backoff.reset();
        }
        watch.pause_after(failure, &mut backoff).await;
    }
}

/// Listing again is costly for both sides, so it is done only when our place in the history is lost.
fn needs_new_list(failure: &Failure) -> bool {
    matches!(failure.code, Some(404 | 410)) || failure.to_string().contains("Too large resource version")
}

impl Watch {
    pub fn version(&self) -> String {
        self.version.lock().clone()
    }

    pub fn note<T>(&self, change: impl FnOnce(&mut WatchFreshness) -> T) -> T {
        change(self.cluster.state.write().watches.entry((self.resource, self.scope.namespace.clone())).or_default())
    }

    async fn pause_after(&self, failure: Failure, backoff: &mut Backoff) {
        let pause = backoff.next(failure.retry_after);
        let failure = match failure.code {
            Some(404) => failure.saying("the cluster has no such resource; is KEDA installed, with its CRDs?"),
            _ => failure,
        };
        self.error_log.lock().note(Some(&failure.to_string()));
        self.note(|freshness| freshness.failed(failure));
        sleep(pause).await;
        if self.scope.probe.until_answered().await {
            backoff.reset();
        }
    }

    /// Returns only when the objects have to be listed again.
    async fn list_and_watch<K: Kind>(&self) -> Result<Infallible, Failure> {
        let (asked, first_page) = self.page::<K>(None).await?;
        let version = first_page.metadata.resource_version.clone();
        *self.version.lock() = version.ok_or_else(|| Failure::other("the list has no resourceVersion"))?;
        *self.listing.lock() = Some(Listing::default());
        let listing = self.list::<K>(first_page, asked);
        let ((), never) = futures::try_join!(listing, self.keep_watching::<K>())?;
        Ok(never)
    }

    /// Page by page, so that only the small records are ever held in full.
    async fn list<K: Kind>(&self, mut page: Page<Item<K>>, asked: Moment) -> Result<(), Failure> {
        loop {
            for object in page.items.into_iter().flatten() {
                if self.listing.lock().as_mut().is_some_and(|listing| listing.admit_listed::<K>(&object)) {
                    self.apply::<K>(object);
                }
            }
            let Some(token) = page.metadata.continue_.filter(|token| !token.is_empty()) else { break };
            (_, page) = self.page::<K>(Some(token)).await?;
        }
        let listing = self.listing.lock().take().unwrap_or_default();
        {
            let mut state = self.cluster.state.write();
            listing.remove_missing::<K>(&mut state.index, &self.scope.namespace, clock::now());
            if K::RESOURCE == Pods::RESOURCE {
                state.pods_known_since.get_or_insert_with(clock::now);
            }
        }
        self.note(|freshness| freshness.listed(asked));
        Ok(())
    }

    /// Tries until it has the page, and says when it asked.
    async fn page<K: Kind>(&self, continue_token: Option<String>) -> Result<(Moment, Page<Item<K>>), Failure> {
        let field_selector = K::FIELD_SELECTOR.map(Into::into);
        let mut params = ListParams { field_selector, continue_token, ..ListParams::default() }.limit(PAGE_SIZE);
        let mut backoff = Backoff::new(FIRST_RETRY, LAST_RETRY);
        loop {
            let asked = clock::now();
            let request = self.scope.api.send(Request::new(&self.path).list(&params), REQUEST_TIME);
            match self.while_connected(request).await {
                Ok(page) => return Ok((asked, page)),
                // The rest of the list is then newer than its start, which does no harm, as the watch has every change.
                Err(Failure { continue_token: Some(token), .. }) if params.continue_token.as_ref() != Some(&token) => {
                    params.continue_token = Some(token);
                }
                Err(failure) if params.continue_token.is_some() && needs_new_list(&failure) => return Err(failure),
                Err(failure) => self.pause_after(failure, &mut backoff).await,
            }
        }
    }

    async fn keep_watching<K: Kind>(&self) -> Result<Infallible, Failure> {
        let mut backoff = Backoff::new(FIRST_RETRY, LAST_RETRY);
        loop {
            let began = Instant::now();
            let outcome = self.while_connected(self.watch::<K>()).await;
            let is_broken = outcome.as_ref().is_err_and(|failure| failure.code.is_none());
            let last_sure = if is_broken { clock::now() - DETECTION_TIME } else { clock::now() };
            let proof = self.scope.probe.proof();
            self.note(|freshness| freshness.watch_ended(&proof, last_sure));

            let has_lasted = began.elapsed() > TRUST;
            if has_lasted {
                backoff.reset();
            }
            match outcome {
                Ok(()) if has_lasted => {}
                Ok(()) => self.pause_after(Failure::other("the API server ends watches early"), &mut backoff).await,
                Err(failure) if needs_new_list(&failure) => return Err(failure),
                Err(failure) => self.pause_after(failure, &mut backoff).await,
            }
        }
    }

    async fn while_connected<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        tokio::select! {
            outcome = request => outcome,
            () = self.scope.probe.connections_lost.notified() => Err(Failure::late()),
        }
    }

    pub fn watch_path<K: Kind>(&self, version: &str, option: (&str, &str)) -> String {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("watch", "true"), option, ("resourceVersion", version)])
            .extend_pairs(K::FIELD_SELECTOR.map(|selector| ("fieldSelector", selector)))
            .finish();
        format!("{}?{query}", self.path)
    }

    /// It names no timeout, so the API server ends it after 30 to 60 minutes.
    async fn watch<K: Kind>(&self) -> Result<(), Failure> {
        let path = self.watch_path::<K>(&self.version(), ("allowWatchBookmarks", "true"));
        let events = self.scope.api.events::<Item<K>>(path, REQUEST_TIME).await?;
        let mut confirming = pin!(self.keep_confirming::<K>());
        let (mut events, mut caught_up, mut is_open) = (pin!(events), pin!(sleep(CATCH_UP)), false);
        loop {
            let event = tokio::select! {
                biased;
                event = timeout(MAX_SILENCE, events.next()) => event.ok().flatten().transpose()?,
                () = &mut caught_up, if !is_open => {
                    is_open = true;
                    self.error_log.lock().note(None);
                    self.note(|freshness| freshness.watch_opened(clock::now()));
                    self.scope.probe.send_early();
                    continue;
                }
                failure = &mut confirming, if is_open => return Err(failure),
            };
            match event {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    self.note_event::<K>(&object);
                    self.apply::<K>(object);
                }
                Some(WatchEvent::Deleted(object)) => {
                    self.note_event::<K>(&object);
                    let mut state = self.cluster.state.write();
                    K::remove(state.index.namespace(&object.metadata.namespace), K::key(&object), clock::now());
                }
                Some(WatchEvent::Bookmark(mark)) => *self.version.lock() = mark.metadata.resource_version,
                Some(WatchEvent::Error(status)) => return Err((*status).into()),
                None => return Ok(()),
            }
        }
    }

    fn note_event<K: Kind>(&self, object: &Item<K>) {
        self.version.lock().clone_from(&object.metadata.resource_version);
        if let Some(listing) = self.listing.lock().as_mut() {
            listing.note_watched::<K>(object);
        }
    }

    fn apply<K: Kind>(&self, object: Item<K>) {
        K::apply(self.cluster.state.write().index.namespace(&object.metadata.namespace.clone()), object, clock::now());
    }
}

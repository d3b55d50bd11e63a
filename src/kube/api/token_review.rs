//! Checks agents' service-account tokens with the API server.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use k8s_openapi::api::authentication::v1::TokenReview;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{runtime::Handle, sync::Semaphore};

use super::{client::Api, failure::Failure};
use crate::{
    model::{scaled_object::ObjectName, time::Moment},
    runtime::{backoff::Backoff, clock, supervisor},
};

/// A token for the API server, or for any other service, is worth nothing here, and ours is worth nothing there.
const AUDIENCE: &str = "gpu-scaler";
const NODE_CLAIM: &str = "authentication.kubernetes.io/node-name";
const AT_ONCE: usize = 16;
const MAX_REMEMBERED: usize = 20_000;
const MAX_TOKEN: usize = 8192;
/// A deleted pod's token can open a stream for this long.
const ACCEPTED_FOR: Duration = Duration::from_secs(300);
const REFUSED_FOR: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(2);
const MAX_STREAM: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct NodePass {
    pub node: String,
    pub expires: Moment,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the token is not valid: it may have expired, or lack the audience {AUDIENCE}")]
    Invalid,
    #[error("the token is not that of the agents' service account")]
    OtherAccount,
    #[error("the token names no node; it must be a pod's projected token, on Kubernetes 1.30 or later")]
    NoNode,
    #[error("the scaler cannot check tokens now: {0}")]
    Unchecked(String),
}

type Verdict = Result<NodePass, Refusal>;

/// Under way or done. It gives the verdict, and the time until which that stands.
type Review = Shared<BoxFuture<'static, (Moment, Verdict)>>;

/// After a review has failed, the agents that keep trying get that failure, and the API server gets a pause.
struct Outage {
    failure: Failure,
    retry_at: Moment,
    backoff: Backoff,
}

pub struct Reviewer {
    api: Api,
    /// The one that has the API server's connections. Agents are served on another.
    runtime: Handle,
    user: String,
    slots: Semaphore,
    verdicts: Mutex<HashMap<Box<str>, Review>>,
    outage: Mutex<Option<Outage>>,
}

impl Reviewer {
    pub fn new(api: Api, account: &ObjectName) -> Self {
        let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
        let (runtime, slots) = (Handle::current(), Semaphore::new(AT_ONCE));
        Self { api, runtime, user, slots, verdicts: Mutex::default(), outage: Mutex::default() }
    }

    /// Callers with the same token share one review, which goes on even if they all give up.
    pub async fn check(self: &Arc<Self>, token: &str) -> Verdict {
        // The API server allows a minute's grace, and junk is not worth a request.
        let expires = expiry(token).filter(|at| *at > clock::now()).ok_or(Refusal::Invalid)?;
        let stands = |review: &Review| review.peek().is_none_or(|(until, _)| clock::now() < *until);
        let review = {
            let mut verdicts = self.verdicts.lock();
            if verdicts.len() >= verdicts.capacity().min(MAX_REMEMBERED) {
                verdicts.retain(|_, review| stands(review));
            }
            match verdicts.get(token).filter(|review| stands(review)) {
                Some(review) => review.clone(),
                None if verdicts.len() >= MAX_REMEMBERED => {
                    return Err(Refusal::Unchecked("too many tokens at once".into()));
                }
                None => {
                    let (task, review) = self.clone().review(token.into(), expires).remote_handle();
                    let (review, _runtime) = (review.boxed().shared(), self.runtime.enter());
                    supervisor::spawn_for_request(futures::future::join(task, review.clone()));
                    verdicts.insert(token.into(), review.clone());
                    review
                }
            }
        };
        review.await.1
    }

    async fn review(self: Arc<Self>, token: String, expires: Moment) -> (Moment, Verdict) {
        let _slot = self.slots.acquire().await;
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
            "spec": {"token": token, "audiences": [AUDIENCE]},
        });
        // Boxed, so that the thousands that may be waiting for a slot stay small.
        let review = Box::pin(self.send(&request)).await;
        let verdict = review
            .map_err(|failure| Refusal::Unchecked(failure.to_string()))
            .and_then(|review| self.judge(review, expires));
        let until = match verdict {
            Ok(_) => expires.min(clock::now() + ACCEPTED_FOR),
            Err(Refusal::Unchecked(_)) => clock::now(),
            Err(_) => clock::now() + REFUSED_FOR,
        };
        (until, verdict)
    }

    async fn send(&self, request: &Value) -> Result<TokenReview, Failure> {
        let is_paused = |outage: &&mut Outage| clock::now() < outage.retry_at;
        if let Some(outage) = self.outage.lock().as_mut().filter(is_paused) {
            return Err(outage.failure.clone());
        }
        let outcome = self.api.create("/apis/authentication.k8s.io/v1/tokenreviews", request).await;
        let mut outage = self.outage.lock();
        match &outcome {
            Ok(_) => *outage = None,
            // The reviews that were under way together count as one failure.
            Err(_) if outage.as_mut().filter(is_paused).is_some() => {}
            Err(failure) => {
                let mut backoff =
                    outage.take().map_or_else(|| Backoff::new(FIRST_RETRY, LAST_RETRY), |outage| outage.backoff);
                let retry_at = clock::now() + backoff.next(failure.retry_after);
                *outage = Some(Outage { failure: failure.clone(), retry_at, backoff });
            }
        }
        outcome
    }

    fn judge(&self, review: TokenReview, expires: Moment) -> Verdict {
        let status = review.status.unwrap_or_default();
        if status.authenticated != Some(true) || !status.audiences.iter().flatten().any(|audience| audience == AUDIENCE)
        {
            return Err(Refusal::Invalid);
        }
        let user =
            status.user.filter(|user| user.username.as_ref() == Some(&self.user)).ok_or(Refusal::OtherAccount)?;
        let node = user.extra.and_then(|mut extra| extra.remove(NODE_CLAIM)?.pop()).ok_or(Refusal::NoNode)?;
        Ok(NodePass { node, expires: expires.min(clock::now() + MAX_STREAM) })
    }
}

/// Read without checking the signature, so it can only ever shorten what the API server grants.
fn expiry(token: &str) -> Option<Moment> {
    let claims = (token.len() <= MAX_TOKEN).then(|| crate::net::token::jwt_claims(token))??;
    let left = Duration::from_secs(claims["exp"].as_u64()?).checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)?;
    Some(clock::now() + left)
}

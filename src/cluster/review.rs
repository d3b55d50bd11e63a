//! Checks agents' service-account tokens with the API server.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::prelude::*;
use k8s_openapi::api::authentication::v1::TokenReview;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::api::Api;
use crate::{
    core::{object::ObjectName, time::Moment},
    net::clock,
};

/// A token for the API server, or for any other service, is worth nothing here, and ours is worth nothing there.
const AUDIENCE: &str = "gpu-scaler";
const NODE_CLAIM: &str = "authentication.kubernetes.io/node-name";
const AT_ONCE: usize = 16;
const MOST_REMEMBERED: usize = 20_000;
const LONGEST_TOKEN: usize = 8192;
/// A deleted pod's token can open a stream for this long.
const ACCEPTED_FOR: Duration = Duration::from_secs(300);
const REFUSED_FOR: Duration = Duration::from_secs(5);
const LONGEST_STREAM: Duration = Duration::from_secs(3600);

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

pub struct Reviewer {
    api: Api,
    user: String,
    slots: Semaphore,
    /// Each verdict with the time until which it stands.
    verdicts: Mutex<HashMap<Arc<str>, (Moment, Verdict)>>,
}

impl Reviewer {
    pub fn new(api: Api, account: &ObjectName) -> Self {
        let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
        Self { api, user, slots: Semaphore::new(AT_ONCE), verdicts: Mutex::default() }
    }

    pub async fn check(&self, token: &str) -> Verdict {
        // The API server allows a minute's grace, and junk is not worth a request.
        let expires = expiry(token).filter(|at| *at > clock::now()).ok_or(Refusal::Invalid)?;
        if let Some((_, verdict)) = self.verdicts.lock().get(token).filter(|(until, _)| clock::now() < *until) {
            return verdict.clone();
        }
        let _slot = self.slots.acquire().await;
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview",
            "spec": {"token": token, "audiences": [AUDIENCE]},
        });
        let review = self.api.create("/apis/authentication.k8s.io/v1/tokenreviews", &request).await;
        let verdict = self.judge(review.map_err(|failure| Refusal::Unchecked(failure.to_string()))?, expires);

        let now = clock::now();
        let until = if verdict.is_ok() { expires.min(now + ACCEPTED_FOR) } else { now + REFUSED_FOR };
        let mut verdicts = self.verdicts.lock();
        if verdicts.len() == verdicts.capacity() {
            verdicts.retain(|_, (until, _)| now < *until);
        }
        if verdicts.len() < MOST_REMEMBERED {
            verdicts.insert(token.into(), (until, verdict.clone()));
        }
        verdict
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
        Ok(NodePass { node, expires: expires.min(clock::now() + LONGEST_STREAM) })
    }
}

/// Read without checking the signature, so it can only ever shorten what the API server grants.
fn expiry(token: &str) -> Option<Moment> {
    let claims = token.split('.').nth(1).filter(|_| token.len() <= LONGEST_TOKEN)?;
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    let left = Duration::from_secs(claims["exp"].as_u64()?).checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)?;
    Some(clock::now() + left)
}

//! An HTTP proxy in front of a real API server or Prometheus, which can be slow or refuse requests.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::StatusCode;
use tokio::{sync::Notify, time::sleep};

use super::pages::Site;

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Healthy,
    /// Every new request waits this long.
    Slow(Duration),
    SlowWatches(Duration),
    /// 429, with this many seconds as `Retry-After`.
    Throttling(u64),
    /// 503, as while it starts.
    Unavailable,
}

#[derive(Clone)]
pub struct Front {
    pub site: Site,
    upstream: String,
    client: reqwest::Client,
    end_responses: Arc<Notify>,
}

pub fn is_watch(request: &Request) -> bool {
    request.uri().query().is_some_and(|query| query.contains("watch=true"))
}

impl Front {
    pub async fn to(upstream: &str) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        let front =
            Self { site: Site::new("").await, upstream: upstream.into(), client, end_responses: Arc::default() };
        front.set(Condition::Healthy);
        front
    }

    pub fn set(&self, condition: Condition) {
        let front = self.clone();
        self.site.answer(move |request| front.clone().answer(request, condition));
    }

    /// Open watches end, so that they meet the present condition.
    pub fn end_watches(&self) {
        self.end_responses.notify_waiters();
    }

    /// The paths that are asked for in the next seconds.
    pub async fn requests_during(&self, seconds: u64) -> Vec<String> {
        self.site.requests.lock().clear();
        sleep(Duration::from_secs(seconds)).await;
        self.site.requests.lock().clone()
    }

    async fn answer(self, request: Request, condition: Condition) -> Response {
        match condition {
            Condition::Slow(delay) => sleep(delay).await,
            Condition::SlowWatches(delay) if is_watch(&request) => sleep(delay).await,
            Condition::Throttling(seconds) => {
                return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response();
            }
            Condition::Unavailable => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Condition::Healthy | Condition::SlowWatches(_) => {}
        }
        self.forward(request).await
    }

    pub async fn forward(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let request = self.client.request(head.method, format!("{}{}", self.upstream, head.uri));
        let Ok(response) = request.headers(head.headers).body(body).send().await else {
            return StatusCode::BAD_GATEWAY.into_response();
        };
        let (status, ended) = (response.status(), self.end_responses.clone().notified_owned());
        let chunks = stream::try_unfold(response, async |mut response| {
            reqwest::Result::Ok(response.chunk().await?.map(|chunk| (chunk, response)))
        });
        (status, Body::from_stream(chunks.take_until(ended))).into_response()
    }
}

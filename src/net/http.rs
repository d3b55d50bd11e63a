//! Outbound HTTP.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header::RETRY_AFTER};
use reqwest::{Client, ClientBuilder, redirect::Policy};

/// One wrong header must not stop autoscaling for a day.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// The pause that a server asks for, in seconds or until a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    Some(text.parse().map(Duration::from_secs).ok().or_else(until_date)?.min(MAX_RETRY_AFTER))
}

/// No request goes through a proxy or follows a redirect. The system's authorities are loaded only where they
/// are needed, since a small image has none.
pub fn client_builder(system_roots: bool) -> ClientBuilder {
    let builder = Client::builder().no_proxy().redirect(Policy::none());
    if system_roots { builder } else { builder.tls_certs_only([]) }
}

/// It reads no body, and gives up after a second, as a kubelet's probe does.
#[derive(Clone)]
pub struct Prober(Client);

impl Prober {
    pub fn new() -> reqwest::Result<Self> {
        client_builder(false).pool_max_idle_per_host(0).timeout(Duration::from_secs(1)).build().map(Self)
    }

    /// `Err` when the answer is neither a yes nor a no, because it took too long.
    pub async fn passes(&self, url: &str) -> Result<bool, reqwest::Error> {
        match self.0.get(url).send().await {
            Ok(response) => Ok(response.status().is_success() || response.status().is_redirection()),
            Err(error) if error.is_timeout() => Err(error),
            Err(_) => Ok(false),
        }
    }
}

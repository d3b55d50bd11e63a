//! Outbound HTTP.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, redirect::Policy};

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

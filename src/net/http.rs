//! Outbound HTTP checks.

use std::time::Duration;

use reqwest::{Client, redirect::Policy};

/// It uses no proxy, follows no redirect, reads no body, and gives up after a second, as a kubelet's probe does.
#[derive(Clone)]
pub struct Prober(Client);

impl Prober {
    pub fn new() -> reqwest::Result<Self> {
        let builder = Client::builder().no_proxy().redirect(Policy::none()).pool_max_idle_per_host(0);
        builder.timeout(Duration::from_secs(1)).build().map(Self)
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

//! Outbound HTTP.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, header::RETRY_AFTER};
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{Certificate, Client, ClientBuilder, Identity, redirect::Policy};

/// One wrong header must not stop autoscaling for a day.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

pub(super) const BAD_AUTHORITY: &str = "caFile holds no certificate in PEM form";
pub(super) const BAD_IDENTITY: &str = "certFile or keyFile is not in PEM form";

/// `Sun, 06 Nov 1994 08:49:37 GMT`.
pub fn parse_date(text: &str) -> Option<SystemTime> {
    DateTimeParser::new().parse_timestamp(text).ok().map(Into::into)
}

/// The pause that a server asks for, in seconds or until a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || parse_date(text)?.duration_since(SystemTime::now()).ok();
    Some(text.parse().map(Duration::from_secs).ok().or_else(until_date)?.min(MAX_RETRY_AFTER))
}

/// No request goes through a proxy or follows a redirect. The system's authorities are loaded only where they
/// are needed, since a small image has none.
pub fn client_builder(system_roots: bool) -> ClientBuilder {
    let builder = Client::builder().no_proxy().redirect(Policy::none());
    if system_roots { builder } else { builder.tls_certs_only([]) }
}

/// What a client's TLS files hold, so that a change of them shows.
#[derive(Clone, Default, PartialEq)]
pub struct ClientPems {
    pub(super) authority: Option<Vec<u8>>,
    /// The certificate with its key.
    pub(super) identity: Option<Vec<u8>>,
}

impl ClientPems {
    pub async fn read(ca_file: Option<&Path>, cert_and_key_files: Option<(&Path, &Path)>) -> Result<Self, String> {
        let mut pems = Self::default();
        if let Some(ca) = ca_file {
            pems.authority = Some(read_file(ca).await?);
        }
        if let Some((cert, key)) = cert_and_key_files {
            pems.identity = Some([read_file(cert).await?, read_file(key).await?].join(&b'\n'));
        }
        Ok(pems)
    }

    /// An authority of its own takes the place of the system's.
    pub fn builder(&self, system_roots: bool) -> Result<ClientBuilder, String> {
        let mut builder = client_builder(system_roots && self.authority.is_none());
        if let Some(ca) = &self.authority {
            let roots = Certificate::from_pem_bundle(ca).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or(BAD_AUTHORITY)?);
        }
        if let Some(identity) = &self.identity {
            builder = builder.identity(Identity::from_pem(identity).map_err(|_| BAD_IDENTITY)?);
        }
        Ok(builder)
    }
}

pub async fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    tokio::fs::read(path).await.map_err(|error| format!("cannot read {}: {error}", path.display()))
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

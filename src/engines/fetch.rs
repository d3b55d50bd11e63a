//! Fetches one metrics page. No error says anything of what is on it.

use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING};
use reqwest::Client;

use crate::{
    core::exposition::{Names, Parser, Sample},
    net::http::client_builder,
};

const PAGE_TIME: Duration = Duration::from_secs(3);
/// After decompression.
const MAX_PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("refuses the connection or drops it")]
    Refused,
    #[error("does not answer within {PAGE_TIME:?}")]
    Late,
    #[error("answers {0}")]
    Status(http::StatusCode),
    #[error("has a page that cannot be used: {0}")]
    Unusable(String),
}

#[derive(Clone)]
pub struct Fetcher(Client);

impl Fetcher {
    pub fn new() -> reqwest::Result<Self> {
        let builder = client_builder(false).timeout(PAGE_TIME).connect_timeout(PAGE_TIME / 3);
        builder.pool_idle_timeout(Duration::from_secs(4)).user_agent("gpu-scaler").build().map(Self)
    }

    pub async fn fetch(&self, url: &str, wanted: &Names) -> Result<Vec<Sample>, Failure> {
        let failure = |error: reqwest::Error| match error {
            _ if error.is_timeout() => Failure::Late,
            _ if error.is_decode() => Failure::Unusable("it is cut short or badly compressed".into()),
            _ => Failure::Refused,
        };
        // Compressing would cost the server more than it saves, but a page that comes compressed is read.
        let request = self.0.get(url).header(ACCEPT, "text/plain;version=0.0.4;escaping=allow-utf-8,*/*;q=0.1");
        let mut response = request.header(ACCEPT_ENCODING, "identity").send().await.map_err(failure)?;
        if response.status() != http::StatusCode::OK {
            return Err(Failure::Status(response.status()));
        }
        let (mut parser, mut size) = (Parser::new(wanted), 0);
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            size += chunk.len();
            if size > MAX_PAGE_BYTES {
                return Err(Failure::Unusable(format!("it is larger than {} MiB", MAX_PAGE_BYTES >> 20)));
            }
            parser.feed(&chunk).map_err(|error| Failure::Unusable(error.to_string()))?;
        }
        parser.finish().map_err(|error| Failure::Unusable(error.to_string()))
    }
}

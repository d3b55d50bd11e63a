//! Fetches one metrics page. No error says anything of what is on it.

use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING};
use reqwest::{Client, ClientBuilder};

use crate::{
    model::{
        exposition::{Names, Parser, Sample},
        text::with_causes,
    },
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
    #[error("fails at TLS: {0}")]
    Tls(&'static str),
    #[error("has a page that cannot be used: {0}")]
    Unusable(String),
}

#[derive(Clone)]
pub struct Fetcher {
    client: Client,
    pub scheme: &'static str,
    bearer_token: Option<String>,
}

impl Fetcher {
    pub fn new() -> reqwest::Result<Self> {
        Self::with(client_builder(false), "http")
    }

    pub fn with(builder: ClientBuilder, scheme: &'static str) -> reqwest::Result<Self> {
        let builder = builder.timeout(PAGE_TIME).connect_timeout(PAGE_TIME / 3);
        let client = builder.pool_idle_timeout(Duration::from_secs(4)).user_agent("gpu-scaler").build()?;
        Ok(Self { client, scheme, bearer_token: None })
    }

    pub fn with_token(self, bearer_token: Option<String>) -> Self {
        Self { bearer_token, ..self }
    }

    pub async fn fetch(&self, url: &str, wanted: &Names) -> Result<Vec<Sample>, Failure> {
        let failure = |error: reqwest::Error| match error {
            _ if error.is_timeout() => Failure::Late,
            _ if error.is_decode() => Failure::Unusable("it is cut short or badly compressed".into()),
            _ if with_causes(&error).contains("invalid peer certificate") => {
                Failure::Tls("its certificate is not trusted")
            }
            _ if with_causes(&error).contains("fatal alert") => Failure::Tls("it refuses the scaler's certificate"),
            _ => Failure::Refused,
        };
        // Compressing would cost the server more than it saves, but a page that comes compressed is read.
        let request = self.client.get(url).header(ACCEPT, "text/plain;version=0.0.4;escaping=allow-utf-8,*/*;q=0.1");
        let request = self.bearer_token.iter().fold(request, |request, token| request.bearer_auth(token));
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

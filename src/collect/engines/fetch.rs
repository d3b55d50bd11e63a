//! Fetches one metrics page. No error says anything of what is on it.

use std::{error::Error, io, io::ErrorKind, time::Duration};

use http::{
    StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, LOCATION},
};
use reqwest::{Client, ClientBuilder, Response, Url};

use crate::{
    model::{
        exposition::{Names, Parser, Sample},
        text::with_causes,
    },
    net::http::client_builder,
};

/// Some servers answer only between two steps of their engine.
const PAGE_TIME: Duration = Duration::from_secs(10);
const CONNECT_TIME: Duration = Duration::from_secs(1);
/// uvicorn, which vLLM and SGLang run on, closes a connection that has been idle for 5 s.
const IDLE_TIME: Duration = Duration::from_millis(4500);
/// After decompression.
const MAX_PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("takes no connection, and does not refuse it either")]
    Unreachable,
    #[error("refuses the connection or drops it")]
    Refused,
    #[error("takes the connection, but does not answer within {PAGE_TIME:?}")]
    Late,
    #[error("answers {0}")]
    Status(StatusCode),
    #[error("answers a token with 500 Internal Server Error")]
    TokenUnchecked,
    #[error("speaks TLS, and not plain HTTP")]
    NeedsTls,
    #[error("fails at TLS: {0}")]
    Tls(&'static str),
    #[error("has a page that cannot be used: {0}")]
    Unusable(String),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let kind = causes.find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
        let says = |text| with_causes(&error).contains(text);
        match kind {
            Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => Self::Unreachable,
            _ if error.is_timeout() && error.is_connect() => Self::Unreachable,
            _ if error.is_timeout() => Self::Late,
            _ if error.is_decode() => Self::Unusable("it is cut short or badly compressed".into()),
            _ if says("invalid peer certificate") => Self::Tls("its certificate is not trusted"),
            _ if says("fatal alert") => Self::Tls("it refuses the scaler's certificate"),
            _ if says("corrupt message") => Self::Tls(NO_TLS),
            _ => Self::Refused,
        }
    }
}

const NO_TLS: &str = "it speaks plain HTTP";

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
        let builder = builder.timeout(PAGE_TIME).connect_timeout(CONNECT_TIME);
        let client = builder.pool_idle_timeout(IDLE_TIME).user_agent("gpu-scaler").build()?;
        Ok(Self { client, scheme, bearer_token: None })
    }

    pub fn with_token(self, bearer_token: Option<String>) -> Self {
        Self { bearer_token, ..self }
    }

    pub async fn fetch(&self, url: &str, wanted: &Names) -> Result<Vec<Sample>, Failure> {
        let mut response = self.get(url).await?;
        if let Some(moved) = on_same_server(&response) {
            response = self.get(moved.as_str()).await?;
        }
        match response.status() {
            StatusCode::OK => {}
            // So does Kubernetes' library for metrics pages, if the server may not have tokens reviewed.
            StatusCode::INTERNAL_SERVER_ERROR if self.bearer_token.is_some() => return Err(Failure::TokenUnchecked),
            StatusCode::BAD_REQUEST if self.needs_tls(url).await => return Err(Failure::NeedsTls),
            status => return Err(Failure::Status(status)),
        }
        let (mut parser, mut size) = (Parser::new(wanted), 0);
        while let Some(chunk) = response.chunk().await? {
            size += chunk.len();
            if size > MAX_PAGE_BYTES {
                return Err(Failure::Unusable(format!("it is larger than {} MiB", MAX_PAGE_BYTES >> 20)));
            }
            parser.feed(&chunk).map_err(|error| Failure::Unusable(error.to_string()))?;
        }
        parser.finish().map_err(|error| Failure::Unusable(error.to_string()))
    }

    async fn get(&self, url: &str) -> Result<Response, Failure> {
        // Compressing would cost the server more than it saves, but a page that comes compressed is read.
        let request = self.client.get(url).header(ACCEPT, "text/plain;version=0.0.4;escaping=allow-utf-8,*/*;q=0.1");
        let request = self.bearer_token.iter().fold(request, |request, token| request.bearer_auth(token));
        match request.header(ACCEPT_ENCODING, "identity").send().await {
            Err(error) if !error.is_connect() && !error.is_timeout() && self.needs_tls(url).await => {
                Err(Failure::NeedsTls)
            }
            outcome => Ok(outcome?),
        }
    }

    /// Whether a port that took plain HTTP badly begins a handshake. No authority is trusted, so nothing is sent.
    async fn needs_tls(&self, url: &str) -> bool {
        let Some(rest) = url.strip_prefix("http://") else { return false };
        let outcome = self.client.get(format!("https://{rest}")).send().await;
        matches!(outcome.map_err(Failure::from), Err(Failure::Tls(why)) if why != NO_TLS)
    }
}

/// Where a redirect leads, if that is the same scheme, address and port.
fn on_same_server(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    let target = response.url().join(location.to_str().ok()?).ok()?;
    (target.origin() == response.url().origin()).then_some(target)
}

//! Fetches one metrics page. No error says anything of what is on it.

use std::{
    error::Error,
    io::{self, ErrorKind, Write},
    sync::Arc,
    time::Duration,
};

use flate2::write::GzDecoder;
use http::{
    Request, Response, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, HOST, LOCATION, USER_AGENT},
};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Bytes, Incoming};
use reqwest::Url;
use rustls::ClientConfig;
use tokio::{
    task::yield_now,
    time::{Instant, timeout},
};

use super::{
    budget::{Allowance, SCRAPE_BYTES, TooLarge},
    connection::{BUFFER_BYTES, Connection, IdleConnections},
};
use crate::{
    model::{
        exposition::{BadPage, Parser, Sample},
        text::with_causes,
    },
    net::{http::ClientPems, pod_tls},
};

/// Some servers answer only between two steps of their engine.
const PAGE_TIME: Duration = Duration::from_secs(10);
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// After decompression. A gateway's page with 10,000 models' histograms has about half of it.
const MAX_PAGE_BYTES: usize = 64 << 20;
/// Its buffers, with those of TLS.
const CONNECTION_BYTES: usize = 3 * BUFFER_BYTES;
const UNPACKER_BYTES: usize = 160 << 10;
/// The parser gets this much at a time, and may then keep `SLICE_GROWTH` more, as of a thousand very short lines.
const SLICE_BYTES: usize = 4 << 10;
const SLICE_GROWTH: usize = 40 * SLICE_BYTES;
/// After this much, other scrapes get their turn.
const TURN_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("takes no connection, and does not refuse it either")]
    Unreachable,
    #[error("refuses the connection or drops it")]
    Refused,
    #[error("takes the connection, but does not answer within {PAGE_TIME:?}")]
    Late,
    #[error("was not read within {PAGE_TIME:?}, while this namespace's pages took more than their share of the scaler")]
    OverBudget,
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

impl Failure {
    fn of(error: &(dyn Error + 'static)) -> Self {
        let text = with_causes(error);
        match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::TimedOut) => Self::Unreachable,
            _ if text.contains("invalid peer certificate") => Self::Tls("its certificate is not trusted"),
            _ if text.contains("fatal alert") => Self::Tls("it refuses the scaler's certificate"),
            _ if text.contains("corrupt message") => Self::Tls(NO_TLS),
            _ if error.downcast_ref().is_some_and(hyper::Error::is_parse_too_large) => {
                Self::Unusable(format!("its headers are larger than {} KiB", BUFFER_BYTES >> 10))
            }
            _ => Self::Refused,
        }
    }

    fn cut_short(_: impl Error) -> Self {
        Self::Unusable("it is cut short or badly compressed".into())
    }
}

impl From<BadPage> for Failure {
    fn from(error: BadPage) -> Self {
        Self::Unusable(error.to_string())
    }
}

impl From<TooLarge> for Failure {
    fn from(_: TooLarge) -> Self {
        Self::Unusable(format!("its wanted series take more than {} MiB", SCRAPE_BYTES >> 20))
    }
}

const NO_TLS: &str = "it speaks plain HTTP";

#[derive(Clone)]
pub struct Fetcher {
    pub tls: Arc<ClientConfig>,
    pub scheme: &'static str,
    bearer_token: Option<String>,
}

/// What the fetches of one scrape share.
pub struct Visit<'a> {
    pub connections: &'a IdleConnections,
    pub allowance: Allowance<'a>,
}

impl Fetcher {
    pub fn new() -> io::Result<Self> {
        let tls = pod_tls::client_config(&ClientPems::default(), false).map_err(io::Error::other)?;
        Ok(Self { tls, scheme: "http", bearer_token: None })
    }

    pub fn with_tls(tls: Arc<ClientConfig>) -> Self {
        Self { tls, scheme: "https", bearer_token: None }
    }

    pub fn with_token(self, bearer_token: Option<String>) -> Self {
        Self { bearer_token, ..self }
    }

    pub async fn fetch(&self, url: &str, parser: Parser<'_>, visit: &Visit<'_>) -> Result<Vec<Sample>, Failure> {
        let began = Instant::now();
        let late = |_| if visit.allowance.budget.was_spent_since(began) { Failure::OverBudget } else { Failure::Late };
        let url = Url::parse(url).map_err(|_| Failure::Unusable("its path is not valid".into()))?;
        timeout(PAGE_TIME, Box::pin(self.fetch_untimed(url, parser, visit))).await.map_err(late)?
    }

    async fn fetch_untimed(&self, url: Url, parser: Parser<'_>, visit: &Visit<'_>) -> Result<Vec<Sample>, Failure> {
        visit.allowance.take(CONNECTION_BYTES).await?;
        let keep = |connection| visit.connections.keep(&url, connection, &visit.allowance.budget.idle_connections);
        let (mut connection, mut response) = self.get(&url, visit).await?;
        if let Some(moved) = on_same_server(&url, &response) {
            if response.body().is_end_stream() {
                keep(connection);
            }
            (connection, response) = self.get(&moved, visit).await?;
        }
        match response.status() {
            StatusCode::OK => {}
            // So does Kubernetes' library for metrics pages, if the server may not have tokens reviewed.
            StatusCode::INTERNAL_SERVER_ERROR if self.bearer_token.is_some() => return Err(Failure::TokenUnchecked),
            StatusCode::BAD_REQUEST if self.needs_tls(&url).await => return Err(Failure::NeedsTls),
            status => return Err(Failure::Status(status)),
        }
        let reading = Reading { parser, allowance: &visit.allowance, allowed: 0, size: 0 };
        let samples = connection.driver.during(reading.read(response)).await?;
        keep(connection);
        Ok(samples)
    }

    async fn get(&self, url: &Url, visit: &Visit<'_>) -> Result<(Connection, Response<Incoming>), Failure> {
        // The server may have closed it meanwhile.
        if let Some(mut connection) = visit.connections.take(url)
            && let Ok(response) = connection.send(self.request(url)?).await
        {
            return Ok((connection, response));
        }
        let mut connection = Connection::open(url, &self.tls).await.map_err(|error| Failure::of(&error))?;
        match connection.send(self.request(url)?).await {
            Ok(response) => Ok((connection, response)),
            Err(_) if self.needs_tls(url).await => Err(Failure::NeedsTls),
            Err(error) => Err(Failure::of(&error)),
        }
    }

    fn request(&self, url: &Url) -> Result<Request<Empty<Bytes>>, Failure> {
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
        let request = Request::get(url.query().map_or(url.path().into(), |query| format!("{}?{query}", url.path())))
            .header(HOST, format!("{host}:{port}"))
            .header(USER_AGENT, "gpu-scaler")
            .header(ACCEPT, "text/plain;version=0.0.4;escaping=allow-utf-8,*/*;q=0.1")
            // Compressing would cost the server more than it saves, but a page that comes compressed is read.
            .header(ACCEPT_ENCODING, "identity");
        let request =
            self.bearer_token.iter().fold(request, |own, token| own.header(AUTHORIZATION, format!("Bearer {token}")));
        request.body(Empty::new()).map_err(|_| Failure::Unusable("its path or its token is not valid in HTTP".into()))
    }

    /// Whether a port that took plain HTTP badly begins a handshake. No authority is trusted, so nothing is sent.
    async fn needs_tls(&self, url: &Url) -> bool {
        let mut secure = url.clone();
        let is_plain = url.scheme() == "http" && secure.set_scheme("https").is_ok();
        if !is_plain || secure.set_port(url.port_or_known_default()).is_err() {
            return false;
        }
        let outcome = timeout(HANDSHAKE_TIME, Connection::open(&secure, &self.tls)).await;
        matches!(outcome, Ok(Err(error)) if matches!(Failure::of(&error), Failure::Tls(why) if why != NO_TLS))
    }
}

/// Where a redirect leads, if that is the same scheme, address and port.
fn on_same_server(url: &Url, response: &Response<Incoming>) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    let target = url.join(location.to_str().ok()?).ok()?;
    (target.origin() == url.origin()).then_some(target)
}

/// A page on its way into the parser. Memory is taken from the allowance before the parser can need it.
struct Reading<'a, 'b> {
    parser: Parser<'a>,
    allowance: &'b Allowance<'b>,
    allowed: usize,
    size: usize,
}

impl Reading<'_, '_> {
    async fn read(mut self, response: Response<Incoming>) -> Result<Vec<Sample>, Failure> {
        let mut unpacker = None;
        if response.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip") {
            self.allowance.take(UNPACKER_BYTES).await?;
            unpacker = Some(GzDecoder::new(Vec::new()));
        }
        let mut body = response.into_body();
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(Failure::cut_short)?.into_data().unwrap_or_default();
            let Some(unpacker) = &mut unpacker else {
                self.feed(&chunk).await?;
                continue;
            };
            let mut rest = &chunk[..];
            // Each write gives out one buffer at most. One that takes nothing is past the end.
            while let taken @ 1.. = unpacker.write(rest).map_err(Failure::cut_short)? {
                rest = &rest[taken..];
                self.feed(&std::mem::take(unpacker.get_mut())).await?;
            }
        }
        if let Some(unpacker) = unpacker {
            self.feed(&unpacker.finish().map_err(Failure::cut_short)?).await?;
        }
        self.make_room().await?;
        Ok(self.parser.finish()?)
    }

    async fn feed(&mut self, text: &[u8]) -> Result<(), Failure> {
        for slice in text.chunks(SLICE_BYTES) {
            let size_before = self.size;
            self.size += slice.len();
            if self.size > MAX_PAGE_BYTES {
                return Err(Failure::Unusable(format!("it is larger than {} MiB", MAX_PAGE_BYTES >> 20)));
            }
            self.make_room().await?;
            self.parser.feed(slice)?;
            if self.size / TURN_BYTES > size_before / TURN_BYTES {
                yield_now().await;
            }
        }
        Ok(())
    }

    async fn make_room(&mut self) -> Result<(), TooLarge> {
        let missing = (self.parser.bytes_kept() + SLICE_GROWTH).saturating_sub(self.allowed);
        if missing > 0 {
            let more = missing.next_multiple_of(SLICE_GROWTH / 4);
            self.allowance.take(more).await?;
            self.allowed += more;
        }
        Ok(())
    }
}

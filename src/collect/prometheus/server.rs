//! One server: its connection, its credentials, and errors that show neither.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::prelude::*;
use http::{HeaderName, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use prometheus_http_query::{Client, Error};
use tokio::time::{Instant, timeout};

use super::{
    answer,
    answer::{QueryAnswer, QueryError},
    config,
    slots::{Account, Share, Slots},
};
use crate::{
    model::{
        text::{printable, with_causes},
        time::Moment,
    },
    net::{
        http::{ClientPems, parse_date, read_file, retry_after},
        token::Token,
    },
    runtime::clock,
};

const QUERY_TIME: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 32 << 20;
const LARGE_ANSWER_BYTES: usize = 1 << 20;
/// A `Date` header is cut to the second, so a smaller difference between the clocks cannot be told from none.
const SKEW_MS: i64 = 3000;

pub struct Server {
    pub config: config::Server,
    client: Mutex<Option<(ClientPems, Client)>>,
    /// Our time less the server's.
    offset: Mutex<Option<i64>>,
    slots: Slots,
    /// Until when it has asked to be left alone, and with what status.
    pause: Mutex<Option<(Instant, StatusCode)>>,
}

/// A server, and the namespace for which it is asked.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub server: &'a Server,
    pub namespace: &'a Arc<str>,
}

impl Asker<'_> {
    pub async fn query(self, promql: &str, is_built_here: bool) -> Result<QueryAnswer, QueryError> {
        let account = Account { namespace: self.namespace.clone(), is_built_here };
        let crowded = |_| {
            QueryError::Unavailable(format!(
                "the query waited {QUERY_TIME:?} behind this namespace's other queries; make them fewer or quicker"
            ))
        };
        let slot = timeout(QUERY_TIME, self.server.slots.take(account)).await.map_err(crowded)?;
        self.server.check_pause()?;
        self.server.query(promql, &slot.share).await
    }
}

impl Server {
    pub fn new(config: config::Server) -> Self {
        Self {
            config,
            client: Mutex::default(),
            offset: Mutex::default(),
            slots: Slots::default(),
            pause: Mutex::default(),
        }
    }

    fn check_pause(&self) -> Result<(), QueryError> {
        match *self.pause.lock() {
            Some((until, status)) if Instant::now() < until => Err(unavailable(status, true)),
            _ => Ok(()),
        }
    }

    async fn query(&self, promql: &str, share: &Share) -> Result<QueryAnswer, QueryError> {
        let mut secrets: Vec<String> = self.config.headers.values().cloned().collect();
        let late = |_| Err(QueryError::Unavailable(format!("it did not answer within {QUERY_TIME:?}")));
        let outcome = timeout(QUERY_TIME, self.ask(promql, share, &mut secrets)).await.unwrap_or_else(late);
        let redact = |problem: String| {
            // A proxy's error can repeat the request's headers. A very short value would match plain words.
            let secrets = secrets.iter().filter(|secret| secret.len() >= 4);
            printable(&secrets.fold(problem, |text, secret| text.replace(secret, "…")), 400)
        };
        outcome.map_err(|error| error.map_text(redact))
    }

    async fn ask(&self, promql: &str, share: &Share, secrets: &mut Vec<String>) -> Result<QueryAnswer, QueryError> {
        // Each server ignores the others' parameters: Thanos's first, then VictoriaMetrics', which would lag 30 s.
        let request = self.client().await?.query(promql).timeout(QUERY_TIME.as_millis() as i64);
        let mut request =
            request.query("partial_response", false).query("deny_partial_response", 1).query("nocache", 1);
        for (name, value) in self.config.headers.clone().into_iter().chain(self.authorization(secrets).await?) {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or("a credential has a character that HTTP does not allow")?;
            value.set_sensitive(true);
            request = request.header(name, value);
        }
        let response = request.post_raw().await.map_err(|error| match &error {
            Error::Client(failure) => {
                let cause = failure.inner().map_or(error.to_string(), |cause| with_causes(cause));
                QueryError::Unavailable(format!("cannot reach it: {cause}"))
            }
            _ => with_causes(&error).into(),
        })?;
        self.read_answer(response, share).await
    }

    async fn read_answer(&self, mut response: reqwest::Response, share: &Share) -> Result<QueryAnswer, QueryError> {
        let (status, date) = (response.status(), self.dating(response.headers()));
        let is_in_trouble = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        if let Some(pause) = retry_after(response.headers()).filter(|_| is_in_trouble) {
            let mut longest = self.pause.lock();
            *longest = (*longest).max(Some((Instant::now() + pause, status)));
            return Err(unavailable(status, true));
        }
        let broke_off = |error| QueryError::Unavailable(format!("its answer broke off: {}", with_causes(&error)));
        let (mut body, mut large_answer) = (Vec::new(), None);
        while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGE_ANSWER_BYTES && large_answer.is_none() {
                large_answer = Some(share.large_answer.lock().await);
            }
            if body.len() > MAX_ANSWER_BYTES {
                return Err(format!("its answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20).into());
            }
        }
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(format!("it answered {status}; check its credentials and tenant header").into())
            }
            StatusCode::TOO_MANY_REQUESTS => Err(unavailable(status, false)),
            // Prometheus says this in its own JSON when a query times out, as under overload.
            StatusCode::SERVICE_UNAVAILABLE if answer::is_timeout(&body) => Err(QueryError::Unavailable(
                "the query timed out there; it is too heavy, or the server is overloaded".into(),
            )),
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => {
                Err(unavailable(status, false))
            }
            _ if status.is_redirection() => {
                Err(format!("it answered {status}, and redirects are not followed; give the final URL").into())
            }
            _ => match share.decoding.meter(true, async { answer::decode(&body, date) }).await {
                Some(answer) => answer,
                None if is_in_trouble => Err(unavailable(status, false)),
                None => Err(format!(
                    "it answered {status} with something other than Prometheus's JSON; check the URL and its path"
                )
                .into()),
            },
        }
    }

    async fn authorization(&self, secrets: &mut Vec<String>) -> Result<Option<(String, String)>, String> {
        let (scheme, credential) = match (&self.config.bearer_token_file, &self.config.basic_auth) {
            (Some(path), _) => ("Bearer", Token::File(path.clone()).read().await?),
            (None, Some(basic)) => {
                let password = String::from_utf8_lossy(&read_file(&basic.password_file).await?)
                    .trim_end_matches(['\r', '\n'])
                    .to_owned();
                let credential = BASE64_STANDARD.encode(format!("{}:{password}", basic.username));
                secrets.push(password);
                ("Basic", credential)
            }
            (None, None) => return Ok(None),
        };
        secrets.push(credential.clone());
        Ok(Some((header::AUTHORIZATION.to_string(), format!("{scheme} {credential}"))))
    }

    /// Samples are dated by the server's clock. Where that is far from ours, its `Date` header says by how much.
    /// The offset moves only when it must, so that one scrape has one time in all answers.
    fn dating(&self, headers: &http::HeaderMap) -> impl Fn(f64) -> Moment + use<> {
        let millis =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let theirs = headers.get(header::DATE).and_then(|date| parse_date(date.to_str().ok()?));
        let ours = millis(SystemTime::now());
        let their_now =
            theirs.map(millis).filter(|theirs| (theirs - ours).abs() > SKEW_MS).map_or(ours, |theirs| theirs + 1000);
        let (seen, mut kept) = (clock::now().0 - their_now, self.offset.lock());
        let offset = kept.filter(|kept| (kept - seen).abs() <= SKEW_MS / 2).unwrap_or(seen);
        *kept = Some(offset);
        move |at| Moment(((at * 1000.0).round() as i64).saturating_add(offset))
    }

    /// Made anew when a certificate has been replaced.
    async fn client(&self) -> Result<Client, String> {
        let config = &self.config;
        let pems =
            ClientPems::read(config.ca_file.as_deref(), config.cert_file.as_deref().zip(config.key_file.as_deref()))
                .await?;
        let mut kept = self.client.lock();
        if let Some((_, client)) = kept.as_ref().filter(|(built_from, _)| *built_from == pems) {
            return Ok(client.clone());
        }
        let builder = pems.builder(config.url.starts_with("https"))?;
        let http = builder.connect_timeout(Duration::from_secs(3)).build().map_err(|error| with_causes(&error))?;
        let client = Client::from(http, &config.url).map_err(|error| with_causes(&error))?;
        Ok(kept.insert((pems, client)).1.clone())
    }
}

fn unavailable(status: StatusCode, asks_for_pause: bool) -> QueryError {
    let state =
        if status == StatusCode::TOO_MANY_REQUESTS { "limiting queries" } else { "starting, overloaded or down" };
    let pause = if asks_for_pause { ", and asked for a pause" } else { "" };
    QueryError::Unavailable(format!("it is {state}: it answered {status}{pause}"))
}

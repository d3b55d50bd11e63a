//! One server: its connection, its credentials, and errors that show neither.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use base64::prelude::*;
use http::{HeaderName, HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use prometheus_http_query::{Client, Error};
use reqwest::{Certificate, Identity};
use tokio::{sync::Semaphore, time::timeout};

use super::{
    answer,
    answer::{QueryAnswer, QueryError},
    config,
};
use crate::{
    core::{
        text::{printable, with_causes},
        time::Moment,
    },
    net::{http::client_builder, token::Token},
    runtime::clock,
};

const QUERY_TIME: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 32 << 20;
const AT_ONCE: usize = 16;
/// A `Date` header is cut to the second, so a smaller difference between the clocks cannot be told from none.
const SKEW_MS: i64 = 3000;

/// The CA, and the client's certificate with its key.
type Pems = [Option<Vec<u8>>; 2];

pub struct Server {
    pub config: config::Server,
    client: Mutex<Option<(Pems, Client)>>,
    /// Our time less the server's.
    offset: Mutex<Option<i64>>,
    /// Tenants' slow queries must not hold up the ones that are built here.
    slots: [Semaphore; 2],
}

impl Server {
    pub fn new(config: config::Server) -> Self {
        Self {
            config,
            client: Mutex::default(),
            offset: Mutex::default(),
            slots: [(); 2].map(|()| Semaphore::new(AT_ONCE)),
        }
    }

    pub async fn query(&self, promql: &str, built_here: bool) -> Result<QueryAnswer, QueryError> {
        let mut secrets: Vec<String> = self.config.headers.values().cloned().collect();
        let asking = async {
            let _slot = self.slots[usize::from(built_here)].acquire().await;
            self.ask(promql, &mut secrets).await
        };
        let outcome = timeout(QUERY_TIME, asking)
            .await
            .unwrap_or_else(|_| Err(format!("it did not answer within {QUERY_TIME:?}").into()));
        let redact = |problem: String| {
            // A proxy's error can repeat the request's headers. A very short value would match plain words.
            let secrets = secrets.iter().filter(|secret| secret.len() >= 4);
            printable(&secrets.fold(problem, |text, secret| text.replace(secret, "…")), 400)
        };
        outcome.map_err(|error| error.map_text(redact))
    }

    async fn ask(&self, promql: &str, secrets: &mut Vec<String>) -> Result<QueryAnswer, QueryError> {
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
        let mut response = request.post_raw().await.map_err(|error| match &error {
            Error::Client(failure) => {
                format!("cannot reach it: {}", failure.inner().map_or(error.to_string(), |cause| with_causes(cause)))
            }
            _ => with_causes(&error),
        })?;

        let (status, date) = (response.status(), self.dating(response.headers()));
        let mut body = Vec::new();
        while let Some(chunk) =
            response.chunk().await.map_err(|error| format!("its answer broke off: {}", with_causes(&error)))?
        {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_ANSWER_BYTES {
                return Err(format!("its answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20).into());
            }
        }
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(format!("it answered {status}; check its credentials and tenant header").into())
            }
            _ if status.is_redirection() => {
                Err(format!("it answered {status}, and redirects are not followed; give the final URL").into())
            }
            _ => tokio::task::block_in_place(|| answer::decode(&body, date)).unwrap_or_else(|| {
                Err(format!(
                    "it answered {status} with something other than Prometheus's JSON; check the URL and its path"
                )
                .into())
            }),
        }
    }

    async fn authorization(&self, secrets: &mut Vec<String>) -> Result<Option<(String, String)>, String> {
        let (scheme, credential) = match (&self.config.bearer_token_file, &self.config.basic_auth) {
            (Some(path), _) => ("Bearer", Token::File(path.clone()).read().await?),
            (None, Some(basic)) => {
                let password = String::from_utf8_lossy(&read(&basic.password_file).await?)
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
        let theirs = headers.get(header::DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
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
        let mut pems: Pems = [None, None];
        if let Some(ca) = &config.ca_file {
            pems[0] = Some(read(ca).await?);
        }
        if let Some((cert, key)) = config.cert_file.as_ref().zip(config.key_file.as_ref()) {
            pems[1] = Some([read(cert).await?, read(key).await?].join(&b'\n'));
        }
        let mut kept = self.client.lock();
        if let Some((_, client)) = kept.as_ref().filter(|(built_from, _)| *built_from == pems) {
            return Ok(client.clone());
        }
        let mut builder = client_builder(config.url.starts_with("https") && pems[0].is_none());
        if let Some(ca) = &pems[0] {
            let roots = Certificate::from_pem_bundle(ca).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or("caFile holds no certificate in PEM form")?);
        }
        if let Some(identity) = &pems[1] {
            builder =
                builder.identity(Identity::from_pem(identity).map_err(|_| "certFile or keyFile is not in PEM form")?);
        }
        let http = builder.connect_timeout(Duration::from_secs(3)).build().map_err(|error| with_causes(&error))?;
        let client = Client::from(http, &config.url).map_err(|error| with_causes(&error))?;
        Ok(kept.insert((pems, client)).1.clone())
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, String> {
    tokio::fs::read(path).await.map_err(|error| format!("cannot read {}: {error}", path.display()))
}

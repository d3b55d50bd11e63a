//! One stream of snapshots to one receiver.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use futures::{StreamExt, stream};
use tokio::{sync::watch, time::timeout};
use tonic::{
    Request, Status,
    transport::{Certificate, ClientTlsConfig, Endpoint},
};

use super::journal::{Journal, stamp};
use crate::{
    model::text::with_causes,
    net::token::Token,
    wire::{
        agent::{Hello, ingest_client::IngestClient, report::Body},
        snapshot::decode_terms,
    },
};

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// Together with the receiver's time to check our token.
const WELCOME_TIME: Duration = Duration::from_secs(12);
/// A path that has gone dead is given up within the sum of these two, which is as long as our last reading stands.
/// Each ping wakes the receiver as a snapshot does.
const PING_PERIOD: Duration = Duration::from_secs(9);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Uplink {
    pub journal: Journal,
    pub hello: Hello,
    pub token: Option<Token>,
    pub tls: Option<Trust>,
}

/// Whom to believe. The file is read for each connection, so it can be replaced at any time.
pub struct Trust {
    pub ca_file: PathBuf,
    pub server_name: String,
}

impl Uplink {
    /// Streams until the receiver ends it. `welcomed` gets the receiver's id once it has accepted us.
    pub async fn stream_to(&self, address: SocketAddr, welcomed: impl FnOnce(String)) -> Result<(), Status> {
        let endpoint = self.endpoint(address).await.map_err(Status::unavailable)?;
        let (set_terms, terms) = watch::channel(None);
        let opening = async {
            let channel = timeout(CONNECT_TIME, endpoint.connect()).await.map_err(|_| late("connecting"))?;
            let channel = channel.map_err(|error| Status::unavailable(with_causes(&error)))?;
            let snapshots = self.journal.follow(terms);
            let mut request = Request::new(stream::iter([stamp(Body::Hello(self.hello.clone()))]).chain(snapshots));
            if let Some(token) = &self.token {
                let header = format!("Bearer {}", token.read().await.map_err(Status::unavailable)?).parse();
                request.metadata_mut().insert("authorization", header.map_err(|_| Status::internal("unusable token"))?);
            }
            let mut replies = IngestClient::new(channel).stream(request).await?.into_inner();
            let welcome = replies.message().await?.ok_or_else(|| Status::unavailable("it is shutting down"))?;
            Ok::<_, Status>((welcome, replies))
        };
        let (welcome, mut replies) = timeout(WELCOME_TIME, opening).await.map_err(|_| late("the greeting"))??;
        set_terms.send_replace(Some(decode_terms(&welcome)));
        welcomed(welcome.receiver);
        while let Some(welcome) = replies.message().await? {
            set_terms.send_replace(Some(decode_terms(&welcome)));
        }
        Ok(())
    }

    async fn endpoint(&self, address: SocketAddr) -> Result<Endpoint, String> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).map_err(|error| with_causes(&error))?;
        let endpoint = endpoint.http2_keep_alive_interval(PING_PERIOD).keep_alive_timeout(PING_TIMEOUT);
        let Some(Trust { ca_file, server_name }) = &self.tls else { return Ok(endpoint) };
        let ca =
            tokio::fs::read(ca_file).await.map_err(|error| format!("cannot read {}: {error}", ca_file.display()))?;
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).domain_name(server_name);
        endpoint.tls_config(tls).map_err(|error| with_causes(&error))
    }
}

fn late(step: &str) -> Status {
    Status::deadline_exceeded(format!("{step} timed out"))
}

//! Requests to the API server, each with a deadline.

use std::{io, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{Stream, StreamExt, TryStreamExt};
use http::{Method, Request, Response, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
    core::WatchEvent,
};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use tracing::warn;

use super::{connection, failure::Failure, json::parse};

const REQUEST_TIME: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Api {
    /// With when it was made.
    client: Arc<RwLock<(Client, Instant)>>,
    config: Arc<Config>,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// It leaves a connection on which a request has hung or met a server error.
    Requests,
    /// Its owner decides when to reconnect, since the watches have to move too.
    Watches,
    Command,
}

impl Purpose {
    fn client(self, config: &Config) -> anyhow::Result<Client> {
        match self {
            Self::Requests => connection::client(config, usize::MAX),
            // With one idle connection at most, only one request has to hang after a break in the path.
            Self::Watches => connection::client(config, 1),
            // It keeps to HTTP/1.1, which a port-forward needs.
            Self::Command => Ok(Client::try_from(config.clone())?),
        }
    }
}

impl Api {
    /// `None` when nothing asks for Kubernetes. `~/.kube/config` is never picked up unasked.
    pub async fn configure(kubeconfig: Option<&Path>, in_pod: bool) -> anyhow::Result<Option<Self>> {
        let file = match kubeconfig {
            Some(path) => Some(Kubeconfig::read_from(path).context("cannot use --kubeconfig")?),
            None => Kubeconfig::from_env().context("cannot use KUBECONFIG")?,
        };
        let config = match file {
            Some(file) => Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?,
            None if in_pod => Config::incluster().context("this pod has no service account token; mount one")?,
            None => return Ok(None),
        };
        Self::new(config.into(), Purpose::Requests).map(Some)
    }

    /// For a command that ends soon.
    pub fn for_command(mut config: Config) -> anyhow::Result<Self> {
        // Callers retry, and say meanwhile what is wrong.
        config.default_retry = false;
        Self::new(config.into(), Purpose::Command)
    }

    #[cfg(test)]
    pub fn for_test(client: Client) -> Self {
        let config = Config::new(http::Uri::default()).into();
        Self { client: Arc::new(RwLock::new((client, Instant::now()))), config, purpose: Purpose::Command }
    }

    /// It has a connection of its own.
    pub fn for_watches(&self) -> anyhow::Result<Self> {
        #[cfg(test)]
        if self.purpose == Purpose::Command {
            return Ok(self.clone());
        }
        Self::new(self.config.clone(), Purpose::Watches)
    }

    fn new(config: Arc<Config>, purpose: Purpose) -> anyhow::Result<Self> {
        let client = purpose.client(&config)?;
        Ok(Self { client: Arc::new(RwLock::new((client, Instant::now()))), config, purpose })
    }

    /// Later requests get a new connection, which may reach a healthier API server. Those under way keep theirs.
    pub fn reconnect(&self) {
        match self.purpose.client(&self.config) {
            Ok(client) => *self.client.write() = (client, Instant::now()),
            Err(error) => warn!("cannot make a new connection to the API server: {error:#}"),
        }
    }

    pub fn client(&self) -> Client {
        self.client.read().0.clone()
    }

    /// The pod's own, or that of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.get_within(path, REQUEST_TIME).await
    }

    pub async fn get_within<T: DeserializeOwned>(&self, path: &str, within: Duration) -> Result<T, Failure> {
        self.send(Request::get(path).body(Vec::new()), within).await
    }

    /// Opens a watch.
    pub async fn events<T: DeserializeOwned>(
        &self,
        path: String,
        within: Duration,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>, Failure>> + use<T>, Failure> {
        let opening = self.open(Request::get(path).body(Vec::new()));
        let body = timeout(within, opening).await.map_err(|_| Failure::late())??.into_body();
        let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let lines = FramedRead::new(bytes, LinesCodec::new());
        Ok(lines.map(|line| parse(line.map_err(|error| Failure::unreachable(&error))?.as_bytes())))
    }

    pub(in super::super) async fn create<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, Failure> {
        self.write(Method::POST, path, "application/json", object).await
    }

    /// With `metadata.resourceVersion` in it, the patch fails with 409 if anyone else has written since.
    pub(in super::super) async fn patch(&self, path: &str, patch: &Value) -> Result<(), Failure> {
        self.write::<serde::de::IgnoredAny>(Method::PATCH, path, "application/merge-patch+json", patch).await.map(drop)
    }

    /// It fails with 409 if anyone else has written since the object's `metadata.resourceVersion`.
    pub(in super::super) async fn replace(&self, path: &str, object: &Value) -> Result<(), Failure> {
        self.write::<serde::de::IgnoredAny>(Method::PUT, path, "application/json", object).await.map(drop)
    }

    pub(in super::super) async fn delete(&self, path: &str) -> Result<(), Failure> {
        self.exchange(Request::delete(path).body(Vec::new()), REQUEST_TIME).await.map(drop)
    }

    async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: &Value,
    ) -> Result<T, Failure> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, kind);
        self.send(request.body(body.to_string().into()), REQUEST_TIME).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        request: Result<Request<Vec<u8>>, impl std::error::Error>,
        within: Duration,
    ) -> Result<T, Failure> {
        parse(&self.exchange(request, within).await?)
    }

    async fn exchange(
        &self,
        request: Result<Request<Vec<u8>>, impl std::error::Error>,
        within: Duration,
    ) -> Result<hyper::body::Bytes, Failure> {
        let exchanging = async { Ok(self.open(request).await?.into_body().collect().await?.to_bytes()) };
        let began = Instant::now();
        let outcome = timeout(within, exchanging).await;
        let blames_server =
            outcome.as_ref().map_or(true, |answer| answer.as_ref().is_err_and(Failure::is_server_error));
        let is_settled = self.client.read().1.elapsed() >= began.elapsed().max(REQUEST_TIME);
        if self.purpose == Purpose::Requests && blames_server && is_settled {
            self.reconnect();
        }
        outcome.map_err(|_| Failure::late())?
    }

    /// kube's own methods would drop the headers of an error, and `Retry-After` with them.
    async fn open(&self, request: Result<Request<Vec<u8>>, impl std::error::Error>) -> Result<Response<Body>, Failure> {
        let request = request.map_err(|error| Failure::other(error.to_string()))?;
        let response = self.client().send(request.map(Body::from)).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Err(Failure::of_response(&head, &body.collect().await?.to_bytes()))
    }
}

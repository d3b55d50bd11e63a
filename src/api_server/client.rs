//! Requests to the API server, each with a deadline, and errors that say what to do.

use std::{path::Path, time::Duration};

use anyhow::Context;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use crate::core::text::{printable, with_causes};

const REQUEST_TIME: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Api(Client);

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    text: String,
}

impl Failure {
    pub fn other(text: impl Into<String>) -> Self {
        Self { code: None, text: text.into() }
    }

    pub fn late() -> Self {
        Self::other("the API server does not answer in time")
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::other(format!("cannot reach the API server ({})", with_causes(&error)));
        };
        let fix = if status.code == 403 { "; grant this permission, as docs/security.md lists it" } else { "" };
        Self { code: Some(status.code), text: format!("{}{fix}", printable(status.message.trim(), 400)) }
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
        Self::with(config).map(Some)
    }

    pub fn with(mut config: Config) -> anyhow::Result<Self> {
        // Callers retry, and say meanwhile what is wrong.
        config.default_retry = false;
        Ok(Self(Client::try_from(config)?))
    }

    pub fn client(&self) -> Client {
        self.0.clone()
    }

    /// The pod's own, or that of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.0.default_namespace()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.send(Request::get(path).body(Vec::new()), REQUEST_TIME).await
    }

    pub async fn create<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, Failure> {
        self.write(Method::POST, path, "application/json", object).await
    }

    /// With `metadata.resourceVersion` in it, the patch fails with 409 if anyone else has written since.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<(), Failure> {
        self.write::<serde::de::IgnoredAny>(Method::PATCH, path, "application/merge-patch+json", patch).await.map(drop)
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
        let request = request.map_err(|error| Failure::other(error.to_string()))?;
        Ok(timeout(within, self.0.request(request)).await.map_err(|_| Failure::late())??)
    }
}

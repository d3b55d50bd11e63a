//! The agent port's certificate, read from a Secret through the API.
//!
//! A mounted Secret would keep the pod from starting until it exists, and the spec must be answered before that.
//! An empty Secret is filled here, so that no rendered manifest ever holds a key. The CA is copied to a ConfigMap,
//! because a node can read the whole of any Secret that one of its pods mounts.

use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use tracing::info;

use super::{client::Api, failure::Failure};
use crate::{
    model::scaled_object::ObjectName,
    net::{listener::ServerTls, tls::Pem},
    runtime::{backoff::Backoff, error_log::ErrorLog, supervisor},
};

const GENERATED_NAME: &str = "gpu-scaler";
/// Each round is two requests, which is most of what an idle scaler asks of the API server.
const PERIOD: Duration = Duration::from_secs(20);
const FIRST_RETRY: Duration = Duration::from_secs(1);

struct Keeper {
    api: Api,
    secret: String,
    config_map: Option<String>,
    current: Option<Pem>,
    tls: watch::Sender<Option<std::sync::Arc<rustls::ServerConfig>>>,
}

/// The ConfigMap is in the Secret's namespace.
pub fn follow(api: Api, secret: &ObjectName, ca_config_map: Option<&str>) -> ServerTls {
    let path = |resource: &str, name: &str| format!("/api/v1/namespaces/{}/{resource}/{name}", secret.namespace);
    let (tls, receiver) = watch::channel(None);
    let config_map = ca_config_map.map(|name| path("configmaps", name));
    let mut keeper = Keeper { api, secret: path("secrets", &secret.name), config_map, current: None, tls };
    let mut error_log = ErrorLog::about(format!("keeping the agent port's certificate in the Secret {secret}"));
    supervisor::spawn_essential("keeps the agent port's certificate", async move {
        let mut backoff = Backoff::new(FIRST_RETRY, PERIOD);
        loop {
            let error = keeper.refresh().await.err();
            error_log.note(error.as_ref().map(|error| format!("{error:#}")).as_deref());
            let pause = error
                .map(|error| backoff.next(error.downcast_ref().and_then(|Failure { retry_after, .. }| *retry_after)));
            // Only a port that has no certificate yet is in a hurry.
            let least = if keeper.current.is_some() { PERIOD } else { Duration::ZERO };
            sleep(pause.unwrap_or_default().max(least)).await;
        }
    });
    receiver
}

impl Keeper {
    async fn refresh(&mut self) -> anyhow::Result<()> {
        let mut secret: Secret = self.api.get(&self.secret).await?;
        if secret.data.iter().flatten().all(|(_, value)| value.0.is_empty()) {
            let [cert, key, ca] = generate()?.map(|pem| ByteString(pem.into()));
            let data = json!({"tls.crt": cert, "tls.key": key, "ca.crt": ca});
            let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
            if self.write(&self.secret, &patch).await? {
                info!("made a new certificate for the agent port");
            }
            secret = self.api.get(&self.secret).await?;
        }
        let mut data = secret.data.unwrap_or_default();
        let mut take = |key: &str| data.remove(key).map(|value| value.0).with_context(|| format!("it has no {key}"));
        let pem = Pem { cert: take("tls.crt")?, key: take("tls.key")?, client_ca: None };
        if self.current.as_ref() != Some(&pem) {
            self.tls.send_replace(Some(pem.server_config()?));
            self.current = Some(pem);
        }

        let Some(path) = &self.config_map else { return Ok(()) };
        let Ok(ca) = String::from_utf8(take("ca.crt")?) else { bail!("its ca.crt is not in PEM form") };
        let published: ConfigMap = self.api.get(path).await?;
        if published.data.unwrap_or_default().get("ca.crt") != Some(&ca) {
            let patch =
                json!({"metadata": {"resourceVersion": published.metadata.resource_version}, "data": {"ca.crt": ca}});
            self.write(path, &patch).await?;
        }
        Ok(())
    }

    /// False if another replica was quicker.
    async fn write(&self, path: &str, patch: &serde_json::Value) -> Result<bool, Failure> {
        match self.api.patch(path, patch).await {
            Err(Failure { code: Some(409), .. }) => Ok(false),
            other => other.map(|()| true),
        }
    }
}

/// A certificate, its key, and its CA. The CA's key is thrown away, so it vouches for nothing else.
fn generate() -> Result<[String; 3], rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.distinguished_name.push(DnType::CommonName, "gpu-scaler CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server = CertificateParams::new([GENERATED_NAME.to_owned()])?;
    server.distinguished_name.push(DnType::CommonName, GENERATED_NAME);
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    Ok([server.signed_by(&key, &authority)?.pem(), key.serialize_pem(), authority.pem()])
}

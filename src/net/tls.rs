//! Server certificates that can be replaced while running.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{sync::watch, time::sleep};

use super::listener::ServerTls;
use crate::runtime::{error_log::ErrorLog, supervisor};

const RELOAD: Duration = Duration::from_secs(2);

pub struct Files {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Clients must show a certificate from this authority.
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub struct Pem {
    pub cert: Vec<u8>,
    pub key: Vec<u8>,
    pub client_ca: Option<Vec<u8>>,
}

impl Pem {
    pub fn server_config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem).context("the client CA")?);
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
                )
            }
        };
        // The parser's own error can quote the key.
        let key = PrivateKeyDer::from_pem_slice(&self.key).ok().context("the key is not a private key in PEM form")?;
        let chain = certificates(&self.cert).context("the certificate")?;
        let mut config = builder.with_single_cert(chain, key).context("the key does not fit the certificate")?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config.into())
    }
}

fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    ensure!(!chain.is_empty(), "it holds no certificate in PEM form");
    Ok(chain)
}

impl Files {
    /// Files that are unusable at the start are an error. Later, the last good ones stay in force.
    pub async fn follow(self) -> anyhow::Result<ServerTls> {
        let subject = format!("loading {}", self.cert.display());
        let mut current = self.read().await?;
        let (sender, tls) = watch::channel(Some(current.server_config().context(subject.clone())?));
        supervisor::spawn_essential("reloads a certificate", async move {
            let mut error_log = ErrorLog::about(subject);
            while !sender.is_closed() {
                sleep(RELOAD).await;
                let outcome = self.read().await.and_then(|pem| {
                    if pem != current {
                        sender.send_replace(Some(pem.server_config()?));
                        current = pem;
                    }
                    Ok(())
                });
                error_log.note(outcome.err().map(|error| format!("{error:#}")).as_deref());
            }
        });
        Ok(tls)
    }

    async fn read(&self) -> anyhow::Result<Pem> {
        let client_ca = match &self.client_ca {
            Some(path) => Some(read(path).await?),
            None => None,
        };
        Ok(Pem { cert: read(&self.cert).await?, key: read(&self.key).await?, client_ca })
    }
}

async fn read(path: &std::path::Path) -> anyhow::Result<Vec<u8>> {
    tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))
}

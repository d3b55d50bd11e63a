//! The operator's tokens and certificates for pages that need them, from `--scrape-config`.
//!
//! Whoever can label a pod receives what is sent to it. So a credential names the namespaces that may use it, and counts
//! as disclosed to them. The scaler's own token is never one.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};

use super::fetch::Fetcher;
use crate::{
    model::{error::ScalerError, scaled_object::name, text::printable},
    net::{
        http::ClientPems,
        pod_tls,
        token::{Token, jwt_claims},
    },
};

const OWN_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
/// The files are read again this often, so they can be replaced while running.
const RELOAD: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    #[serde(default)]
    credentials: Vec<Credential>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Credential {
    name: String,
    namespaces: Vec<String>,
    bearer_token_file: Option<PathBuf>,
    /// With it, pages are fetched over HTTPS.
    tls: Option<Tls>,
    #[serde(skip)]
    loaded: Mutex<Option<Loaded>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Tls {
    ca_file: Option<PathBuf>,
    #[serde(default)]
    insecure_skip_verify: bool,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

struct Loaded {
    at: Instant,
    pems: ClientPems,
    fetcher: Fetcher,
}

impl Credentials {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let text = crate::model::text::decode(&std::fs::read(path)?)?;
            let all: Self =
                serde_saphyr::from_str(&text).map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))?;
            let mut names = BTreeSet::new();
            for credential in &all.credentials {
                ensure!(
                    names.insert(credential.name.to_lowercase()),
                    "two credentials are named {:?}",
                    credential.name
                );
                credential.check().with_context(|| format!("the credential {:?}", credential.name))?;
            }
            Ok(all)
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    fn find(&self, name: &str) -> Option<&Credential> {
        self.credentials.iter().find(|credential| credential.name.eq_ignore_ascii_case(name))
    }

    /// The name may come from a Secret, so no error repeats it.
    pub fn check_use(&self, key: &str, name: &str, namespace: &str) -> Result<(), ScalerError> {
        let is_allowed = |credential: &&Credential| credential.namespaces.iter().any(|own| own == namespace);
        let cause = match self.find(name) {
            Some(credential) if is_allowed(&credential) => return Ok(()),
            Some(_) => "belongs to other namespaces",
            None => "does not exist",
        };
        let allowed: Vec<_> =
            self.credentials.iter().filter(is_allowed).map(|credential| credential.name.as_str()).collect();
        let choice = if allowed.is_empty() { "none".into() } else { allowed.join(", ") };
        let namespace = printable(namespace, 63);
        Err(ScalerError::NotOffered(format!(
            "the credential that {key} names {cause}. The namespace {namespace} may use: {choice}. The operator lists \
             them in --scrape-config (scraping.credentials in the chart)"
        )))
    }

    /// For a name that `check_use` has accepted.
    pub async fn fetcher(&self, name: &str) -> Result<Fetcher, String> {
        let credential = self.find(name).ok_or("its credential does not exist")?;
        credential
            .fetcher(Path::new(OWN_TOKEN))
            .await
            .map_err(|problem| format!("its credential cannot be used: {problem}"))
    }
}

impl Credential {
    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.namespaces.is_empty(), "list the namespaces that may use it; it counts as disclosed to them");
        for namespace in &self.namespaces {
            name(namespace).map_err(|rule| anyhow::anyhow!("{namespace:?} is no namespace: {rule}"))?;
        }
        ensure!(self.bearer_token_file.is_some() || self.tls.is_some(), "give it bearerTokenFile, tls or both");
        let is_own_token = self.bearer_token_file.as_ref().is_some_and(|path| path == Path::new(OWN_TOKEN));
        ensure!(
            !is_own_token,
            "the scaler never sends its own token; make a ServiceAccount that may only get /metrics"
        );
        if let Some(tls) = &self.tls {
            ensure!(
                tls.ca_file.is_some() != tls.insecure_skip_verify,
                "its tls needs either caFile or insecureSkipVerify: true"
            );
            ensure!(tls.cert_file.is_some() == tls.key_file.is_some(), "certFile and keyFile go together");
        }
        Ok(())
    }

    async fn fetcher(&self, own_token: &Path) -> Result<Fetcher, String> {
        let mut loaded = self.loaded.lock().await;
        if let Some(fresh) = loaded.as_ref().filter(|loaded| loaded.at.elapsed() < RELOAD) {
            return Ok(fresh.fetcher.clone());
        }
        let pems = match &self.tls {
            Some(tls) => {
                ClientPems::read(tls.ca_file.as_deref(), tls.cert_file.as_deref().zip(tls.key_file.as_deref())).await?
            }
            None => ClientPems::default(),
        };
        let fetcher = match loaded.as_ref().filter(|loaded| loaded.pems == pems) {
            Some(unchanged) => unchanged.fetcher.clone(),
            None => self.new_fetcher(&pems)?,
        };
        let fetcher = fetcher.with_token(self.token(own_token).await?);
        Ok(loaded.insert(Loaded { at: Instant::now(), pems, fetcher }).fetcher.clone())
    }

    fn new_fetcher(&self, pems: &ClientPems) -> Result<Fetcher, String> {
        let Some(tls) = &self.tls else { return Fetcher::new().map_err(|error| error.to_string()) };
        pod_tls::client_config(pems, tls.insecure_skip_verify).map(Fetcher::with_tls)
    }

    /// Any token of the scaler's own ServiceAccount is refused, wherever it is mounted.
    async fn token(&self, own_token: &Path) -> Result<Option<String>, String> {
        let Some(path) = &self.bearer_token_file else { return Ok(None) };
        let token = Token::File(path.clone()).read().await?;
        let account = |token: &str| Some(jwt_claims(token)?["sub"].as_str()?.to_owned());
        let own = Token::File(own_token.into()).read().await.ok();
        if own.is_some_and(|own| own == token || account(&own).is_some_and(|own| Some(own) == account(&token))) {
            return Err("its token is of the scaler's own ServiceAccount, which is never sent".into());
        }
        Ok(Some(token))
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    fn load(yaml: &str) -> Result<Credentials, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("credentials: [{{name: a, {yaml}}}]")).unwrap();
        Credentials::load(file.path()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_credential_must_name_its_namespaces_and_say_how_to_trust_a_page() {
        for (yaml, named) in [
            ("bearerTokenFile: /t", "namespaces"),
            ("namespaces: [], bearerTokenFile: /t", "disclosed"),
            ("namespaces: ['*'], bearerTokenFile: /t", "is no namespace"),
            ("namespaces: [ml], tls: {}", "caFile or insecureSkipVerify"),
            (&format!("namespaces: [ml], bearerTokenFile: {OWN_TOKEN}"), "never sends its own token"),
        ] {
            assert!(load(yaml).err().unwrap().contains(named), "{yaml}");
        }
    }

    #[tokio::test]
    async fn another_token_of_the_scalers_own_account_is_not_sent() {
        let folder = tempfile::tempdir().unwrap();
        let write = |file: &str, account: &str| {
            let claims = BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"sub": "{account}", "jti": "{file}"}}"#));
            std::fs::write(folder.path().join(file), format!("e30.{claims}.x")).unwrap();
            folder.path().join(file)
        };
        let own = write("own", "scaler");
        for (account, is_sent) in [("scaler", false), ("metrics-reader", true)] {
            let all =
                load(&format!("namespaces: [ml], bearerTokenFile: {}", write("mounted", account).display())).unwrap();
            assert_eq!(all.credentials[0].token(&own).await.is_ok(), is_sent);
        }
    }
}

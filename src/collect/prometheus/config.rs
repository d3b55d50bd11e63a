//! The operator's settings. Secrets are named by their files, which are read again for each request.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use reqwest::Url;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// The first is the default.
    pub servers: Vec<Server>,
    pub activation_queries: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Server {
    pub name: String,
    pub url: String,
    pub bearer_token_file: Option<PathBuf>,
    pub basic_auth: Option<BasicAuth>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Labels that all of this cluster's series have, on a server that has other clusters' too.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Labels that only the real dcgm-exporter's series have, such as its job.
    #[serde(default)]
    pub dcgm_labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct BasicAuth {
    pub username: String,
    pub password_file: PathBuf,
}

impl Config {
    /// `url` becomes the first server, under the name `default`.
    pub fn load(url: Option<&str>, file: Option<&Path>) -> anyhow::Result<Self> {
        let mut config = match file {
            Some(path) => Self::read(path).with_context(|| format!("cannot use {}", path.display()))?,
            None => Self::default(),
        };
        if let Some(url) = url {
            config.servers.insert(0, Server { name: "default".into(), url: url.into(), ..Server::default() });
        }
        let mut names = BTreeSet::new();
        for server in &mut config.servers {
            ensure!(names.insert(server.name.to_lowercase()), "two Prometheus servers are named {:?}", server.name);
            server.check().with_context(|| format!("the Prometheus server {:?}", server.name))?;
        }
        Ok(config)
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        // The parser's own message would show the lines around the mistake, and a header there may be a secret.
        serde_saphyr::from_str(&crate::model::text::decode(&std::fs::read(path)?)?)
            .map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))
    }
}

impl Server {
    fn check(&mut self) -> anyhow::Result<()> {
        let url = Url::parse(self.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let Some(url) = url else { bail!("its URL must be like http://prometheus.monitoring:9090") };
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give credentials as basicAuth in --prometheus-config, not in the URL"
        );
        ensure!(url.query().is_none() && url.fragment().is_none(), "its URL may have a path, but no query or fragment");
        ensure!(
            self.bearer_token_file.is_none() || self.basic_auth.is_none(),
            "it has both bearerTokenFile and basicAuth; keep one"
        );
        ensure!(self.cert_file.is_some() == self.key_file.is_some(), "certFile and keyFile go together");
        for (name, value) in &self.headers {
            let valid = http::HeaderName::try_from(name).is_ok() && http::HeaderValue::try_from(value).is_ok();
            ensure!(valid, "the header {name:?} has a character that HTTP does not allow");
        }
        let is_label = |name: &String| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        for (key, labels) in [("labels", &self.labels), ("dcgmLabels", &self.dcgm_labels)] {
            ensure!(labels.keys().all(is_label), "a name in {key} may have only letters, digits and '_'");
        }
        self.url = url.as_str().trim_end_matches('/').into();
        Ok(())
    }

    pub fn is_at(&self, address: &str) -> bool {
        Url::parse(address).is_ok_and(|url| url.as_str().trim_end_matches('/') == self.url)
    }
}

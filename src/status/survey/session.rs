//! Where a terminal command looks, by kubectl's rules.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Context;
use clap::Args;
use kube::{
    Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{holders::Holders, json::Json};
use crate::{
    kube::api::{client::Api, failure::Failure},
    model::scaled_object::name,
    net::address::Address,
};

#[derive(Args)]
#[group(id = "session")]
#[command(next_help_heading = "Where to look")]
pub struct Options {
    /// The namespace [default: the context's]
    #[arg(short, long, env = "GPU_SCALER_NAMESPACE", value_name = "NAME", value_parser = name)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long, env = "GPU_SCALER_ALL_NAMESPACES")]
    all_namespaces: bool,
    /// The kubeconfig's context
    #[arg(long, env = "GPU_SCALER_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, env = "GPU_SCALER_KUBECONFIG", value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// Ask this --http-listen, as of a demo or a sidecar, and use a cluster only if one is named too
    #[arg(long, env = "GPU_SCALER_ADDRESS", value_name = "HOST:PORT")]
    address: Option<Address>,
}

pub struct Session {
    pub api: Option<Api>,
    pub address: Option<Address>,
    /// Empty for all.
    pub namespace: String,
    /// For the commands that are printed.
    pub kubectl: String,
    holders: Mutex<Option<(Instant, Holders)>>,
}

/// Listing every pod costs the API server too much for each refresh of `top --watch`.
const HOLDERS_MAX_AGE: Duration = Duration::from_secs(60);

impl Session {
    pub async fn holders(&self, namespaces: BTreeSet<&str>) -> Option<Holders> {
        let recent = self.holders.lock().clone().filter(|(at, _)| at.elapsed() < HOLDERS_MAX_AGE);
        if let Some((_, holders)) = recent {
            return Some(holders);
        }
        let holders = Holders::read(self.api.as_ref()?, namespaces).await;
        *self.holders.lock() = Some((Instant::now(), holders.clone()));
        Some(holders)
    }
}

impl Options {
    pub async fn open(self) -> anyhow::Result<Session> {
        let named = self.kubeconfig.is_some() || self.context.is_some();
        let home = std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let usual = home
            || ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"]
                .iter()
                .any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match &self.kubeconfig {
            Some(path) => Some(
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options)
                    .await
                    .map_err(anyhow::Error::from),
            ),
            None if named => Some(Config::from_kubeconfig(&options).await.map_err(Into::into)),
            None if usual && self.address.is_none() => Some(Config::infer().await.map_err(Into::into)),
            None => None,
        };
        let api = config.map(|config| Api::for_command(config?)).transpose().context("cannot use the kubeconfig")?;
        let namespace =
            self.namespace.or_else(|| Some(api.as_ref()?.namespace().into())).filter(|_| !self.all_namespaces);
        let flags =
            [("--kubeconfig", self.kubeconfig.map(|path| path.display().to_string())), ("--context", self.context)];
        let kubectl = flags
            .iter()
            .filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_quoted(value.as_ref()?))))
            .collect::<String>();
        // With no cluster at all, a demo or a sidecar on this machine is what can be meant.
        let address = self.address.or_else(|| api.is_none().then(|| Address { host: "127.0.0.1".into(), port: 6002 }));
        Ok(Session {
            api,
            address,
            namespace: namespace.unwrap_or_default(),
            kubectl: format!("kubectl{kubectl}"),
            holders: Mutex::default(),
        })
    }
}

pub fn shell_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "'\\''"))
}

/// An empty `namespace` or `selector` stands for all.
pub async fn list(
    api: &Api,
    root: &str,
    namespace: &str,
    resource: &str,
    selector: &str,
) -> Result<Vec<Value>, Failure> {
    list_with(api, root, namespace, resource, ListParams::default().labels(selector)).await
}

/// Those with this name, if one is given.
pub async fn get_or_list(
    api: &Api,
    root: &str,
    namespace: &str,
    resource: &str,
    name: Option<&str>,
) -> Result<Vec<Value>, Failure> {
    let field_selector = name.map(|name| format!("metadata.name={name}"));
    list_with(api, root, namespace, resource, ListParams { field_selector, ..ListParams::default() }).await
}

async fn list_with(
    api: &Api,
    root: &str,
    namespace: &str,
    resource: &str,
    params: ListParams,
) -> Result<Vec<Value>, Failure> {
    list_and_keep(api, root, namespace, resource, params, |item| Some(item.clone())).await
}

/// It holds one page of whole objects at a time.
pub async fn list_and_keep<Kept>(
    api: &Api,
    root: &str,
    namespace: &str,
    resource: &str,
    params: ListParams,
    keep: fn(&Value) -> Option<Kept>,
) -> Result<Vec<Kept>, Failure> {
    let within = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let mut params = params.limit(500);
    let (request, mut items) = (kube::core::Request::new(format!("{root}{within}/{resource}")), Vec::new());
    loop {
        let page: Value = api.send(request.list(&params), Duration::from_secs(20)).await?;
        items.extend(page.list("/items").iter().filter_map(keep));
        match page.text("/metadata/continue") {
            "" => return Ok(items),
            token => params = params.continue_token(token),
        }
    }
}

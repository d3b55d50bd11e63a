//! The flags that several commands share.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use clap::{ArgAction, Args, builder::BoolishValueParser};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tracing::info;

use crate::{
    agent::nvml,
    kube::api::client::Api,
    model::{
        gpu::subscription::RecentSubscriptions,
        scaled_object::{ObjectName, name},
    },
    net::{address::Address, token::Token},
    server::auth::Auth,
};

#[derive(Args)]
#[command(next_help_heading = "Ports (\":PORT\" is every interface)")]
pub struct Ports {
    /// KEDA's gRPC service, with health and reflection
    #[arg(long, env = "GPU_SCALER_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:6000")]
    pub listen: Address,
    /// Readings from agents or siblings
    #[arg(long, env = "GPU_SCALER_AGENT_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:6001")]
    pub agent_listen: Address,
    #[command(flatten)]
    pub http: HttpPort,
}

#[derive(Args)]
pub struct HttpPort {
    /// /healthz, /readyz and /metrics
    #[arg(long, env = "GPU_SCALER_HTTP_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:6002")]
    pub http_listen: Address,
}

pub async fn bind(flag: &str, address: &Address) -> anyhow::Result<TcpListener> {
    let listener =
        address.bind().await.with_context(|| format!("cannot listen on {address}; choose another with {flag}"))?;
    info!("{flag} is {}", listener.local_addr()?);
    Ok(listener)
}

#[derive(Args)]
pub struct NvmlLibrary {
    /// Load NVML from this file; of several, the first that exists
    #[arg(
        long,
        env = "GPU_SCALER_NVML_LIBRARY",
        value_name = "PATH",
        value_delimiter = ',',
        default_value = "libnvidia-ml.so.1"
    )]
    pub nvml_library: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "NVML")]
pub struct Nvml {
    #[command(flatten)]
    library: NvmlLibrary,
    /// Fail /healthz once NVML has been hung or broken for this long
    #[arg(long, env = "GPU_SCALER_NVML_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = duration)]
    nvml_timeout: Duration,
    /// Close NVML while this file exists, so that a GPU can be reset or change its MIG mode
    #[arg(long, env = "GPU_SCALER_NVML_PAUSE_FILE", value_name = "PATH")]
    nvml_pause_file: Option<PathBuf>,
}

impl Nvml {
    pub fn start(
        self,
        processes: bool,
        subscriptions: Arc<Mutex<RecentSubscriptions>>,
    ) -> anyhow::Result<nvml::Monitor> {
        let libraries = self.library.nvml_library;
        let injected = in_pod() && libraries.iter().all(|path| path.is_relative());
        let options = nvml::Options {
            libraries,
            injected,
            processes,
            pause_file: self.nvml_pause_file,
            subscriptions: Some(subscriptions),
            patience: self.nvml_timeout,
        };
        nvml::Monitor::start(options).context("cannot start the NVML thread")
    }
}

#[derive(Args)]
#[command(next_help_heading = "Authentication of readings")]
pub struct Credentials {
    /// A file with the token; it may be replaced while running
    #[arg(long, env = "GPU_SCALER_TOKEN_FILE", value_name = "PATH")]
    token_file: Option<PathBuf>,
    /// The token itself; prefer the environment variable or the file
    #[arg(long, env = "GPU_SCALER_TOKEN", hide_env_values = true, conflicts_with = "token_file")]
    token: Option<String>,
}

impl Credentials {
    pub fn token(&self) -> Option<Token> {
        self.token_file.clone().map(Token::File).or_else(|| self.token.clone().map(Token::Given))
    }
}

#[derive(Args)]
pub struct Admission {
    #[command(flatten)]
    pub credentials: Credentials,
    /// Accept readings from anyone, even when --agent-listen is not on loopback
    #[arg(long, env = "GPU_SCALER_ALLOW_UNAUTHENTICATED")]
    allow_unauthenticated: bool,
}

impl Admission {
    pub fn auth(&self, listener: &TcpListener) -> anyhow::Result<Auth> {
        let address = listener.local_addr()?;
        match self.credentials.token() {
            Some(token) => Ok(Auth::Shared(token)),
            None if self.allow_unauthenticated || address.ip().is_loopback() => Ok(Auth::Anyone),
            None => bail!(
                "anyone who reaches {address} could send readings; give a token with --token-file, or pass \
                 --allow-unauthenticated"
            ),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Kubernetes {
    /// Use this cluster; without it, KUBECONFIG's or the pod's own
    #[arg(long, env = "GPU_SCALER_KUBECONFIG", value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// Make KEDA rebuild an HPA that has lost this scaler's metric
    #[arg(long, env = "GPU_SCALER_HEAL_HPA", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1,
          default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub heal_hpa: bool,
}

impl Kubernetes {
    pub async fn api(&self) -> anyhow::Result<Option<Api>> {
        Api::configure(self.kubeconfig.as_deref(), in_pod()).await
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    crate::model::time::parse(text).ok_or("write a time such as 30s or 2m")
}

pub fn namespaced_name(text: &str) -> Result<ObjectName, &'static str> {
    let (namespace, own) = text.split_once('/').ok_or("write NAMESPACE/NAME")?;
    Ok(ObjectName::new(name(namespace)?, name(own)?))
}

pub fn in_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}

//! `serve`: the scaler that KEDA calls.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use clap::{ArgAction, Args, builder::BoolishValueParser};
use futures::future::OptionFuture;
use tokio::net::TcpListener;
use tracing::warn;

use super::{
    lifecycle::Lifecycle,
    options::{Admission, Kubernetes, Ports, bind, duration, in_pod, namespaced_name},
    readiness::{Readiness, WARM_PATH},
};
use crate::{
    collect::{
        Sources, Unsupported,
        agents::{
            AgentSource,
            store::{SharedSnapshots, SnapshotStore},
        },
        gateways::GatewaySource,
        pods::PodSource,
        prometheus::{
            ActivationSource, PodLister, PrometheusServers, PrometheusSource, by_name::ByName, config::Config,
        },
        scraping::Credentials,
    },
    kube::{
        api::{certificate, client::Api, token_review::Reviewer},
        cluster::Cluster,
        healer::Healer,
        lease::Lease,
    },
    model::{
        error::ScalerError,
        scaled_object::{ObjectName, name},
        trigger::{OptionalKey, sources},
        workload::Workloads,
    },
    net::{address::Address, listener::ServerTls, tls::Files},
    runtime::{clock, clock::SystemClock},
    scaler::Scaler,
    server::{auth::Auth, grpc::Port, health::Checks, http::StatusProvider, ingest::Ingest, keda::KedaService},
    status::{cost_writer::CostWriter, preview::PreviewWriter, reports::Reporter, tracker::StatusTracker},
};

#[derive(Args)]
pub struct Options {
    /// Watch and answer for these namespaces only
    #[arg(long, env = "GPU_SCALER_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = name)]
    namespace: Vec<String>,
    /// The other replicas' --http-listen; while one of them is warm, a cold replica is unready
    #[arg(long, env = "GPU_SCALER_PEERS", value_name = "HOST:PORT", value_delimiter = ',')]
    peers: Vec<Address>,
    /// Count as warm after this long, whatever is still missing
    #[arg(long, env = "GPU_SCALER_WARM_UP_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = duration)]
    warm_up_timeout: Duration,
    /// After SIGTERM, go on answering for this long, until Services have stopped sending new connections
    #[arg(long, env = "GPU_SCALER_SHUTDOWN_DELAY", value_name = "TIME", default_value = "0s", value_parser = duration)]
    shutdown_delay: Duration,
    #[command(flatten)]
    kubernetes: Kubernetes,
    /// Annotate pods before a scale-in, so that the least busy go first
    #[arg(long, env = "GPU_SCALER_DELETION_COSTS", help_heading = "Kubernetes")]
    deletion_costs: bool,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    sources: SourceOptions,
    /// A YAML file with credentials for the metrics pages of engines and gateways
    #[arg(long, env = "GPU_SCALER_SCRAPE_CONFIG", value_name = "PATH", help_heading = "Scraping")]
    scrape_config: Option<PathBuf>,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    keda_tls: KedaTls,
    #[command(flatten)]
    agents: Agents,
}

#[derive(Args)]
#[command(next_help_heading = "Reporting")]
struct Reporting {
    /// Keep a ScalingReport for each ScaledObject, and record an Event when a condition starts or ends
    #[arg(long, env = "GPU_SCALER_REPORTS", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1,
          default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    reports: bool,
    /// Let the replica that holds this Lease write reports, Events and deletion costs, and heal; name it after the Service that KEDA calls
    #[arg(long, env = "GPU_SCALER_LEASE", value_name = "NAMESPACE/NAME", value_parser = namespaced_name)]
    lease: Option<ObjectName>,
    /// Add series for each workload to /metrics, which then shows their names to whoever reaches it
    #[arg(long, env = "GPU_SCALER_WORKLOAD_METRICS")]
    workload_metrics: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Prometheus")]
struct SourceOptions {
    /// Add Prometheus as a source
    #[arg(long, env = "GPU_SCALER_PROMETHEUS_URL", value_name = "URL", hide_env_values = true)]
    prometheus_url: Option<String>,
    /// A YAML file with more servers, their credentials, and named activation queries
    #[arg(long, env = "GPU_SCALER_PROMETHEUS_CONFIG", value_name = "PATH")]
    prometheus_config: Option<PathBuf>,
    /// For triggers that name no source [default: nvml, with pods for engine metrics; prometheus without Kubernetes]
    #[arg(long, env = "GPU_SCALER_DEFAULT_SOURCE", value_name = "SOURCE", ignore_case = true, value_parser = ["nvml", "pods", "prometheus"])]
    default_source: Option<String>,
    /// Let triggers run their own PromQL, which can read any namespace's series
    #[arg(long, env = "GPU_SCALER_ALLOW_RAW_QUERIES")]
    allow_raw_queries: bool,
}

impl SourceOptions {
    fn prometheus_servers(&self) -> anyhow::Result<Option<Arc<PrometheusServers>>> {
        let config = Config::load(self.prometheus_url.as_deref(), self.prometheus_config.as_deref())?;
        Ok(PrometheusServers::new(config, self.allow_raw_queries))
    }

    fn scaler(
        &self,
        cluster: Option<Arc<Cluster>>,
        snapshots: SharedSnapshots,
        servers: Option<Arc<PrometheusServers>>,
        credentials: Arc<Credentials>,
    ) -> anyhow::Result<Scaler> {
        let chose_prometheus = self.default_source.as_ref().map(|source| source.eq_ignore_ascii_case("prometheus"));
        ensure!(
            servers.is_some() || chose_prometheus != Some(true),
            "--default-source prometheus needs --prometheus-url"
        );
        if cluster.is_none() && servers.is_none() {
            warn!("{}", ScalerError::NoCluster);
        }

        let mut sources =
            Sources::new(not_set_up).with(AgentSource(snapshots)).with(PodSource::new(!in_pod(), credentials.clone())?);
        if cluster.is_some() {
            sources = sources.with_gateway(GatewaySource::new(!in_pod(), credentials)?);
        }
        let watched = cluster.clone();
        let list_pods: PodLister = Arc::new(move |namespace| watched.as_ref()?.pods_in(namespace));
        let prometheus = servers.clone().map(|servers| PrometheusSource::new(servers, list_pods));
        if let Some((prometheus, servers)) = prometheus.clone().zip(servers) {
            sources = sources.with(prometheus).with_activation(ActivationSource::new(servers));
            if chose_prometheus.unwrap_or(cluster.is_none()) {
                sources.catalog.preferred = Some(&sources::PROMETHEUS);
            }
        }
        let workloads: Arc<dyn Workloads> = match cluster {
            Some(cluster) => cluster,
            None => Arc::new(ByName(prometheus)),
        };
        Ok(Scaler::new(workloads, sources, Arc::new(SystemClock)))
    }
}

/// `serve` can be without Prometheus, or without Kubernetes.
fn not_set_up(unsupported: Unsupported) -> ScalerError {
    use OptionalKey::*;
    if let Unsupported::Key(Gateway | GatewayModel | GatewaySeries | GatewayCredentials) = unsupported {
        return ScalerError::NotSetUp(
            "this scaler has no Kubernetes, so it cannot find a gateway; give it --kubeconfig".into(),
        );
    }
    let fix = "give it --prometheus-url (prometheus.url in the chart)";
    ScalerError::NotSetUp(format!("this scaler has no Prometheus, so it cannot follow {unsupported}; {fix}"))
}

#[derive(Args)]
#[command(next_help_heading = "TLS towards KEDA (the files may be replaced while running)")]
struct KedaTls {
    /// The certificate for --listen
    #[arg(long, env = "GPU_SCALER_TLS_CERT_FILE", value_name = "PATH", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "GPU_SCALER_TLS_KEY_FILE", value_name = "PATH", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// Require a client certificate from this authority
    #[arg(long, env = "GPU_SCALER_TLS_CLIENT_CA_FILE", value_name = "PATH", requires = "tls_cert_file")]
    tls_client_ca_file: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "The agent port")]
struct Agents {
    /// Accept only this account's node-bound tokens, each for its own node
    #[arg(long, env = "GPU_SCALER_AGENT_SERVICE_ACCOUNT", value_name = "NAMESPACE/NAME", value_parser = namespaced_name,
          conflicts_with_all = ["token", "token_file", "allow_unauthenticated"])]
    agent_service_account: Option<ObjectName>,
    /// Read the certificate from this Secret, and make one if the Secret is empty
    #[arg(long, env = "GPU_SCALER_AGENT_TLS_SECRET", value_name = "NAMESPACE/NAME", value_parser = namespaced_name,
          conflicts_with = "agent_tls_cert_file")]
    agent_tls_secret: Option<ObjectName>,
    /// Copy that Secret's ca.crt to this ConfigMap beside it, for agents to mount
    #[arg(long, env = "GPU_SCALER_AGENT_CA_CONFIGMAP", value_name = "NAME", value_parser = name, requires = "agent_tls_secret")]
    agent_ca_configmap: Option<String>,
    /// Read the certificate from this file instead
    #[arg(long, env = "GPU_SCALER_AGENT_TLS_CERT_FILE", value_name = "PATH", requires = "agent_tls_key_file")]
    agent_tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, env = "GPU_SCALER_AGENT_TLS_KEY_FILE", value_name = "PATH", requires = "agent_tls_cert_file")]
    agent_tls_key_file: Option<PathBuf>,
    #[command(flatten)]
    admission: Admission,
}

async fn from_files(
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
) -> anyhow::Result<Option<ServerTls>> {
    let Some((cert, key)) = cert.zip(key) else { return Ok(None) };
    Files { cert, key, client_ca }.follow().await.map(Some)
}

impl Agents {
    async fn secure(self, listener: TcpListener, api: Option<&Api>) -> anyhow::Result<(Port, Auth)> {
        let api = |flag: &str| api.cloned().with_context(|| format!("{flag} needs Kubernetes; give --kubeconfig"));
        let tls = match &self.agent_tls_secret {
            Some(secret) => {
                Some(certificate::follow(api("--agent-tls-secret")?, secret, self.agent_ca_configmap.as_deref()))
            }
            None => from_files(self.agent_tls_cert_file, self.agent_tls_key_file, None).await?,
        };
        let Some(account) = &self.agent_service_account else {
            let auth = self.admission.auth(&listener)?;
            return Ok((Port { listener, tls }, auth));
        };
        ensure!(
            tls.is_some() || listener.local_addr()?.ip().is_loopback(),
            "agents' tokens would cross the network in the clear; give --agent-tls-secret or --agent-tls-cert-file"
        );
        let reviewer = Reviewer::new(api("--agent-service-account")?, account);
        Ok((Port { listener, tls }, Auth::ServiceAccount(reviewer.into())))
    }
}

fn lease(name: ObjectName, api: Option<Api>, scaler: Arc<Scaler>) -> anyhow::Result<Arc<Lease>> {
    let api = api.context("--lease needs Kubernetes; give --kubeconfig")?;
    Ok(Lease::new(api, name, move || !scaler.asked_lately().is_empty()))
}

/// Nothing before `serve_keda` waits for the network, so the spec is answered whatever else is down.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut lifecycle = Lifecycle::new()?;
    let listener = bind("--listen", &options.ports.listen).await?;
    let KedaTls { tls_cert_file, tls_key_file, tls_client_ca_file } = options.keda_tls;
    let tls = from_files(tls_cert_file, tls_key_file, tls_client_ca_file).await?;
    let api = options.kubernetes.api().await?;
    let cluster = api.clone().map(|api| Cluster::of_workloads(api, options.namespace)).transpose()?;
    let snapshots = SharedSnapshots::new(SnapshotStore::subscribed_only().into());
    let prometheus = options.sources.prometheus_servers()?;
    let credentials = options.scrape_config.as_deref().map(Credentials::load).transpose()?.unwrap_or_default();
    let scaler =
        options.sources.scaler(cluster.clone(), snapshots.clone(), prometheus.clone(), credentials.into())?.start();
    let service = options.reporting.lease;
    let tracker = StatusTracker::new(scaler.clone(), snapshots.clone()).for_service(service.clone()).start();
    let lease = service.clone().map(|name| lease(name, api.clone(), scaler.clone())).transpose()?;
    if options.reporting.reports {
        let cluster = cluster.clone().context("--reports needs Kubernetes; give --kubeconfig")?;
        Reporter::start(tracker.clone(), cluster.api.clone(), lease.clone());
        PreviewWriter::start(scaler.clone(), cluster, lease.clone(), service.clone());
    }
    if options.deletion_costs {
        let cluster = cluster.clone().context("--deletion-costs needs Kubernetes; give --kubeconfig")?;
        CostWriter::start(tracker.clone(), cluster, lease.clone());
    }
    let status_provider = StatusProvider {
        command: "serve",
        grpc_port: listener.local_addr()?.port(),
        tracker,
        workload_metrics: options.reporting.workload_metrics,
        simulated: None,
        snapshots: snapshots.clone(),
        prometheus: prometheus.clone(),
    };
    let healer = cluster.clone().filter(|_| options.kubernetes.heal_hpa).map(|own| Healer::start(own, lease.clone()));
    lifecycle.serve_keda(Port { listener, tls }, KedaService::new(scaler.clone(), healer, lifecycle.stop.clone()));

    // Readings are of no use without the pods that Kubernetes knows, and the image would open this port to all.
    if cluster.is_some() || prometheus.is_none() {
        let listener = bind("--agent-listen", &options.ports.agent_listen).await?;
        let (port, auth) = options.agents.secure(listener, api.as_ref()).await?;
        lifecycle.serve_ingest(
            port,
            Ingest { snapshots, auth, id: String::new(), workload: String::new(), stop: lifecycle.stop.clone() },
        );
    }
    let Readiness { warm, ready } = Readiness::start(scaler, cluster.clone(), options.peers, options.warm_up_timeout)?;
    let warm = move || warm.borrow().clone();
    if let Some((lease, warm)) = lease.clone().zip(Some(warm.clone())) {
        lease.start(move || warm().is_ok());
    }
    let kubernetes = move || cluster.as_ref().ok_or("none is configured")?.check_watches(clock::now());
    let ready = Checks::default().with("roll-out", move || ready.borrow().clone());
    let pages = vec![
        ("/readyz", ready.noting("warm", warm.clone()).noting("kubernetes", kubernetes)),
        (WARM_PATH, Checks::default().with("warm", warm)),
    ];
    lifecycle.serve_pages(
        bind("--http-listen", &options.ports.http.http_listen).await?,
        Checks::default(),
        pages,
        Some(status_provider),
    );

    lifecycle.run().await?;
    tokio::join!(OptionFuture::from(lease.as_deref().map(Lease::release)), lifecycle.shut_down(options.shutdown_delay));
    Ok(())
}

//! `sidecar`: agent and scaler in one process.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use clap::Args;
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::{
    lifecycle::Lifecycle,
    options::{Admission, Kubernetes, Nvml, Ports, bind, in_pod},
};
use crate::{
    agent::{
        discovery,
        journal::Journal,
        own_pod::{OwnPod, Which, follow_readiness},
        ownership::Owned,
        uplink::Uplink,
    },
    collect::{
        Sources, Unsupported,
        agents::store::SharedSnapshots,
        sidecars::{
            SidecarGpus, SidecarPages,
            own_page::{NO_PAGE_ADVICE, OwnPage},
            siblings::Siblings,
        },
    },
    kube::{cluster::Cluster, healer::Healer},
    model::{
        error::ScalerError,
        gpu::snapshot::{PodState, Snapshot},
        scaled_object::name,
        trigger::sources,
    },
    net::{address::Address, http::Prober},
    runtime::{clock, clock::SystemClock, supervisor},
    scaler::Scaler,
    server::{grpc::Port, health::Checks, http::StatusProvider, ingest::Ingest, keda::KedaService},
    status::tracker::StatusTracker,
    wire::{VERSION, agent::Hello},
};

#[derive(Args)]
pub struct Options {
    /// Answer for these siblings too: a headless Service, or a list
    #[arg(long, env = "GPU_SCALER_PEERS", value_name = "HOST:PORT", value_delimiter = ',')]
    peers: Vec<Address>,
    /// The pod's own GPUs: "all", or UUIDs or indexes with commas
    #[arg(long, env = "GPU_SCALER_GPUS", value_name = "LIST")]
    gpus: Option<Owned>,
    /// A file to which the workload writes its GPUs' UUIDs
    #[arg(long, env = "GPU_SCALER_GPUS_FILE", value_name = "PATH", conflicts_with = "gpus")]
    gpus_file: Option<PathBuf>,
    /// The workload's readiness check; until it passes, the pod's GPU use is not load
    #[arg(long, env = "GPU_SCALER_READY_URL", value_name = "URL", value_parser = http_url)]
    ready_url: Option<String>,
    /// The inference server's metrics page, for engine metrics such as requests [default: /metrics on the server of --ready-url]
    #[arg(long, env = "GPU_SCALER_METRICS_URL", value_name = "URL", value_parser = http_url)]
    metrics_url: Option<String>,
    /// Refuse calls for other objects, and other workloads' siblings
    #[arg(long, env = "GPU_SCALER_SCALED_OBJECT", value_name = "[NAMESPACE/]NAME", value_parser = object_name)]
    scaled_object: Option<String>,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    admission: Admission,
    #[command(flatten)]
    nvml: Nvml,
    #[command(flatten)]
    kubernetes: Kubernetes,
}

fn http_url(text: &str) -> Result<String, &'static str> {
    let url = reqwest::Url::parse(text).ok().filter(|url| url.scheme() == "http");
    url.map(Into::into).ok_or("write a plain HTTP address, such as http://127.0.0.1:8000/health")
}

fn object_name(text: &str) -> Result<String, &'static str> {
    text.splitn(2, '/').try_for_each(|part| name(part).map(drop)).map(|()| text.into())
}

impl Options {
    /// Missing credentials cost the healing, and not the pod.
    async fn healer(&self) -> Option<Arc<Healer>> {
        if !self.kubernetes.heal_hpa {
            return None;
        }
        let api = self.kubernetes.api().await.and_then(|api| api.context("no Kubernetes is configured"));
        let api = api.inspect_err(|error| warn!("--heal-hpa has no effect: {error:#}")).ok()?;
        let named = self.scaled_object.as_ref().and_then(|name| name.split_once('/'));
        let namespace = named.map_or(api.namespace(), |(namespace, _)| namespace).into();
        let cluster = Cluster::of_objects(api, vec![namespace]);
        Some(Healer::start(cluster.inspect_err(|error| warn!("--heal-hpa has no effect: {error:#}")).ok()?, None))
    }

    fn which_gpus(&self) -> Which {
        let alone = self.peers.is_empty();
        let sees_whole_node = in_pod() && env::var("NVIDIA_VISIBLE_DEVICES").is_ok_and(|devices| devices == "all");
        match (&self.gpus, &self.gpus_file) {
            (_, Some(path)) => Which::File(path.clone()),
            (Some(Owned::All), _) if sees_whole_node && !alone => Which::Unknown(
                "--gpus all with NVIDIA_VISIBLE_DEVICES=all would count other pods' GPUs; use --gpus-file, or a \
                 shared DRA claim without that variable",
            ),
            (Some(owned), _) => Which::Given(owned.clone()),
            (None, None) if alone => Which::Given(Owned::All),
            (None, None) => {
                Which::Unknown("with --peers, the sidecar must be told its pod's GPUs: give --gpus or --gpus-file")
            }
        }
    }
}

fn beyond_a_sidecar(unsupported: Unsupported) -> ScalerError {
    match unsupported {
        Unsupported::Source(kind) if *kind == sources::PODS => ScalerError::NotSetUp(NO_PAGE_ADVICE.into()),
        Unsupported::Source(kind) if *kind == sources::PROMETHEUS => {
            ScalerError::NotForSidecar("a trigger that reads Prometheus".into())
        }
        other => ScalerError::NotForSidecar(other.to_string()),
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut lifecycle = Lifecycle::new()?;
    let keda = bind("--listen", &options.ports.listen).await?;
    let http = bind("--http-listen", &options.ports.http.http_listen).await?;
    let id = format!("{:032x}", fastrand::u128(..));
    let (snapshots, journal) = (SharedSnapshots::default(), Journal::default());

    let mut peers = None;
    if !options.peers.is_empty() {
        let listener = bind("--agent-listen", &options.ports.agent_listen).await?;
        let (auth, workload) = (options.admission.auth(&listener)?, options.scaled_object.clone().unwrap_or_default());
        let hello = Hello { reporter: id.clone(), workload: workload.clone(), version: VERSION.into() };
        let ingest =
            Ingest { snapshots: snapshots.clone(), auth, id: id.clone(), workload, stop: lifecycle.stop.clone() };
        lifecycle.serve_ingest(Port { listener, tls: None }, ingest);
        let uplink =
            Uplink { journal: journal.clone(), hello, token: options.admission.credentials.token(), tls: None };
        peers = Some(discovery::start(options.peers.clone(), uplink));
    }
    let siblings = Siblings {
        own_id: id.clone(),
        snapshots: snapshots.clone(),
        scaled_object: options.scaled_object.clone(),
        peers,
    };
    let mut sources = Sources::new(beyond_a_sidecar).with(SidecarGpus(snapshots.clone()));
    if options.metrics_url.is_some() || options.ready_url.is_some() {
        sources = sources.with(SidecarPages(snapshots.clone()));
    }
    let scaler = Scaler::new(Arc::new(siblings), sources, Arc::new(SystemClock)).start();
    let status_provider = StatusProvider {
        command: "sidecar",
        grpc_port: keda.local_addr()?.port(),
        tracker: StatusTracker::new(scaler.clone(), snapshots.clone()).start(),
        workload_metrics: false,
        simulated: None,
        snapshots: snapshots.clone(),
        prometheus: None,
    };
    let scaler = KedaService::new(scaler, options.healer().await, lifecycle.stop.clone());
    lifecycle.serve_keda(Port { listener: keda, tls: None }, scaler);

    let which = options.which_gpus();
    let mut monitor = options.nvml.start(false, journal.subscriptions.clone())?;
    let live = Checks::default().with("nvml", move || monitor.liveness.borrow().clone());
    lifecycle.serve_health(http, live, Checks::default(), Some(status_provider));

    let prober = Prober::new()?;
    let ready = match &options.ready_url {
        Some(url) => follow_readiness(prober.clone(), url.clone()).await,
        None => watch::channel(true).1,
    };
    let guessed = || OwnPage::beside(options.ready_url.as_ref()?, ready.clone());
    let page = options.metrics_url.clone().map(OwnPage::Given).or_else(guessed).map(OwnPage::follow).transpose()?;
    let (mut own_pod, to_siblings) = (OwnPod::new(which, ready, page), journal.clone());
    let sampling = supervisor::spawn_essential("publishes snapshots", async move {
        while monitor.sweeps.changed().await.is_ok() {
            let sweep = monitor.sweeps.borrow_and_update().clone();
            let snapshot = tokio::task::block_in_place(|| own_pod.snapshot(&sweep));
            to_siblings.subscriptions.lock().add(snapshots.read().subscription(&id, clock::now()), clock::now());
            to_siblings.publish(&snapshot);
            if let Err(error) = snapshots.write().record(&id, 0, clock::now(), snapshot) {
                warn!("{error}");
            }
        }
    });

    lifecycle.run().await?;
    // DNS lists a pod for a while after its end, and the siblings would keep a replica for it. But if only the
    // sidecar is stopping, the workload still carries load, and silence is the truth.
    let pod_is_ending = match &options.ready_url {
        Some(url) => prober.passes(url).await.is_ok_and(|ready| !ready),
        None => in_pod(),
    };
    if pod_is_ending && !options.peers.is_empty() {
        sampling.abort();
        let _ = sampling.await;
        journal.publish(&Snapshot {
            devices: Err("its pod has ended".into()),
            pod: Some(PodState::Leaving),
            page: None,
        });
        sleep(Duration::from_millis(300)).await;
    }
    lifecycle.shut_down(Duration::ZERO).await;
    Ok(())
}

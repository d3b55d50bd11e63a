//! `agent`: reads a node's GPUs, and streams them to every scaler replica.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Context;
use clap::Args;

use super::{
    lifecycle::Lifecycle,
    options::{Credentials, HttpPort, Nvml, bind},
};
use crate::{
    agent::{
        discovery,
        journal::Journal,
        kubelet,
        node::Node,
        uplink::{Trust, Uplink},
    },
    net::address::Address,
    runtime::supervisor,
    server::health::Checks,
    wire::{VERSION, agent::Hello},
};

#[derive(Args)]
pub struct Options {
    /// Send readings to every address of these names: a headless Service, or a list
    #[arg(long, env = "GPU_SCALER_SCALERS", value_name = "HOST:PORT", value_delimiter = ',', required = true)]
    scalers: Vec<Address>,
    /// This node's name in Kubernetes, where the token does not give it [default: the host name]
    #[arg(long, env = "GPU_SCALER_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,
    /// The kubelet's pod-resources socket
    #[arg(
        long,
        env = "GPU_SCALER_KUBELET_SOCKET",
        value_name = "PATH",
        default_value = "/var/lib/kubelet/pod-resources/kubelet.sock"
    )]
    kubelet_socket: PathBuf,
    /// Where the host's processes can be seen
    #[arg(long, env = "GPU_SCALER_PROC_ROOT", value_name = "PATH", default_value = "/proc")]
    proc_root: PathBuf,
    /// Use TLS, and trust this authority; the file may be replaced while running
    #[arg(long, env = "GPU_SCALER_CA_FILE", value_name = "PATH")]
    ca_file: Option<PathBuf>,
    /// The name in the scalers' certificate [default: the first host in --scalers]
    #[arg(long, env = "GPU_SCALER_SERVER_NAME", value_name = "NAME", requires = "ca_file")]
    server_name: Option<String>,
    #[command(flatten)]
    http: HttpPort,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    nvml: Nvml,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut lifecycle = Lifecycle::new()?;
    let http = bind("--http-listen", &options.http.http_listen).await?;
    let reporter = match options.node_name {
        Some(name) => name,
        None => std::fs::read_to_string("/proc/sys/kernel/hostname").context("give --node-name")?.trim().into(),
    };
    let server_name = options.server_name.or_else(|| Some(options.scalers.first()?.host.clone())).unwrap_or_default();
    let journal = Journal::default();
    let uplink = Uplink {
        journal: journal.clone(),
        hello: Hello { reporter, version: VERSION.into(), ..Hello::default() },
        token: options.credentials.token(),
        tls: options.ca_file.map(|ca_file| Trust { ca_file, server_name }),
    };
    let peer_list = discovery::start(options.scalers, uplink);
    let mut monitor = options.nvml.start(true, journal.subscriptions.clone())?;

    // In a roll-out the old agent is stopped once the new one is ready, so ready has to mean heard.
    let heard = move || {
        let peer_list = peer_list.borrow();
        if peer_list.links.values().any(|link| link.peer.is_some() && link.problem.is_none()) {
            return Ok(());
        }
        let problem = peer_list.links.values().find_map(|link| link.problem.clone()).or(peer_list.problem.clone());
        Err(problem.unwrap_or_else(|| "connecting".into()))
    };
    let live = Checks::default().with("nvml", move || monitor.liveness.borrow().clone());
    let (sweeps, has_read) = (monitor.sweeps.clone(), AtomicBool::new(false));
    // An agent that has never seen a GPU must not replace one that does.
    let reading = move || match &*sweeps.borrow() {
        Err(fault) if !has_read.load(Ordering::Relaxed) => Err(fault.to_string()),
        _ => {
            has_read.store(true, Ordering::Relaxed);
            Ok(())
        }
    };
    lifecycle.serve_health(http, live, Checks::default().with("scaler", heard).with("gpus", reading), None);

    supervisor::spawn_essential("publishes snapshots", async move {
        let allocations = kubelet::follow(options.kubelet_socket).await;
        let mut node = Node::new(options.proc_root);
        while monitor.sweeps.changed().await.is_ok() {
            let (sweep, allocations) = (monitor.sweeps.borrow_and_update().clone(), allocations.borrow().clone());
            journal.publish(&tokio::task::block_in_place(|| node.snapshot(&sweep, &allocations)));
        }
    });
    lifecycle.run().await?;
    lifecycle.shut_down(Duration::ZERO).await;
    Ok(())
}

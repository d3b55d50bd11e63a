//! Two scalers, two agents with TLS and tokens, and a Prometheus, joined through paths that can be broken.
//!
//! The first scaler speaks HTTP/2 to the API server. The second speaks HTTP/1.1, which has no pings, through a front.

use std::{sync::atomic::Ordering, time::Duration};

use futures::future::join_all;
use tempfile::TempDir;

use super::poller::{Poller, SOURCES};
use crate::{
    prometheus::{dcgm, of},
    support::{
        api_server::ApiServer,
        front::Front,
        keda::Keda,
        node::Node,
        objects::Space,
        pages::Site,
        pki::Authority,
        process::Process,
        prometheus::Prometheus,
        proxy::{Path, Proxy},
        replace_file, spare_address,
    },
};

pub struct Rig {
    pub scalers: Vec<Process>,
    pub agents: Vec<Process>,
    pub pollers: Vec<Poller>,
    pub nodes: [Node; 2],
    /// Each of these leads to, or from, one scaler.
    pub agent_paths: Vec<Proxy>,
    pub api_paths: Vec<Proxy>,
    pub api_front: Front,
    pub prometheus_front: Front,
    pub prometheus: Prometheus,
    pub exporter: Site,
    pub space: Space,
    pub server: ApiServer,
    keda_ports: [String; 2],
    agent_ports: [String; 2],
    certificates: TempDir,
    changes: u32,
}

impl Rig {
    pub async fn start() -> Self {
        let server = ApiServer::start();
        let space = Space::new(&server).await;
        let nodes = ["a", "b"].map(|name| Node::new(name, ""));
        space.deploy("chat", &["a", "b", "a", "b"]).await;
        space.deploy("starting", &[]).await;
        (0..4).for_each(|pod| {
            nodes[pod % 2].allocate(&space.name, &format!("chat-{pod}"), &[&format!("GPU-{}", pod / 2)])
        });

        let [keda_ports, agent_ports] = [(); 2].map(|()| [spare_address(), spare_address()]);
        let (api_front, exporter) = (Front::to(&server.url()).await, Site::new("").await);
        let prometheus = Prometheus::scraping(&exporter);
        let mut rig = Self {
            scalers: vec![],
            agents: vec![],
            pollers: vec![],
            agent_paths: join_all(agent_ports.iter().map(|port| Proxy::to(port))).await,
            api_paths: vec![Proxy::to(&server.address).await, Proxy::to(&api_front.site.address).await],
            prometheus_front: Front::to(&prometheus.url()).await,
            api_front,
            prometheus,
            exporter,
            certificates: TempDir::new().unwrap(),
            changes: 0,
            nodes,
            space,
            server,
            keda_ports,
            agent_ports,
        };
        rig.new_certificates();
        rig.new_tokens(None).await;
        rig.load(60);
        for n in 0..2 {
            let (scaler, agent) = (rig.scaler(n).await, rig.agent(n));
            rig.scalers.push(scaler);
            rig.agents.push(agent);
            rig.pollers.push(Poller::start(&rig.keda_ports[n], &rig.space.name));
        }
        rig.change_and_settle().await;
        rig
    }

    /// Returns once it is listening.
    pub async fn scaler(&self, n: usize) -> Process {
        let account = format!("--agent-service-account={}/gpu-scaler-agent", self.space.name);
        let mut command = self.space.serve(&[
            "--heal-hpa",
            &account,
            "--listen",
            &self.keda_ports[n],
            "--agent-listen",
            &self.agent_ports[n],
        ]);
        let api_url = format!("{}://{}", ["https", "http"][n], self.api_paths[n].address);
        command.arg("--kubeconfig").arg(self.server.kubeconfig_for(&api_url, &self.space.token));
        command.args(["--prometheus-url", &self.prometheus_front.site.url(), "--default-source=nvml"]);
        command.arg("--agent-tls-cert-file").arg(self.certificates.path().join("tls.crt"));
        command.arg("--agent-tls-key-file").arg(self.certificates.path().join("tls.key"));
        let scaler = Process::start(&mut command);
        scaler.address("--listen").await;
        scaler
    }

    pub fn agent(&self, n: usize) -> Process {
        let mut command =
            self.nodes[n].agent(&format!("{},{}", self.agent_paths[0].address, self.agent_paths[1].address));
        command.arg("--server-name=localhost").arg("--ca-file").arg(self.certificates.path().join("ca.crt"));
        Process::start(command.arg("--token-file").arg(self.nodes[n].gpus.path("token")))
    }

    pub fn new_certificates(&self) {
        Authority::new().write(self.certificates.path(), "localhost");
    }

    pub async fn new_tokens(&self, seconds: Option<i64>) {
        for node in &self.nodes {
            let token = self.space.node_token("gpu-scaler-agent", node.name, "gpu-scaler").await;
            replace_file(
                &node.gpus.path("token"),
                &seconds.map_or(token.clone(), |seconds| self.server.expiring(&token, seconds)),
            );
        }
    }

    pub async fn reconnect_agents(&self, after: Duration) {
        self.agent_paths.iter().for_each(|proxy| proxy.set(Path::Cut));
        tokio::time::sleep(after).await;
        self.agent_paths.iter().for_each(|proxy| proxy.set(Path::Open));
    }

    pub fn load(&self, percent: u32) {
        let series =
            |pod| dcgm("DEV_GPU_UTIL", &format!("{pod}"), &of(&self.space.name, &format!("chat-{pod}")), percent);
        self.exporter.show(&(0..4).map(series).collect::<String>());
        self.nodes
            .iter()
            .for_each(|node| node.gpus.play(&format!("gpu GPU-0 util={percent}; gpu GPU-1 util={percent}")));
    }

    /// Changes both the load and a replica count, so that no remembered answer can pass for a right one.
    /// The load stays so near the target that one overlooked pod would cost a replica.
    pub async fn change(&mut self) -> [(&'static str, f64); 2] {
        self.changes += 1;
        let (percent, replicas) = (60 + self.changes % 9, self.changes as usize);
        self.load(percent);
        self.space.admin.apply(&self.space.workload("Deployment", "starting", replicas, replicas)).await;
        [("chat", f64::from(4 * percent)), ("starting", 70.0 * replicas as f64)]
    }

    pub async fn change_and_settle(&mut self) {
        for (name, value) in self.change().await {
            self.becomes(name, value).await;
        }
    }

    pub fn keda(&self, n: usize, name: &str) -> Keda {
        Keda::to(&self.keda_ports[n]).about(&self.space.name, name)
    }

    pub async fn becomes(&self, name: &str, value: f64) {
        let sources = SOURCES.map(|source| [0, 1].map(|n| self.keda(n, name).with(&[("source", source)])));
        join_all(sources.as_flattened().iter().map(|keda| keda.becomes(value))).await;
    }

    pub fn assert_promises_kept(&self) {
        for poller in &self.pollers {
            assert_eq!(*poller.broken.lock(), [""; 0]);
            assert!(poller.values.load(Ordering::SeqCst) > 0);
        }
        assert!(self.scalers.iter().chain(&self.agents).all(|process| !process.log().contains("panicked")));
    }
}

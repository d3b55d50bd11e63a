//! A GPU node as an agent sees it: the stand-in NVML, a kubelet's socket and a /proc.

use std::{fs, process::Command};

use tokio::{net::UnixListener, sync::watch};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Response, Status, transport::Server};

use super::{
    gpus::Gpus,
    wire::{
        pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer},
        *,
    },
};

pub struct Node {
    pub name: &'static str,
    pub gpus: Gpus,
    pub pods: watch::Sender<Vec<PodResources>>,
    kubelet: Option<DropGuard>,
}

struct Kubelet(watch::Receiver<Vec<PodResources>>);

#[tonic::async_trait]
impl PodResourcesLister for Kubelet {
    async fn list(&self, _: Request<ListPodResourcesRequest>) -> Result<Response<ListPodResourcesResponse>, Status> {
        Ok(Response::new(ListPodResourcesResponse { pod_resources: self.0.borrow().clone() }))
    }
}

impl Node {
    pub fn new(name: &'static str, script: &str) -> Self {
        let mut node = Self { name, gpus: Gpus::new(script), pods: watch::Sender::default(), kubelet: None };
        node.start_kubelet();
        node
    }

    pub fn start_kubelet(&mut self) {
        let (socket, stop) = (UnixListener::bind(self.gpus.path("kubelet.sock")).unwrap(), CancellationToken::new());
        let service = PodResourcesListerServer::new(Kubelet(self.pods.subscribe()));
        self.kubelet = Some(stop.clone().drop_guard());
        tokio::spawn(Server::builder().serve_with_incoming_shutdown(
            service,
            UnixListenerStream::new(socket),
            stop.cancelled_owned(),
        ));
    }

    pub fn stop_kubelet(&mut self) {
        self.kubelet = None;
        fs::remove_file(self.gpus.path("kubelet.sock")).unwrap();
    }

    /// `holder` is `pod` or `pod/container`. An id that starts with `gpu-` comes through DRA.
    pub fn allocate(&self, namespace: &str, holder: &str, ids: &[&str]) {
        let (pod, name) = holder.split_once('/').unwrap_or((holder, "main"));
        let (dra, device_ids): (Vec<String>, _) =
            ids.iter().map(|id| id.to_string()).partition(|id| id.starts_with("gpu-"));
        let claim =
            |device_name| ClaimResource { driver_name: "gpu.nvidia.com".into(), device_name, cdi_devices: vec![] };
        let containers = vec![ContainerResources {
            name: name.into(),
            devices: vec![ContainerDevices { resource_name: "example.com/renamed".into(), device_ids }],
            dynamic_resources: vec![DynamicResource { claim_resources: dra.into_iter().map(claim).collect() }],
        }];
        self.pods
            .send_modify(|pods| pods.push(PodResources { name: pod.into(), namespace: namespace.into(), containers }));
    }

    pub fn run_process(&self, pid: u32, name: &str, pod_uid: &str) {
        let folder = self.gpus.path(&format!("proc/{pid}"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("comm"), name).unwrap();
        fs::write(
            folder.join("cgroup"),
            format!("0::/../../kubepods-pod{}.slice/x.scope\n", pod_uid.replace('-', "_")),
        )
        .unwrap();
    }

    pub fn agent(&self, scalers: &str) -> Command {
        let mut command = self.gpus.command(&["agent", "--node-name", self.name, "--scalers", scalers]);
        command
            .arg("--kubelet-socket")
            .arg(self.gpus.path("kubelet.sock"))
            .arg("--proc-root")
            .arg(self.gpus.path("proc"));
        command
    }
}

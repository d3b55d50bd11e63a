//! The node under a workload. It gives each pod a GPU, marks pods Ready, and spreads the demand over their GPUs.

use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::support::{node::Node, objects::Space};

pub const NODE: &str = "a";
/// As behind a Service, requests reach a new pod only after everyone has seen that it is Ready.
const ROUTING_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum PodState {
    /// It is not Ready, and loading its model keeps its GPU busy.
    Loading,
    /// It is Ready, and gets no requests before this time.
    ReadyAndIdleUntil(Instant),
    Serving,
    /// Its GPU is idle. It stays for as long as the test runs, as in a long grace period.
    Terminating,
}

pub struct Kubelet {
    pub node: Node,
    /// In percent of one GPU. What the Ready pods cannot carry is lost.
    pub demand: usize,
    /// Pods beyond this many never finish loading.
    max_ready: usize,
    space: Space,
    /// By name. The pod at position N has `GPU-N`.
    pods: Vec<(String, PodState)>,
}

impl Kubelet {
    pub fn new(space: &Space, demand: usize, max_ready: usize) -> Self {
        Self { node: Node::new(NODE, ""), demand, max_ready, space: space.clone(), pods: Vec::new() }
    }

    /// Catches up with the pods that the ReplicaSets have made and deleted.
    pub async fn sync(&mut self) {
        let path = format!("/api/v1/namespaces/{}/pods?fieldSelector=spec.nodeName={NODE}", self.space.name);
        for pod in self.space.admin.get(&path).await["items"].as_array().unwrap() {
            let name = pod["metadata"]["name"].as_str().unwrap();
            match self.pods.iter_mut().find(|(known, _)| known == name) {
                None => self.start_pod(name).await,
                Some((_, state)) if pod["metadata"]["deletionTimestamp"].is_string() => *state = PodState::Terminating,
                Some((_, state)) if matches!(*state, PodState::ReadyAndIdleUntil(time) if time <= Instant::now()) => {
                    *state = PodState::Serving;
                }
                Some(_) => {}
            }
        }
        self.load_gpus();
    }

    /// For the pods that a test starts with.
    pub fn skip_routing_delay(&mut self) {
        for (_, state) in &mut self.pods {
            if matches!(state, PodState::ReadyAndIdleUntil(_)) {
                *state = PodState::Serving;
            }
        }
        self.load_gpus();
    }

    async fn start_pod(&mut self, name: &str) {
        let ready = self.pods.len() < self.max_ready;
        let state = if ready { PodState::ReadyAndIdleUntil(Instant::now() + ROUTING_DELAY) } else { PodState::Loading };
        self.node.allocate(&self.space.name, name, &[&format!("GPU-{}", self.pods.len())]);
        self.pods.push((name.into(), state));

        let path = format!("/api/v1/namespaces/{}/pods/{name}/status", self.space.name);
        self.space.admin.send("PATCH", &path, "merge-patch+json", &running(ready)).await.unwrap();
    }

    fn load_gpus(&self) {
        let serving = self.pods.iter().filter(|(_, state)| *state == PodState::Serving).count();
        let percent = |state: PodState| match state {
            PodState::Loading => 100,
            PodState::Serving => (self.demand / serving).min(100),
            PodState::ReadyAndIdleUntil(_) | PodState::Terminating => 0,
        };
        let gpus = self.pods.iter().enumerate().map(|(n, (_, state))| format!("gpu GPU-{n} util={};", percent(*state)));
        self.node.gpus.play(&gpus.collect::<String>());
    }
}

fn running(ready: bool) -> Value {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": now});
    json!({"status": {"phase": "Running", "startTime": now, "conditions": [condition]}})
}

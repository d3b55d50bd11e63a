//! A Deployment in a namespace of its own, with everything that scales it: an agent, a scaler and an HPA.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    adapter::{OBJECT_LABEL, Reads, client_for, quantity},
    control_plane::ControlPlane,
    kubelet::{Kubelet, NODE},
};
use crate::support::{
    ensure, eventually,
    objects::{Space, our_trigger},
    process::Process,
    wire::MetricSpec,
};

const NAME: &str = "chat";
const MAX_REPLICAS: usize = 30;
/// Short enough to see every count that the HPA sets, and long enough to leave the API server in peace.
const STEP: Duration = Duration::from_millis(150);

pub struct Start {
    pub replicas: usize,
    /// Pods beyond this many never become Ready.
    pub max_ready: usize,
    /// In percent of one GPU.
    pub demand: usize,
}

/// Its kubelet acts only while one of the `run_…` methods is waiting.
pub struct Workload {
    pub kubelet: Kubelet,
    /// Each value that the Deployment's `spec.replicas` has had.
    pub replica_history: Vec<usize>,
    space: Space,
    reads: Reads,
    scaler: Process,
    agent: Option<Process>,
}

impl Workload {
    /// The HPA is made last, once the first pods run and the scaler has a value for them.
    pub async fn start(Start { replicas, max_ready, demand }: Start) -> Self {
        let control_plane = ControlPlane::shared().await;
        let space = Space::new(control_plane.server).await;
        let mut kubelet = Kubelet::new(&space, demand, max_ready);
        start_pods(&space, &mut kubelet, replicas, max_ready.min(replicas)).await;

        let scaler = Process::start(&mut space.serve(&["--namespace", &space.name]));
        let mut trigger = our_trigger();
        trigger["metadata"]["scalerAddress"] = scaler.address("--listen").await.into();
        let object = space.scaled_object(NAME, &[trigger]);
        space.admin.apply(&object).await;

        let reads = control_plane.reads.clone();
        let mut workload = Self { kubelet, replica_history: vec![replicas], space, reads, scaler, agent: None };
        workload.start_agent().await;
        let keda = client_for(&object, 0);
        eventually(async || keda.value().await).await;
        workload.space.admin.apply(&hpa(&workload.space, &keda.spec().await.unwrap())).await;
        workload
    }

    pub async fn start_agent(&mut self) {
        let address = self.scaler.address("--agent-listen").await;
        self.agent = Some(Process::start(&mut self.kubelet.node.agent(&address)));
    }

    pub fn stop_agent(&mut self) {
        self.agent = None;
    }

    /// The Deployment adds one surge pod, and removes no old pod until that one is Ready.
    pub async fn start_roll_out(&self) {
        let new_version = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
        self.space.admin.patch(&self.deployment().await, new_version).await;
    }

    pub fn replicas(&self) -> usize {
        *self.replica_history.last().unwrap()
    }

    pub async fn deployment(&self) -> Value {
        self.space.admin.read(&self.space.object("apps/v1", "Deployment", NAME, json!({}))).await
    }

    pub async fn run_until_replicas(&mut self, wanted: usize) {
        self.run_until(async |workload| workload.replicas() == wanted).await;
    }

    /// It counts the HPA's reads and not seconds, so a busy machine cannot make a test pass for want of syncs.
    pub async fn run_for_syncs(&mut self, syncs: usize) {
        // A sync is over when the next one begins.
        let wanted = self.reads().len() + syncs + 1;
        self.run_until(async |workload| workload.reads().len() >= wanted).await;
    }

    /// `reason` is that of one of the HPA's conditions.
    pub async fn run_until_hpa_reports(&mut self, reason: &str) {
        let hpa = self.space.object("autoscaling/v2", "HorizontalPodAutoscaler", NAME, json!({}));
        self.run_until(async |workload| {
            let hpa = workload.space.admin.read(&hpa).await;
            hpa["status"]["conditions"].as_array().into_iter().flatten().any(|condition| condition["reason"] == reason)
        })
        .await;
    }

    async fn run_until(&mut self, is_done: impl AsyncFn(&Self) -> bool) {
        eventually(async || {
            sleep(STEP).await;
            self.kubelet.sync().await;
            let replicas = self.deployment().await["spec"]["replicas"].as_u64().unwrap() as usize;
            self.replica_history.push(replicas);
            self.replica_history.dedup();
            is_done(self).await.then_some(()).ok_or_else(|| self.replica_history.clone())
        })
        .await;
    }

    fn reads(&self) -> Vec<String> {
        self.reads.lock().get(&self.space.name).cloned().unwrap_or_default()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the HPA's reads\n{}", self.reads().join("\n"));
        }
    }
}

async fn start_pods(space: &Space, kubelet: &mut Kubelet, replicas: usize, ready: usize) {
    // There is no scheduler, so the pods name their node themselves.
    let pod = json!({"nodeName": NODE, "containers": [{"name": "main", "image": "none"}]});
    let spec = json!({
        "replicas": replicas, "selector": {"matchLabels": {"app": NAME}},
        "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": {"metadata": {"labels": {"app": NAME}}, "spec": pod},
    });
    let deployment = space.object("apps/v1", "Deployment", NAME, json!({"spec": spec}));
    space.admin.apply(&deployment).await;
    eventually(async || {
        kubelet.sync().await;
        let status = space.admin.read(&deployment).await["status"].take();
        let counts = ["replicas", "readyReplicas"].map(|count| status[count].as_u64().unwrap_or(0) as usize);
        ensure(counts, |counts| *counts == [replicas, ready])
    })
    .await;
    kubelet.skip_routing_delay();
}

/// As KEDA's operator makes it for the first trigger of a ScaledObject.
fn hpa(space: &Space, metric: &MetricSpec) -> Value {
    let external = json!({
        "metric": {"name": format!("s0-{}", metric.metric_name), "selector": {"matchLabels": {OBJECT_LABEL: NAME}}},
        "target": {"type": "AverageValue", "averageValue": quantity(metric.target_size, metric.target_size_float)},
    });
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": NAME},
        "maxReplicas": MAX_REPLICAS, "metrics": [{"type": "External", "external": external}],
    });
    space.object("autoscaling/v2", "HorizontalPodAutoscaler", NAME, json!({"spec": spec}))
}

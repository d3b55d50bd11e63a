//! A made-up fleet: 8 GPUs and 30 pods a node, and a workload for every 20 GPU pods.

use serde_json::{Value, json};

use crate::support::{api::Api, wire::ScaledObjectRef};

pub const GPUS: usize = 8;
const PODS_PER_NODE: usize = 30;
const PODS_EACH: usize = 20;

pub struct Workload {
    pub object: ScaledObjectRef,
    pub pods: std::ops::Range<usize>,
    pub value: f64,
}

/// Pod `n` is on node `n % nodes`, and has GPU `n / nodes` there if that is less than 8.
pub struct Fleet {
    pub nodes: usize,
    pub workloads: Vec<Workload>,
}

/// Always under the target, so that a pod which is overlooked or counted twice changes the value.
/// It is too close to the target to remove a replica, which a scaler would put off until it has seen a whole window.
pub fn percent(pod: usize) -> u32 {
    67 + (pod % 3) as u32
}

pub fn node_name(node: usize) -> String {
    format!("ip-10-0-{}-{}.compute.internal", node / 250, node % 250)
}

pub fn uid(pod: usize) -> String {
    format!("{pod:08x}-1111-4222-8333-444455556666")
}

pub fn container_id(pod: usize) -> String {
    format!("{pod:064x}")
}

impl Fleet {
    pub fn new(nodes: usize) -> Self {
        let workload = |number: usize| {
            // The first has 8 pods, and the second the rest of them.
            let bound = |number: usize| if number == 1 { 8 } else { number * PODS_EACH };
            let more: &[_] = match number % 100 {
                2 => &[("window", "5m")],
                3..=11 => &[("metric", "gpu_sm_activity"), ("window", "1m")],
                _ => &[],
            };
            let entries = [("scalerAddress", "gpu-scaler.keda:6000"), ("targetValue", "70")].iter().chain(more);
            let scaler_metadata = entries.map(|(key, value)| (key.to_string(), value.to_string())).collect();
            let object = ScaledObjectRef {
                name: format!("model-server-{number}"),
                namespace: format!("team-{}", number % 10),
                scaler_metadata,
            };
            let pods = bound(number)..bound(number + 1);
            Workload { object, value: pods.clone().map(percent).sum::<u32>().into(), pods }
        };
        Self { nodes, workloads: (0..nodes * GPUS / PODS_EACH).map(workload).collect() }
    }

    pub fn all_pods(&self) -> usize {
        self.nodes * PODS_PER_NODE
    }

    /// Its namespace, its app and its name.
    pub fn names(&self, pod: usize) -> [String; 3] {
        let owner = self.workloads.get(if (8..PODS_EACH).contains(&pod) { 1 } else { pod / PODS_EACH });
        let other = || (format!("team-{}", pod / PODS_EACH % 10), format!("web-service-{}", pod / PODS_EACH));
        let (namespace, app) = owner.map_or_else(other, |own| (own.object.namespace.clone(), own.object.name.clone()));
        let name = format!("{app}-7bb69544bc-{pod:05x}");
        [namespace, app, name]
    }

    pub fn api(&self) -> Api {
        let mut api = Api::default();
        self.workloads.iter().for_each(|workload| api.add_workload(&workload.object, workload.pods.len()));
        (0..self.all_pods())
            .for_each(|pod| api.add("pods", &pod_json(pod, self.names(pod), &node_name(pod % self.nodes))));
        api
    }
}

/// About 2 KB. A real pod is often two or three times that, mostly in fields that the scaler skips.
pub fn pod_json(pod: usize, [namespace, app, name]: [String; 3], node: &str) -> Value {
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let labels =
        json!({"app": app, "pod-template-hash": "7bb69544bc", "app.kubernetes.io/part-of": namespace, "version": "v1"});
    let env: Vec<_> =
        (0..16).map(|n| json!({"name": format!("SETTING_{n}"), "value": "a value of the usual length"})).collect();
    json!({
        "metadata": {"name": name, "namespace": namespace, "uid": uid(pod), "resourceVersion": "123456789", "labels": labels},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "server:1", "env": env, "ports": [{"name": "http", "containerPort": 8000}]}]},
        "status": {
            "phase": "Running", "podIP": "127.0.0.2", "conditions": (["Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition)),
            "containerStatuses": [{"name": "main", "containerID": format!("containerd://{}", container_id(pod))}],
        },
    })
}

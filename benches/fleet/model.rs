//! A made-up fleet: 8 GPUs and 30 pods a node, and a workload for every 20 GPU pods, in 10 namespaces.

use std::{
    net::{Ipv4Addr, SocketAddr},
    ops::Range,
    sync::Arc,
};

use anyhow::Result;
use axum::{Router, body::Bytes};

use crate::support::{
    self,
    api::{Api, ManyPods},
    pod::Pod,
    wire::ScaledObjectRef,
};

pub const GPUS: usize = 8;
const PODS_PER_NODE: usize = 30;
const PODS_EACH: usize = 20;
/// At 5,000 nodes this is 20 pods a second, the most that Kubernetes' own scalability targets allow.
const REPLACEMENTS_PER_NODE_SECOND: f64 = 0.004;
const EVENTS_PER_REPLACEMENT: usize = 4;

pub struct Workload {
    pub object: ScaledObjectRef,
    pub pods: Range<usize>,
    pub value: f64,
    /// The value that keeps every replica.
    pub holding_value: f64,
}

impl Workload {
    pub fn is_right(&self, value: f64) -> bool {
        (value - self.value).abs() < 0.05
    }
}

/// Pod `n` is on node `n % nodes`, and has GPU `n / nodes` there if that is less than 8.
pub struct Fleet {
    pub nodes: usize,
    pub workloads: Vec<Workload>,
    engine_port: u16,
}

/// Always under the target, so that a pod which is overlooked or counted twice changes the value.
/// It is too close to the target to remove a replica, which a scaler would put off until it has seen a whole window.
pub fn percent(pod: usize) -> u32 {
    67 + (pod % 3) as u32
}

pub fn node_name(node: usize) -> String {
    format!("ip-10-0-{}-{}.compute.internal", node / 250, node % 250)
}

fn workload(number: usize, with_goals: bool) -> Workload {
    // The first has 8 pods, and the second the rest of them.
    let bound = |number: usize| if number == 1 { 8 } else { number * PODS_EACH };
    let pods = bound(number)..bound(number + 1);
    let has_goal = with_goals && number % 50 == 12;
    let keys: &[_] = match number % 100 {
        _ if has_goal => &[("ttft", "2s")],
        2 => &[("targetValue", "70"), ("window", "5m")],
        3..=11 => &[("targetValue", "70"), ("metric", "gpu_sm_activity"), ("window", "1m")],
        _ => &[("targetValue", "70")],
    };
    let entries = [("scalerAddress", "gpu-scaler.keda:6000")].iter().chain(keys);
    let object = ScaledObjectRef {
        name: format!("model-server-{number}"),
        namespace: format!("team-{}", number % 10),
        scaler_metadata: entries.map(|(key, value)| (key.to_string(), value.to_string())).collect(),
    };
    // Under a goal, a busy pod whose counters stand still keeps its replica.
    let holding_value = if has_goal { 100.0 } else { 70.0 } * pods.len() as f64;
    let value = if has_goal { holding_value } else { pods.clone().map(percent).sum::<u32>().into() };
    Workload { object, pods, value, holding_value }
}

impl Fleet {
    /// With goals, one workload in 50 has one, and each of its pods serves a page.
    pub async fn start(nodes: usize, with_goals: bool) -> Result<Arc<Self>> {
        let workloads = (0..nodes * GPUS / PODS_EACH).map(|number| workload(number, with_goals)).collect();
        let fleet = Self { nodes, workloads, engine_port: fastrand::u16(20_000..30_000) };
        let page = Bytes::from(support::page::vllm_page(3));
        for number in fleet.scraped_pods() {
            let page = page.clone();
            support::serve(&fleet.pod(number).address.to_string(), Router::new().fallback(async move || page)).await?;
        }
        Ok(Arc::new(fleet))
    }

    pub fn all_pods(&self) -> usize {
        self.nodes * PODS_PER_NODE
    }

    pub fn scraped_pods(&self) -> impl Iterator<Item = usize> {
        let with_goals = self.workloads.iter().filter(|workload| workload.object.scaler_metadata.contains_key("ttft"));
        with_goals.flat_map(|workload| workload.pods.clone())
    }

    pub fn pod(&self, number: usize) -> Pod {
        let group = number / PODS_EACH;
        let owner = self.workloads.get(if (8..PODS_EACH).contains(&number) { 1 } else { group });
        let other = || (format!("team-{}", group % 10), format!("web-service-{group}"));
        let (namespace, app) = owner.map_or_else(other, |own| (own.object.namespace.clone(), own.object.name.clone()));
        let ip = Ipv4Addr::from_bits(Ipv4Addr::new(127, 16, 0, 0).to_bits() + number as u32);
        Pod {
            number,
            name: format!("{app}-7bb69544bc-{number:05x}"),
            namespace,
            app,
            node: node_name(number % self.nodes),
            address: SocketAddr::from((ip, self.engine_port)),
        }
    }

    /// Pods without a GPU are replaced one after another, and those with one are updated in turn.
    fn event(&self, sequence: usize) -> (&'static str, Pod) {
        let (replacement, gpu_pods) = (sequence / EVENTS_PER_REPLACEMENT, self.nodes * GPUS);
        match sequence % EVENTS_PER_REPLACEMENT {
            0 => ("ADDED", self.pod(self.all_pods() + replacement)),
            1 => ("MODIFIED", self.pod(self.all_pods() + replacement)),
            2 => ("MODIFIED", self.pod(replacement % gpu_pods)),
            _ => ("DELETED", self.pod(gpu_pods + replacement)),
        }
    }

    pub fn api(self: &Arc<Self>) -> Api {
        let mut api = Api::default();
        self.workloads.iter().for_each(|workload| api.add_workload(&workload.object, workload.pods.len()));
        let (listed, watched) = (self.clone(), self.clone());
        api.many_pods = Some(ManyPods {
            count: self.all_pods(),
            pod: Box::new(move |number| listed.pod(number)),
            events_per_second: self.nodes as f64 * REPLACEMENTS_PER_NODE_SECOND * EVENTS_PER_REPLACEMENT as f64,
            event: Box::new(move |sequence| watched.event(sequence)),
        });
        api
    }
}

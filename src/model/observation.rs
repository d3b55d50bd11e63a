//! Everything that a decision rests on, whatever its source.

use std::{sync::Arc, time::Duration};

use super::{
    drain::{DrainHistory, InFlight},
    gateway::GatewayReading,
    histogram::Histogram,
    hpa::{Behavior, MetricType, Tolerance},
    metric::GpuMetric,
    pod::Pod,
    replica::{
        Replica,
        groups::Groups,
        work::{EngineWork, Occupancy, Response},
    },
    time::{FRESH, Moment},
    units::Milli,
};
use crate::model::block::BatchSample;

/// Where no pod's timestamps tell, as in a sidecar.
const DEFAULT_START_UP: Duration = Duration::from_secs(60);
/// A pod that seems to have taken longer was unready at some later time.
const MAX_START_UP: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Observation {
    pub now: Moment,
    pub replicas: Replicas,
    pub pods_per_replica: u32,
    pub hpa_settings: HpaSettings,
    pub staleness: Option<Staleness>,
    /// The workload's pods, and those that left it within the window.
    pub pods: Vec<ObservedPod>,
    /// Where those stand for groups of pods.
    pub groups: Option<Groups>,
    /// What it holds has already been added to the pods' samples.
    pub gateway: Option<GatewayReading>,
    /// Pods that ended before this are not known.
    pub pods_known_since: Moment,
    /// The result of the trigger's query or activation query, if it has one.
    pub query_value: Option<QueryValue>,
    pub activation_query: Option<ActivationReading>,
    pub drain: Arc<DrainHistory>,
    pub work: EngineWork,
    pub response: Response,
}

impl Observation {
    /// With no pods, by a scaler that has been running for long.
    pub fn of_nothing(now: Moment, replicas: Replicas) -> Self {
        Self {
            now,
            replicas,
            pods_per_replica: 1,
            hpa_settings: HpaSettings::default(),
            staleness: None,
            pods: Vec::new(),
            groups: None,
            gateway: None,
            pods_known_since: Moment(i64::MIN),
            query_value: None,
            activation_query: None,
            drain: Arc::default(),
            work: EngineWork::Absent,
            response: Response::NotInDoubt,
        }
    }

    /// Every pod by itself, with the workers of a group too.
    pub fn all_pods(&self) -> &[ObservedPod] {
        self.groups.as_ref().map_or(&self.pods, |groups| &groups.pods)
    }

    /// With those that start or drain, but not those that wait for a node.
    pub fn replicas_with_gpus(&self) -> f64 {
        let has_node = |pod: &ObservedPod| pod.kubernetes().is_none_or(|details| details.node.is_some());
        let pods = self.pods.iter().filter(|pod| pod.phase != super::pod::Phase::Gone && has_node(pod)).count();
        pods as f64 / f64::from(self.pods_per_replica)
    }

    /// The replicas whose pods are all Ready.
    pub fn serving_replicas(&self) -> u32 {
        let replicas = Replica::all(self.pods.iter().filter(|pod| pod.is_serving()), |pod| pod.group);
        let whole = replicas.iter().filter(|own| !own.is_group || own.members.len() as u32 >= self.pods_per_replica);
        (Replica::count(whole, self.pods_per_replica).thousandths() / 1000) as u32
    }

    /// Whether the value is known to become a replica count. A formula may mean something else by it.
    pub fn sets_replicas(&self) -> bool {
        !self.hpa_settings.scaling_modifiers && self.replicas != Replicas::Alone
    }

    /// How long a new replica takes to become Ready. It is the median, as one pod may have waited for a node.
    pub fn start_up(&self) -> Duration {
        let known = self.pods.iter().filter_map(|pod| pod.start_up);
        let mut times: Vec<_> = known.filter(|time| *time <= MAX_START_UP).collect();
        times.sort();
        times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or(DEFAULT_START_UP)
    }
}

/// That the pods and the replicas are as they were last known, and may have changed since.
#[derive(Clone, Debug)]
pub struct Staleness {
    pub reason: Arc<str>,
    /// The replica counts at least have just been read.
    pub are_replicas_current: bool,
}

/// What people are shown of an activation query. No decision reads it.
#[derive(Clone, Debug)]
pub struct ActivationReading {
    /// `None` if it may have come from a Secret.
    pub promql: Option<Arc<str>>,
    pub series: usize,
}

pub type QueryValue = Result<Milli, Arc<str>>;
/// Oldest first.
pub type Samples = Vec<(Moment, Result<Milli, NoSampleReason>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    /// Both from one read of the target.
    Scale { spec: u32, status: u32 },
    /// A sidecar's view, in which the number of pods stands for the replicas.
    Siblings,
    /// One machine that no HPA is known to scale.
    Alone,
}

/// What the ScaledObject says about a trigger, but KEDA does not send.
#[derive(Clone, Debug, Default)]
pub struct HpaSettings {
    pub metric_type: MetricType,
    pub tolerance: Tolerance,
    pub scaling_modifiers: bool,
    /// Another trigger works without pods.
    pub wakeable: bool,
    /// The Ready pods by the target's own selector, where `podSelector` picks others. The HPA counts these.
    pub hpa_ready_pods: Option<u32>,
    pub min_replicas: u32,
    pub max_replicas: Option<u32>,
    pub behavior: Option<Arc<Behavior>>,
    /// The `cooldownPeriod` of an object that may go to zero.
    pub sleeps_after: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct ObservedPod {
    pub record: Arc<Pod>,
    pub readings: PodReadings,
}

impl std::ops::Deref for ObservedPod {
    type Target = Pod;
    fn deref(&self) -> &Pod {
        &self.record
    }
}

/// What a source has on one pod.
#[derive(Clone, Debug)]
pub struct PodReadings {
    /// Empty only while the source has not been heard from. The first says how much history the source covers.
    pub samples: Samples,
    /// How long a sample stands for the present.
    pub fresh: Duration,
    /// The reason to give when no sample is fresh.
    pub silence_reason: NoSampleReason,
    /// Only for a forecast of `requests`.
    pub queue: Option<Box<Queue>>,
    /// The latest pages, oldest first. Only for `requests` and a goal, and only from an engine with latency histograms.
    pub batch: Vec<BatchSample>,
    /// It has had a metrics page at some time, perhaps before its oldest sample.
    pub has_had_page: bool,
    /// Its page shows only a part of its group's batch.
    pub is_follower: bool,
    /// The latest pages, oldest first. Only from a known engine.
    pub in_flight: Vec<InFlight>,
    /// The latest pages, oldest first. Only where they are read beside another metric.
    pub occupancy: Vec<Occupancy>,
    /// The latest histogram of whole requests' lengths.
    pub durations: Option<Histogram>,
}

/// What tells a backlog from lasting demand.
#[derive(Clone, Debug)]
pub struct Queue {
    /// The waiting requests that take the pod beyond the target.
    pub excess: Samples,
    /// Requests a second.
    pub finishing: Samples,
}

impl Default for PodReadings {
    fn default() -> Self {
        Self {
            samples: Vec::new(),
            fresh: FRESH,
            silence_reason: NoSampleReason::Pending,
            queue: None,
            batch: Vec::new(),
            has_had_page: false,
            is_follower: false,
            in_flight: Vec::new(),
            occupancy: Vec::new(),
            durations: None,
        }
    }
}

impl PodReadings {
    /// The last sample that was fresh at that moment.
    pub fn latest_at(&self, at: Moment) -> Option<&Result<Milli, NoSampleReason>> {
        let earlier = &self.samples[..self.samples.partition_point(|(taken, _)| *taken <= at)];
        earlier.last().filter(|(taken, _)| at.since(*taken) <= self.fresh).map(|(_, value)| value)
    }

    pub fn value_at(&self, at: Moment) -> Option<Milli> {
        self.latest_at(at)?.as_ref().ok().copied()
    }

    pub fn failing(reason: NoSampleReason, now: Moment) -> Self {
        Self { samples: vec![(now, Err(reason))], ..Self::default() }
    }
}

/// Why a pod has no value at some moment.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoSampleReason {
    #[error("no agent has reported from node {0} in the last 5s; check that one runs there and can reach the scaler")]
    NoAgent(Arc<str>),
    #[error("{0}")]
    Fault(Arc<str>),
    /// It may have a metrics page, but the scaler is not let through to it.
    #[error("{0}")]
    Unreachable(Arc<str>),
    /// The pod has a metrics page, but that lacks the series.
    #[error("{0}")]
    NoSeries(Arc<str>),
    #[error("its first reading has not arrived yet")]
    Pending,
    #[error("it has only just become Ready, and the GPU exporter may still show its model's loading")]
    Settling,
    #[error("it has no GPU: none is allocated to it, and none runs a process of it")]
    NoGpu,
    #[error("it has no GPU in the container that the trigger names")]
    NoGpuInContainer,
    #[error("{0} is lost or gone from the node; check nvidia-smi there")]
    Lost(Arc<str>),
    #[error("NVML failed to read {0}; check nvidia-smi on its node")]
    Failed(Arc<str>),
    #[error("NVML is slow to answer for {0}; check nvidia-smi and the kernel's log on its node")]
    Slow(Arc<str>),
    #[error("NVML has no permission to read {0}; run the agent privileged, or use source: prometheus")]
    NoPermission(Arc<str>),
    #[error("{device} does not offer {metric}; {}", way_out(*metric, *mig))]
    Unsupported { device: Arc<str>, metric: GpuMetric, mig: bool },
    /// The pod's engine does not have the metric.
    #[error("{0}")]
    NotOffered(Arc<str>),
}

impl NoSampleReason {
    /// Waiting will not mend it, so it is an error and not silence.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Unsupported { .. } | Self::NotOffered(_))
    }
}

fn way_out(metric: GpuMetric, mig: bool) -> &'static str {
    use GpuMetric::*;
    match metric {
        Utilization | SmActivity | TensorActivity | MemoryBandwidth if mig => {
            "NVML measures a MIG slice only through GPM (Hopper or later), so use source: prometheus, or gpu_memory_used"
        }
        SmActivity | TensorActivity => "it needs GPM (Hopper or later), so use source: prometheus, or gpu_utilization",
        _ => "choose another metric: `gpu-scaler gpus` on the node lists what each GPU offers",
    }
}

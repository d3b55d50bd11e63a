//! `source: nvml`: GPU readings that the agents stream from their nodes.

mod presence;
pub mod status;
pub mod store;

use std::{sync::Arc, time::Duration};

use self::store::{SharedSnapshots, SnapshotStore};
pub use self::{presence::follow_senders, status::describe_nodes};
use super::{MetricSource, SourceReadings, Subscriber};
use crate::{
    collect::gpu_share::{Container, GpuQuery, Holder},
    model::{
        error::ScalerError,
        gpu::subscription::GpuSubscription,
        observation::{NoSampleReason, PodReadings},
        pod::Pod,
        scaled_object::ObjectName,
        time::{AGENT_FRESH, Moment},
        trigger::{KeyReader, SourceKind, Trigger, sources},
        window,
    },
};

pub struct AgentSource(pub SharedSnapshots);

impl MetricSource for AgentSource {
    type Query = GpuQuery;

    fn kind(&self) -> &'static SourceKind {
        &sources::NVML
    }

    fn check(&self, object: &ObjectName, trigger: &Trigger, keys: &mut KeyReader<'_>) -> Result<GpuQuery, ScalerError> {
        GpuQuery::of(&object.namespace, trigger, keys).ok_or_else(|| ScalerError::not_measured(trigger))
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, GpuQuery>], now: Moment) {
        for subscriber in subscribers {
            let subscription = GpuSubscription::of(subscriber.query.metric, subscriber.query.history);
            // Agents send what the default trigger needs unasked.
            if subscription.exceeds(GpuSubscription::DEFAULT) {
                let nodes = subscriber.pods().iter().filter_map(|pod| pod.node());
                self.0.write().subscribe(nodes, subscription, now);
            }
        }
    }

    fn read(&self, query: &GpuQuery, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        let (snapshots, from) = (self.0.read(), window::horizon(now, span).min(now - AGENT_FRESH));
        pods.iter().map(|pod| pod_readings(query, pod, &snapshots, from).unwrap_or_default()).collect()
    }
}

/// Only the snapshots of the pod's own node are looked at, so no node can speak for a pod elsewhere.
fn pod_readings(query: &GpuQuery, pod: &Pod, snapshots: &SnapshotStore, from: Moment) -> Option<PodReadings> {
    let (details, node) = (pod.kubernetes()?, pod.node()?);
    let container = query.container.as_deref().map(|name| {
        let ids = details.containers.iter().filter(|(known, _)| *known == name).map(|(_, id)| id);
        Container { name, ids: ids.collect() }
    });
    let holder = Holder { namespace: &query.namespace, name: &pod.name, uid: &pod.id, container };
    let samples =
        snapshots.of(node).map(|history| holder.samples(history.since(from), query.metric, query.aggregation));
    Some(PodReadings {
        samples: samples.unwrap_or_default(),
        fresh: AGENT_FRESH,
        silence_reason: NoSampleReason::NoAgent(node.clone()),
        ..PodReadings::default()
    })
}

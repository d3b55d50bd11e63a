//! A sidecar's two sources. Each sidecar reports on its own pod, to itself and to its siblings.

pub mod own_page;
pub mod siblings;

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{
    MetricSource, SourceReadings, Subscriber,
    agents::store::{SharedSnapshots, SnapshotStore},
};
use crate::{
    collect::{engines::timeline::PageQuery, gpu_share::combine},
    model::{
        error::ScalerError,
        gpu::{
            packed::Packed,
            snapshot::{Device, PodState, Snapshot},
            subscription::GpuSubscription,
        },
        metric::GpuMetric,
        observation::{NoSampleReason, PodReadings},
        page::Page,
        pod::{Pod, PodOrigin},
        scaled_object::ObjectName,
        time::{Moment, STEP},
        trigger::{Aggregation, KeyReader, Signal, SourceKind, Trigger, sources},
        window,
    },
};

/// `source: nvml`.
pub struct SidecarGpus(pub SharedSnapshots);

pub struct SidecarGpuQuery {
    metric: GpuMetric,
    aggregation: Aggregation,
    history: Duration,
}

impl MetricSource for SidecarGpus {
    type Query = SidecarGpuQuery;

    fn kind(&self) -> &'static SourceKind {
        &sources::NVML
    }

    fn check(
        &self,
        _: &ObjectName,
        trigger: &Trigger,
        keys: &mut KeyReader<'_>,
    ) -> Result<SidecarGpuQuery, ScalerError> {
        let Signal::Gpu(metric) = trigger.signal else { return Err(ScalerError::not_measured(trigger)) };
        Ok(SidecarGpuQuery { metric, aggregation: keys.aggregation(), history: trigger.history() })
    }

    fn subscribe(&self, subscribers: &[Subscriber<'_, SidecarGpuQuery>], now: Moment) {
        for subscriber in subscribers {
            let subscription = GpuSubscription::of(subscriber.query.metric, subscriber.query.history);
            self.0.write().subscribe(subscriber.pods().iter().map(|pod| &pod.id), subscription, now);
        }
    }

    fn read(&self, query: &SidecarGpuQuery, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        let store = self.0.read();
        let sharers = count_sharers(&store, pods, now);
        let value = |snapshot: Snapshot| {
            let sharers_of = |gpu: &Device| *sharers.get(&*gpu.id).unwrap_or(&1);
            let parts = snapshot.devices()?.iter().map(|gpu| gpu.read_part(query.metric, sharers_of(gpu)));
            combine(parts, query.aggregation)?.ok_or(NoSampleReason::NoGpu)
        };
        let readings = |pod: &Arc<Pod>| {
            let samples = recent(&store, pod, span, now).map(|(at, packed)| (*at, value(packed.to_snapshot())));
            PodReadings { samples: samples.collect(), silence_reason: silence_reason(pod), ..PodReadings::default() }
        };
        pods.iter().map(readings).collect()
    }
}

/// How many Ready siblings report each GPU, so that none is counted twice.
fn count_sharers<'a>(store: &'a SnapshotStore, pods: &[Arc<Pod>], now: Moment) -> HashMap<&'a str, usize> {
    let fresh = pods.iter().filter_map(|pod| Some(&*store.of(&pod.id)?.fresh(now)?.shape));
    let ready = fresh.filter(|snapshot| snapshot.pod == Some(PodState::Ready));
    let mut counts = HashMap::new();
    for device in ready.flat_map(|snapshot| snapshot.devices().unwrap_or_default()) {
        *counts.entry(&*device.id).or_default() += 1;
    }
    counts
}

/// `source: pods`.
pub struct SidecarPages(pub SharedSnapshots);

impl MetricSource for SidecarPages {
    type Query = PageQuery;

    fn kind(&self) -> &'static SourceKind {
        &sources::PODS
    }

    fn check(&self, _: &ObjectName, trigger: &Trigger, _: &mut KeyReader<'_>) -> Result<PageQuery, ScalerError> {
        let query = PageQuery::of(trigger).ok_or_else(|| ScalerError::not_measured(trigger))?;
        // Siblings exchange the engine's figures, and not whole pages.
        if query.series.is_some() { Err(ScalerError::NotForSidecar("series".into())) } else { Ok(query) }
    }

    /// Every sidecar scrapes `--metrics-url` from its start, whatever is asked.
    fn subscribe(&self, _: &[Subscriber<'_, PageQuery>], _: Moment) {}

    fn read(&self, query: &PageQuery, pods: &[Arc<Pod>], span: Duration, now: Moment) -> SourceReadings {
        let store = self.0.read();
        let readings = |pod: &Arc<Pod>| {
            let dated = recent(&store, pod, span, now).filter_map(|(at, packed)| {
                let (age, page) = packed.shape.page.as_deref()?;
                Some((*at - *age, page.clone()))
            });
            let mut pages: Vec<(Moment, Page)> = dated.collect();
            // Snapshots and scrapes keep different time, so one page can come twice.
            pages.dedup_by(|later, earlier| later.0.since(earlier.0) < STEP / 4);
            PodReadings { silence_reason: silence_reason(pod), ..query.readings(&pages, now) }
        };
        pods.iter().map(readings).collect()
    }
}

fn recent<'a>(
    store: &'a SnapshotStore,
    pod: &Pod,
    span: Duration,
    now: Moment,
) -> impl Iterator<Item = &'a (Moment, Packed)> {
    store.of(&pod.id).into_iter().flat_map(move |history| history.since(window::horizon(now, span)))
}

fn silence_reason(pod: &Pod) -> NoSampleReason {
    match &pod.origin {
        PodOrigin::Sidecar { problem: Some(problem) } => NoSampleReason::Fault(problem.clone()),
        _ => NoSampleReason::Pending,
    }
}

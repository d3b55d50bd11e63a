//! A GPU exporter's series as snapshots like an agent's, so that both are shared out by the same rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    devices,
    devices::DeviceKey,
    scrapes,
    scrapes::{ByPod, POD_LABELS, PodScrapes, RawSeries},
};
use crate::{
    collect::{
        exporters::{CARD_ID_LABELS, SHARING_LABELS, usual_names},
        gpu_share::{Container, GpuQuery, Holder},
    },
    model::{
        gpu::snapshot::{Device, Snapshot},
        metric::GpuMetric,
        observation::{NoSampleReason, Samples},
        pod::Pod,
        time::Moment,
    },
};

/// How often an exporter usually reads its GPUs, and so how much older than its scrape a value can be.
const COLLECTION: Duration = Duration::from_secs(30);

/// Cards that may have users outside the namespace, or a series for the card as a whole. Those have to be fetched too.
/// They are listed under the label that names them.
pub fn shared_cards(series: &[RawSeries], metric: GpuMetric) -> BTreeMap<&'static str, BTreeSet<String>> {
    let mut holders: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for series in series {
        holders.entry(DeviceKey::of(series)).or_default().insert(series.first_of(&POD_LABELS));
    }
    let mut cards: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for series in series {
        let device = DeviceKey::of(series);
        let shares_power = metric == GpuMetric::PowerWatts && !device.slice.is_empty();
        let is_shared = shares_power || !series.first_of(&SHARING_LABELS).is_empty() || holders[&device].len() > 1;
        if let Some(label) = CARD_ID_LABELS.into_iter().find(|label| is_shared && !series.label(label).is_empty()) {
            cards.entry(label).or_default().insert(series.label(label).to_owned());
        }
    }
    cards
}

pub fn read(series: &[RawSeries], namespace: &str, metric: GpuMetric) -> ByPod<Arc<Snapshot>> {
    let pods = scrapes::by_pod(series, |samples| {
        let devices = devices::read(samples, metric);
        let claims = devices.iter().flat_map(|device| &device.claims).filter(|claim| claim.namespace == namespace);
        let pods: BTreeSet<String> = claims.map(|claim| claim.pod.clone()).collect();
        let snapshot = Arc::new(Snapshot { devices: Ok(devices), pod: None, page: None });
        pods.into_iter().map(|pod| (pod, snapshot.clone())).collect()
    });
    // These are all gauges, so the streams can simply be merged.
    let merge = |mut all: PodScrapes<_>, more: PodScrapes<_>| {
        all.interval = all.interval.max(more.interval);
        all.scrapes.extend(more.scrapes);
        all.scrapes.sort_by_key(|(at, _)| *at);
        all
    };
    let mut pods: ByPod<_> =
        pods.into_iter().filter_map(|(pod, streams)| Some((pod, streams.into_iter().reduce(merge)?))).collect();
    note_displaced(&mut pods, namespace);
    pods
}

fn held<'a>(snapshot: &'a Snapshot, namespace: &'a str, pod: &'a str) -> impl Iterator<Item = &'a Arc<str>> {
    let own =
        move |device: &&Device| device.claims.iter().any(|claim| claim.pod == pod && claim.namespace == namespace);
    snapshot.devices().unwrap_or_default().iter().filter(own).map(|device| &device.id)
}

/// A pod whose GPU a later scrape gives to another gets that scrape too, or the GPU would count for both.
fn note_displaced(pods: &mut ByPod<Arc<Snapshot>>, namespace: &str) {
    let mut latest: BTreeMap<Arc<str>, (Moment, Arc<Snapshot>)> = BTreeMap::new();
    for (pod, last) in pods.iter().filter_map(|(pod, own)| Some((pod, own.scrapes.last()?))) {
        for device in held(&last.1, namespace, pod) {
            if latest.get(device).is_none_or(|known| known.0 < last.0) {
                latest.insert(device.clone(), last.clone());
            }
        }
    }
    for (pod, own) in pods {
        let later = own.scrapes.last().and_then(|(at, last)| {
            held(last, namespace, pod).filter_map(|device| latest.get(device)).find(|known| known.0 > *at)
        });
        own.scrapes.extend(later.cloned());
    }
}

/// One pod's values. Its GPUs are its own only while it is Ready, since a new pod can take an old one's name.
pub fn samples(pod: &PodScrapes<Arc<Snapshot>>, record: &Pod, query: &GpuQuery) -> Samples {
    let (namespace, name, ready, metric) = (query.namespace.as_str(), &*record.name, &record.ready, query.metric);
    let uid = format!("{namespace}/{name}");
    let container = query.container.as_deref().map(|name| Container { name, ids: vec![name] });
    let holder = Holder { namespace, name, uid: &uid, container };
    if let Some((at, _)) =
        pod.scrapes.last().filter(|(at, last)| ready.contains(*at) && held(last, namespace, name).next().is_none())
    {
        let why = "dcgm-exporter gives its GPU to another pod; for shared GPUs, set KUBERNETES_VIRTUAL_GPUS=true there";
        return vec![(*at, Err(NoSampleReason::Fault(why.into())))];
    }
    let lag = (pod.interval * 2).min(COLLECTION);
    let mut most = 0;
    let samples = pod.scrapes.iter().map(|(at, snapshot)| {
        if !ready.contains(*at - lag) {
            most = 0;
            return (*at, Err(NoSampleReason::Settling));
        }
        let gpus = held(snapshot, namespace, name).count();
        most = if ready.contains(*at) { most.max(gpus) } else { 0 };
        if gpus < most {
            return (*at, Err(NoSampleReason::Fault("one of its GPUs has vanished from the exporter's series".into())));
        }
        (*at, holder.value(snapshot, metric, query.aggregation).map_err(in_exporters_terms))
    });
    samples.collect()
}

/// The usual reasons speak of NVML.
fn in_exporters_terms(reason: NoSampleReason) -> NoSampleReason {
    let text = match reason {
        NoSampleReason::Failed(device) => format!("the exporter gives an impossible value for {device}"),
        NoSampleReason::Unsupported { device, metric, mig: true } => format!(
            "{device} is a part of a card, and has no series for {metric}; a MIG slice needs dcgm-exporter's \
             DCGM_FI_PROF_ counters, and an AMD partition has only its memory"
        ),
        NoSampleReason::Unsupported { device, metric, .. } => {
            let capacity = if metric == GpuMetric::MemoryUsed { ", with the free or total memory" } else { "" };
            format!("{device} lacks a series; add to the exporter's counters: {}{capacity}", usual_names(metric))
        }
        other => return other,
    };
    NoSampleReason::Fault(text.into())
}

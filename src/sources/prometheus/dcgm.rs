//! dcgm-exporter's series as snapshots like an agent's, so that both are shared out by the same rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    scrapes,
    scrapes::{ByPod, CONTAINER_LABELS, NAMESPACE_LABELS, POD_LABELS, PodScrapes, RawSeries},
};
use crate::{
    core::{
        metric::{GpuMetric, GpuMetric::*},
        observation::{NoSampleReason, Samples},
        pod::Pod,
        time::Moment,
    },
    gpu::{
        share::{Container, GpuQuery, Holder},
        snapshot::{Claim, Device, Missing, Reading, Readings, Snapshot, User},
    },
};

const UTIL: &str = "DCGM_FI_DEV_GPU_UTIL";
const USED: &str = "DCGM_FI_DEV_FB_USED";
const FREE: &str = "DCGM_FI_DEV_FB_FREE";
const RESERVED: &str = "DCGM_FI_DEV_FB_RESERVED";
/// How often the exporter usually reads its GPUs, and so how much older than its scrape a value can be.
const COLLECTION: std::time::Duration = std::time::Duration::from_secs(30);
const PER_MIB: f64 = 1.0 / 1_048_576.0;

/// Series to add up, and the factor to our unit.
type Recipe = (&'static [&'static str], f64);

/// The first that is present counts. A MIG slice takes the last first, as its plain series are absent or 0.
fn recipes(metric: GpuMetric) -> &'static [Recipe] {
    match metric {
        Utilization => &[(&[UTIL], 1.0), (&["dcgm_gpu_utilization"], 1.0), (&["DCGM_FI_PROF_GR_ENGINE_ACTIVE"], 100.0)],
        SmActivity => &[(&["DCGM_FI_PROF_SM_ACTIVE"], 100.0)],
        TensorActivity => &[(&["DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"], 100.0)],
        MemoryBandwidth => &[(&["DCGM_FI_DEV_MEM_COPY_UTIL"], 1.0), (&["DCGM_FI_PROF_DRAM_ACTIVE"], 100.0)],
        MemoryUsed | MemoryUsedMib => &[(&[USED], 1.0)],
        Encoder => &[(&["DCGM_FI_DEV_ENC_UTIL"], 1.0)],
        Decoder => &[(&["DCGM_FI_DEV_DEC_UTIL"], 1.0)],
        PowerWatts => &[(&["DCGM_FI_DEV_POWER_USAGE"], 1.0)],
        TemperatureCelsius => &[(&["DCGM_FI_DEV_GPU_TEMP"], 1.0)],
        PcieMibps => &[(&["DCGM_FI_PROF_PCIE_TX_BYTES", "DCGM_FI_PROF_PCIE_RX_BYTES"], PER_MIB)],
        NvlinkMibps => &[(&["DCGM_FI_PROF_NVLINK_TX_BYTES", "DCGM_FI_PROF_NVLINK_RX_BYTES"], PER_MIB)],
    }
}

pub fn names(metric: GpuMetric) -> Vec<String> {
    let total = if metric == MemoryUsed { &[FREE, RESERVED][..] } else { &[] };
    recipes(metric).iter().flat_map(|(names, _)| *names).chain(total).map(|name| (*name).into()).collect()
}

fn card(series: &RawSeries) -> &str {
    series.first_of(&["UUID", "uuid", "gpu"])
}

/// Cards that may have users outside the namespace, or a series for the card as a whole. Those have to be fetched too.
pub fn shared_cards(series: &[RawSeries], metric: GpuMetric) -> BTreeSet<&str> {
    let mut holders: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for series in series {
        holders.entry((card(series), series.label("GPU_I_ID"))).or_default().insert(series.first_of(&POD_LABELS));
    }
    let shared = series.iter().filter(|series| {
        let slice = series.label("GPU_I_ID");
        !series.first_of(&["vgpu", "dra_claim_name"]).is_empty()
            || metric == PowerWatts && !slice.is_empty()
            || holders[&(card(series), slice)].len() > 1
    });
    shared.map(|series| series.label("UUID")).filter(|uuid| !uuid.is_empty()).collect()
}

pub fn read(series: &[RawSeries], namespace: &str, metric: GpuMetric) -> ByPod<Arc<Snapshot>> {
    let pods = scrapes::by_pod(series, |samples| {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        samples
            .iter()
            .for_each(|sample| groups.entry((card(sample.0), sample.0.label("GPU_I_ID"))).or_default().push(*sample));
        let devices: Vec<Device> = (groups.iter())
            .map(|((card, slice), samples)| {
                let mut device = device(format!("{card} {slice}").trim().into(), !slice.is_empty(), samples, metric);
                // Each slice repeats its card's power.
                let slices = groups.keys().filter(|(other, slice)| other == card && !slice.is_empty()).count().max(1);
                device.readings[PowerWatts] = device.readings[PowerWatts].map(|power| power / slices as u32);
                device
            })
            .collect();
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

/// Namespace, pod and container.
type Who<'a> = Option<[&'a str; 3]>;

fn device(id: Arc<str>, mig: bool, samples: &[(&RawSeries, f64)], metric: GpuMetric) -> Device {
    // Beside a series with `exported_pod`, one with only `pod` names the exporter, and stands for the whole device.
    let level = POD_LABELS.into_iter().find(|label| samples.iter().any(|(series, _)| !series.label(label).is_empty()));
    let mut values: BTreeMap<&str, BTreeMap<Who<'_>, f64>> = BTreeMap::new();
    for (series, value) in samples {
        let pod = level.map(|label| series.label(label)).filter(|pod| !pod.is_empty());
        let who = pod.map(|pod| [series.first_of(&NAMESPACE_LABELS), pod, series.first_of(&CONTAINER_LABELS)]);
        values.entry(series.label("__name__")).or_default().insert(who, *value);
    }
    let whole = |name: &str| {
        let values = values.get(name)?;
        values.get(&None).copied().or_else(|| values.values().copied().reduce(f64::max))
    };

    let mut device = Device::new(id, mig, Readings::all(Missing::Unsupported));
    device.readings[metric] = reading(metric, mig, whole, whole);
    // Newer exporters give each pod of a shared GPU its own utilization and memory, and the card a series of its own.
    let per_pod = [UTIL, USED].into_iter().filter(|name| !mig || *name == USED).find_map(|name| values.get(name));
    let per_pod = per_pod.filter(|values| {
        values.contains_key(&None) || values.values().any(|value| Some(value) != values.values().next())
    });
    device.users_known = per_pod.is_some();
    for who @ [namespace, pod, container] in
        values.values().flat_map(BTreeMap::keys).flatten().copied().collect::<BTreeSet<_>>()
    {
        let (namespace, pod, container) = (namespace.to_owned(), pod.to_owned(), container.to_owned());
        if let Some(own) = per_pod {
            let mut readings = Readings::all(Missing::Unsupported);
            readings[metric] = reading(metric, mig, |_| own.get(&Some(who)).copied(), whole);
            device.users.push(User {
                pod_uid: format!("{namespace}/{pod}"),
                container_id: container.clone(),
                readings,
            });
        }
        device.claims.push(Claim { namespace, pod, container, doubtful: false, slot: String::new() });
    }
    device
}

fn reading(
    metric: GpuMetric,
    mig: bool,
    own: impl Fn(&str) -> Option<f64>,
    whole: impl Fn(&str) -> Option<f64>,
) -> Reading {
    let recipes = recipes(metric);
    let usable = if mig { &recipes[recipes.len() - 1..] } else { recipes };
    let cook = |(names, factor): &Recipe| Some(names.iter().map(|name| own(name)).sum::<Option<f64>>()? * factor);
    let mut value = usable.iter().find_map(cook).ok_or(Missing::Unsupported)?;
    if metric == MemoryUsed {
        let parts = whole(USED).zip(whole(FREE)).ok_or(Missing::Unsupported)?;
        let total = parts.0 + parts.1 + whole(RESERVED).unwrap_or(0.0);
        value = if total <= MemoryUsedMib.most() { value * 100.0 / total } else { f64::NAN };
    }
    metric.reading(value)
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
        let value = holder.value(snapshot, metric, query.aggregation).map_err(|reason| match reason {
            NoSampleReason::Failed(device) => {
                NoSampleReason::Fault(format!("dcgm-exporter gives an impossible value for {device}").into())
            }
            NoSampleReason::Unsupported { device, .. } => NoSampleReason::Fault(
                format!("{device} lacks a series; add to dcgm-exporter's counters: {}", names(metric).join(", "))
                    .into(),
            ),
            other => other,
        });
        (
            *at,
            if gpus < most {
                Err(NoSampleReason::Fault("one of its GPUs has vanished from dcgm-exporter's series".into()))
            } else {
                value
            },
        )
    });
    samples.collect()
}

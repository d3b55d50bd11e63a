//! One scrape of a GPU exporter, as the devices that an agent would report.

use std::collections::{BTreeMap, BTreeSet};

use super::scrapes::{CONTAINER_LABELS, NAMESPACE_LABELS, POD_LABELS, RawSeries};
use crate::{
    collect::exporters::{
        CARD_ID_LABELS, CARD_INDEX_LABELS, EXPORTERS, Exporter, Gauge, MIG_SLICE_LABELS, PARTITION_LABELS,
    },
    model::{
        gpu::snapshot::{Claim, Device, Missing, Reading, Readings, User},
        metric::{GpuMetric, GpuMetric::*},
    },
};

/// Counters are sampled apart from their clock, and a pod's processes are added up, so a full GPU can read over 100%.
/// A figure beyond this is no such error, and is dropped.
const MAX_OVERSHOOT_PERCENT: f64 = 200.0;

type Sample<'a> = (&'a RawSeries, f64);
/// Namespace, pod and container.
type Holder<'a> = [&'a str; 3];

/// A card, and a MIG slice of it or nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceKey<'a> {
    card: &'a str,
    /// The exporter's address, for a card that has only a number within its node.
    node: &'a str,
    pub slice: &'a str,
}

impl<'a> DeviceKey<'a> {
    pub fn of(series: &'a RawSeries) -> Self {
        let slice = series.first_of(&MIG_SLICE_LABELS);
        match series.first_of(&CARD_ID_LABELS) {
            "" => Self { card: series.first_of(&CARD_INDEX_LABELS), node: series.label("instance"), slice },
            card => Self { card, node: "", slice },
        }
    }

    fn name(&self) -> String {
        let card = if self.node.is_empty() { self.card.into() } else { format!("GPU {} at {}", self.card, self.node) };
        format!("{card} {}", self.slice).trim().into()
    }
}

pub fn read(scrape: &[Sample<'_>], metric: GpuMetric) -> Vec<Device> {
    let mut by_device: BTreeMap<DeviceKey<'_>, Vec<Sample<'_>>> = BTreeMap::new();
    scrape.iter().for_each(|sample| by_device.entry(DeviceKey::of(sample.0)).or_default().push(*sample));
    let devices = by_device.iter().map(|(key, samples)| {
        let mut device = DeviceSeries::sort(samples).to_device(key, metric);
        // Each slice repeats its card's power.
        let is_sibling =
            |other: &&DeviceKey<'_>| (other.card, other.node) == (key.card, key.node) && !other.slice.is_empty();
        let slices = if key.slice.is_empty() { 1 } else { by_device.keys().filter(is_sibling).count() };
        device.readings[PowerWatts] = device.readings[PowerWatts].map(|power| power / slices as u32);
        device
    });
    devices.collect()
}

/// The values of one device, by series and by holder. A value with no holder is the whole device's.
struct DeviceSeries<'a> {
    values: BTreeMap<&'a str, BTreeMap<Option<Holder<'a>>, f64>>,
    is_part_of_card: bool,
}

impl<'a> DeviceSeries<'a> {
    fn sort(samples: &[Sample<'a>]) -> Self {
        // Beside a series with `exported_pod`, one with only `pod` names the exporter, and stands for the whole device.
        let is_used = |label: &&str| samples.iter().any(|(series, _)| !series.label(label).is_empty());
        let pod_label = POD_LABELS.into_iter().find(is_used);
        let mut values: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for (series, value) in samples {
            let pod = pod_label.map(|label| series.label(label)).filter(|pod| !pod.is_empty());
            let holder = pod.map(|pod| [series.first_of(&NAMESPACE_LABELS), pod, series.first_of(&CONTAINER_LABELS)]);
            values.entry(series.name()).or_default().insert(holder, *value);
        }
        Self { values, is_part_of_card: samples.iter().any(|(series, _)| is_part_of_card(series)) }
    }

    fn to_device(&self, key: &DeviceKey<'_>, metric: GpuMetric) -> Device {
        let mut device = Device::new(key.name().into(), self.is_part_of_card, Readings::all(Missing::Unsupported));
        let whole = self
            .gauges(metric)
            .find_map(|(exporter, gauge)| Some(self.reading(metric, exporter, gauge, self.sum_of(gauge.names)?)));
        device.readings[metric] = whole.unwrap_or(Err(Missing::Unsupported));

        let per_pod = self.gauges(metric).find(|(_, gauge)| self.tells_pods_apart(gauge));
        device.users_known = per_pod.is_some();
        let holders: BTreeSet<Holder<'_>> = self.values.values().flat_map(BTreeMap::keys).flatten().copied().collect();
        for holder in holders {
            let [namespace, pod, container] = holder.map(str::to_owned);
            if let Some((exporter, gauge)) = per_pod {
                let own = self.values[gauge.names[0]].get(&Some(holder)).ok_or(Missing::Unsupported);
                let mut readings = Readings::all(Missing::Unsupported);
                readings[metric] = own.and_then(|own| self.reading(metric, exporter, gauge, *own));
                let pod_uid = format!("{namespace}/{pod}");
                device.users.push(User { pod_uid, container_id: container.clone(), readings });
            }
            device.claims.push(Claim { namespace, pod, container, doubtful: false, slot: String::new() });
        }
        device
    }

    /// Those that hold for this device, best first.
    fn gauges(&self, metric: GpuMetric) -> impl Iterator<Item = (&'static Exporter, &'static Gauge)> {
        let all = move || EXPORTERS.iter().flat_map(move |row| row.gauges_for(metric).map(move |gauge| (row, gauge)));
        let of_whole_card = all().filter(|(_, gauge)| gauge.needs_whole_card && !self.is_part_of_card);
        of_whole_card.chain(all().filter(|(_, gauge)| !gauge.needs_whole_card))
    }

    /// An older exporter repeats the card's figure for each pod. A newer one gives the card a series of its own.
    fn tells_pods_apart(&self, gauge: &Gauge) -> bool {
        let values = self.values.get(gauge.names[0]).filter(|_| gauge.may_be_per_pod);
        values.is_some_and(|values| {
            let differ = values.values().any(|value| Some(value) != values.values().next());
            differ || values.contains_key(&None) && values.len() > 1
        })
    }

    /// For the whole device. `None` unless it has every one of them.
    fn sum_of(&self, names: &[&str]) -> Option<f64> {
        let whole = |name: &&str| {
            let values = self.values.get(name)?;
            values.get(&None).copied().or_else(|| values.values().copied().reduce(f64::max))
        };
        names.iter().map(whole).sum()
    }

    fn reading(&self, metric: GpuMetric, exporter: &Exporter, gauge: &Gauge, value: f64) -> Reading {
        if metric == MemoryUsed {
            let capacity = exporter.capacity.iter().find_map(|names| self.sum_of(names)).ok_or(Missing::Unsupported)?;
            MemoryUsedMib.reading(capacity * gauge.factor)?;
            return metric.reading(value * 100.0 / capacity);
        }
        let value = value * gauge.factor;
        let overshoots = metric.most() == 100.0 && (100.0..=MAX_OVERSHOOT_PERCENT).contains(&value);
        metric.reading(if overshoots { 100.0 } else { value })
    }
}

fn is_part_of_card(series: &RawSeries) -> bool {
    let is_partition = PARTITION_LABELS.iter().any(|(label, on_whole_card)| {
        !on_whole_card.iter().any(|value| value.eq_ignore_ascii_case(series.label(label)))
    });
    is_partition || !series.first_of(&MIG_SLICE_LABELS).is_empty()
}

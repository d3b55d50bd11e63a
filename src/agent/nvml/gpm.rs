//! GPM, the performance counters of Hopper and later. It is the only view of a MIG slice's activity.

use std::{collections::HashMap, sync::Arc};

use nvml_wrapper::{
    enums::gpm::GpmMetricId as Id,
    error::NvmlError,
    gpm::{GpmSample, gpm_metrics_get},
};

use super::{amount, missing, percent};
use crate::model::{
    gpu::snapshot::{Missing, Readings},
    metric::GpuMetric,
};

const PERCENTS: [(GpuMetric, Id); 4] = [
    (GpuMetric::Utilization, Id::GraphicsUtil),
    (GpuMetric::SmActivity, Id::SmUtil),
    (GpuMetric::TensorActivity, Id::AnyTensorUtil),
    (GpuMetric::MemoryBandwidth, Id::DramBwUtil),
];
const RATES: [(GpuMetric, [Id; 2]); 2] = [
    (GpuMetric::PcieMibps, [Id::PcieTxPerSec, Id::PcieRxPerSec]),
    (GpuMetric::NvlinkMibps, [Id::NvlinkTotalTxPerSec, Id::NvlinkTotalRxPerSec]),
];

/// Each device's previous sample. A figure is the difference between two.
pub type Samples<'nvml> = HashMap<Arc<str>, GpmSample<'nvml>>;

/// Metrics that GPM does not have are `Unsupported`.
pub fn read<'nvml>(
    id: &Arc<str>,
    sample: Result<GpmSample<'nvml>, NvmlError>,
    earlier: &Samples<'nvml>,
    kept: &mut Samples<'nvml>,
) -> Readings {
    let ids: Vec<Id> = PERCENTS.iter().map(|(_, id)| *id).chain(RATES.iter().flat_map(|(_, ids)| *ids)).collect();
    let figures = sample.map_err(missing).and_then(|sample| {
        let figures = earlier.get(id).map(|before| gpm_metrics_get(sample.nvml(), before, &sample, &ids));
        kept.insert(id.clone(), sample);
        let figures = figures.ok_or(Missing::Pending)?.map_err(missing)?.into_iter();
        Ok(figures.map(|figure| figure.map(|figure| figure.value).map_err(missing)).collect::<Vec<_>>())
    });
    let figure = |wanted: Id| {
        let figures = figures.as_ref().map_err(|why| *why)?;
        ids.iter().zip(figures).find(|(id, _)| **id == wanted).map_or(Err(Missing::Failed), |(_, figure)| *figure)
    };

    let mut readings = Readings::all(Missing::Unsupported);
    for (metric, id) in PERCENTS {
        // Counters are sampled a little apart from their clock, so a saturated GPU can read just over 100.
        readings[metric] =
            figure(id).and_then(|value| percent(if (100.0..105.0).contains(&value) { 100.0 } else { value }));
    }
    for (metric, [sent, received]) in RATES {
        readings[metric] = figure(sent).and_then(|sent| amount(sent + figure(received)?));
    }
    readings
}

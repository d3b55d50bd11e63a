//! Reads one card, or each of its MIG slices. A reading that fails costs only itself.

use std::{collections::HashMap, mem, sync::Arc, time::Instant};

use nvml_wrapper::{
    Device,
    enum_wrappers::device::{PcieUtilCounter, TemperatureSensor},
    error::NvmlError,
};

use super::{MIB, amount, gpm, missing, percent, processes, raw};
use crate::{
    agent::inventory::{Gpu, Slice},
    model::{
        gpu::snapshot::{Missing, Reading, Readings},
        metric::{GpuMetric, GpuMetric::*},
    },
};

/// The counters that one sweep leaves for the next.
#[derive(Default)]
struct Counters<'nvml> {
    gpm: gpm::Samples<'nvml>,
    nvlink: HashMap<Arc<str>, (Instant, u64)>,
}

/// Readings that take long, and are left out unless something wants them.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub processes: bool,
    pub pcie: bool,
    pub nvlink: bool,
}

#[derive(Default)]
pub struct CardReader<'nvml> {
    extras: Extras,
    earlier: Counters<'nvml>,
    kept: Counters<'nvml>,
}

impl<'nvml> CardReader<'nvml> {
    pub fn read(&mut self, card: &Device<'nvml>, index: u32, extras: Extras) -> Result<Vec<Gpu>, NvmlError> {
        (self.extras, self.earlier) = (extras, mem::take(&mut self.kept));
        let mut gpu = Gpu::new(card.uuid()?.into(), index, Readings::all(Missing::Unsupported));
        gpu.model = card.name().unwrap_or_default();
        gpu.minor = card.minor_number().ok();
        let readings = &mut gpu.readings;
        readings[PowerWatts] =
            card.power_usage().map_err(missing).and_then(|mw| PowerWatts.reading(f64::from(mw) / 1000.0));
        readings[TemperatureCelsius] = card
            .temperature(TemperatureSensor::Gpu)
            .map_err(missing)
            .and_then(|degrees| TemperatureCelsius.reading(degrees));

        let has_gpm = card.gpm_support().unwrap_or(false);
        if card.mig_mode().is_ok_and(|mode| mode.current == 1) {
            return self.slices(card, &gpu, has_gpm);
        }
        let counted = match has_gpm {
            true => gpm::read(&gpu.id, card.gpm_sample(), &self.earlier.gpm, &mut self.kept.gpm),
            false => Readings::all(Missing::Unsupported),
        };
        let rates = card.utilization_rates().map_err(missing);
        let readings = &mut gpu.readings;
        readings[Utilization] = rates.clone().and_then(|rates| percent(rates.gpu));
        // Not GPM's figure, even where there is one: a target must mean the same on every card of a mixed fleet.
        readings[MemoryBandwidth] = rates.and_then(|rates| percent(rates.memory));
        for metric in [Utilization, MemoryBandwidth, SmActivity, TensorActivity] {
            if readings[metric] == Err(Missing::Unsupported) {
                readings[metric] = counted[metric];
            }
        }
        readings[PcieMibps] =
            counted[PcieMibps].or_else(|_| if extras.pcie { pcie(card) } else { Err(Missing::Pending) });
        let wants_counters = extras.nvlink && counted[NvlinkMibps].is_err();
        let nvlink = if wants_counters { self.nvlink(card, &gpu.id) } else { Err(Missing::Pending) };
        gpu.readings[NvlinkMibps] = counted[NvlinkMibps].or(nvlink);
        self.read_own(card, &mut gpu);
        Ok(vec![gpu])
    }

    /// Handles go stale when a card is partitioned anew, so they are looked up on every sweep.
    fn slices(&mut self, card: &Device<'nvml>, parent: &Gpu, has_gpm: bool) -> Result<Vec<Gpu>, NvmlError> {
        let mut handles = Vec::new();
        for slot in 0..card.mig_device_count()? {
            match card.mig_device_by_index(slot) {
                Ok(handle) => handles.push((raw::instance_id(&handle).ok(), handle)),
                Err(NvmlError::NotFound | NvmlError::NoPermission) => {}
                Err(error) => return Err(error),
            }
        }
        let mut slices = Vec::new();
        for (instance, handle) in &handles {
            let id: Arc<str> = handle.uuid()?.into();
            let readings = match instance.filter(|_| has_gpm) {
                Some(instance) => gpm::read(&id, card.gpm_mig_sample(instance), &self.earlier.gpm, &mut self.kept.gpm),
                None => Readings::all(Missing::Unsupported),
            };
            let placement = instance.and_then(|instance| raw::placement(card, instance).ok());
            let slice = Some(Slice { card: parent.id.clone(), instance: *instance, placement });
            let mut gpu = Gpu { id, slice, readings, ..parent.clone() };
            self.read_own(handle, &mut gpu);

            // Compute instances share their GPU instance's counters and memory, and all slices share the power.
            let sharing = handles.iter().filter(|(other, _)| instance.is_some() && other == instance).count().max(1);
            for metric in GpuMetric::ALL {
                gpu.readings[metric] = gpu.readings[metric].map(|value| value / sharing as u32);
            }
            gpu.readings[PowerWatts] = parent.readings[PowerWatts].map(|value| value / handles.len() as u32);
            gpu.readings[TemperatureCelsius] = parent.readings[TemperatureCelsius];
            slices.push(gpu);
        }
        Ok(slices)
    }

    /// What a card and a slice both answer for themselves.
    fn read_own(&self, device: &Device<'_>, gpu: &mut Gpu) {
        let memory = device.memory_info().map_err(missing);
        let readings = &mut gpu.readings;
        readings[MemoryUsed] = memory.clone().and_then(|m| percent(m.used as f64 * 100.0 / m.total as f64));
        readings[MemoryUsedMib] = memory.clone().and_then(|m| amount(m.used as f64 / MIB));
        let refused_for_slice = |error| match error {
            NvmlError::InvalidArg => Missing::Unsupported,
            other => missing(other),
        };
        readings[Encoder] =
            device.encoder_utilization().map_err(refused_for_slice).and_then(|e| percent(e.utilization));
        readings[Decoder] =
            device.decoder_utilization().map_err(refused_for_slice).and_then(|d| percent(d.utilization));
        if self.extras.processes {
            gpu.processes = processes::list(device, memory.ok().map(|memory| memory.total));
        }
    }

    fn nvlink(&mut self, card: &Device<'_>, id: &Arc<str>) -> Reading {
        let (now, kib) = (Instant::now(), raw::nvlink_kib(card).map_err(missing)?);
        self.kept.nvlink.insert(id.clone(), (now, kib));
        let (then, before) = self.earlier.nvlink.get(id).ok_or(Missing::Pending)?;
        // A counter that went back was reset.
        let moved = kib.checked_sub(*before).ok_or(Missing::Pending)?;
        amount(moved as f64 / 1024.0 / (now - *then).as_secs_f64())
    }
}

/// Each direction blocks for 20 ms while the driver counts.
fn pcie(card: &Device<'_>) -> Reading {
    let kib = |direction| card.pcie_throughput(direction).map(f64::from).map_err(missing);
    amount((kib(PcieUtilCounter::Send)? + kib(PcieUtilCounter::Receive)?) / 1024.0)
}

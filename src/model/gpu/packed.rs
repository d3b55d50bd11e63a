//! A snapshot in little space. Who holds which GPU rarely changes, so snapshots share that part, and each keeps
//! only its numbers: one column for each metric.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    shape::Shape,
    snapshot::{Device, Missing, Reading, Readings, Snapshot},
};
use crate::model::metric::{GpuMetric, MetricSet};

/// The largest numbers that a cell can hold stand for these.
const MISSING: [Missing; 6] =
    [Missing::Pending, Missing::Failed, Missing::Lost, Missing::NoPermission, Missing::Unsupported, Missing::Slow];
/// Readings are in thousandths, but NVML gives most of them in whole percent, which fit into one byte.
const NARROW_UNIT: u32 = 1000;
const WIDE_BYTES: usize = size_of::<u32>();

pub struct Packed {
    pub shape: Arc<Shape>,
    pub metrics: MetricSet,
    /// The metrics whose cells take four bytes. The others' take one.
    wide: MetricSet,
    height: u32,
    /// For each metric in the set: every device's reading, and then every user's. The utilization of 8 GPUs is held
    /// in place, because following a pointer for each sample costs a cache miss.
    cells: SmallVec<[u8; 16]>,
}

fn devices(snapshot: &Snapshot) -> &[Device] {
    snapshot.devices.as_deref().unwrap_or_default()
}

/// Every device's readings, and then every user's.
pub fn rows(snapshot: &Snapshot) -> impl Iterator<Item = &Readings> {
    let users = devices(snapshot).iter().flat_map(|device| &device.users).map(|user| &user.readings);
    devices(snapshot).iter().map(|device| &device.readings).chain(users)
}

/// Whether they differ in their readings at most.
pub fn same_shape(one: &Snapshot, other: &Snapshot) -> bool {
    let same_device = |(a, b): (&Device, &Device)| {
        (&a.id, a.mig, a.users_known, &a.claims) == (&b.id, b.mig, b.users_known, &b.claims)
            && a.owners().eq(b.owners())
    };
    (one.devices.as_ref().map(Vec::len), one.pod, &one.page)
        == (other.devices.as_ref().map(Vec::len), other.pod, &other.page)
        && devices(one).iter().zip(devices(other)).all(same_device)
}

fn pack(reading: Reading, largest: u32) -> u32 {
    match reading {
        Ok(value) => value.min(largest - MISSING.len() as u32),
        Err(why) => largest - MISSING.iter().position(|known| *known == why).unwrap_or(0) as u32,
    }
}

fn unpack(cell: u32, largest: u32) -> Reading {
    MISSING.get((largest - cell) as usize).map_or(Ok(cell), |why| Err(*why))
}

fn needs_wide_cell(reading: &Reading) -> bool {
    let most = (u32::from(u8::MAX) - MISSING.len() as u32) * NARROW_UNIT;
    reading.is_ok_and(|value| value > most || !value.is_multiple_of(NARROW_UNIT))
}

impl From<Snapshot> for Packed {
    fn from(snapshot: Snapshot) -> Self {
        let shape = Arc::new(Shape::from(snapshot));
        let rows: Vec<_> = rows(&shape).collect();
        Self::from_cells(shape.clone(), MetricSet::ALL, |metric, place| rows[place % rows.len()][metric])
    }
}

impl Packed {
    /// `read` gets each place in the columns, counted through all of them.
    pub fn from_cells(shape: Arc<Shape>, metrics: MetricSet, read: impl Fn(GpuMetric, usize) -> Reading) -> Self {
        let height = rows(&shape).count();
        let mut cells = SmallVec::<[u8; 1024]>::new();
        let (mut column, mut wide) = (SmallVec::<[Reading; 32]>::new(), MetricSet::EMPTY);
        for (number, metric) in metrics.iter().enumerate() {
            column.clear();
            column.extend((0..height).map(|row| read(metric, number * height + row)));
            if column.iter().any(needs_wide_cell) {
                wide = wide | MetricSet::of(metric);
                column.iter().for_each(|reading| cells.extend(pack(*reading, u32::MAX).to_le_bytes()));
            } else {
                let narrow = |reading: &Reading| pack(reading.map(|value| value / NARROW_UNIT), u8::MAX.into()) as u8;
                cells.extend(column.iter().map(narrow));
            }
        }
        Self { shape, metrics, wide, height: height as u32, cells: SmallVec::from_slice(&cells) }
    }

    /// Gives up a shape that nothing else uses for a neighbour's, if that is the same.
    pub fn share_shape<'a>(&mut self, mut neighbours: impl Iterator<Item = &'a Self>) {
        if Arc::strong_count(&self.shape) == 1
            && let Some(known) = neighbours.find(|neighbour| same_shape(&neighbour.shape, &self.shape))
        {
            self.shape = known.shape.clone();
        }
    }

    fn column(&self, metric: GpuMetric) -> &[u8] {
        if !self.metrics.contains(metric) {
            return &[];
        }
        let row_bytes_before = self.metrics.count_before(metric) + self.wide.count_before(metric) * (WIDE_BYTES - 1);
        let (width, height) = (if self.wide.contains(metric) { WIDE_BYTES } else { 1 }, self.height as usize);
        &self.cells[row_bytes_before * height..][..width * height]
    }

    /// Drops every other column.
    pub fn keep(&mut self, wanted: MetricSet) {
        let kept = self.metrics & wanted;
        if kept != self.metrics {
            let mut cells = SmallVec::with_capacity(kept.iter().map(|metric| self.column(metric).len()).sum());
            kept.iter().for_each(|metric| cells.extend_from_slice(self.column(metric)));
            (self.cells, self.metrics, self.wide) = (cells, kept, self.wide & kept);
        }
    }

    /// A metric that was not kept is pending, which a window skips.
    pub fn reading(&self, row: usize, metric: GpuMetric) -> Reading {
        let column = self.column(metric);
        if self.wide.contains(metric) {
            let cell = column.as_chunks().0.get(row).ok_or(Missing::Pending)?;
            unpack(u32::from_le_bytes(*cell), u32::MAX)
        } else {
            let cell = column.get(row).ok_or(Missing::Pending)?;
            Ok(unpack((*cell).into(), u8::MAX.into())? * NARROW_UNIT)
        }
    }

    /// Writes one metric into a copy of the shape.
    pub fn fill(&self, copy: &mut Snapshot, metric: GpuMetric) {
        let devices = copy.devices.as_deref_mut().unwrap_or_default();
        let count = devices.len();
        devices.iter_mut().enumerate().for_each(|(row, device)| device.readings[metric] = self.reading(row, metric));
        let users = devices.iter_mut().flat_map(|device| &mut device.users);
        users.zip(count..).for_each(|(user, row)| user.readings[metric] = self.reading(row, metric));
    }

    pub fn to_snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::clone(&self.shape);
        GpuMetric::ALL.into_iter().for_each(|metric| self.fill(&mut snapshot, metric));
        snapshot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::metric::GpuMetric::{Decoder, PowerWatts, Utilization};

    #[test]
    fn every_reading_comes_back_whatever_width_its_column_has() {
        let edges = [0, 1, 1000, 250_000, 251_000, 255_000, 700_001].map(Ok);
        for reading in edges.into_iter().chain(MISSING.map(Err)) {
            let mut readings = Readings::all(Missing::Lost);
            (readings[Utilization], readings[PowerWatts], readings[Decoder]) = (Ok(7), reading, Ok(3000));
            let devices = Ok(vec![Device::new("GPU-a".into(), false, readings); 2]);
            let snapshot = Snapshot { devices, pod: None, page: None };
            let mut packed = Packed::from(snapshot.clone());
            assert_eq!(packed.to_snapshot(), snapshot);

            packed.keep([PowerWatts, Decoder].into_iter().collect());
            let read = [Utilization, PowerWatts, Decoder].map(|metric| packed.reading(1, metric));
            assert_eq!(read, [Err(Missing::Pending), reading, Ok(3000)]);
        }
    }
}

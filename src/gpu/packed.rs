//! A snapshot in little space. Who holds which GPU rarely changes, so snapshots share that part, and each keeps
//! only its numbers: one column for each metric.

use std::sync::Arc;

use smallvec::SmallVec;

use super::snapshot::{Device, Missing, Reading, Readings, Snapshot};
use crate::core::metric::{GpuMetric, MetricSet};

/// The largest numbers stand for these.
const MISSING: [Missing; 5] =
    [Missing::Pending, Missing::Failed, Missing::Lost, Missing::NoPermission, Missing::Unsupported];

pub struct Packed {
    /// Some snapshot of the same shape. Its readings mean nothing.
    pub shape: Arc<Snapshot>,
    pub metrics: MetricSet,
    /// For each metric in the set: every device's reading, and then every user's. One metric of 8 GPUs is held
    /// in place, because following a pointer for each sample costs a cache miss.
    numbers: SmallVec<[u32; 16]>,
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

fn pack(reading: Reading) -> u32 {
    match reading {
        Ok(value) => value.min(u32::MAX - MISSING.len() as u32),
        Err(why) => u32::MAX - MISSING.iter().position(|known| *known == why).unwrap_or(0) as u32,
    }
}

fn unpack(number: u32) -> Reading {
    MISSING.get((u32::MAX - number) as usize).map_or(Ok(number), |why| Err(*why))
}

impl From<Snapshot> for Packed {
    fn from(snapshot: Snapshot) -> Self {
        let shape = Arc::new(snapshot);
        let rows: Vec<_> = rows(&shape).collect();
        Self::from_cells(shape.clone(), |metric, place| rows[place % rows.len()][metric])
    }
}

impl Packed {
    /// `read` gets each place in the columns, counted through all of them.
    pub fn from_cells(shape: Arc<Snapshot>, read: impl Fn(GpuMetric, usize) -> Reading) -> Self {
        let height = rows(&shape).count();
        let mut numbers = Vec::with_capacity(GpuMetric::ALL.len() * height);
        for (column, metric) in GpuMetric::ALL.into_iter().enumerate() {
            numbers.extend((0..height).map(|row| pack(read(metric, column * height + row))));
        }
        Self { shape, metrics: MetricSet::ALL, numbers: numbers.into() }
    }

    /// Gives up a shape that nothing else uses for a neighbour's, if that is the same.
    pub fn share_shape<'a>(&mut self, mut neighbours: impl Iterator<Item = &'a Self>) {
        if Arc::strong_count(&self.shape) == 1
            && let Some(known) = neighbours.find(|neighbour| same_shape(&neighbour.shape, &self.shape))
        {
            self.shape = known.shape.clone();
        }
    }

    fn column(&self, metric: GpuMetric) -> &[u32] {
        let height = self.numbers.len() / self.metrics.len().max(1);
        self.metrics.position(metric).map_or(&[], |position| &self.numbers[position * height..][..height])
    }

    /// Drops every other column.
    pub fn keep(&mut self, wanted: MetricSet) {
        let kept = self.metrics & wanted;
        if kept != self.metrics {
            let mut numbers = SmallVec::with_capacity(self.numbers.len() / self.metrics.len() * kept.len());
            kept.iter().for_each(|metric| numbers.extend_from_slice(self.column(metric)));
            (self.numbers, self.metrics) = (numbers, kept);
        }
    }

    /// A metric that was not kept is pending, which a window skips.
    pub fn reading(&self, row: usize, metric: GpuMetric) -> Reading {
        self.column(metric).get(row).map_or(Err(Missing::Pending), |number| unpack(*number))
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

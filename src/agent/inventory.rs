//! A node's GPUs as the driver shows them, before anything is known of pods.

use std::sync::Arc;

use crate::model::{
    gpu::snapshot::{Device, Missing, Readings},
    metric::GpuMetric,
};

/// What the driver samples for each process, in NVML's order.
pub const SAMPLED_METRICS: [GpuMetric; 4] =
    [GpuMetric::Utilization, GpuMetric::MemoryBandwidth, GpuMetric::Encoder, GpuMetric::Decoder];

/// One pass over every GPU. The error says why there are no readings at all.
pub type Sweep = Result<Vec<Gpu>, Arc<str>>;

/// A whole card, or one MIG slice. A card in MIG mode appears only through its slices.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub id: Arc<str>,
    pub model: String,
    /// The card's position in NVML, as nvidia-smi shows it.
    pub index: u32,
    /// The N of the card's `/dev/nvidiaN`, which need not be its index.
    pub minor: Option<u32>,
    pub slice: Option<Slice>,
    pub readings: Readings,
    /// `None` when NVML cannot list them.
    pub processes: Option<Vec<Process>>,
}

#[derive(Clone, Debug)]
pub struct Slice {
    pub card: Arc<str>,
    /// The GPU instance's id.
    pub instance: Option<u32>,
    /// The instance's profile id and first memory slot, by which DRA names it.
    pub placement: Option<(u32, u32)>,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    pub readings: Readings,
}

impl Gpu {
    pub fn new(id: Arc<str>, index: u32, readings: Readings) -> Self {
        Self { id, model: String::new(), index, minor: None, slice: None, readings, processes: None }
    }

    pub fn without_readings(self, why: Missing) -> Self {
        Self { readings: Readings::all(why), processes: None, ..self }
    }

    pub fn to_device(&self) -> Device {
        Device::new(self.id.clone(), self.slice.is_some(), self.readings)
    }
}

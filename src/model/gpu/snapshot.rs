//! What one agent or sidecar knew at one moment.

use std::{ops, sync::Arc, time::Duration};

use crate::model::{metric::GpuMetric, observation::NoSampleReason, page::Page, units::Milli};

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// The error says why there are no readings at all.
    pub devices: Result<Vec<Device>, Arc<str>>,
    /// Only a sidecar speaks for a pod.
    pub pod: Option<PodState>,
    /// The latest page of the server beside a sidecar, with its age at the time of the snapshot.
    pub page: Option<Box<(Duration, Page)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    Ready,
    NotReady,
    Leaving,
}

/// A whole GPU, or one MIG slice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub id: Arc<str>,
    pub mig: bool,
    pub readings: Readings,
    pub claims: Vec<Claim>,
    pub users: Vec<User>,
    /// Every process on the device is accounted for in `users`.
    pub users_known: bool,
}

/// A container to which the kubelet gave the device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    /// The allocator may have put the container on another GPU than this one.
    pub doubtful: bool,
    /// The device plugin's id, which only one live pod can hold. Empty under DRA, where pods can share a claim.
    pub slot: String,
}

/// One container's processes on a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Empty for processes outside any pod.
    pub pod_uid: String,
    pub container_id: String,
    pub readings: Readings,
}

/// Thousandths of the metric's unit.
pub type Reading = Result<u32, Missing>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Unsupported,
    NoPermission,
    Lost,
    Failed,
    /// A rate needs a second sample, or the driver has none for a process.
    Pending,
    /// NVML has not answered for this card in time.
    Slow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readings([Reading; GpuMetric::ALL.len()]);

impl Readings {
    pub fn all(missing: Missing) -> Self {
        Self([Err(missing); GpuMetric::ALL.len()])
    }
}

impl ops::Index<GpuMetric> for Readings {
    type Output = Reading;
    fn index(&self, metric: GpuMetric) -> &Reading {
        &self.0[metric as usize]
    }
}

impl ops::IndexMut<GpuMetric> for Readings {
    fn index_mut(&mut self, metric: GpuMetric) -> &mut Reading {
        &mut self.0[metric as usize]
    }
}

impl Device {
    pub fn new(id: Arc<str>, mig: bool, readings: Readings) -> Self {
        Self { id, mig, readings, claims: Vec::new(), users: Vec::new(), users_known: false }
    }

    pub fn owners(&self) -> impl Iterator<Item = (&str, &str)> {
        self.users.iter().map(|user| (user.pod_uid.as_str(), user.container_id.as_str()))
    }

    /// The reading for the whole device.
    pub fn read(&self, metric: GpuMetric) -> Result<Milli, NoSampleReason> {
        self.interpret(self.readings[metric], metric)
    }

    pub fn interpret(&self, reading: Reading, metric: GpuMetric) -> Result<Milli, NoSampleReason> {
        reading.map(|value| Milli::new(value.into())).map_err(|missing| {
            let device = self.id.clone();
            match missing {
                Missing::Unsupported => NoSampleReason::Unsupported { device, metric, mig: self.mig },
                Missing::NoPermission => NoSampleReason::NoPermission(device),
                Missing::Lost => NoSampleReason::Lost(device),
                Missing::Failed => NoSampleReason::Failed(device),
                Missing::Slow => NoSampleReason::Slow(device),
                Missing::Pending => NoSampleReason::Pending,
            }
        })
    }

    /// One of `parts` equal shares. A temperature is not used up, so all who share the device have the same.
    pub fn read_part(&self, metric: GpuMetric, parts: usize) -> Result<Milli, NoSampleReason> {
        let parts = if metric == GpuMetric::TemperatureCelsius { 1 } else { parts.try_into().unwrap_or(u32::MAX) };
        Ok(self.read(metric)? / parts)
    }
}

impl Snapshot {
    pub fn devices(&self) -> Result<&[Device], NoSampleReason> {
        self.devices.as_deref().map_err(|fault| NoSampleReason::Fault(fault.clone()))
    }
}

//! An agent's snapshots: every GPU on the node, with who has it and who uses it.

use std::{collections::HashMap, fs, path::PathBuf};

use super::{
    attribution::{Allocation, Identity, attribute},
    cgroup,
    inventory::Sweep,
};
use crate::model::{
    gpu::snapshot::{Device, Missing, Readings, Snapshot},
    metric::GpuMetric,
};

pub struct Node {
    proc_root: PathBuf,
    /// From the last sweep. They are used only for a process that has just ended, because PIDs are reused.
    identities: HashMap<u32, Identity>,
    devices: Vec<Device>,
}

impl Node {
    pub fn new(proc_root: PathBuf) -> Self {
        Self { proc_root, identities: HashMap::new(), devices: Vec::new() }
    }

    pub fn snapshot(&mut self, sweep: &Sweep, allocations: &[Allocation]) -> Snapshot {
        let devices = sweep.as_ref().map_err(Clone::clone).map(|gpus| {
            let pids = gpus.iter().flat_map(|gpu| gpu.processes.iter().flatten()).map(|process| process.pid);
            let identify = |pid| Some((pid, self.identify(pid).or_else(|| self.identities.get(&pid).cloned())?));
            self.identities = pids.filter_map(identify).collect();

            let mut devices = attribute(gpus, allocations, &self.identities);
            devices.iter_mut().for_each(|device| self.remember_users_if_lost(device));
            self.devices.clone_from(&devices);
            devices
        });
        Snapshot { devices, pod: None, page: None }
    }

    /// A pod that is known only by its processes must fall silent with its GPU, like one that has a claim.
    fn remember_users_if_lost(&self, device: &mut Device) {
        let lost = GpuMetric::ALL
            .into_iter()
            .any(|metric| matches!(device.readings[metric], Err(Missing::Lost | Missing::Slow)));
        if let Some(before) =
            self.devices.iter().find(|before| lost && device.users.is_empty() && before.id == device.id)
        {
            device.users.clone_from(&before.users);
            device.users.iter_mut().for_each(|user| user.readings = Readings::all(Missing::Lost));
        }
    }

    fn identify(&self, pid: u32) -> Option<Identity> {
        let read = |file| fs::read(self.proc_root.join(pid.to_string()).join(file));
        // The kernel cuts the name of nvidia-cuda-mps-server to 15 bytes.
        if read("comm").is_ok_and(|name| name.starts_with(b"nvidia-cuda-mps")) {
            return Some(Identity::MpsServer);
        }
        Some(Identity::Of(cgroup::owner(&String::from_utf8_lossy(&read("cgroup").ok()?))))
    }
}

//! Marks each of a node's GPUs with who was given it, and who is using it.

use std::collections::HashMap;

use super::{
    cgroup::Owner,
    device_id::DeviceId,
    inventory::{Gpu, Process, SAMPLED_METRICS},
};
use crate::model::{
    gpu::snapshot::{Claim, Device, Missing, Readings, User},
    metric::{GpuMetric, GpuMetric::*},
};

/// One GPU id in the kubelet's answer.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub claim: Claim,
    pub device: DeviceId,
    /// As the kubelet spelled it.
    pub label: String,
}

#[derive(Clone, Debug)]
pub enum Identity {
    Of(Owner),
    /// It does its clients' work, so it is nobody's load, and theirs cannot be told apart.
    MpsServer,
}

/// `identities` lacks the processes that could not be looked up.
pub fn attribute(gpus: &[Gpu], allocations: &[Allocation], identities: &HashMap<u32, Identity>) -> Vec<Device> {
    let with_users = |gpu: &Gpu| {
        let (users, users_known) =
            gpu.processes.clone().map(|all| users(&with_remainder(all, &gpu.readings), identities)).unwrap_or_default();
        Device { users, users_known, ..gpu.to_device() }
    };
    let mut devices: Vec<Device> = gpus.iter().map(with_users).collect();
    for Allocation { claim, device, label } in allocations {
        match device.find(gpus) {
            Ok(found) => found
                .gpus
                .into_iter()
                .for_each(|at| devices[at].claims.push(Claim { doubtful: found.doubtful, ..claim.clone() })),
            // The pod must fall silent, and not be judged by its other GPUs.
            Err(why) => devices.push(Device {
                claims: vec![claim.clone()],
                ..Device::new(label.as_str().into(), false, Readings::all(why))
            }),
        }
    }
    devices
}

/// The driver notes one process for each sample, so a light one often has none. Such processes share whatever part of
/// the card's activity the others do not explain. On an idle card, or beside a process that explains it all, that is 0.
fn with_remainder(mut processes: Vec<Process>, card: &Readings) -> Vec<Process> {
    for metric in SAMPLED_METRICS {
        let explained: u32 = processes.iter().filter_map(|process| process.readings[metric].ok()).sum();
        let unsampled = processes.iter_mut().map(|process| &mut process.readings[metric]);
        let unsampled: Vec<_> = unsampled.filter(|reading| **reading == Err(Missing::Pending)).collect();
        let share = card[metric].map(|whole| whole.saturating_sub(explained) / unsampled.len().max(1) as u32);
        unsampled.into_iter().for_each(|reading| *reading = share);
    }
    processes
}

fn users(processes: &[Process], identities: &HashMap<u32, Identity>) -> (Vec<User>, bool) {
    let (mut users, mut complete, mut mps) = (Vec::<User>::new(), true, false);
    for process in processes {
        match identities.get(&process.pid) {
            Some(Identity::MpsServer) => mps = true,
            Some(Identity::Of(Owner { pod_uid, container_id })) => {
                match users.iter_mut().find(|user| user.pod_uid == *pod_uid && user.container_id == *container_id) {
                    Some(user) => add(&mut user.readings, &process.readings),
                    None => users.push(User {
                        pod_uid: pod_uid.clone(),
                        container_id: container_id.clone(),
                        readings: process.readings,
                    }),
                }
            }
            None => complete = false,
        }
    }
    if mps {
        for (user, metric) in
            (0..users.len()).flat_map(|user| [Utilization, MemoryBandwidth].map(|metric| (user, metric)))
        {
            users[user].readings[metric] = Err(Missing::Unsupported);
        }
    }
    // Processes, but none in a pod: more likely their ids mean something else in our PID namespace.
    let plausible = processes.is_empty() || users.iter().any(|user| !user.pod_uid.is_empty());
    (users, complete && plausible)
}

fn add(sum: &mut Readings, more: &Readings) {
    for metric in GpuMetric::ALL {
        let most = if metric == MemoryUsedMib { u32::MAX } else { 100_000 };
        sum[metric] = sum[metric].and_then(|value| Ok(value.saturating_add(more[metric]?).min(most)));
    }
}

//! Who holds which GPU of a node. Snapshots share it for as long as that stays the same.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::Deref,
};

use super::snapshot::{Device, Snapshot};

pub struct Shape {
    /// Some snapshot of this shape. Its readings mean nothing.
    snapshot: Snapshot,
    /// The hash of each pod's name and UID, with its device's row. Comparing each name would cost a cache miss.
    holders: Box<[(u32, u32)]>,
}

fn hash(text: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text) as u32
}

impl From<Snapshot> for Shape {
    fn from(snapshot: Snapshot) -> Self {
        let devices = snapshot.devices.as_deref().unwrap_or_default();
        let holders = devices.iter().zip(0..).flat_map(|(device, row)| {
            let names = device.claims.iter().map(|claim| &claim.pod);
            names.chain(device.users.iter().map(|user| &user.pod_uid)).map(move |text| (hash(text), row))
        });
        Self { holders: holders.collect(), snapshot }
    }
}

impl Deref for Shape {
    type Target = Snapshot;
    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl Shape {
    /// Those that the kubelet gave the pod, or on which it has a process. Each comes with its row.
    pub fn devices_of(&self, namespace: &str, name: &str, uid: &str) -> impl Iterator<Item = (usize, &Device)> {
        let (devices, hashes, mut last) = (self.devices.as_deref().unwrap_or_default(), [hash(name), hash(uid)], None);
        let rows =
            self.holders.iter().filter(move |(own, row)| hashes.contains(own) && last.replace(*row) != Some(*row));
        rows.map(|(_, row)| (*row as usize, &devices[*row as usize])).filter(move |(_, device)| {
            device.claims.iter().any(|claim| claim.pod == name && claim.namespace == namespace)
                || device.users.iter().any(|user| user.pod_uid == uid)
        })
    }
}

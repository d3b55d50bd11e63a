//! The node side: reads the GPUs, finds out whose they are, and streams snapshots to every receiver.

pub mod attribution;
mod batch;
pub mod cgroup;
pub mod device_id;
pub mod discovery;
pub mod inventory;
pub mod journal;
pub mod kubelet;
pub mod node;
pub mod nvml;
pub mod own_pod;
pub mod ownership;
pub mod uplink;

//! The sending side: turns sweeps of the GPUs into snapshots, and streams them to every receiver.

pub mod discovery;
pub mod journal;
pub mod kubelet;
pub mod node;
pub mod own_page;
pub mod own_pod;
pub mod uplink;

//! GPU readings: what they are, how long they are kept, and whose they are.

pub mod attribution;
pub mod cgroup;
pub mod device_id;
pub mod history;
pub mod inventory;
pub mod ownership;
pub mod packed;
pub mod share;
pub mod snapshot;
pub mod wish;

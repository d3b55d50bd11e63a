//! GPU readings, whoever takes them: a snapshot of a node, and each pod's share of it.

pub mod exporters;
pub mod packed;
pub mod share;
pub mod snapshot;
pub mod subscription;

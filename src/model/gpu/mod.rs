//! GPU readings, whoever takes them: a snapshot of a node, and what a receiver asks of it.

pub mod counts;
pub mod packed;
pub mod shape;
pub mod snapshot;
pub mod subscription;

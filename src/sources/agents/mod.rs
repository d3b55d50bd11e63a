//! `source: nvml`: GPU readings that the agents stream from their nodes.

pub mod store;

//! Kubernetes: the index and its watches, and every write to the API server.

pub mod api;
pub mod cluster;
pub mod deletion_cost;
pub mod healer;
pub mod lease;
pub mod reports;

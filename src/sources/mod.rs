//! Where readings come from.

pub mod agents;
pub mod pods;
pub mod prometheus;

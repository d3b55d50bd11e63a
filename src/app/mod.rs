//! Each command's wiring: what starts in which order, and how it ends.

pub mod agent;
pub mod demo;
mod lifecycle;
pub mod options;
mod readiness;
pub mod serve;
pub mod sidecar;

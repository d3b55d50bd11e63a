//! A KEDA external scaler for GPU workloads.
//!
//! The product is the `gpu-scaler` binary. The library's only public item is its entry point.

// The benchmarks compile this file in as a module, so these are visible to the crate that holds it.
pub(crate) mod agent;
pub(crate) mod api_server;
pub(crate) mod app;
pub(crate) mod assessor;
pub(crate) mod cli;
pub(crate) mod core;
pub(crate) mod diagnosis;
pub(crate) mod engines;
pub(crate) mod gpu;
pub(crate) mod healer;
pub(crate) mod net;
pub(crate) mod reports;
pub(crate) mod runtime;
pub(crate) mod scaler;
pub(crate) mod server;
pub(crate) mod simulation;
pub(crate) mod sources;
pub(crate) mod wire;
pub(crate) mod workloads;

#[cfg(test)]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;

pub use cli::run;

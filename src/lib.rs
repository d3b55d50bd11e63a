//! A KEDA external scaler for GPU workloads.
//!
//! The product is the `gpu-scaler` binary. The library's only public item is its entry point.

// The benchmarks compile this file in as a module, so these are visible to the crate that holds it.
pub(crate) mod agent;
pub(crate) mod app;
pub(crate) mod cli;
pub(crate) mod collect;
pub(crate) mod demand;
pub(crate) mod kube;
pub(crate) mod model;
pub(crate) mod net;
pub(crate) mod policy;
pub(crate) mod runtime;
pub(crate) mod scaler;
pub(crate) mod server;
pub(crate) mod simulation;
pub(crate) mod status;
pub(crate) mod wire;

#[cfg(test)]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;
#[cfg(test)]
mod layers;

pub use cli::run;

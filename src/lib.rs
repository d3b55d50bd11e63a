//! A KEDA external scaler for GPU workloads.
//!
//! The product is the `gpu-scaler` binary. The library's only public item is its entry point.

mod agent;
mod app;
mod cli;
mod cluster;
mod core;
mod diagnosis;
mod engine;
#[cfg(test)]
#[path = "../tests/fuzz/mod.rs"]
mod fuzz;
mod gpu;
mod net;
mod prometheus;
mod scrape;
mod server;
mod simulation;
mod wire;

pub use cli::run;

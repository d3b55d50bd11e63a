//! The real binary over real sockets. One test program, because each takes a while to link.
#![allow(clippy::unwrap_used)]

mod chart;
mod cluster;
mod demo;
mod faults;
mod manifests;
mod nvml;
mod peers;
mod security;
mod service;
mod start_up;
mod support;

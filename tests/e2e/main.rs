//! The real binary over real sockets. One test program, because each takes a while to link.
#![allow(clippy::unwrap_used)]

mod demo;
mod manifests;
mod nvml;
mod peers;
mod service;
mod support;

//! The real binary over real sockets. One test program, because each takes a while to link.
#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod chart;
mod cluster;
mod demo;
mod doctor;
mod engines;
mod faults;
mod gateways;
mod goals;
mod hpa;
mod manifests;
mod manual;
mod monitoring;
mod nvml;
mod peers;
mod prometheus;
mod released;
mod reports;
mod scale_in;
mod security;
mod service;
mod simulate;
mod start_up;
mod struggling;
mod support;
mod terminal;

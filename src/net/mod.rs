//! Sockets, addresses and credentials.

pub mod address;
pub mod connections;
pub mod http;
pub mod listener;
pub mod pod_tls;
pub mod tls;
pub mod token;

//! Sockets, addresses and credentials.

pub mod address;
pub mod connections;
pub mod http;
pub mod listener;
pub mod tls;
pub mod token;

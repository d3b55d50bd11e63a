//! Clocks, sockets, names and credentials.

pub mod address;
pub mod clock;
pub mod counters;
pub mod http;
pub mod listener;
pub mod tls;
pub mod token;
pub mod trouble;

//! Prometheus and its relatives. Queries are shared between triggers and refreshed in the background.

mod answer;
mod cache;
pub mod config;
mod fetch;
mod probe;
mod server;

pub use self::{
    cache::Prometheus,
    fetch::{Data, Subject},
};

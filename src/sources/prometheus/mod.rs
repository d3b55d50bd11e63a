//! Prometheus and its relatives. Queries are shared between triggers and refreshed in the background.

mod answer;
mod cache;
pub mod config;
pub mod dcgm;
mod fetch;
pub mod pages;
mod probe;
pub mod promql;
pub mod scrapes;
mod server;
#[cfg(test)]
mod tests;

pub use self::{
    cache::Prometheus,
    fetch::{Data, QueryKind},
};

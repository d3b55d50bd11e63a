//! Inference servers' metrics pages, whoever fetches them: what a page says, and what that means over time.

mod arrivals;
mod flaws;
pub mod latency;
pub mod models;
mod occupancy;
pub mod page;
pub mod ranks;
pub mod table;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod unused;
mod waits;

//! Inference servers' metrics pages, whoever fetches them: what a page says, and what that means over time.

pub mod fetch;
pub mod latency;
pub mod models;
pub mod page;
pub mod table;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod unused;

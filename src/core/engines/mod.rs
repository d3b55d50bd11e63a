//! Inference servers' own metrics: where the page is, what it says, and what that means over time.

pub mod endpoints;
pub mod exposition;
pub mod figures;
pub mod series;
pub mod table;
#[cfg(test)]
mod tests;
pub mod timeline;

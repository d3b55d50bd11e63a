//! Inference servers' metrics pages, whoever fetches them: what a page says, and what that means over time.

pub mod exposition;
pub mod fetch;
pub mod page;
pub mod series_selector;
pub mod table;
#[cfg(test)]
mod tests;
pub mod timeline;

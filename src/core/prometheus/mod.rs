//! What Prometheus knows of pods. It is asked for raw samples only, since functions and aggregations would hide
//! the age of each scrape, and the arithmetic is done here.

pub mod dcgm;
pub mod pages;
pub mod promql;
pub mod scrapes;
#[cfg(test)]
mod tests;
pub mod unmanaged;

//! Plain data and pure functions. Nothing here does I/O, takes a lock or reads a clock.

pub mod engines;
pub mod gpu;
pub mod healing;
pub mod hpa;
pub mod index;
pub mod metric;
pub mod object;
pub mod observation;
pub mod pairs;
pub mod policy;
pub mod prometheus;
pub mod selector;
pub mod siblings;
pub mod status;
pub mod text;
pub mod time;
pub mod trigger;
pub mod units;
pub mod window;

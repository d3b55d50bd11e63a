//! Plain data and pure functions. Nothing here does I/O, takes a lock, reads a clock or knows any one source.

pub mod hpa;
pub mod metric;
pub mod observation;
pub mod pairs;
pub mod policy;
pub mod scaled_object;
pub mod selector;
pub mod status;
pub mod text;
pub mod time;
pub mod trigger;
pub mod units;
pub mod window;

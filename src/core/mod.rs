//! Plain data and pure functions. Nothing here does I/O, takes a lock, reads a clock or knows any one source.

pub mod batching;
pub mod conditions;
pub mod exposition;
pub mod fair_share;
pub mod goal;
pub mod gpu_usage;
pub mod histogram;
pub mod hpa;
pub mod metric;
pub mod observation;
pub mod pairs;
pub mod pod;
pub mod policy;
pub mod push;
pub mod replica_size;
pub mod report;
pub mod scaled_object;
pub mod selector;
pub mod series_selector;
pub mod status;
pub mod text;
pub mod time;
pub mod trigger;
pub mod units;
pub mod window;

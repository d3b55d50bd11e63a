//! Plain data and pure functions. Nothing here does I/O, takes a lock or reads a clock.

pub mod arguments;
pub mod block;
pub mod error;
pub mod exposition;
pub mod fair_share;
pub mod gateway;
pub mod goal;
pub mod gpu;
pub mod histogram;
pub mod hpa;
pub mod metric;
pub mod observation;
pub mod page;
pub mod pairs;
pub mod pod;
pub mod push;
pub mod replica;
pub mod scaled_object;
pub mod selector;
pub mod series_selector;
pub mod text;
pub mod time;
pub mod trigger;
pub mod units;
pub mod window;
pub mod workload;

//! What every part of a running process shares: its clock, its tasks, its counters and its log of recurring errors.

pub mod backoff;
pub mod batching;
pub mod clock;
pub mod counters;
pub mod cpu_budget;
pub mod error_log;
pub mod supervisor;

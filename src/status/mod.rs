//! What people are told of each trigger.
//!
//! In the scaler, `inspection` looks at a trigger, runs `checks` on it, and gives a `TriggerStatus`. The `tracker` does
//! that every few seconds, and adds what takes time to see: `conditions`, `changes` and `gpu_usage`. `/status`,
//! `/metrics` and `reports` publish the result.
//!
//! In a terminal, a `survey` gets those statuses back, with the objects around them, for `doctor`, `explain` and `top`.

pub mod changes;
pub mod checks;
pub mod conditions;
pub mod cost_writer;
pub mod doctor;
mod drain_patch;
mod engine_fit;
pub mod explanation;
pub mod files;
pub mod finding;
pub mod goal;
pub mod gpu_usage;
mod inspection;
pub mod preview;
pub mod promql;
pub mod reports;
pub mod scale_in;
mod shortage;
#[cfg(test)]
mod shortage_tests;
pub mod survey;
pub mod tracker;
pub mod trigger;

//! Demand on an engine that batches, and what is learned about its replicas. docs/explanation/goals.md has the reasoning.
//!
//! A request runs more slowly in a larger batch, so the same traffic has many more in flight on few replicas than on
//! many. The time between tokens shows how full a replica really is, and that adds up across pods.

pub mod attainment;
mod block;
mod gateway_waits;
mod headroom;
mod learned;
mod learner;
mod replica;
mod stored;

use std::time::Duration;

pub use self::{
    attainment::Attainment, block::standing_queue, learned::Learned, learner::Learner, replica::ReplicaModel,
    stored::StoredModel,
};
use crate::model::block::BLOCK;

/// What is left of an old figure after one more block, in a mean over about `memory`.
fn fading(memory: Duration) -> f64 {
    1.0 - BLOCK.div_duration_f64(memory)
}

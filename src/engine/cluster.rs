//! The view from a cluster's objects.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{NoAnswer, View};
use crate::core::{
    gpu::history::Reports,
    index::{Ask, Index},
    observation::Observation,
    time::Moment,
};

impl View for Arc<RwLock<Index>> {
    fn observe(&self, ask: &Ask<'_>, reports: &Reports, now: Moment) -> Result<Observation, NoAnswer> {
        Ok(self.read().observe(ask, reports, now)?)
    }
}

//! The view from a cluster's objects.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{NoAnswer, View};
use crate::{
    cluster::Cluster,
    core::{
        gpu::history::Reports,
        index::{Ask, Index},
        observation::Observation,
        time::Moment,
    },
};

/// `None` when no Kubernetes is configured.
impl View for Option<Arc<Cluster>> {
    fn observe(&self, ask: &Ask<'_>, reports: &Reports, now: Moment) -> Result<Observation, NoAnswer> {
        let cluster = self.as_ref().ok_or(NoAnswer::NoCluster)?;
        let scope =
            cluster.scope_of(&ask.object.namespace).ok_or_else(|| NoAnswer::OtherNamespace(ask.object.clone()))?;
        let state = cluster.state.read();
        state.check_object(scope, ask.object, now).map_err(NoAnswer::Blind)?;
        Ok(state.index.observe(ask, reports, now)?)
    }
}

/// The demo's cluster, which is always current.
impl View for Arc<RwLock<Index>> {
    fn observe(&self, ask: &Ask<'_>, reports: &Reports, now: Moment) -> Result<Observation, NoAnswer> {
        Ok(self.read().observe(ask, reports, now)?)
    }
}

//! The index, with how current each part of it is.

use std::collections::BTreeMap;

use super::{
    freshness::{Freshness, Outdated, Proof, WatchFreshness},
    index::{Index, Scale},
    kinds::{Deployments, Kind, Pods, ScaledObjects, Services, StatefulSets},
    scales::watched_resource,
};
use crate::model::{
    error::ScalerError,
    scaled_object::{ObjectName, ScaleTarget},
    time::Moment,
};

/// A namespace, and a target in it.
pub type TargetKey = (String, ScaleTarget);

#[derive(Default)]
pub struct ClusterState {
    pub index: Index,
    /// By resource and scope, which is a namespace or empty.
    pub(super) watches: BTreeMap<(&'static str, String), WatchFreshness>,
    /// When the first list of pods was complete.
    pub(super) pods_known_since: Option<Moment>,
    pub(super) polled: BTreeMap<TargetKey, PolledScale>,
}

impl ClusterState {
    /// Whether `check_object` looks at this resource for any object in the scope that a scaler may be asked about.
    pub(super) fn decides_replicas(&self, resource: &str, scope: &str) -> bool {
        let is_for_all = [ScaledObjects::RESOURCE, Pods::RESOURCE].contains(&resource);
        self.index.objects().any(|(namespace, _, object)| {
            (scope.is_empty() || scope == namespace)
                && (is_for_all || watched_resource(&object.target) == Some(resource))
                && object.triggers.iter().any(|trigger| trigger.is_external())
        })
    }
}

/// The last read of a target's `/scale`.
#[derive(Default)]
pub struct PolledScale {
    pub freshness: Freshness,
    pub scale: Option<Scale>,
}

/// The state of one scope at one moment.
pub struct StateView<'a> {
    pub state: &'a ClusterState,
    pub proof: Proof,
    pub scope: &'a str,
    pub now: Moment,
}

impl StateView<'_> {
    pub fn check_watch<K: Kind>(&self) -> Result<(), Outdated> {
        self.freshness::<K>().check(K::RESOURCE, self.now)
    }

    fn freshness<K: Kind>(&self) -> Freshness {
        let watch = self.state.watches.get(&(K::RESOURCE, self.scope.into()));
        watch.unwrap_or(&WatchFreshness::default()).as_of(&self.proof)
    }

    /// A selector hardly ever changes, so one that is a little out of date will do.
    pub fn check_services(&self) -> Result<(), ScalerError> {
        let Err(Outdated::Unknown(reason)) = self.check_watch::<Services>() else { return Ok(()) };
        let is_denied = self.freshness::<Services>().failure.is_some_and(|failure| failure.code == Some(403));
        Err(if is_denied { ScalerError::NotSetUp(reason) } else { ScalerError::CacheStale(reason) })
    }

    /// Whether all that an answer for this object rests on is current. The gravest problem is the one returned.
    pub fn check_object(&self, name: &ObjectName) -> Result<(), Outdated> {
        let checks = [self.check_watch::<ScaledObjects>(), self.check_watch::<Pods>(), self.check_target(name)];
        let problems = checks.into_iter().filter_map(Result::err);
        problems.min_by_key(|problem| matches!(problem, Outdated::Stale(_))).map_or(Ok(()), Err)
    }

    fn check_target(&self, name: &ObjectName) -> Result<(), Outdated> {
        let Some(target) = self.state.index.object(name).map(|object| &object.target) else { return Ok(()) };
        match target.apps_kind() {
            Some(Deployments::KIND) => self.check_watch::<Deployments>(),
            Some(StatefulSets::KIND) => self.check_watch::<StatefulSets>(),
            _ => {
                let freshness = self.polled(name).map(|polled| polled.freshness.clone()).unwrap_or_default();
                freshness.check(format_args!("the /scale of {target}"), self.now)
            }
        }
    }

    /// The target's replica counts, if its watch or a read of its `/scale` has them as they are now.
    pub fn current_scale(&self, name: &ObjectName) -> Option<&Scale> {
        if self.check_target(name).is_ok() {
            return self.state.index.scale_of(name);
        }
        self.polled(name).filter(|polled| polled.freshness.check("", self.now).is_ok())?.scale.as_ref()
    }

    fn polled(&self, name: &ObjectName) -> Option<&PolledScale> {
        let target = &self.state.index.object(name)?.target;
        self.state.polled.get(&(name.namespace.clone(), target.clone()))
    }
}

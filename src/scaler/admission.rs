//! Which of a namespace's subscriptions are within its limits, in one round of the loop.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{Scaler, Subscription, TimeSlices};
use crate::model::{
    error::{ENGINE_POD_WEIGHT, MAX_POD_READS_PER_NAMESPACE, OverLimit},
    time::Moment,
    workload::Workload,
};

/// A namespace at its limits of triggers and pods needs about a fifth of it.
pub const RESOLVING_TIME: Duration = Duration::from_millis(250);
/// What an earlier round resolved stands for this long, so a busy machine refuses nothing. Later, a pod's address could
/// be another's.
const RESOLVED_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Admitted {
    pub subscription: Arc<Subscription>,
    /// `None` while it cannot be resolved.
    pub workload: Option<Arc<Workload>>,
    resolved_at: Moment,
}

/// What the loop keeps of a namespace from one round to the next.
#[derive(Default)]
pub struct NamespaceRound {
    pub admitted: Vec<Admitted>,
    /// The position in `admitted` at which the time for learning ran out. The next round begins there.
    pub next_to_remember: usize,
}

impl Scaler {
    /// Resolves one namespace's workloads, oldest ScaledObject first, until they have used up its pods or its time.
    pub(super) fn admit(
        &self,
        mut subscriptions: Vec<Arc<Subscription>>,
        before: &[Admitted],
        now: Moment,
    ) -> Vec<Admitted> {
        subscriptions.sort_by_cached_key(|subscription| {
            let created = subscription.state.lock().declaration.as_ref().map(|declaration| declaration.created.clone());
            (created.is_none(), created)
        });
        let recent = before.iter().filter(|own| now.since(own.resolved_at) <= RESOLVED_LIFETIME);
        let recent: HashMap<_, _> = recent.map(|own| (Arc::as_ptr(&own.subscription), own)).collect();
        let (mut admitted, mut pod_reads) = (Vec::new(), 0);
        let mut time = TimeSlices::new(&*self.clock, RESOLVING_TIME);
        let mut admit_one = |subscription: &Arc<Subscription>| {
            if pod_reads > MAX_POD_READS_PER_NAMESPACE {
                return Err(OverLimit::NamespacePods);
            }
            let resolve = || self.resolve(subscription, subscription.trigger.history(), now);
            let own = match time.run(&subscription.request.object.namespace, resolve) {
                Some(Err(error)) if error.is_unknown_object() => return Ok(()),
                Some(resolved) => Admitted {
                    subscription: subscription.clone(),
                    workload: resolved.ok().map(Arc::new),
                    resolved_at: now,
                },
                None => Admitted::clone(recent.get(&Arc::as_ptr(subscription)).ok_or(OverLimit::NamespaceSelection)?),
            };
            let weight = if subscription.trigger.signal.is_from_gpus() { 1 } else { ENGINE_POD_WEIGHT };
            pod_reads +=
                own.workload.as_ref().map_or(0, |workload| weight * workload.pods.len() + workload.gateway_pods.len());
            (pod_reads <= MAX_POD_READS_PER_NAMESPACE).then(|| admitted.push(own)).ok_or(OverLimit::NamespacePods)
        };
        for subscription in &subscriptions {
            let over_limit = admit_one(subscription).err();
            subscription.state.lock().over_limit = over_limit;
        }
        admitted
    }
}

//! Which pods get a deletion cost, so that a ReplicaSet removes the least busy. None has one unless a removal is near.

use std::{ops::Range, sync::Arc, time::Duration};

use super::Decision;
use crate::model::{
    drain::{Candidate, Removal},
    hpa::Behavior,
    observation::Observation,
    pod::Pod,
    time::Moment,
    trigger::{ScaleIn, Trigger},
    units::Milli,
};

/// The HPA's usual period. It may not see a shorter rise of the proposal.
const HPA_PERIOD: Duration = Duration::from_secs(15);
/// Costs are written this long before the HPA can act.
const LEAD: Duration = Duration::from_secs(45);
/// A busy pod's cost is above this by a hundred times its load, and below the 0 of a pod that has none.
const IDLE_COST: i32 = -1_000_000_000;

#[derive(Clone)]
pub struct CostChange {
    pub pod: Arc<Pod>,
    /// `None` removes it.
    pub cost: Option<i32>,
}

#[derive(Default)]
pub struct CostPlanner {
    /// The time for which fewer replicas have been wanted.
    surplus: Option<Range<Moment>>,
}

impl CostPlanner {
    /// To be called every few seconds.
    pub fn plan(
        &mut self,
        trigger: &Trigger,
        observation: &Observation,
        decision: Option<&Decision>,
    ) -> Vec<CostChange> {
        let (now, settings) = (observation.now, &observation.hpa_settings);
        let surplus_of = |own: &Decision| own.formula.spec_replicas.checked_sub(own.proposals(trigger, settings)?[0]);
        let surplus = decision.and_then(surplus_of).unwrap_or(0) * observation.pods_per_replica;
        let delay = Behavior::scale_down_delay(settings.behavior.as_deref());
        let Some(delay) = delay.filter(|_| surplus > 0) else {
            self.surplus.take_if(|time| now.since(time.end) >= HPA_PERIOD);
            return if self.surplus.is_none() { Self::withdraw(observation) } else { Vec::new() };
        };
        let since = self.surplus.as_ref().map_or(now, |time| time.start);
        self.surplus = Some(since..now);
        let removal = Removal::of(trigger, observation);
        // Then the proposal does not fall, and the HPA does not begin to wait, until an idle pod has its cost.
        let only_idle = trigger.scale_in == ScaleIn::Auto && removal.at_risk().is_some();
        let is_near = only_idle || now.since(since) + LEAD >= delay;
        if is_near { choose(&removal, surplus as usize, only_idle) } else { Vec::new() }
    }

    /// Removes all of our costs.
    pub fn withdraw(observation: &Observation) -> Vec<CostChange> {
        let marked = observation.all_pods().iter().filter(|pod| own_cost(pod).is_some());
        marked.filter(|pod| pod.is_live()).map(|pod| CostChange { pod: pod.record.clone(), cost: None }).collect()
    }
}

fn own_cost(pod: &Pod) -> Option<i32> {
    pod.deletion_cost().filter(|cost| cost.written_for.is_some()).map(|cost| cost.value)
}

/// A cost changes only when its pod becomes idle or ceases to be, and never because loads have shifted.
fn choose(removal: &Removal<'_>, surplus: usize, only_idle: bool) -> Vec<CostChange> {
    let is_idle = |own: &Candidate<'_>| own.idle_for >= Some(HPA_PERIOD) && (!only_idle || own.may_go());
    let is_ours =
        |pod: &Pod| pod.is_of_replica_set() && pod.deletion_cost().is_none_or(|own| own.written_for.is_some());
    let ready = removal.candidates.iter().filter(|own| own.is_ready);
    let wanted = surplus.saturating_sub(removal.candidates.len() - ready.clone().count());
    let mut pods: Vec<_> = ready.filter(|own| is_ours(own.pod)).collect();
    pods.sort_by_cached_key(|own| (!is_idle(own), own_cost(own.pod).is_none(), cost_by_load(own).unwrap_or(0)));
    let is_any_idle = pods.first().is_some_and(|own| is_idle(own));
    let change = |(rank, own): (usize, &&Candidate<'_>)| {
        let present = own_cost(own.pod);
        let cost = match present {
            _ if rank < wanted && is_idle(own) => Some(IDLE_COST),
            _ if only_idle && !own.may_go() => None,
            Some(cost) if cost != IDLE_COST || is_idle(own) || !is_any_idle => present,
            _ => cost_by_load(own).filter(|_| rank < wanted),
        };
        (cost != present).then(|| CostChange { pod: own.pod.record.clone(), cost })
    };
    pods.iter().enumerate().filter_map(change).collect()
}

/// By its requests in flight, or else by the trigger's own metric. `None` for a silent pod, which may be the busiest.
fn cost_by_load(candidate: &Candidate<'_>) -> Option<i32> {
    let readings = &candidate.pod.readings;
    let (latest, _) = readings.samples.last().filter(|(_, value)| value.is_ok())?;
    let recent = readings.samples.iter().filter(|(at, _)| latest.since(*at) < HPA_PERIOD);
    let mean = || Milli::mean(recent.filter_map(|(_, value)| value.clone().ok())).map(Milli::to_f64);
    let load = readings.in_flight.last().map(|page| page.requests).or_else(mean)?;
    Some((IDLE_COST + 1).saturating_add((load * 100.0) as i32).min(-1))
}

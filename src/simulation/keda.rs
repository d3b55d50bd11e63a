//! KEDA's loop and the HPA, around the real scaler.

use std::{collections::VecDeque, sync::Arc};

use super::{Model, cluster::SimulatedCluster, fleet::Fleet, manifest::Manifest, run::Autoscaler};
use crate::{
    model::{
        hpa::{Controller, HpaFormula, MetricType},
        scaled_object::ScaledObject,
        time::Moment,
    },
    policy::CostPlanner,
    scaler::Scaler,
    status::{
        tracker::{Filter, StatusTracker},
        trigger::TriggerStatus,
    },
};

/// A request shows in an activation query from the next scrape on, and for a minute.
const DEMAND_LAG_SECONDS: usize = 15;
const DEMAND_WINDOW_SECONDS: usize = 60;

pub struct SimulatedKeda<'a> {
    manifest: &'a Manifest,
    model: &'a Model,
    pub cluster: SimulatedCluster<'a>,
    /// For each trigger, its failures in a row.
    failures: Vec<u32>,
    hpa: Controller,
    cost_planner: CostPlanner,
    /// When in its period the HPA acts.
    sync_offset: u64,
    last_active: Moment,
    /// The requests that had arrived at each recent second, latest first.
    arrived: VecDeque<usize>,
    pub failed_reads: u32,
    pub has_kept_busy_replicas: bool,
}

impl Autoscaler for SimulatedKeda<'_> {
    fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
        let has_demand = self.activation_query_shows_demand(fleet);
        self.cluster.advance(fleet, has_demand, now);
        self.cluster.write_deletion_costs(&mut self.cost_planner, fleet, now);
        let second = now.since(Moment(0)).as_secs();
        if self.manifest.can_sleep() {
            self.poll(fleet, now, second.is_multiple_of(self.manifest.polling.as_secs()));
            self.cluster.publish(fleet, now);
        }
        if self.syncs_at(now) {
            self.sync(fleet, now);
            if fleet.shutdown.is_some() {
                self.cluster.publish(fleet, now);
            }
        }
    }
}

impl<'a> SimulatedKeda<'a> {
    pub fn new(manifest: &'a Manifest, model: &'a Model, fleet: &Fleet<'_>) -> Self {
        Self::around(manifest, model, SimulatedCluster::new(manifest, model, fleet))
    }

    pub fn around(manifest: &'a Manifest, model: &'a Model, cluster: SimulatedCluster<'a>) -> Self {
        let ScaledObject { min_replicas, max_replicas, .. } = manifest.object;
        Self {
            manifest,
            model,
            cluster,
            failures: vec![0; manifest.triggers.len()],
            hpa: Controller::following(min_replicas.max(1)..=max_replicas, manifest.object.behavior.clone()),
            sync_offset: fastrand::Rng::with_seed(model.seed).u64(..model.sync_period.as_secs().max(1)),
            cost_planner: CostPlanner::default(),
            last_active: Moment(0),
            arrived: vec![0; DEMAND_LAG_SECONDS + DEMAND_WINDOW_SECONDS + 1].into(),
            failed_reads: 0,
            has_kept_busy_replicas: false,
        }
    }

    pub fn scaler(&self) -> Arc<Scaler> {
        self.cluster.scaler.clone()
    }

    /// Whether the HPA acts in the second that ends `now`.
    pub fn syncs_at(&self, now: Moment) -> bool {
        let (second, period) = (now.since(Moment(0)).as_secs(), self.model.sync_period.as_secs().max(1));
        second >= period && second % period == self.sync_offset
    }

    /// What `explain` would show of the first trigger.
    pub fn status(&self) -> Option<TriggerStatus> {
        StatusTracker::new(self.scaler(), Default::default()).statuses(&Filter::default()).into_iter().next()
    }

    fn activation_query_shows_demand(&mut self, fleet: &Fleet<'_>) -> bool {
        let (scraped, before_window) = (self.arrived[DEMAND_LAG_SECONDS], self.arrived.pop_back().unwrap_or(0));
        self.arrived.push_front(fleet.arrived);
        let is_held = fleet.held() > 0 && fleet.arrived - fleet.held() < scraped;
        is_held || scraped > before_window
    }

    /// KEDA's own part: from zero to the minimum, and back. A stream can wake the workload between two polls.
    fn poll(&mut self, fleet: &mut Fleet<'_>, now: Moment, is_due: bool) {
        let asleep = fleet.size() == 0;
        let asked = self.manifest.triggers.iter().filter(|scaling| is_due || asleep && scaling.pushes);
        let states: Vec<_> = asked.map(|scaling| Some(self.cluster.ask(scaling).ok()?.activity.is_active())).collect();
        let cooled =
            now.since(self.last_active) > self.manifest.cooldown && now > Moment(0) + self.manifest.first_cooldown;
        if states.contains(&Some(true)) || is_due && self.scheduled_replicas(now).is_some() {
            self.last_active = now;
            fleet.resize(fleet.size().max(self.manifest.object.min_replicas.max(1)), now, self.model.start_up);
        } else if is_due && !states.contains(&None) && cooled {
            fleet.resize(0, now, self.model.start_up);
        }
    }

    /// What the cron triggers ask for, while any is active.
    fn scheduled_replicas(&self, now: Moment) -> Option<u32> {
        let clock = self.model.starts_at + now.since(Moment(0));
        let active = self.manifest.schedules.iter().filter(|schedule| schedule.is_active(clock));
        active.map(|schedule| schedule.replicas).max()
    }

    /// The highest proposal wins. While any metric fails, the others can add replicas but take none away.
    fn sync(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
        let current = fleet.size();
        if current == 0 {
            return;
        }
        let proposals: Vec<_> =
            (0..self.manifest.triggers.len()).map(|position| self.propose(position, fleet, now)).collect();
        let complete = proposals.iter().all(Option::is_some);
        self.failed_reads += u32::from(!complete && now.since(Moment(0)) > self.model.warm_up);
        let proposals = proposals.into_iter().flatten().chain(self.scheduled_replicas(now));
        let proposal = proposals.max().filter(|highest| complete || *highest >= current);
        fleet.resize(self.hpa.sync(now, current, proposal), now, self.model.start_up);
    }

    fn propose(&mut self, position: usize, fleet: &Fleet<'_>, now: Moment) -> Option<u32> {
        let (scaling, current) = (&self.manifest.triggers[position], fleet.size());
        let (target, failures) = (scaling.trigger.target, &mut self.failures[position]);
        let ready = fleet.present.iter().filter(|id| fleet.replicas[**id].is_ready(now));
        let formula = HpaFormula {
            metric_type: scaling.metric_type,
            tolerance: self.manifest.object.tolerance,
            spec_replicas: current,
            status_replicas: current,
            ready_pods: ready.count() as u32,
        };
        let Ok(decision) = self.cluster.ask(scaling) else {
            *failures += 1;
            let fallback = self.manifest.fallback.filter(|fallback| *failures > fallback.failure_threshold)?;
            let parts = if formula.metric_type == MetricType::Value { formula.ready_pods } else { 1 };
            return Some(formula.propose(target * fallback.replicas(current) / parts, target));
        };
        *failures = 0;
        self.has_kept_busy_replicas |= decision.keeps_busy_replicas();
        decision.value.map(|value| formula.propose(value.exact, target))
    }
}

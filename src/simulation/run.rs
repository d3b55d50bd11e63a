//! KEDA's loop and the HPA around the fleet, one second at a time.

use std::time::Duration;

use super::{
    Model,
    cluster::SimulatedCluster,
    fleet::Fleet,
    load::Load,
    manifest::Manifest,
    outcome::{Outcome, Second},
};
use crate::core::{
    hpa::{Controller, HpaFormula, MetricType},
    time::{Moment, STEP},
};

/// A request shows in an activation query from the next scrape on, and for a minute.
const DEMAND_LAG: u64 = 15;
const DEMAND_WINDOW: u64 = 60;
/// With no `--replicas`, the fleet starts this full over the load's first minutes.
const FIRST_FULLNESS: f64 = 0.7;
const FIRST_MINUTES: Duration = Duration::from_secs(300);

struct World<'a> {
    manifest: &'a Manifest,
    model: &'a Model,
    fleet: Fleet<'a>,
    cluster: SimulatedCluster<'a>,
    /// For each trigger, its failures in a row.
    failures: Vec<u32>,
    hpa: Controller,
    last_active: Moment,
    failed_reads: u32,
}

/// `progress` is told the share that is done, now and then.
pub fn run(manifest: &Manifest, load: &Load, model: &Model, progress: &dyn Fn(f64)) -> Outcome {
    let mut world = World::new(manifest, load, model);
    let (sync, polling) = (model.sync_period.as_secs().max(1), manifest.polling.as_secs());
    let first_sync = fastrand::Rng::with_seed(model.seed).u64(..sync);
    let mut seconds: Vec<Second> = Vec::with_capacity(load.seconds as usize);
    for second in 1..=u64::from(load.seconds) {
        let now = Moment(second as i64 * 1000);
        world.fleet.play(now - STEP);

        let arrived = |ago: u64| seconds.iter().nth_back(ago as usize).map_or(0, |then| then.arrived);
        let held = world.fleet.held() > 0 && world.fleet.arrived - world.fleet.held() < arrived(DEMAND_LAG);
        let has_demand = held || arrived(DEMAND_LAG) > arrived(DEMAND_LAG + DEMAND_WINDOW);
        world.cluster.advance(&world.fleet, has_demand, now);
        if manifest.object.min_replicas == 0 {
            world.poll(now, second.is_multiple_of(polling));
        }
        if second >= sync && second % sync == first_sync {
            world.sync(now);
        }
        let fleet = &world.fleet;
        seconds.push(Second {
            arrived: fleet.arrived,
            replicas: fleet.size(),
            serving: fleet.serving(),
            holding: fleet.present.len() as u32,
        });
        if second.is_multiple_of(600) {
            progress(second as f64 / f64::from(load.seconds));
        }
    }
    world.fleet.drain();
    Outcome { seconds, waits: world.fleet.waits, failed_reads: world.failed_reads }
}

impl<'a> World<'a> {
    fn new(manifest: &'a Manifest, load: &'a Load, model: &'a Model) -> Self {
        let suited = (load.rate_at_first(FIRST_MINUTES) / model.capacity / FIRST_FULLNESS).ceil() as u32;
        let mut fleet = Fleet::new(load, model);
        let replicas =
            model.replicas.unwrap_or(suited.clamp(1, manifest.object.max_replicas)).max(manifest.object.min_replicas);
        fleet.resize(replicas, Moment(0), Duration::ZERO);

        Self {
            manifest,
            model,
            cluster: SimulatedCluster::new(manifest, model, &fleet),
            fleet,
            failures: vec![0; manifest.triggers.len()],
            hpa: Controller::following(
                manifest.object.min_replicas.max(1)..=manifest.object.max_replicas,
                manifest.behavior.clone(),
            ),
            last_active: Moment(0),
            failed_reads: 0,
        }
    }

    /// KEDA's own part: from zero to one, and back. A stream can wake the workload between two polls.
    fn poll(&mut self, now: Moment, is_due: bool) {
        let asleep = self.fleet.size() == 0;
        let asked = self.manifest.triggers.iter().filter(|scaling| is_due || asleep && scaling.pushes);
        let states: Vec<_> = asked.map(|scaling| Some(self.cluster.ask(scaling).ok()?.activity.is_active())).collect();
        let cooled =
            now.since(self.last_active) > self.manifest.cooldown && now > Moment(0) + self.manifest.first_cooldown;
        if states.contains(&Some(true)) {
            self.last_active = now;
            self.fleet.resize(self.fleet.size().max(1), now, self.model.start_up);
        } else if is_due && !states.contains(&None) && cooled {
            self.fleet.resize(0, now, self.model.start_up);
        }
        self.cluster.publish(&self.fleet, now);
    }

    /// The highest proposal wins. While any metric fails, the others can add replicas but take none away.
    fn sync(&mut self, now: Moment) {
        let current = self.fleet.size();
        if current == 0 {
            return;
        }
        let proposals: Vec<_> = (0..self.manifest.triggers.len()).map(|position| self.propose(position, now)).collect();
        let complete = proposals.iter().all(Option::is_some);
        self.failed_reads += u32::from(!complete && now.since(Moment(0)) > self.model.warm_up);
        let proposal = proposals.into_iter().flatten().max().filter(|highest| complete || *highest >= current);
        let size = self.hpa.sync(now, current, proposal);
        self.fleet.resize(size, now, self.model.start_up);
    }

    fn propose(&mut self, position: usize, now: Moment) -> Option<u32> {
        let (scaling, current) = (&self.manifest.triggers[position], self.fleet.size());
        let (target, failures) = (scaling.trigger.target, &mut self.failures[position]);
        let ready = self.fleet.present.iter().filter(|id| self.fleet.replicas[**id].is_ready(now));
        let formula = HpaFormula {
            metric_type: scaling.metric_type,
            tolerance: self.manifest.object.tolerance,
            spec_replicas: current,
            status_replicas: current,
            ready_pods: ready.count() as u32,
        };
        match self.cluster.ask(scaling) {
            Ok(decision) => {
                *failures = 0;
                decision.value.map(|value| formula.propose(value.exact, target))
            }
            Err(_) => {
                *failures += 1;
                let fallback = self.manifest.fallback.filter(|fallback| *failures > fallback.failure_threshold)?;
                let parts = if formula.metric_type == MetricType::Value { formula.ready_pods } else { 1 };
                Some(formula.propose(target * fallback.replicas(current) / parts, target))
            }
        }
    }
}

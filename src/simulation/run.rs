//! A load played against a fleet, one second at a time.

use std::time::Duration;

use super::{
    Model,
    fleet::Fleet,
    keda::SimulatedKeda,
    load::Load,
    manifest::Manifest,
    outcome::{Outcome, Second},
};
use crate::model::time::{Moment, STEP};

/// With no `--replicas`, the fleet starts this full over the load's first minutes.
const FIRST_FULLNESS: f64 = 0.7;
const FIRST_MINUTES: Duration = Duration::from_secs(300);

/// Whatever sets the number of replicas.
pub trait Autoscaler {
    /// Called at the end of every second.
    fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment);

    /// Ends the run early, for a search that has seen enough of it.
    fn gives_up(&self) -> bool {
        false
    }
}

/// Plays a ScaledObject. `progress` is told the share that is done, now and then.
pub fn run(manifest: &Manifest, load: &Load, model: &Model, progress: &dyn Fn(f64)) -> Outcome {
    let fewest = if manifest.can_sleep() && model.replicas == Some(0) { 0 } else { manifest.object.min_replicas };
    let mut fleet = first_fleet(load, model, fewest..=manifest.object.max_replicas);
    fleet.shutdown = manifest.shutdown.clone();
    let mut keda = SimulatedKeda::new(manifest, model, &fleet);
    let outcome = play(&mut keda, fleet, progress);
    Outcome { failed_reads: keda.failed_reads, has_kept_busy_replicas: keda.has_kept_busy_replicas, ..outcome }
}

pub fn first_fleet<'a>(load: &'a Load, model: &'a Model, bounds: std::ops::RangeInclusive<u32>) -> Fleet<'a> {
    let suited = (load.rate_at_first(FIRST_MINUTES) / model.capacity / FIRST_FULLNESS).ceil() as u32;
    let replicas = model.replicas.unwrap_or(suited.clamp(1, *bounds.end())).max(*bounds.start());
    let mut fleet = Fleet::new(load, model);
    fleet.resize(replicas, Moment(0), Duration::ZERO);
    fleet
}

pub fn play(autoscaler: &mut dyn Autoscaler, mut fleet: Fleet<'_>, progress: &dyn Fn(f64)) -> Outcome {
    let length = u64::from(fleet.load.seconds);
    let mut seconds: Vec<Second> = Vec::with_capacity(length as usize);
    for second in 1..=length {
        let now = Moment(second as i64 * 1000);
        fleet.play(now - STEP);
        autoscaler.act(&mut fleet, now);
        seconds.push(Second {
            arrived: fleet.arrived,
            replicas: fleet.size(),
            serving: fleet.serving(),
            holding: fleet.gpus_held(now),
        });
        if autoscaler.gives_up() {
            break;
        }
        if second == fleet.model.warm_up.as_secs() {
            fleet.latencies.gaps.fill(0);
        }
        if second.is_multiple_of(600) {
            progress(second as f64 / length as f64);
        }
    }
    fleet.drain();
    Outcome { seconds, latencies: fleet.latencies, failed_reads: 0, has_kept_busy_replicas: false }
}

//! A fleet that exists only in numbers: it meets the real demand, with its own HPA, starting pods and backlog.

use std::collections::VecDeque;

use super::{Headroom, Settings, forecast::Forecast, lateness_curve::Pressure};
use crate::model::{
    block::BLOCK,
    goal::GOAL_TARGET,
    hpa::{Controller, HpaFormula},
    time::Moment,
    units::Milli,
};

/// The work that waits for a fleet, in replica-seconds.
#[derive(Clone, Copy, Default)]
pub struct Backlog(pub f64);

impl Backlog {
    /// Plays one block. `load` is in full replicas.
    pub fn advance(&mut self, load: f64, ready: f64) -> Pressure {
        let before = self.0;
        self.0 = (before + (load - ready) * BLOCK.as_secs_f64()).max(0.0);
        Pressure::of(load / ready, (before + self.0) / 2.0 / ready)
    }
}

pub struct ShadowFleet {
    hpa: Controller,
    pub replicas: u32,
    /// It asks for no fewer, while it has that many.
    pub least: f64,
    /// When each of the replicas that are starting will be Ready, soonest first.
    starting: VecDeque<Moment>,
    backlog: Backlog,
}

impl ShadowFleet {
    /// It begins with the replicas that it wants. It has no maximum, since what a maximum makes late is no reason for
    /// more headroom.
    pub fn new(headroom: Headroom, forecast: &Forecast, settings: &Settings) -> Self {
        let least = settings.hpa.min_replicas.max(1);
        Self {
            hpa: Controller::following(least..=u32::MAX, settings.hpa.behavior.clone()),
            replicas: total(headroom, forecast, 0.0).covered_by(GOAL_TARGET).max(least),
            least: 0.0,
            starting: VecDeque::new(),
            backlog: Backlog::default(),
        }
    }

    /// With the workload's maximum too, and beginning with `first` replicas if that is given.
    pub fn within_bounds(self, settings: &Settings, first: Option<u32>) -> Self {
        let least = settings.hpa.min_replicas.max(1);
        let most = settings.hpa.max_replicas.unwrap_or(u32::MAX).max(least);
        let replicas = first.unwrap_or(self.replicas).clamp(least, most);
        Self { hpa: Controller::following(least..=most, settings.hpa.behavior.clone()), replicas, ..self }
    }

    /// Plays the block that ends `now`.
    pub fn serve(&mut self, load: f64, now: Moment) -> Pressure {
        while self.starting.pop_front_if(|ready| *ready <= now - BLOCK).is_some() {}
        self.backlog.advance(load, f64::from(self.replicas) - self.starting.len() as f64)
    }

    pub fn scale(&mut self, headroom: Headroom, forecast: &Forecast, settings: &Settings, now: Moment) {
        let formula = HpaFormula {
            tolerance: settings.hpa.tolerance,
            spec_replicas: self.replicas,
            status_replicas: self.replicas,
            ..HpaFormula::default()
        };
        let least = GOAL_TARGET * (self.least.ceil() as u32).min(self.replicas);
        let mut total = total(headroom, forecast, self.backlog.0).max(least);
        if self.backlog.0 > 0.0 {
            total = total.max(GOAL_TARGET * self.replicas);
        }
        let value = formula.value_that_acts(total, GOAL_TARGET).unwrap_or(total);
        let replicas = self.hpa.sync(now, self.replicas, Some(formula.propose(value, GOAL_TARGET)));
        let starting = (self.starting.len() + replicas as usize).saturating_sub(self.replicas as usize);
        // The real HPA acts half a period after a block, on average.
        self.starting.resize(starting, now + forecast.start_up + BLOCK / 2);
        self.replicas = replicas;
    }
}

/// More than any cluster has. It bounds what a page that lies can make a shadow fleet keep.
const MAX_REPLICAS: u32 = 10_000;

fn total(headroom: Headroom, forecast: &Forecast, backlog: f64) -> Milli {
    let replicas = headroom.replicas(forecast, forecast.clearing(backlog));
    Milli::from_f64(replicas * GOAL_TARGET.to_f64()).unwrap_or_default().min(GOAL_TARGET * MAX_REPLICAS)
}

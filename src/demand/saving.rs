//! What a running goal saves, against the smallest fixed fleet that would have met it over about the past day.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    backtest::{Backtest, MEMORY},
    fading,
    lateness_curve::Pressure,
};
use crate::model::block::BLOCK;

/// Loads are counted in steps of this ratio, between these two numbers of full replicas.
const LOAD_RATIO: f64 = 1.04;
const LOADS: [f64; 2] = [0.25, 10_000.0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Saving {
    pub mean_replicas: f64,
    pub fixed_replicas: u32,
    pub span: Duration,
}

/// Fading sums. They are a part of the stored report.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavingSums {
    blocks: f64,
    replica_blocks: f64,
    requests_by_load: BTreeMap<u8, f32>,
}

impl SavingSums {
    pub(super) fn add(&mut self, replicas: f64, load: f64, requests: f64) {
        let kept = fading(MEMORY);
        (self.blocks, self.replica_blocks) = (self.blocks * kept + 1.0, self.replica_blocks * kept + replicas);
        self.requests_by_load.retain(|_, count| {
            *count *= kept as f32;
            *count >= 0.5
        });
        let step = (load.clamp(LOADS[0], LOADS[1]) / LOADS[0]).log(LOAD_RATIO).round() as u8;
        *self.requests_by_load.entry(step).or_default() += requests as f32;
    }

    pub(super) fn rounded(&self) -> Self {
        let requests_by_load = self.requests_by_load.iter().map(|(step, count)| (*step, count.round())).collect();
        Self { requests_by_load, ..*self }
    }

    pub(super) fn is_possible(&self) -> bool {
        let sums = self.requests_by_load.values().map(|count| f64::from(*count));
        sums.chain([self.blocks, self.replica_blocks]).all(|sum| (0.0..1e12).contains(&sum))
    }

    /// `None` with no traffic, and where no fixed fleet would have met the goal.
    pub(super) fn saving(&self, backtest: &Backtest, budget: f64) -> Option<Saving> {
        let load_at = |step: u8| LOADS[0] * LOAD_RATIO.powi(step.into());
        let loads: Vec<_> = self.requests_by_load.iter().map(|(step, own)| (load_at(*step), f64::from(*own))).collect();
        let allowed = budget * loads.iter().map(|(_, requests)| requests).sum::<f64>();
        let meets = |replicas: &u32| {
            let late_share = |full: f64| if full > 1.0 { 1.0 } else { backtest.late_share(Pressure::of(full, 0.0)) };
            let late = loads.iter().map(|(load, requests)| requests * late_share(load / f64::from(*replicas)));
            late.sum::<f64>() < allowed
        };
        // From the fleet that its peak would fill, down or up.
        let peak = loads.last()?.0.ceil() as u32;
        let fixed_replicas = (1..=peak).rev().take_while(meets).last().or_else(|| (peak + 1..=peak * 5).find(meets))?;
        Some(Saving {
            mean_replicas: self.replica_blocks / self.blocks,
            fixed_replicas,
            span: BLOCK.mul_f64(self.blocks),
        })
    }
}

//! One load, one size of fleet and one start-up time: tuned on the first half, and reported on the second.

use std::time::Duration;

use anyhow::Result;
use rayon::prelude::*;

use crate::{
    contenders::{Kind, fixed},
    core::units::Milli,
    frontier::{Frontier, Point},
    simulation::{
        Model,
        load::{Load, Pattern},
        manifest::Manifest,
        run,
    },
};

/// The percentage of late requests at which costs are compared, and for which the fleet is sized.
pub const LATE: f64 = 5.0;
/// A setting is chosen by its cost at all of these.
const TUNED_AT: [f64; 3] = [2.0, LATE, 10.0];
const CONCURRENCY: u32 = 16;
const SECONDS_A_TOKEN: f64 = 0.03;
/// For a load with no token counts.
const USUAL_SECONDS: f64 = 6.0;
/// The load's beginning is first played backwards for this long, and not scored. Otherwise a contender would gain
/// from merely keeping the replicas that it was started with.
const WARM_UP: Duration = Duration::from_secs(900);
/// Each target tried is this share of the one before.
const STEP: f64 = 0.92;

#[derive(Clone)]
pub struct Trial {
    pub fleet: u32,
    pub model: Model,
    pub first: Load,
    pub whole: Load,
}

impl Trial {
    /// The traffic is multiplied until `fleet` fixed replicas leave 5% of the first half late.
    pub fn new(pattern: &Pattern, fleet: u32, seed: u64) -> Result<Self> {
        let tokens = match pattern {
            Pattern::Requests { each, .. } => each.iter().map(|(_, work)| work).sum::<f64>() / each.len() as f64,
            Pattern::Rates { .. } => 1.0,
        };
        let seconds = if tokens > 1.0 { tokens * SECONDS_A_TOKEN } else { USUAL_SECONDS };
        let model = Model {
            start_up: Duration::ZERO,
            capacity: f64::from(CONCURRENCY) / seconds,
            concurrency: CONCURRENCY,
            latency_goal: Duration::from_secs(2),
            sync_period: Duration::from_secs(15),
            scrape_interval: Model::DEFAULT_SCRAPE_INTERVAL,
            replicas: Some(fleet),
            outage: Default::default(),
            warm_up: WARM_UP,
            seed,
        };
        let plain = pattern.play(1.0, None, seed)?;
        let (pattern, half) = (&with_warm_up(pattern), Some(WARM_UP + Duration::from_secs((plain.seconds / 2).into())));
        let mut high = 1.5 * f64::from(fleet) * model.capacity * f64::from(plain.seconds) / plain.requests.len() as f64;
        let mut low = high / 100.0;
        for _ in 0..12 {
            let times = (low * high).sqrt();
            let (_, late) = point(&fixed(fleet)?, &pattern.play(times, half, seed)?, &model);
            *(if late > LATE { &mut high } else { &mut low }) = times;
        }
        Ok(Self { fleet, model, first: pattern.play(low, half, seed)?, whole: pattern.play(low, None, seed)? })
    }

    pub fn settings(&self, kind: Kind) -> Result<Vec<Manifest>> {
        kind.settings(self.fleet * 4)
    }

    pub fn tune(&self, settings: &[Manifest]) -> Option<(f64, Manifest)> {
        let cost = |setting: &Manifest| {
            let frontier = curve(setting, &self.first, &self.model);
            TUNED_AT
                .map(|late| frontier.cost_at(late).unwrap_or(setting.object.max_replicas.into()).ln())
                .iter()
                .sum::<f64>()
                / 3.0
        };
        settings.par_iter().map(|setting| (cost(setting), setting.clone())).min_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// The first half is played too, so the second begins as that left it.
    fn second_half(&self) -> Model {
        Model { warm_up: Duration::from_secs(self.first.seconds.into()), ..self.model.clone() }
    }

    pub fn report(&self, setting: &Manifest) -> Frontier {
        curve(setting, &self.whole, &self.second_half())
    }

    /// No scaling at all, at the size that turns out best.
    pub fn fixed(&self) -> Result<Frontier> {
        let sizes = (1..=self.fleet * 3).step_by(self.fleet.div_ceil(25) as usize);
        sizes
            .map(|size| Ok(point(&fixed(size)?, &self.whole, &Model { replicas: Some(size), ..self.second_half() })))
            .collect()
    }
}

fn with_warm_up(pattern: &Pattern) -> Pattern {
    let (mut longer, shift) = (pattern.clone(), WARM_UP.as_secs_f64());
    let (Pattern::Requests { each, .. } | Pattern::Rates { each, .. }) = &mut longer;
    let backwards = each.iter().rev().filter(|(at, _)| *at < shift).map(|(at, amount)| (shift - at, *amount));
    *each = backwards.chain(each.iter().map(|(at, amount)| (at + shift, *amount))).collect();
    if let Pattern::Rates { end, .. } = &mut longer {
        *end += shift;
    }
    longer
}

fn point(manifest: &Manifest, load: &Load, model: &Model) -> Point {
    let figures = run(manifest, load, model, &|_| {}).figures(model);
    (figures.mean_replicas, figures.late_percent)
}

/// Lowers the target until hardly anything is late, in long strides while very much is.
fn curve(setting: &Manifest, load: &Load, model: &Model) -> Frontier {
    let trigger = &setting.triggers[0];
    let full = trigger.at_full_load(model);
    let (mut share, mut points) = (if trigger.is_percent() { 0.98 } else { 3.0 }, Vec::new());
    while let Some(target) = Milli::from_f64(share * full).filter(|_| share > 0.02) {
        let (cost, late) = point(&setting.aiming_at(target), load, model);
        points.push((cost, late));
        if late < 0.8 || cost > 0.95 * f64::from(setting.object.max_replicas) {
            break;
        }
        share *= if share > 1.3 || late > 25.0 && share < 0.7 { STEP.powi(3) } else { STEP };
    }
    points.into_iter().collect()
}

//! The same load at many targets.

use rayon::prelude::*;
use serde::Serialize;

use super::{Model, load::Load, manifest::Manifest, outcome::RunSummary, run};
use crate::model::units::Milli;

/// As shares of what a full replica shows. A queue can show more than that, and a percentage cannot.
const SHARES: [f64; 21] = [
    0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9,
    0.95,
];
const BEYOND_FULL: [f64; 4] = [1.0, 1.25, 1.5, 2.0];

#[derive(Clone, Debug, Serialize)]
pub struct Point {
    pub target: f64,
    #[serde(flatten)]
    pub figures: RunSummary,
}

/// Round numbers for the first trigger, and its own. Lowest first.
pub fn targets(manifest: &Manifest, model: &Model) -> Vec<Milli> {
    let first = &manifest.triggers[0];
    let shares = SHARES.iter().chain(if first.is_percent() { &[][..] } else { &BEYOND_FULL });
    let round = |share: &f64| {
        let exact = share * first.at_full_load(model);
        let unit = 10_f64.powf(exact.log10().floor() - 1.0);
        Milli::from_f64((exact / unit).round() * unit).filter(|target| *target > Milli::ZERO)
    };
    let mut targets: Vec<_> = shares.filter_map(round).chain([first.trigger.target]).collect();
    targets.sort();
    targets.dedup();
    targets
}

/// `progress` is told which run has come how far.
pub fn sweep(
    manifest: &Manifest,
    load: &Load,
    model: &Model,
    targets: &[Milli],
    progress: &(dyn Fn(usize, f64) + Sync),
) -> Vec<Point> {
    let point = |(number, target): (usize, &Milli)| {
        let outcome = run(&manifest.aiming_at(*target), load, model, &|done| progress(number, done));
        progress(number, 1.0);
        Point { target: target.to_f64(), figures: outcome.summary(model) }
    };
    targets.par_iter().enumerate().map(point).collect()
}

/// The cheapest of those that keep to the allowance. One that does so only above a target that fails had luck,
/// which the next day's load will not repeat.
pub fn recommend(points: &[Point], late_percent: f64) -> Option<&Point> {
    let keeps = |point: &&Point| point.figures.late_percent <= late_percent;
    let steady = points.iter().skip_while(|point| !keeps(point)).take_while(keeps);
    steady.min_by(|a, b| a.figures.gpu_hours.total_cmp(&b.figures.gpu_hours).then(b.target.total_cmp(&a.target)))
}

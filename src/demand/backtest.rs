//! Plays about the past day with each headroom.
//!
//! Each has a shadow fleet, which notes how many requests it met at each pressure. The real fleet shows how late each
//! pressure is. So what is learned now prices the whole day, and a pause or a lack of GPUs changes nothing.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Headroom, Settings, Trial, fading,
    forecast::Forecast,
    headroom::first_margin,
    lateness_curve::{LOAD_STEPS, LatenessCurve, PRESSURES, Pressure},
    shadow::{Backlog, ShadowFleet},
};
use crate::model::{
    block::BLOCK,
    goal::Goal,
    hpa::Behavior,
    time::{MAX_WINDOW, Moment},
};

pub const MEMORY: Duration = Duration::from_secs(24 * 3600);
/// Backlogs this close together are one episode. Beyond about this many times a day's allowed lateness, an episode
/// counts only by its logarithm, so that it has faded in about a day.
const EPISODE_MEMORY: Duration = Duration::from_secs(20 * 60);
const LARGE_EPISODE: f64 = 1.5;

/// Fading sums. They are a part of the stored report.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BacktestSums {
    /// Those with traffic.
    blocks: f64,
    requests: f64,
    /// The largest that the arrivals have taken, up or down, as a share.
    largest_step: f64,
    /// For `ttft` and `itl`.
    curves: [LatenessCurve; 2],
    /// One for each headroom.
    shadows: Vec<ShadowSums>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct ShadowSums {
    replica_blocks: f64,
    /// At each pressure.
    requests: [f32; PRESSURES],
    /// Those that have met a backlog lately.
    #[serde(skip)]
    episode: f64,
    /// What the largest episode counts for.
    largest_episode: f32,
}

/// What the backtest is told of one block. Amounts of work are in full replicas.
#[derive(Clone, Copy)]
pub struct Played {
    pub requests: f64,
    pub load: f64,
    pub forecast: Forecast,
    pub step: f64,
    pub healthy_replicas: f64,
    /// In replica-seconds.
    pub backlog: f64,
    /// On some replica, and on all of them or in front.
    pub has_standing_queue: bool,
    pub is_saturated: bool,
    /// The real fleet's shares, for `ttft` and `itl`.
    pub late: [Option<f64>; 2],
}

impl Played {
    /// As if each request were `factor` times the work.
    pub fn times(self, factor: f64) -> Self {
        let forecast =
            Forecast { level: self.forecast.level * factor, rise: self.forecast.rise * factor, ..self.forecast };
        Self { load: self.load * factor, backlog: self.backlog * factor, forecast, ..self }
    }
}

#[derive(Default)]
pub struct Backtest {
    pub sums: BacktestSums,
    first: Headroom,
    pub chosen: Headroom,
    /// Empty after a gap.
    fleets: Vec<ShadowFleet>,
    /// The minimum and the `behavior` that those were made with.
    bounds: (u32, Option<Arc<Behavior>>),
    real: RealFleet,
    /// The last block's.
    forecast: Forecast,
    /// At each pressure, for `ttft` and `itl`, as of the last choice.
    late_shares: [[f32; PRESSURES]; 2],
    now: Moment,
}

#[derive(Default)]
struct RealFleet {
    replicas: f64,
    backlog: Backlog,
    had_standing_queue: bool,
    /// New replicas have come, but take none of the requests that wait at the old ones.
    is_catching_up: bool,
}

impl BacktestSums {
    /// In whole requests, which take less room.
    pub fn rounded(&self) -> Self {
        let mut rounded = self.clone();
        let curves = rounded.curves.iter_mut().flat_map(|curve| [&mut curve.requests, &mut curve.late]);
        let shadows =
            rounded.shadows.iter_mut().flat_map(|own| own.requests.iter_mut().chain([&mut own.largest_episode]));
        curves.flatten().chain(shadows).for_each(|count| *count = count.round());
        rounded
    }

    pub fn is_possible(&self) -> bool {
        let most = self.requests * 1.1 + PRESSURES as f64;
        let is_part = |counts: &[f32]| counts.iter().all(|count| (0.0..=most).contains(&f64::from(*count)));
        (0.0..=MEMORY.div_duration_f64(BLOCK) + 1.0).contains(&self.blocks)
            && (0.0..1e12).contains(&self.requests)
            && (0.0..=1.0).contains(&self.largest_step)
            && [0, Headroom::all().count()].contains(&self.shadows.len())
            && self.shadows.iter().all(|own| {
                is_part(&own.requests)
                    && is_part(&[own.largest_episode])
                    && (self.blocks * 0.99..1e12).contains(&own.replica_blocks)
            })
            && self.curves.iter().all(|curve| is_part(&curve.requests) && is_part(&curve.late))
    }
}

impl Backtest {
    pub fn restored(sums: BacktestSums, headroom: Headroom) -> Self {
        Self { sums, first: headroom, chosen: headroom, ..Self::default() }
    }

    pub fn skip_gap(&mut self) {
        self.fleets.clear();
    }

    pub fn play(&mut self, block: &Played, goal: &Goal, settings: &Settings) {
        let (sums, kept) = (&mut self.sums, fading(MEMORY));
        let bounds = (settings.hpa.min_replicas, settings.hpa.behavior.clone());
        if std::mem::replace(&mut self.bounds, bounds) != self.bounds || self.fleets.is_empty() {
            self.fleets.clear();
            self.fleets.extend(Headroom::all().map(|headroom| ShadowFleet::new(headroom, &block.forecast, settings)));
            sums.shadows.resize_with(self.fleets.len(), ShadowSums::default);
        }
        (self.now, self.forecast) = (self.now + BLOCK, block.forecast);
        let counted = f64::from(block.requests > 0.0);
        (sums.blocks, sums.requests) = (sums.blocks * kept + counted, sums.requests * kept + block.requests);
        sums.largest_step = block.step.max(sums.largest_step * kept);
        sums.curves.iter_mut().for_each(|curve| curve.decay(kept as f32));
        self.real.teach(&mut sums.curves, block);

        // A day's requests, or half-way to those so far in a shorter history.
        let day = sums.requests * (1.0 + MEMORY.div_duration_f64(BLOCK) / sums.blocks.max(1.0)) / 2.0;
        let large_episode = LARGE_EPISODE * goal.budget() * day;
        // At first the demand moves as a request's work is learned. That is no traffic to be late for.
        let is_settled = BLOCK.mul_f64(sums.blocks) > MAX_WINDOW;
        let forecast = Forecast { start_up: block.forecast.start_up * u32::from(is_settled), ..block.forecast };
        for ((fleet, own), headroom) in self.fleets.iter_mut().zip(&mut sums.shadows).zip(Headroom::all()) {
            let pressure = fleet.serve(block.load, self.now);
            own.requests.iter_mut().for_each(|count| *count *= kept as f32);
            own.replica_blocks = own.replica_blocks * kept + f64::from(fleet.replicas) * counted;
            own.episode = own.episode * fading(EPISODE_MEMORY) + block.requests * f64::from(pressure.has_backlog());
            let weight =
                if pressure.has_backlog() { large_episode / (large_episode + own.episode).max(1.0) } else { 1.0 };
            own.requests[pressure.0] += (block.requests * weight) as f32;
            let counted = large_episode * (own.episode / large_episode.max(1.0)).ln_1p();
            own.largest_episode = (own.largest_episode * kept as f32).max(counted as f32);
            fleet.scale(headroom, &forecast, settings, self.now);
        }
    }

    /// Of the time that is met least.
    pub fn late_share(&self, pressure: Pressure) -> f64 {
        self.late_shares[0][pressure.0].max(self.late_shares[1][pressure.0]).into()
    }

    /// How full the replicas can be kept with no more than `budget` late.
    pub fn most_load(&self, budget: f64) -> f64 {
        (0..LOAD_STEPS).take_while(|step| self.late_share(Pressure(*step)) <= budget).count() as f64 / LOAD_STEPS as f64
    }

    /// Chooses the headroom, and returns every trial, fullest first. A time that is not `in_reach` buys no replicas,
    /// but the queue is kept short.
    pub fn choose(&mut self, goal: &Goal, in_reach: [bool; 2], batch_limit: f64) -> Vec<Trial> {
        let sums = &self.sums;
        let shares = |curve: &LatenessCurve, patience| curve.shares(sums.requests / sums.blocks, batch_limit, patience);
        let shares = [
            match goal.ttft.filter(|_| in_reach[0]) {
                Some(ttft) => shares(&sums.curves[0], ttft),
                None => shares(&LatenessCurve::default(), BLOCK),
            },
            goal.itl.filter(|_| in_reach[1]).map_or([0.0; PRESSURES], |_| shares(&sums.curves[1], Duration::MAX)),
        ];
        self.late_shares = shares;
        let trial = |(own, headroom): (&ShadowSums, Headroom)| {
            let late_below = |pressures: usize| {
                let late =
                    |shares: &[f32]| shares.iter().zip(&own.requests).map(|(share, count)| share * count).sum::<f32>();
                shares.each_ref().map(|shares| f64::from(late(&shares[..pressures])) / sums.requests)
            };
            Trial {
                headroom,
                mean_replicas: own.replica_blocks / sums.blocks,
                late: late_below(PRESSURES),
                in_largest_episode: f64::from(own.largest_episode) / sums.requests,
                steadily_late: late_below(LOAD_STEPS).into_iter().fold(0.0, f64::max),
                span: BLOCK.mul_f64(sums.blocks),
            }
        };
        let played = sums.shadows.iter().filter(|_| sums.blocks >= 1.0 && sums.requests >= 1.0);
        let trials: Vec<_> = played.zip(Headroom::all()).map(trial).collect();
        if !trials.is_empty() {
            let margin = first_margin(batch_limit, sums.largest_step);
            let asked = |headroom: Headroom| (headroom.replicas(&self.forecast, 0.0).ceil() as u32).max(self.bounds.0);
            self.chosen = Headroom::choose(&trials, self.first, goal.budget(), margin, asked);
        }
        trials
    }
}

impl RealFleet {
    fn teach(&mut self, curves: &mut [LatenessCurve; 2], block: &Played) {
        let has_grown = std::mem::replace(&mut self.replicas, block.healthy_replicas) < block.healthy_replicas;
        let had_standing_queue = std::mem::replace(&mut self.had_standing_queue, block.has_standing_queue);
        self.is_catching_up = (self.is_catching_up || has_grown) && had_standing_queue;
        if self.replicas > 0.0 {
            // The same arithmetic as for a shadow fleet, so that its errors cancel. But a backlog that is not there is
            // dropped, and one of over a second that all replicas share is taken as it is.
            let mut pressure = self.backlog.advance(block.load, self.replicas);
            self.backlog.0 = self.backlog.0.min(block.backlog);
            if block.is_saturated && block.backlog > self.replicas {
                (self.backlog.0, pressure) = (block.backlog, Pressure::of(1.0, block.backlog / self.replicas));
            }
            for (curve, late) in curves.iter_mut().zip(block.late).filter(|_| !self.is_catching_up) {
                late.inspect(|late| curve.add(pressure, block.requests, *late));
            }
        }
    }
}

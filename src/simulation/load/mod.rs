//! The requests to play, from a file or from a built-in shape.

pub mod cells;
mod column;
mod columns;
pub mod file;
mod grafana;
mod json;
mod left_out;
mod roles;
mod series;
mod shapes;
mod sizes;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;

pub use self::{
    shapes::Shape,
    sizes::{SizeMix, Tokens},
};
use crate::model::time::Moment;

pub const MAX_REQUESTS: f64 = 50e6;
pub const LONGEST: Duration = Duration::from_secs(31 * 86_400);
const SHORTEST: Duration = Duration::from_secs(10);
/// Copies of a request are spread over this many seconds, so that they do not come as one block.
const SPREAD: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadRequest {
    millisecond: u32,
    /// Its running time, as a multiple of the average request's.
    pub size: f32,
    /// Zero where the load does not give them.
    pub tokens: Tokens,
}

impl LoadRequest {
    pub fn at(self) -> Moment {
        Moment(self.millisecond.into())
    }
}

/// A load as it was given. Times are seconds from its start, in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    /// Each has its time and its amount of work. A clock that shows whole minutes has a `grain` of 60.
    /// `tokens` is in the same order, or empty.
    Requests { each: Vec<(f64, f64)>, tokens: Vec<Tokens>, grain: f64 },
    /// Requests a second, each from its time until the next one's, or until the end.
    Rates { each: Vec<(f64, f64)>, end: f64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    /// In order of arrival.
    pub requests: Vec<LoadRequest>,
    pub seconds: u32,
}

impl Pattern {
    pub fn has_tokens(&self) -> bool {
        matches!(self, Self::Requests { tokens, .. } if !tokens.is_empty())
    }

    /// With `times` as much traffic, and cut off after `limit`.
    pub fn play(&self, times: f64, limit: Option<Duration>, seed: u64) -> Result<Load> {
        let own = match self {
            Self::Requests { each, grain, .. } => (each.last().map_or(0.0, |(at, _)| *at) + grain.max(0.001)).ceil(),
            Self::Rates { end, .. } => end.ceil(),
        };
        let end = limit.map_or(own, |limit| own.min(limit.as_secs_f64().ceil()));
        ensure!(limit.is_none_or(|limit| limit >= SHORTEST), "--duration is under {SHORTEST:?}");
        ensure!(end <= LONGEST.as_secs_f64(), "the load lasts {:.0} days, and the limit is 31", end / 86_400.0);
        ensure!(end >= SHORTEST.as_secs_f64(), "the load lasts under {SHORTEST:?}, which is too short to scale in");

        let (mut random, mut requests) = (Rng::with_seed(seed), Vec::new());
        let mut add = |at: f64, size: f64, tokens: Tokens| {
            requests.extend((at < end).then_some(LoadRequest {
                millisecond: (at * 1000.0) as u32,
                size: size as f32,
                tokens,
            }))
        };
        let bounded = |count: f64| {
            ensure!(
                count <= MAX_REQUESTS,
                "the load has {count:.0} requests, and the limit is {MAX_REQUESTS}; shorten it with --duration"
            );
            Ok(())
        };
        match self {
            Self::Requests { each, tokens, grain } => {
                let played = &each[..each.partition_point(|(at, _)| *at < end)];
                bounded(played.len() as f64 * times)?;
                let mean = each.iter().map(|(_, work)| work).sum::<f64>() / each.len() as f64;
                for (position, (at, work)) in played.iter().enumerate() {
                    for copy in 0..(times + random.f64()) as u64 {
                        let spread = if copy == 0 { *grain } else { grain.max(SPREAD) };
                        add(at + random.f64() * spread, work / mean, tokens.get(position).copied().unwrap_or_default());
                    }
                }
            }
            Self::Rates { each, .. } => {
                let ends = each.iter().skip(1).map(|(at, _)| at.min(end)).chain([end]);
                let stretches = each.iter().zip(ends).map(|((from, rate), until)| (*from, until, rate * times));
                let stretches = stretches.filter(|(from, until, rate)| from < until && *rate > 0.0);
                bounded(stretches.clone().map(|(from, until, rate)| (until - from) * rate).sum())?;
                for (mut at, until, rate) in stretches {
                    loop {
                        at -= (1.0 - random.f64()).ln() / rate;
                        if at >= until {
                            break;
                        }
                        add(at, 1.0, Tokens::default());
                    }
                }
            }
        }
        ensure!(!requests.is_empty(), "the load has no requests");
        requests.sort_by_key(|request| request.millisecond);
        Ok(Load { requests, seconds: end as u32 })
    }
}

impl Load {
    /// Which of some equal parts of the run `at` is in.
    pub fn stage_at(&self, at: Moment, stages: usize) -> usize {
        (at.0 as usize * stages / (self.seconds as usize * 1000)).min(stages - 1)
    }

    /// Gives every request its tokens. Each mix lasts for an equal part of the run.
    pub fn draw_sizes(&mut self, mixes: &[SizeMix], seed: u64) {
        let mut random = Rng::with_seed(!seed);
        for position in 0..self.requests.len() {
            let mix = &mixes[self.stage_at(self.requests[position].at(), mixes.len())];
            (self.requests[position].tokens, self.requests[position].size) = (mix.draw(&mut random), 1.0);
        }
    }

    pub fn first_mean_tokens(&self) -> Tokens {
        self.mean_tokens().next().map(|(_, mean)| mean).unwrap_or_default()
    }

    /// For each thousand requests, or the rest: how many they are, and their mean.
    pub fn mean_tokens(&self) -> impl Iterator<Item = (usize, Tokens)> {
        self.requests.chunks(1000).map(|some| {
            let mean = |part: fn(&Tokens) -> u32| {
                (some.iter().map(|request| u64::from(part(&request.tokens))).sum::<u64>() / some.len() as u64) as u32
            };
            (some.len(), Tokens { input: mean(|tokens| tokens.input), output: mean(|tokens| tokens.output) })
        })
    }

    /// In requests of average size a second.
    pub fn rate_at_first(&self, span: Duration) -> f64 {
        let first = self.requests.iter().take_while(|request| request.at() < Moment(0) + span);
        first.map(|request| f64::from(request.size)).sum::<f64>() / span.as_secs_f64().min(self.seconds.into())
    }
}

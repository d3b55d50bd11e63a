//! Built-in loads, written as `steps:2,10,4`.

use std::{f64::consts::TAU, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use super::{LONGEST, Pattern};
use crate::model::text::quoted;

const DAY: f64 = 86_400.0;
/// A burst is the last minute of every five.
const BURST: (f64, f64) = (60.0, 300.0);

/// The numbers are requests a second.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Steps(Vec<f64>),
    Ramp(Vec<f64>),
    Bursts(f64, f64),
    Daily(f64, f64),
}

impl Shape {
    pub const EXAMPLES: &str = "steps:2,10,4, ramp:1,20, bursts:2,20 or daily:1,20";

    /// `None` when it names no shape, and so may be a file.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let (name, numbers) = text.split_once(':').unwrap_or((text, ""));
        let name = name.trim().to_ascii_lowercase();
        let read = || {
            let rate = |text: &str| {
                let rate = text.trim().parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.0);
                rate.with_context(|| {
                    format!("{} is no number of requests a second; write {}", quoted(text), Self::EXAMPLES)
                })
            };
            let rates = numbers.split(',').map(rate).collect::<Result<Vec<_>>>()?;
            Ok(match (name.as_str(), &rates[..]) {
                ("steps", _) => Self::Steps(rates),
                ("ramp", [_, _, ..]) => Self::Ramp(rates),
                ("ramp", _) => bail!("a ramp takes two rates or more, as in ramp:1,20"),
                ("bursts", [low, high]) => Self::Bursts(*low, *high),
                ("daily", [low, high]) => Self::Daily(*low, *high),
                _ => bail!("{name} takes a low and a high rate, as in {name}:1,20"),
            })
        };
        ["steps", "ramp", "bursts", "daily"].contains(&name.as_str()).then(read)
    }

    pub fn pattern(&self, duration: Option<Duration>) -> Result<Pattern> {
        ensure!(duration.is_none_or(|duration| duration <= LONGEST), "a load may last 31 days at most");
        let usual = if matches!(self, Self::Daily(..)) { DAY } else { 3600.0 };
        let end = duration.map_or(usual, |duration| duration.as_secs_f64());
        let rate = |at: f64| match self {
            Self::Steps(rates) => rates[(at / end * rates.len() as f64) as usize],
            Self::Ramp(rates) => {
                let place = at / end * (rates.len() - 1) as f64;
                rates[place as usize] * (1.0 - place.fract()) + rates[place as usize + 1] * place.fract()
            }
            Self::Bursts(low, high) => *if at % BURST.1 < BURST.1 - BURST.0 { low } else { high },
            Self::Daily(low, high) => low + (high - low) * (1.0 - (at / DAY * TAU).cos()) / 2.0,
        };
        Ok(Pattern::Rates { each: (0..end as u32).map(f64::from).map(|at| (at, rate(at))).collect(), end })
    }
}

//! A latency goal, as a trigger states it.

use std::time::Duration;

use super::units::Milli;

/// The HPA's target for a goal. The value is in percent of what one replica can safely carry.
pub const GOAL_TARGET: Milli = Milli::whole(100);
pub const DEFAULT_PERCENTILE: f64 = 95.0;

/// At least one of the two times is set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal {
    pub ttft: Option<Duration>,
    pub itl: Option<Duration>,
    pub percentile: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LatencyKind {
    /// Time to first token.
    Ttft,
    /// Time between tokens.
    Itl,
}

impl LatencyKind {
    pub fn key(self) -> &'static str {
        match self {
            Self::Ttft => "ttft",
            Self::Itl => "itl",
        }
    }
}

impl Goal {
    /// The share that may be late.
    pub fn budget(&self) -> f64 {
        1.0 - self.percentile / 100.0
    }

    pub fn times(&self) -> impl Iterator<Item = (LatencyKind, Duration)> {
        let times = [(LatencyKind::Ttft, self.ttft), (LatencyKind::Itl, self.itl)];
        times.into_iter().filter_map(|(kind, time)| Some((kind, time?)))
    }
}

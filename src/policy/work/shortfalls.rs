//! How full the replicas may be left, learned from the times when the trigger asked for more.
//!
//! A small target for a queue is passed by chance on replicas that are 70% full, and a large one only on full ones.

use std::time::Duration;

use crate::model::time::Moment;

/// A replica is removed only if that leaves the rest at this share of the fullness at which they were too few.
pub const ROOM: f64 = 0.9;
/// A shortfall may have had another cause than the load, so it counts for no less than this fullness.
const LEAST_FULLNESS: f64 = 0.5;
const MEMORY: Duration = Duration::from_secs(24 * 3600);
/// To lose a replica and need it again within this time is to swing.
const SWING_TIME: Duration = Duration::from_secs(3600);

/// What the trigger's latest decision says of the replicas.
#[derive(Clone, Copy, PartialEq)]
pub enum Supply {
    Enough,
    /// It asks for more than there are.
    Short,
    /// Some are not serving yet.
    Starting,
}

#[derive(Default)]
pub struct Shortfalls {
    /// Of the present one, its peak and the replicas that it began with.
    present: Option<(f64, f64)>,
    last: Option<Shortfall>,
}

#[derive(Clone, Copy)]
struct Shortfall {
    /// The lowest of all that are remembered.
    fullness: f64,
    ended: Moment,
    replicas_after: f64,
}

impl Shortfalls {
    pub fn most_full(&self) -> f64 {
        ROOM * self.last.map_or(1.0, |last| last.fullness)
    }

    /// The measure of the work lags, and new replicas thin it out, so a shortfall counts with its peak.
    pub fn follow(&mut self, fullness: f64, replicas: f64, supply: Supply, now: Moment) {
        self.last.take_if(|last| now.since(last.ended) > MEMORY);
        if supply == Supply::Short || self.present.is_some() {
            let (peak, _) = self.present.get_or_insert((fullness, replicas));
            *peak = peak.max(fullness);
        }
        if let Some((peak, replicas_before)) = self.present.take_if(|_| supply == Supply::Enough) {
            let has_swung = |last: &Shortfall| {
                replicas_before < last.replicas_after.min(replicas) && now.since(last.ended) < SWING_TIME
            };
            let most = self.last.map_or(1.0, |last| last.fullness * if has_swung(&last) { ROOM } else { 1.0 });
            let fullness = peak.min(most).max(LEAST_FULLNESS);
            self.last = Some(Shortfall { fullness, ended: now, replicas_after: replicas });
        }
    }
}

//! When an HPA has lost our metric, and when to make KEDA rebuild it.

use std::time::Duration;

use crate::model::{
    scaled_object::{ScaledObject, metric_at},
    time::Moment,
    trigger::INVALID_METRIC_NAME,
};

/// KEDA's own reconcile calls us just before it writes the HPA.
const GRACE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default)]
pub struct Hpa {
    pub version: String,
    pub external_metrics: Vec<String>,
    /// The value of our annotation.
    pub mark: Option<String>,
    /// When it was last seen to get a new mark, from this replica or another. KEDA soon strips the mark itself.
    pub marked: Option<Moment>,
}

impl Hpa {
    pub fn succeeding(mut self, before: Option<&Self>, now: Moment) -> Self {
        self.marked = before
            .and_then(|before| if self.mark.is_some() && self.mark != before.mark { Some(now) } else { before.marked });
        self
    }

    /// Whether it lacks the metric that we give KEDA for the trigger at `position`, which we may find invalid.
    pub fn lacks(&self, object: &ScaledObject, position: usize, is_valid: bool) -> bool {
        // With a formula the HPA has one composite metric, and the status lists what goes into it.
        let names = if object.scaling_modifiers { &object.metric_names } else { &self.external_metrics };
        match metric_at(names, position).filter(|_| !self.external_metrics.is_empty()) {
            None => true,
            // An upgrade can make a refused trigger valid, and KEDA will not ask again by itself.
            Some(name) => name == INVALID_METRIC_NAME && is_valid,
        }
    }
}

/// One object's loss, from when it was noticed until it is mended.
pub struct Loss {
    since: Moment,
    /// Nudges by any replica, and attempts that failed.
    attempts: u32,
    last: Option<Moment>,
}

impl Loss {
    pub fn new(now: Moment) -> Self {
        Self { since: now, attempts: 0, last: None }
    }

    /// Whether to nudge now. If so, it counts as done.
    pub fn take_turn(&mut self, marked: Option<Moment>, now: Moment) -> bool {
        // Our own mark comes back through the watch a moment after the attempt.
        if marked > self.last.map(|last| last + GRACE) {
            self.attempts += u32::from(marked >= Some(self.since));
            self.last = marked;
        }
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.attempts.saturating_sub(1))).min(MAX_PAUSE);
        let due = now.since(self.since) >= GRACE && self.last.is_none_or(|last| now.since(last) >= pause);
        if due {
            (self.attempts, self.last) = (self.attempts + 1, Some(now));
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which replicas nudge an HPA that never mends.
    fn nudges(replicas: usize) -> Vec<i64> {
        let mut losses: Vec<_> = (0..replicas).map(|_| Loss::new(Moment(0))).collect();
        let mut seconds: Vec<i64> = Vec::new();
        for second in 0..1000 {
            let first = second as usize % replicas;
            for replica in (first..replicas).chain(0..first) {
                let marked = seconds.last().map(|at| Moment(at * 1000));
                seconds.extend(losses[replica].take_turn(marked, Moment(second * 1000)).then_some(second));
            }
        }
        seconds
    }

    #[test]
    fn nudges_slow_down_to_one_in_five_minutes() {
        assert_eq!(nudges(1), [1, 6, 16, 36, 76, 156, 316, 616, 916]);
    }

    #[test]
    fn more_replicas_do_not_nudge_more_often() {
        assert_eq!(nudges(3), nudges(1));
    }
}

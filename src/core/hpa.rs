//! The HPA's own arithmetic for an external metric.

use std::{collections::VecDeque, ops::RangeInclusive, time::Duration};

use super::{time::Moment, units::Milli};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MetricType {
    #[default]
    AverageValue,
    Value,
}

/// How far the ratio may be from 1 before the HPA acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tolerance {
    pub down: Milli,
    pub up: Milli,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { down: Milli::new(100), up: Milli::new(100) }
    }
}

impl Tolerance {
    /// The values that the HPA takes for equal to `centre`. At 700 that is 630 to 770.
    pub fn around(self, centre: Milli) -> RangeInclusive<Milli> {
        let margin = |share: Milli| centre.thousandths().saturating_mul(share.thousandths()) / 1000;
        Milli::new(centre.thousandths().saturating_sub(margin(self.down)))..=centre + Milli::new(margin(self.up))
    }
}

/// What the HPA knows besides the value and the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Formula {
    pub metric_type: MetricType,
    pub tolerance: Tolerance,
    pub spec_replicas: u32,
    /// Surge and Pending pods are in it; terminating ones are not.
    pub status_replicas: u32,
    /// Running and Ready, terminating ones too.
    pub ready_pods: u32,
}

impl Formula {
    pub fn tolerates(&self, value: Milli, target: Milli) -> bool {
        let centre = if self.metric_type == MetricType::Value { target } else { target * self.status_replicas };
        self.tolerance.around(centre).contains(&value)
    }

    /// The replica count that the HPA proposes, before stabilization and limits.
    pub fn propose(&self, value: Milli, target: Milli) -> u32 {
        match self.metric_type {
            MetricType::AverageValue if self.tolerates(value, target) => self.status_replicas,
            MetricType::AverageValue => value.covered_by(target),
            MetricType::Value if self.tolerates(value, target) => self.spec_replicas,
            // In floats, as the HPA does it: 0.28 × 25 comes to 7.000000000000001, and so to 8.
            MetricType::Value => {
                (value.thousandths() as f64 / target.thousandths() as f64 * f64::from(self.ready_pods)).ceil() as u32
            }
        }
    }
}

/// What an HPA with no `behavior` makes of its proposals over time.
#[derive(Clone, Debug)]
pub struct Controller {
    bounds: RangeInclusive<u32>,
    stabilization: Duration,
    proposals: VecDeque<(Moment, u32)>,
}

impl Controller {
    pub fn new(bounds: RangeInclusive<u32>, stabilization: Duration) -> Self {
        Self { bounds, stabilization, proposals: VecDeque::new() }
    }

    /// The new `spec.replicas`. A failed or empty read is `None`: it changes nothing and is not remembered.
    pub fn sync(&mut self, now: Moment, current: u32, proposal: Option<u32>) -> u32 {
        let Some(proposal) = proposal else { return current };
        if self.proposals.is_empty() {
            self.proposals.push_back((now, current));
        }
        self.proposals.retain(|(at, _)| now.since(*at) < self.stabilization);
        self.proposals.push_back((now, proposal));
        let highest = self.proposals.iter().map(|(_, replicas)| *replicas).fold(proposal, u32::max);
        highest.min(current.saturating_mul(2).max(4)).clamp(*self.bounds.start(), *self.bounds.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_formula_gives_what_a_real_hpa_was_seen_to_choose() {
        // spec.replicas, status.replicas, value, target, the HPA's choice
        for (spec, status, value, target, chosen) in [
            (8, 8, 100, 75, 2),
            (8, 8, 800, 75, 11),
            (10, 11, 700, 70, 11),
            (10, 11, 692, 70, 10),
            (20, 21, 1500, 70, 21),
        ] {
            let formula = Formula { spec_replicas: spec, status_replicas: status, ..Formula::default() };
            assert_eq!(formula.propose(Milli::whole(value), Milli::whole(target)), chosen, "{value}");
        }
    }

    #[test]
    fn growth_is_limited_and_shrinking_waits_for_the_window() {
        let mut hpa = Controller::new(1..=100, Duration::from_secs(300));
        assert_eq!(hpa.sync(Moment(0), 3, Some(20)), 6);
        assert_eq!(hpa.sync(Moment(15_000), 20, Some(0)), 20);
        assert_eq!(hpa.sync(Moment(300_000), 20, None), 20);
        assert_eq!(hpa.sync(Moment(315_000), 20, Some(0)), 1);
    }
}

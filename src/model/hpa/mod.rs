//! The HPA's own arithmetic for an external metric.

mod controller;

use std::ops::RangeInclusive;

use serde_json::Value;

pub use self::controller::{Behavior, Controller};
use super::units::Milli;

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

/// `0.2`, `"0.2"` or `"200m"`.
fn quantity(value: &Value) -> Option<Milli> {
    let number = value.as_f64().or_else(|| {
        let text = value.as_str()?;
        text.strip_suffix('m').map_or(text.parse().ok(), |digits| Some(digits.parse::<f64>().ok()? / 1000.0))
    });
    Milli::from_f64(number?)
}

impl Tolerance {
    /// From an HPA's `behavior`.
    pub fn declared(behavior: &Value) -> Self {
        let (read, usual) = (|way: &str| quantity(&behavior[way]["tolerance"]), Self::default());
        Self { down: read("scaleDown").unwrap_or(usual.down), up: read("scaleUp").unwrap_or(usual.up) }
    }

    /// Where the feature is off, the HPA silently keeps its usual tolerance. Reckoning with too much is safe.
    pub fn or_usual(self) -> Self {
        Self { down: self.down.max(Self::default().down), up: self.up.max(Self::default().up) }
    }

    /// The values that the HPA takes for equal to `centre`. At 700 that is 630 to 770.
    pub fn around(self, centre: Milli) -> RangeInclusive<Milli> {
        let margin = |share: Milli| centre.thousandths().saturating_mul(share.thousandths()) / 1000;
        Milli::new(centre.thousandths().saturating_sub(margin(self.down)))..=centre + Milli::new(margin(self.up))
    }
}

/// What the HPA knows besides the value and the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HpaFormula {
    pub metric_type: MetricType,
    pub tolerance: Tolerance,
    pub spec_replicas: u32,
    /// Surge and Pending pods are in it; terminating ones are not.
    pub status_replicas: u32,
    /// Running and Ready, terminating ones too.
    pub ready_pods: u32,
}

impl HpaFormula {
    pub fn tolerates(&self, value: Milli, target: Milli) -> bool {
        let centre = if self.metric_type == MetricType::Value { target } else { target * self.status_replicas };
        self.tolerance.around(centre).contains(&value)
    }

    /// A value just outside the tolerance, where `total` calls for another count but is within it. `None` also where
    /// every such value would go past that count, as one that is over 10% of 20 replicas does.
    pub fn value_that_acts(&self, total: Milli, target: Milli) -> Option<Milli> {
        let (wanted, band) = (total.covered_by(target), self.tolerance.around(target * self.spec_replicas));
        let step = target / 100;
        let nearest = if wanted > self.spec_replicas { *band.end() + step } else { *band.start() - step };
        (band.contains(&total) && wanted != self.spec_replicas && nearest.covered_by(target) == wanted)
            .then_some(nearest)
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
            let formula = HpaFormula { spec_replicas: spec, status_replicas: status, ..HpaFormula::default() };
            assert_eq!(formula.propose(Milli::whole(value), Milli::whole(target)), chosen, "{value}");
        }
    }
}

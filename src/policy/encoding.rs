//! Finds the number that makes the HPA choose the replica count that the total calls for.

use super::{
    decision::{Encoding, Value},
    pod_counts::PodCounts,
};
use crate::model::{
    hpa::{HpaFormula, MetricType},
    observation::{Observation, Replicas},
    trigger::Trigger,
    units::Milli,
};

pub fn encode(
    trigger: &Trigger,
    observation: &Observation,
    formula: &HpaFormula,
    counts: &PodCounts,
    total: Milli,
    load: Option<Milli>,
) -> (Option<Value>, Encoding) {
    let hpa = Hpa { formula, target: trigger.target, whole_target: trigger.whole_target() };
    if formula.spec_replicas == 0 || observation.hpa_settings.scaling_modifiers {
        let whole = total.thousandths().div_ceil(1000);
        return (Some(Value { exact: total, whole, whole_agrees: true }), Encoding::Total);
    }
    match (observation.replicas, formula.metric_type) {
        (Replicas::Alone, _) => (load.map(|load| hpa.with_whole(load)), Encoding::Total),
        (Replicas::Siblings, _) => hpa.for_siblings(total, load, counts),
        (Replicas::Scale { .. }, MetricType::AverageValue) => hpa.average_value(total, load),
        (Replicas::Scale { .. }, MetricType::Value) => hpa.per_pod(total),
    }
}

/// For a total that does not depend on the replicas.
pub fn unchanged(trigger: &Trigger, total: Milli) -> Value {
    Hpa { formula: &HpaFormula::default(), target: trigger.target, whole_target: trigger.whole_target() }
        .with_whole(total)
}

struct Hpa<'a> {
    formula: &'a HpaFormula,
    target: Milli,
    whole_target: u64,
}

impl Hpa<'_> {
    /// Within its tolerance the HPA proposes `status.replicas`. During a surge that is above `spec.replicas`,
    /// so "target × replicas" would add a replica at every sync. When it lags behind, one would be lost.
    fn average_value(&self, total: Milli, load: Option<Milli>) -> (Option<Value>, Encoding) {
        let (wanted, proposed) = (total.covered_by(self.target), self.propose(total));
        let spec = self.formula.spec_replicas;
        let band = self.formula.tolerance.around(self.target * self.formula.status_replicas);
        let nearest = if proposed > wanted.max(spec) {
            let below = band.start().thousandths().saturating_sub(1);
            [below / 1000 * 1000, below]
        } else if proposed < wanted.min(spec) {
            let above = band.end().thousandths().saturating_add(1);
            [above.div_ceil(1000).saturating_mul(1000), above]
        } else {
            return (Some(self.with_whole(total)), Encoding::Total);
        };

        let mut candidates = nearest.into_iter().map(|thousandths| self.with_whole(Milli::new(thousandths)));
        match candidates.find(|value| self.propose(value.exact) == wanted && value.whole_agrees) {
            Some(value) => (Some(value), Encoding::OutsideTolerance),
            // A measurement does not grow with the replicas, so the overshoot ends where the tolerance does.
            // But when the count is right as it is, that would only make it swing: 22, 23, 22, 23.
            None if proposed > spec && wanted < spec && load == Some(total) => {
                (Some(self.with_whole(total)), Encoding::Total)
            }
            None => (None, Encoding::Hold),
        }
    }

    /// `metricType: Value`: the HPA multiplies by its Ready pods, and holds `spec.replicas` near the target.
    fn per_pod(&self, total: Milli) -> (Option<Value>, Encoding) {
        let spec = self.formula.spec_replicas;
        let hold = self.target * spec;
        let share = total / self.formula.ready_pods;
        // Surge and draining pods thin out each pod's share, but the workload as a whole is still on target.
        let only_thinned = self.propose(share) < spec && self.formula.tolerance.around(hold).contains(&total);
        if total == hold || only_thinned {
            return (Some(self.with_whole(self.target)), Encoding::Hold);
        }
        let wanted = total.covered_by(self.target);
        let neighbours = [share, Milli::new(share.thousandths().saturating_sub(1)), share + Milli::new(1)];
        let held = self.formula.tolerance.around(self.target).contains(&share);
        let exact = neighbours.into_iter().find(|value| held || self.propose(*value) == wanted).unwrap_or(share);
        (Some(self.with_whole(exact)), Encoding::PerPod)
    }

    /// A sidecar's count of siblings may include surge pods and miss Pending ones, so it never sends a number
    /// made from that count. Allowances may keep the replicas that it hears from, but never add one.
    fn for_siblings(&self, total: Milli, load: Option<Milli>, counts: &PodCounts) -> (Option<Value>, Encoding) {
        let heard = self.target * counts.live.saturating_sub(counts.silent);
        let sound = load.is_some_and(|load| {
            let same_count = total.covered_by(self.target) == load.covered_by(self.target);
            total == load || total < heard && (same_count || counts.silent > 0)
        });
        if sound { (Some(self.with_whole(total)), Encoding::Total) } else { (None, Encoding::Hold) }
    }

    fn propose(&self, value: Milli) -> u32 {
        self.formula.propose(value, self.target)
    }

    /// Adds the whole number that, beside the whole target, leads to the same proposal.
    fn with_whole(&self, exact: Milli) -> Value {
        let scaled = exact.thousandths().saturating_mul(self.whole_target) as f64 / self.target.thousandths() as f64;
        let (down, up) = (scaled.floor() as u64, scaled.ceil() as u64);
        let agreeing = [up, down, up.saturating_add(1), down.saturating_sub(1)].into_iter().find(|whole| {
            self.formula.propose(Milli::whole(*whole), Milli::whole(self.whole_target)) == self.propose(exact)
        });
        Value { exact, whole: agreeing.unwrap_or(up), whole_agrees: agreeing.is_some() }
    }
}

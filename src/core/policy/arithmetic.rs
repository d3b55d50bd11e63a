//! A decision's working, written out for a person.

use super::{Decision, Rule, decision::Terms};
use crate::core::{hpa::MetricType, units::Milli};

impl Decision {
    pub fn arithmetic(&self, target: Milli) -> Vec<String> {
        let Self { total, silent, measured, .. } = self;
        let (replicas, load) = (self.formula.spec_replicas, self.load.unwrap_or_default());
        let (hold, mean) = (format!("{target} x {replicas} replicas"), self.sum / *measured);
        let mut lines = match self.rule {
            Rule::Overloaded => vec![format!("mean {mean} > target {target}: max(load {load}, {hold}) = {total}")],
            Rule::SilentPods => vec![format!("load {load} + {target} x {silent} silent, up to {hold} = {total}")],
            Rule::Measured if *total == load => vec![format!("mean {mean} <= target {target}: the load, {total}")],
            Rule::Measured => vec![format!("load {load}, but the present pods' own means add up to {total}")],
            Rule::NoneReady => vec![format!("{hold} = {total}")],
            Rule::AtZero | Rule::Formula | Rule::Query => vec![],
        };
        lines.extend(self.sending());
        if let Some((value, proposal)) = self.value.zip(self.proposal) {
            let (value, formula) = (value.exact, &self.formula);
            lines.push(match formula.metric_type {
                _ if formula.tolerates(value, target) => {
                    format!("{value} is within the HPA's tolerance, so it proposes {proposal}")
                }
                MetricType::AverageValue => format!("the HPA proposes ceil({value} / {target}) = {proposal}"),
                MetricType::Value => {
                    format!("the HPA proposes ceil({value} / {target} x {} Ready) = {proposal}", formula.ready_pods)
                }
            });
        }
        lines
    }

    /// What is to be said when the number sent is not simply the total.
    pub(super) fn sending(&self) -> impl Iterator<Item = String> {
        let sent = match (self.value.map(|value| value.exact), self.terms) {
            (None, _) => Some("sent as an empty list, which holds the replicas and shows as <unknown>".into()),
            (Some(_), Terms::Total) => None,
            (Some(value), Terms::OutsideTolerance) => {
                Some(format!("sent as {value}, or the HPA's tolerance would choose status.replicas"))
            }
            (Some(value), Terms::PerPod) => Some(format!("sent as {value} for each Ready pod")),
            (Some(value), Terms::Hold) => Some(format!("sent as the target, {value}, which holds")),
        };
        let coarse = self.value.is_some_and(|value| !value.whole_agrees);
        sent.into_iter()
            .chain(coarse.then(|| "KEDA before 2.17 reads whole numbers, and will choose another count".into()))
    }
}

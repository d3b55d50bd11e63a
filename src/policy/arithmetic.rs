//! A decision's working, written out for a person.

use super::{
    Decision,
    decision::{Basis, Encoding, Step},
};
use crate::model::{hpa::MetricType, trigger::Trigger};

impl Decision {
    pub fn arithmetic(&self, trigger: &Trigger) -> Vec<String> {
        let target = trigger.target;
        let mut lines = match &self.basis {
            Basis::Load(load) if self.formula.spec_replicas > 0 => {
                vec![format!("a load of {load} fills {:.1} replicas of {target}", load.to_f64() / target.to_f64())]
            }
            Basis::Forecast(forecast) => forecast.working(),
            Basis::Estimate(estimate) => estimate.working(trigger, self.load.unwrap_or_default()),
            Basis::None | Basis::Load(_) => Vec::new(),
        };
        lines.extend(self.steps.iter().map(|Step { rule, total, working, .. }| match working {
            Some(working) => format!("{rule} ({working}): {total}"),
            None => format!("{rule}: {total}"),
        }));
        lines.extend(self.remarks.iter().cloned().chain(self.sending()));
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
        let sent = match (self.value.map(|value| value.exact), self.encoding) {
            (None, _) => Some("sent as an empty list, which holds the replicas and shows as <unknown>".into()),
            (Some(_), Encoding::Total) => None,
            (Some(value), Encoding::OutsideTolerance) => {
                Some(format!("sent as {value}, or the HPA's tolerance would choose status.replicas"))
            }
            (Some(value), Encoding::PerPod) => Some(format!("sent as {value} for each Ready pod")),
            (Some(value), Encoding::Hold) => Some(format!("sent as the target, {value}, which holds")),
        };
        let coarse = self.value.is_some_and(|value| !value.whole_agrees);
        sent.into_iter()
            .chain(coarse.then(|| "KEDA before 2.17 reads whole numbers, and will choose another count".into()))
    }
}

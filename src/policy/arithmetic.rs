//! A decision's working, written out for a person.

use std::cmp::Ordering;

use super::{Decision, Rule, decision::Encoding, forecast::Forecast};
use crate::model::{
    hpa::MetricType,
    trigger::{Policy, Trigger},
    units::Milli,
};

impl Decision {
    pub fn arithmetic(&self, trigger: &Trigger) -> Vec<String> {
        let Self { total, silent_replicas: silent, .. } = self;
        let (target, replicas) = (trigger.target, self.formula.spec_replicas);
        let hold = format!("{target} x {replicas} replicas");
        let mean = match self.pods_per_replica {
            1 => self.mean_per_replica.to_string(),
            pods => format!("{} for a replica of {pods} pods", self.mean_per_replica),
        };
        let plain = self.load.unwrap_or_default();
        let (name, load, mut lines) = match (&self.estimate, &self.forecast) {
            (Some(estimate), _) => ("estimate", estimate.total, estimate.working(trigger, plain)),
            (None, Some(forecast)) => {
                ("forecast", forecast.with_margin(target * replicas), forecast.working(target * replicas))
            }
            (None, None) => ("load", plain, self.why_plain(trigger).into_iter().collect()),
        };
        lines.extend(match self.rule {
            Rule::Overloaded => Some(format!("mean {mean} > target {target}: max({name} {load}, {hold}) = {total}")),
            Rule::SilentPods => Some(format!("{name} {load} + {target} x {silent} silent, up to {hold} = {total}")),
            Rule::Measured if *total == load => Some(format!("mean {mean} <= target {target}: the {name}, {total}")),
            Rule::Measured => Some(format!("{name} {load}, but the present pods' own means add up to {total}")),
            Rule::GatewayBacklog => Some(format!("the backlog, up to what may start before a pod is Ready = {total}")),
            Rule::HistoryTooShort | Rule::GatewayUnknown => {
                Some(format!("{name} {load} so far, held at {hold} = {total}"))
            }
            Rule::NoneReady => Some(format!("{hold} = {total}")),
            Rule::Stale | Rule::AtZero | Rule::ScalingModifiers | Rule::Query => None,
        });
        if self.held_at_gateway >= 0.5 {
            lines.insert(
                0,
                format!("the gateway holds {:.0} requests now, which count as waiting", self.held_at_gateway),
            );
        }
        lines.extend(self.gateway_problem.as_ref().map(ToString::to_string));
        if let Some(reason) = &self.staleness {
            lines.push(format!("{reason}; meanwhile a value is sent only if it is sure to add replicas"));
        }
        if !self.history_missing.is_zero() {
            let seconds = super::history::whole_seconds(self.history_missing);
            lines.push(format!("replicas can be removed in {seconds}s, when this scaler has seen a whole window"));
        }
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

    fn why_plain(&self, trigger: &Trigger) -> Option<String> {
        let why = match self.rule {
            Rule::ScalingModifiers => "scalingModifiers takes the plain load",
            Rule::Overloaded | Rule::SilentPods | Rule::Measured => "the scaler knows of no replicas to scale",
            _ => return None,
        };
        (trigger.policy == Policy::Forecast).then(|| format!("no forecast: {why}"))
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

impl Forecast {
    fn working(&self, hold: Milli) -> Vec<String> {
        let Self { level, ahead, waiting, backlog, margin, .. } = self;
        let [steady_for, start_up] = [self.steady_for, self.start_up].map(humantime::format_duration);
        let trend = match ahead.cmp(level) {
            Ordering::Less => format!("falling, so {ahead}"),
            Ordering::Equal => "no trend".into(),
            Ordering::Greater => format!("rising, and a pod takes {start_up} to start, so {ahead}"),
        };
        let mut lines = vec![format!("demand {level} over the last {steady_for}; {trend}")];
        if *backlog > Milli::ZERO {
            lines.push(format!("{ahead} + {backlog} to clear {waiting} waiting = {}", self.load()));
        }
        if self.with_margin(hold) > self.load() {
            lines.push(format!("{} + {margin} for noise, up to {hold} = {}", self.load(), self.with_margin(hold)));
        }
        lines
    }
}

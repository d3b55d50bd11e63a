//! What an HPA makes of its proposals over time: stabilization, rate limits and bounds.

use std::{collections::VecDeque, ops::RangeInclusive, sync::Arc, time::Duration};

use serde::Deserialize;

use crate::model::time::Moment;

const DEFAULT_STABILIZATION: Duration = Duration::from_secs(300);
const MAX_STABILIZATION: u32 = 3600;
const MAX_PERIOD: u32 = 1800;
const DOUBLE: Limit = Limit { kind: Kind::Percent, value: 100, period_seconds: 15 };
const FOUR_PODS: Limit = Limit { kind: Kind::Pods, value: 4, period_seconds: 15 };

/// An HPA's `behavior`, as it is written.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Behavior {
    scale_up: Rules,
    scale_down: Rules,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Rules {
    stabilization_window_seconds: Option<u32>,
    select_policy: Select,
    policies: Vec<Limit>,
    /// It belongs to the formula.
    #[serde(rename = "tolerance")]
    _tolerance: serde::de::IgnoredAny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum Select {
    #[default]
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Limit {
    #[serde(rename = "type")]
    kind: Kind,
    value: u32,
    period_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Kind {
    Pods,
    Percent,
}

impl Behavior {
    /// What the API server would refuse.
    pub fn check(&self) -> Result<(), &'static str> {
        for rules in [&self.scale_up, &self.scale_down] {
            if rules.stabilization_window_seconds > Some(MAX_STABILIZATION) {
                return Err("stabilizationWindowSeconds may be 3600 at most");
            }
            if rules.policies.iter().any(|limit| limit.value == 0 || !(1..=MAX_PERIOD).contains(&limit.period_seconds))
            {
                return Err("a policy needs a value above 0, and periodSeconds from 1 to 1800");
            }
        }
        Ok(())
    }
}

impl Behavior {
    /// How long the HPA waits before it removes a replica. `None` if it never does.
    pub fn scale_down_delay(behavior: Option<&Self>) -> Option<Duration> {
        match behavior.map(|own| &own.scale_down) {
            Some(Rules { select_policy: Select::Disabled, .. }) => None,
            rules => Some(rules.map_or(DEFAULT_STABILIZATION, |own| own.window(DEFAULT_STABILIZATION))),
        }
    }
}

impl Rules {
    fn window(&self, usual: Duration) -> Duration {
        self.stabilization_window_seconds.map_or(usual, |seconds| Duration::from_secs(seconds.into()))
    }
}

#[derive(Clone, Debug)]
pub struct Controller {
    bounds: RangeInclusive<u32>,
    /// With none, the HPA follows older rules than those of an empty one.
    behavior: Option<Arc<Behavior>>,
    stabilization: Duration,
    proposals: VecDeque<(Moment, u32)>,
    /// Its own changes to the replicas.
    changes: VecDeque<(Moment, i64)>,
}

impl Controller {
    /// With no `behavior`, in a cluster that has this stabilization window.
    pub fn new(bounds: RangeInclusive<u32>, stabilization: Duration) -> Self {
        Self { bounds, behavior: None, stabilization, proposals: VecDeque::new(), changes: VecDeque::new() }
    }

    pub fn following(bounds: RangeInclusive<u32>, behavior: Option<Arc<Behavior>>) -> Self {
        let stabilization =
            behavior.as_ref().map_or(DEFAULT_STABILIZATION, |own| own.scale_down.window(DEFAULT_STABILIZATION));
        Self { behavior, ..Self::new(bounds, stabilization) }
    }

    /// The new `spec.replicas`. A failed or empty read is `None`: it changes nothing and is not remembered.
    pub fn sync(&mut self, now: Moment, current: u32, proposal: Option<u32>) -> u32 {
        if self.proposals.is_empty() {
            self.proposals.push_back((now, current));
        }
        let wanted =
            proposal.filter(|_| self.bounds.contains(&current)).map_or(current, |own| self.temper(now, current, own));
        let chosen = wanted.clamp(*self.bounds.start(), *self.bounds.end());
        self.changes.retain(|(at, _)| now.since(*at).as_secs() < MAX_PERIOD.into());
        self.changes.extend((chosen != current).then_some((now, i64::from(chosen) - i64::from(current))));
        chosen
    }

    fn temper(&mut self, now: Moment, current: u32, proposal: u32) -> u32 {
        let patience = self.behavior.as_ref().map_or(Duration::ZERO, |own| own.scale_up.window(Duration::ZERO));
        self.proposals.retain(|(at, _)| now.since(*at) < self.stabilization.max(patience));
        self.proposals.push_back((now, proposal));
        let within = |span| self.proposals.iter().filter(move |(at, _)| now.since(*at) < span).map(|(_, count)| *count);
        let highest = within(self.stabilization).fold(proposal, u32::max);
        let Some(behavior) = &self.behavior else { return highest.min(current.saturating_mul(2).max(4)) };

        let steady = current.clamp(within(patience).fold(proposal, u32::min), highest);
        let (rules, usual, sign): (_, &[_], _) = if steady > current {
            (&behavior.scale_up, &[FOUR_PODS, DOUBLE], 1)
        } else {
            (&behavior.scale_down, &[DOUBLE], -1)
        };
        let room = |limit: &Limit| {
            let recent = self.changes.iter().filter(|(at, _)| now.since(*at).as_secs() < limit.period_seconds.into());
            let before = i64::from(current) - recent.map(|(_, change)| change).sum::<i64>();
            let scaled = before as f64 * (1.0 + sign as f64 * f64::from(limit.value) / 100.0);
            let furthest = match limit.kind {
                Kind::Pods => before + sign * i64::from(limit.value),
                Kind::Percent if sign > 0 => scaled.ceil() as i64,
                Kind::Percent => scaled as i64,
            };
            ((furthest - i64::from(current)) * sign).max(0)
        };
        let rooms = if rules.policies.is_empty() { usual } else { &rules.policies }.iter().map(room);
        let room = match rules.select_policy {
            Select::Max => rooms.max(),
            Select::Min => rooms.min(),
            Select::Disabled => None,
        };
        (i64::from(current) + sign * room.unwrap_or(0).min(steady.abs_diff(current).into())) as u32
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// One proposal every 15 s.
    fn follow(behavior: Value, mut replicas: u32, proposals: &[u32]) -> Vec<u32> {
        let mut hpa = Controller::following(1..=100, Some(serde_json::from_value(behavior).unwrap()));
        let sync = |(proposal, turn): (&u32, i64)| {
            replicas = hpa.sync(Moment(turn * 15_000), replicas, Some(*proposal));
            replicas
        };
        proposals.iter().zip(0..).map(sync).collect()
    }

    #[test]
    fn growth_is_limited_and_shrinking_waits_for_the_window() {
        let mut hpa = Controller::new(1..=100, Duration::from_secs(300));
        assert_eq!(hpa.sync(Moment(0), 3, Some(20)), 6);
        assert_eq!(hpa.sync(Moment(15_000), 20, Some(0)), 20);
        assert_eq!(hpa.sync(Moment(300_000), 20, None), 20);
        assert_eq!(hpa.sync(Moment(315_000), 20, Some(0)), 1);
    }

    #[test]
    fn any_behavior_adds_four_pods_or_doubles() {
        assert_eq!(follow(json!({}), 1, &[50; 5]), [5, 10, 20, 40, 50]);
    }

    #[test]
    fn a_window_for_going_up_takes_its_lowest_proposal() {
        let patient = json!({"scaleUp": {"stabilizationWindowSeconds": 40}});
        assert_eq!(follow(patient, 4, &[8, 6, 8, 8, 8, 2]), [4, 4, 4, 6, 8, 8]);
    }

    #[test]
    fn a_policy_counts_from_the_start_of_its_period() {
        let policies = json!([{"type": "Pods", "value": 4, "periodSeconds": 30}, {"type": "Percent", "value": 10, "periodSeconds": 30}]);
        let down = |select| json!({"scaleDown": {"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": policies}});
        assert_eq!(follow(down("Max"), 80, &[10; 5]), [72, 72, 64, 64, 57]);
        assert_eq!(follow(down("Min"), 80, &[10; 5]), [76, 76, 72, 72, 68]);
        assert_eq!(follow(down("Disabled"), 80, &[10; 2]), [80, 80]);
    }
}

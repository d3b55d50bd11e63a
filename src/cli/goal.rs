//! A goal, and what has been learned about a workload's replicas, in words.

use super::screen::{Screen, Style};
use crate::{
    demand::LimitSource,
    model::time::brief,
    status::{
        goal::{BatchingStatus, Confidence, GoalStatus, LatencyStatus, SavingStatus, TrialStatus, lately},
        trigger::TriggerStatus,
    },
};

/// `ttft 2s at p95`.
pub fn name(goal: &GoalStatus) -> String {
    let times: Vec<_> =
        goal.latencies.iter().map(|latency| format!("{} {}", latency.key, brief(latency.goal_seconds))).collect();
    format!("{} at p{}", times.join(" and "), goal.percentile)
}

pub fn draw(screen: &mut Screen, workload: &TriggerStatus) {
    for latency in workload.goal.iter().flat_map(|goal| &goal.latencies) {
        screen.labelled("  Met    ", Style::Bold, &share_met(latency));
    }
    let Some(batching) = &workload.batching else { return };
    if let Some(arrivals) = batching.requests_per_second {
        let full = batching.full_percent.map(|full| format!(", and the replicas are {full:.0}% full"));
        screen.labelled(
            "  Traffic",
            Style::Bold,
            &format!("{arrivals:.1} requests a second{}", full.unwrap_or_default()),
        );
    }
    screen.labelled("  Replica", Style::Bold, &capacity(batching));
    if let Some(goal) = &workload.goal {
        screen.labelled("  Aim    ", Style::Bold, &headroom(goal));
        goal.saving.iter().for_each(|own| screen.labelled("  Saving ", Style::Bold, &saving(own)));
    }
}

fn share_met(latency: &LatencyStatus) -> String {
    let counted = if latency.key == "ttft" { "first tokens" } else { "gaps between tokens" };
    let Some(([at_least, at_most], met)) = latency.met_percent_range.zip(latency.met_percent) else {
        return format!("no {counted} have been counted yet");
    };
    let share =
        format!("{met:.1}% of {counted} were within {} in {}", brief(latency.goal_seconds), latency.counted_time());
    let share = match at_most - at_least < 0.05 {
        true => share,
        false => format!("about {share}; the engine's buckets prove {at_least:.1}% to {at_most:.1}%"),
    };
    match latency.cut_percent {
        cut @ 0.05.. => format!("{share}. {cut:.1}% count as late because a pod that ended cut their requests"),
        _ => share,
    }
}

/// What a replica can take, and how that is known.
fn capacity(batching: &BatchingStatus) -> String {
    let Some(rate) = batching.requests_per_second_per_replica else {
        return match batching.hardly_decodes {
            true => "not known, since the requests hardly decode".into(),
            false => "not known until one has served requests".into(),
        };
    };
    let takes = match batching.requests_per_second_within_goal {
        Some(within) => {
            format!("takes about {within:.1} such requests a second within the goal, and {rate:.1} when full")
        }
        None => format!("takes about {rate:.1} such requests a second"),
    };
    if let Some(tokens) = batching.prompt_tokens_per_second_per_replica {
        return format!("{takes}; it has read {tokens:.0} prompt tokens a second");
    }
    let how = match batching.confidence {
        Confidence::Learning => "a cautious first figure",
        Confidence::Rough => "from a few batches of different sizes",
        Confidence::Sure => "from many batches of different sizes",
    };
    let largest = batching.largest_batch.unwrap_or_default();
    let limit = match (batching.batch_limit, batching.limited_by) {
        (Some(limit), Some(LimitSource::KvCache)) if may_have_lower_limit(batching) => {
            format!("its KV cache would be full at {limit:.0} requests, and {largest:.0} have run at once")
        }
        (Some(limit), Some(LimitSource::KvCache)) => format!("its KV cache is the limit, at {limit:.0} requests"),
        (Some(limit), Some(LimitSource::Arguments)) => format!("its arguments limit a batch to {limit:.0}"),
        (Some(limit), _) => format!("a queue forms at {limit:.0} running"),
        (None, _) => format!("it has run {largest:.0} at once, and has shown no limit"),
    };
    let doubt = if may_have_lower_limit(batching) { ", or fewer if a batch limit has yet to show" } else { "" };
    format!("{takes} ({how}){doubt}; {limit}")
}

fn may_have_lower_limit(batching: &BatchingStatus) -> bool {
    match (batching.batch_limit, batching.limited_by) {
        (Some(limit), Some(LimitSource::KvCache)) => batching.largest_batch.unwrap_or_default() < limit * 0.9,
        (limit, _) => limit.is_none(),
    }
}

fn headroom(goal: &GoalStatus) -> String {
    let trial = |own: &TrialStatus| {
        format!(
            "{:.0}% full would have been {:.1}% late on {:.1} replicas",
            own.full_percent, own.late_percent, own.mean_replicas
        )
    };
    match goal.backtest.iter().map(trial).collect::<Vec<_>>() {
        none if none.is_empty() => format!("{:.0}% full", goal.aim_full_percent),
        trials => {
            format!("{:.0}% full. Over {}, {}", goal.aim_full_percent, lately(goal.backtest_seconds), trials.join("; "))
        }
    }
}

fn saving(saving: &SavingStatus) -> String {
    let amount = match saving.percent {
        0.0 => "none".into(),
        more @ ..0.0 => format!("none: it took {}% more", -more),
        saved => format!("{saved}%"),
    };
    let is_young = saving.percent < 0.0 && saving.seconds < 2.0 * 3600.0;
    let start = if is_young { ". That includes the replicas that the goal began with" } else { "" };
    format!(
        "{amount}. Over {} it had {:.1} replicas on average, and a fixed fleet would have needed {} for this goal{start}",
        lately(saving.seconds),
        saving.mean_replicas,
        saving.fixed_replicas
    )
}

pub const TABLE_HEADER: [&str; 7] = ["WORKLOAD", "GOAL", "MET", "TRAFFIC", "CAPACITY", "FULL", "MODEL"];

/// The cells after the workload's name.
pub fn table_cells(workload: &TriggerStatus) -> Option<[String; 6]> {
    let (goal, batching) = (workload.goal.as_ref()?, workload.batching.clone().unwrap_or_default());
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let least_met = goal.least_met_percent();
    let model = match batching.confidence {
        _ if goal.latencies.iter().any(|latency| latency.out_of_reach.is_some()) => "out of reach",
        _ if batching.hardly_decodes => "no decoding",
        _ if batching.prompt_tokens_per_second_per_replica.is_some() => "prompts only",
        Confidence::Learning => "learning",
        Confidence::Rough => "rough",
        Confidence::Sure if may_have_lower_limit(&batching) => "no limit seen",
        Confidence::Sure => "sure",
    };
    Some([
        name(goal),
        or_dash(least_met.map(|met| format!("{met:.1}%"))),
        or_dash(batching.requests_per_second.map(|rate| format!("{rate:.1}/s"))),
        or_dash(batching.requests_per_second_per_replica.map(|rate| match workload.serving {
            Some(serving) => format!("{:.1}/s", rate * f64::from(serving)),
            None => format!("{rate:.1}/s each"),
        })),
        or_dash(batching.full_percent.map(|full| format!("{full:.0}%"))),
        model.into(),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_has_been_full_is_named_as_the_limit() {
        let batching = BatchingStatus {
            requests_per_second_per_replica: Some(6.3),
            batch_limit: Some(300.0),
            largest_batch: Some(296.0),
            limited_by: Some(LimitSource::KvCache),
            ..BatchingStatus::default()
        };
        assert!(capacity(&batching).ends_with("); its KV cache is the limit, at 300 requests"));
    }

    #[test]
    fn traffic_and_the_capacity_of_the_serving_replicas_have_a_column_each() {
        let batching = BatchingStatus {
            requests_per_second: Some(3.8),
            requests_per_second_per_replica: Some(1.7),
            ..BatchingStatus::default()
        };
        let (batching, goal) = (Some(batching), Some(GoalStatus::default()));
        let cells =
            table_cells(&TriggerStatus { serving: Some(3), batching, goal, ..TriggerStatus::default() }).unwrap();
        let named: Vec<_> = TABLE_HEADER[1..].iter().zip(cells).map(|(name, cell)| format!("{name} {cell}")).collect();
        assert_eq!(named[2..4], ["TRAFFIC 3.8/s", "CAPACITY 5.1/s"]);
    }

    #[test]
    fn a_capacity_is_in_doubt_until_a_limit_is_known() {
        let said = |limit: f64, source| {
            capacity(&BatchingStatus {
                requests_per_second_per_replica: Some(2.5),
                batch_limit: Some(limit),
                limited_by: Some(source),
                largest_batch: Some(24.0),
                ..BatchingStatus::default()
            })
        };
        assert!(said(143.0, LimitSource::KvCache).contains("or fewer"));
        assert!(!said(25.0, LimitSource::KvCache).contains("or fewer"));
        assert!(!said(32.0, LimitSource::Arguments).contains("or fewer"));
    }
}

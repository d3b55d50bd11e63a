//! A goal, and what has been learned about a workload's replicas, in words.

use super::screen::{Screen, Style};
use crate::{
    model::time::brief,
    status::{
        goal::{BatchingStatus, Confidence, GoalStatus, LatencyStatus},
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
    if workload.goal.as_ref().is_some_and(|goal| goal.starved) {
        screen.labelled(
            "  Short  ",
            Style::Yellow,
            "pods are Pending or it is at maxReplicaCount, so lateness teaches nothing now",
        );
    }
    let Some(batching) = &workload.batching else { return };
    if let Some(capacity) = batching.requests_per_second_per_replica {
        let text = match batching.batch_limit {
            Some(limit) => format!(
                "finishes about {capacity:.1} such requests a second when full; a queue forms at {limit:.0} running"
            ),
            None => format!(
                "finishes about {capacity:.1} such requests a second, or more: no queue has shown its limit yet"
            ),
        };
        screen.labelled("  Replica", Style::Bold, &text);
    }
    if let Some(full) = batching.full_percent {
        let aim = workload.goal.as_ref().map(|goal| format!(", and the aim is {:.0}%", goal.aim_full_percent));
        screen.labelled(
            "  Full   ",
            Style::Bold,
            &format!("the replicas are {full:.0}% full{}", aim.unwrap_or_default()),
        );
    }
    screen.labelled("  Model  ", Style::Bold, &how_sure(batching, workload.goal.is_some()));
}

fn share_met(latency: &LatencyStatus) -> String {
    let counted = if latency.key == "ttft" { "first tokens" } else { "gaps between tokens" };
    let Some(([at_least, at_most], met)) = latency.met_percent_range.zip(latency.met_percent) else {
        return format!("no {counted} have been counted yet");
    };
    let share = format!("{met:.1}% of {counted} were within {} in about the last hour", brief(latency.goal_seconds));
    if at_most - at_least < 0.05 {
        share
    } else {
        format!("about {share}; the engine's buckets prove {at_least:.1}% to {at_most:.1}%")
    }
}

fn how_sure(batching: &BatchingStatus, is_goal: bool) -> String {
    let idle_gap = brief(batching.idle_gap_seconds.unwrap_or_default());
    let meanwhile =
        if is_goal { "busy replicas are kept, and a growing queue adds more" } else { "the plain sum is used" };
    match batching.confidence {
        _ if batching.hardly_decodes && is_goal => {
            "none: the requests hardly decode, or inter_token_latency_seconds is missing, so no busy replica is removed"
                .into()
        }
        _ if batching.hardly_decodes => "none: the requests hardly decode, so the plain sum is right".into(),
        Confidence::Learning => format!("learning: it has not seen enough batches of different sizes, so {meanwhile}"),
        Confidence::Rough => format!("rough: from few batches, an idle replica takes about {idle_gap} between tokens"),
        Confidence::Sure => format!("sure: from many batches, an idle replica takes {idle_gap} between tokens"),
    }
}

pub const TABLE_HEADER: [&str; 6] = ["WORKLOAD", "GOAL", "MET", "REQ/S", "FULL", "MODEL"];

/// The cells after the workload's name.
pub fn table_cells(workload: &TriggerStatus) -> Option<[String; 5]> {
    let (goal, batching) = (workload.goal.as_ref()?, workload.batching.clone().unwrap_or_default());
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let least_met = goal.least_met_percent();
    let model = match batching.confidence {
        _ if goal.latencies.iter().any(|latency| latency.out_of_reach.is_some()) => "out of reach",
        _ if batching.hardly_decodes => "no decoding",
        Confidence::Learning => "learning",
        Confidence::Rough => "rough",
        Confidence::Sure => "sure",
    };
    Some([
        name(goal),
        or_dash(least_met.map(|met| format!("{met:.1}%"))),
        or_dash(batching.requests_per_second_per_replica.map(|rate| format!("{rate:.1}"))),
        or_dash(batching.full_percent.map(|full| format!("{full:.0}%"))),
        model.into(),
    ])
}

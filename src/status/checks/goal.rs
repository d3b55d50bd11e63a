//! Checks of a latency goal, and of a target for `requests`, against what the scaler has learned.

use std::time::Duration;

use super::{Evidence, Finding, pods, scale_in, value};
use crate::{
    demand::Fault,
    model::time::brief,
    status::goal::{GoalStatus, LatencyStatus},
};

/// A few blocks.
const GRACE: Duration = Duration::from_secs(60);
const NOT_MEASURABLE_GRACE: Duration = Duration::from_secs(5 * 60);

/// `ttft 2s at p95`.
fn stated(goal: &GoalStatus, latency: &LatencyStatus) -> String {
    format!("{} {} at p{}", latency.key, brief(latency.goal_seconds), goal.percentile)
}

fn measurable_goal<'a>(evidence: &Evidence<'a>) -> Option<&'a GoalStatus> {
    evidence.status.goal.as_ref().filter(|_| not_measurable(evidence).is_none())
}

pub fn not_measurable(Evidence { status, .. }: &Evidence<'_>) -> Option<Finding> {
    let goal = status.goal.as_ref()?;
    let reads_prompts = status.batching.as_ref().is_some_and(|own| own.prompt_tokens_per_second_per_replica.is_some());
    let finding = if status.batching.as_ref().is_some_and(|batching| batching.hardly_decodes) {
        Finding::failure(
            "inter_token_latency_seconds is missing, or the requests hardly decode, so a goal removes no replica",
            "if Prometheus drops that series, keep it; embeddings and prefill pools need vllm:prompt_tokens_by_source_total \
             or sglang:realtime_tokens_total, or else metric: requests",
        )
    } else if reads_prompts && goal.latencies.iter().all(|latency| latency.key == "itl") {
        Finding::failure("these pods only read prompts, so there is no time between tokens to judge", "state ttft")
    } else if goal.lacks_buckets {
        Finding::failure(
            "requests are served, but the latency histograms have no buckets, so the goal cannot be judged",
            "keep the _bucket series of time_to_first_token_seconds and inter_token_latency_seconds",
        )
    } else {
        return None;
    };
    Some(finding.condition_after(NOT_MEASURABLE_GRACE, "GoalNotMeasurable"))
}

pub fn out_of_reach(evidence: &Evidence<'_>) -> Option<Finding> {
    let goal = measurable_goal(evidence)?;
    let (latency, why) = goal.latencies.iter().find_map(|latency| Some((latency, latency.out_of_reach.as_ref()?)))?;
    let fix =
        "raise the goal, or use a faster GPU or model; until then, replicas are added only to keep the queue short";
    let finding = Finding::failure(format!("{} is out of reach: {why}", stated(goal, latency)), fix);
    Some(finding.condition_after(GRACE, "LateWithoutQueue"))
}

pub fn met(evidence: &Evidence<'_>) -> Option<Finding> {
    let goal = measurable_goal(evidence)?;
    let counted = || goal.latencies.iter().filter_map(|latency| Some((latency, latency.met_percent?)));
    let missed = counted().filter(|(latency, met)| latency.being_missed || *met < goal.percentile);
    let Some((latency, met)) = missed.max_by_key(|(latency, _)| latency.being_missed) else {
        let shares =
            counted().map(|(own, met)| format!("{}: {met:.1}% met it in {}", stated(goal, own), own.counted_time()));
        return Some(match shares.collect::<Vec<_>>() {
            none if none.is_empty() => {
                Finding::skipped(format!("{} has had no traffic yet", stated(goal, goal.latencies.first()?)))
            }
            shares => Finding::ok(shares.join("; ")),
        });
    };
    let shortage = evidence.shortage().filter(|shortage| !shortage.is_harmless);
    let maximum = evidence.observed.and_then(|(_, observation)| observation.hpa_settings.max_replicas);
    // Where another check has found the cause, the fix is that check's.
    let fix_of = |cause: Option<Finding>| cause?.fix;
    let (reason, fix) = match () {
        _ if let Some(fix) = fix_of(out_of_reach(evidence).or_else(|| stuck_pods(evidence))) => ("TooManyLate", fix),
        _ if met < goal.percentile && met + latency.cut_percent >= goal.percentile => {
            let passing =
                || "wait for the share to recover, since those requests were cut by pods that have ended".into();
            ("TooManyLate", fix_of(scale_in::cannot_drain(evidence)).unwrap_or_else(passing))
        }
        _ if let Some(shortage) = shortage => ("CannotGrow", shortage.fix),
        _ if let Some(fix) = fix_of(pods::some_failing(evidence).or_else(|| value::at_maximum(evidence))) => {
            ("CannotGrow", fix)
        }
        _ if goal.starved && evidence.status.replicas >= maximum => ("CannotGrow", "raise maxReplicaCount".into()),
        _ => ("TooManyLate", "the goal is kept over a day; for sudden bursts, raise minReplicaCount".into()),
    };
    let finding = Finding::warning(
        format!("{}: only {met:.1}% met it in {}", stated(goal, latency), latency.counted_time()),
        fix,
    );
    Some(if latency.being_missed { finding.condition_after(GRACE, reason) } else { finding })
}

pub fn stuck_pods(evidence: &Evidence<'_>) -> Option<Finding> {
    let stuck = &evidence.status.batching.as_ref()?.stuck_pods;
    let pod = stuck.first()?;
    let (reason, how) = match pod.fault {
        Fault::Hung => ("Hung", "makes no tokens"),
        Fault::Slow => ("Slow", "is far slower than the other pods"),
    };
    let others = if stuck.len() > 1 { format!(", and {} more are stuck", stuck.len() - 1) } else { String::new() };
    let cause = format!("pod {} is Ready and has {:.0} requests, but {how}{others}", pod.name, pod.requests);
    let fix = format!("read {0} logs {1}, and then {0} delete pod {1}", evidence.kubectl(), pod.name);
    Some(Finding::failure(cause, fix).condition_after(Duration::ZERO, reason))
}

pub fn mixes_unstreamed(evidence: &Evidence<'_>) -> Option<Finding> {
    let cause = "this SGLang does not label streamed requests, and records the first token of any other request late";
    let fix = "stream the requests, or state the goal with itl alone";
    measurable_goal(evidence)?.mixes_unstreamed.then(|| Finding::warning(cause, fix))
}

pub fn nearest_buckets(evidence: &Evidence<'_>) -> Option<Finding> {
    let check = |latency: &LatencyStatus| {
        let (key, goal, below) = (&latency.key, brief(latency.goal_seconds), brief(latency.bound_below_seconds?));
        let Some(above) = latency.bound_above_seconds else {
            let cause = format!(
                "{key} {goal} is beyond the engine's last bucket, so all that takes over {below} counts as late"
            );
            return Some(Finding::warning(cause, format!("state a goal of {below} or less")));
        };
        let bounds = format!("{below} and {}", brief(above));
        let message = format!(
            "{key} {goal} lies between the engine's buckets of {bounds}, so the share is an estimate; on a bound it is exact"
        );
        (latency.bound_below_seconds < Some(above)).then(|| Finding::ok(message))
    };
    measurable_goal(evidence)?.latencies.iter().rev().filter_map(check).max_by_key(|finding| finding.level)
}

pub fn target_fits_cache(Evidence { status, .. }: &Evidence<'_>) -> Option<Finding> {
    let target = status.target;
    let fitting =
        status.batching.as_ref()?.kv_cache_requests.filter(|fitting| status.goal.is_none() && target > *fitting)?;
    let cause = format!(
        "targetValue is {target}, but a pod's KV cache holds only about {fitting:.0} of these requests, so a queue forms before replicas are added"
    );
    Some(Finding::warning(
        cause,
        format!("lower it to {:.0}, or state a goal such as ttft: 2s", (fitting * 0.75).max(1.0)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::{checks, finding::Level, goal::BatchingStatus, trigger::TriggerStatus};

    fn findings(status: TriggerStatus) -> Vec<(Level, String)> {
        let evidence =
            Evidence { status: &status, error: None, observed: None, target: None, longest_start_up: Duration::ZERO };
        checks::run(&evidence).into_iter().map(|finding| (finding.level, finding.message)).collect()
    }

    #[test]
    fn a_goal_out_of_reach_fails_and_its_nearest_bounds_are_named() {
        let latency = LatencyStatus {
            key: "ttft".into(),
            goal_seconds: 0.15,
            bound_below_seconds: Some(0.1),
            bound_above_seconds: Some(0.25),
            out_of_reach: Some("it takes 180ms".into()),
            ..LatencyStatus::default()
        };
        let goal = GoalStatus { percentile: 95.0, latencies: vec![latency], ..GoalStatus::default() };
        let found = findings(TriggerStatus { goal: Some(goal), ..TriggerStatus::default() });
        assert!(found[0] == (Level::Failure, "ttft 150ms at p95 is out of reach: it takes 180ms".into()));
        assert!(found.iter().any(|(_, message)| message.contains("buckets of 100ms and 250ms")));
    }

    #[test]
    fn missing_buckets_are_not_taken_for_missing_traffic() {
        let goal =
            GoalStatus { latencies: vec![LatencyStatus::default()], lacks_buckets: true, ..GoalStatus::default() };
        let found = findings(TriggerStatus { goal: Some(goal), ..TriggerStatus::default() });
        assert!(found.len() == 1 && found[0].0 == Level::Failure && found[0].1.contains("no buckets"));
    }

    #[test]
    fn work_that_only_reads_prompts_takes_ttft_and_not_itl_alone() {
        let fails = |key: &str| {
            let latencies = vec![LatencyStatus { key: key.into(), ..LatencyStatus::default() }];
            let goal = Some(GoalStatus { latencies, ..GoalStatus::default() });
            let batching =
                BatchingStatus { prompt_tokens_per_second_per_replica: Some(9e3), ..BatchingStatus::default() };
            let found = findings(TriggerStatus { goal, batching: Some(batching), ..TriggerStatus::default() });
            found.iter().any(|(level, _)| *level == Level::Failure)
        };
        assert_eq!(["ttft", "itl"].map(fails), [false, true]);
    }

    #[test]
    fn only_a_target_above_what_the_cache_holds_is_warned_of() {
        let batching = Some(BatchingStatus { kv_cache_requests: Some(12.0), ..BatchingStatus::default() });
        let with_target =
            |target| findings(TriggerStatus { target, batching: batching.clone(), ..TriggerStatus::default() });
        assert!(with_target(24.0)[0].1.contains("holds only about 12"));
        assert!(with_target(9.0).is_empty());
    }
}

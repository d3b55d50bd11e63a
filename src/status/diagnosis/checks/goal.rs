//! Checks of a latency goal, and of a target for `requests`, against what the scaler has learned.

use super::Section;
use crate::{
    model::time::brief,
    status::live::{BatchingStatus, GoalStatus, LatencyStatus, WorkloadStatus},
};

pub fn check(section: &mut Section, workload: &WorkloadStatus) {
    let batching = workload.batching.clone().unwrap_or_default();
    let Some(goal) = &workload.goal else { return target_fits_cache(section, workload.target, &batching) };
    if let Some((cause, fix)) = goal.why_not_measurable(Some(&batching)) {
        return section.fail("goal", cause, fix);
    }
    if goal.mixes_unstreamed {
        let cause =
            "this SGLang does not label streamed requests, and records the first token of any other request late";
        section.warn("goal", cause, "stream the requests, or state the goal with itl alone");
    }
    for latency in &goal.latencies {
        is_met(section, goal, latency);
        nearest_bounds(section, latency);
    }
}

fn is_met(section: &mut Section, goal: &GoalStatus, latency: &LatencyStatus) {
    let stated = format!("{} {} at p{}", latency.key, brief(latency.goal_seconds), goal.percentile);
    if let Some(reason) = &latency.out_of_reach {
        let fix =
            "raise the goal, or use a faster GPU or model; until then, replicas are added only to keep the queue short";
        return section.fail("goal", format!("{stated} is out of reach: {reason}"), fix);
    }
    match latency.met_percent {
        None => section.skip("goal", format!("{stated} has had no traffic yet")),
        Some(met) if met >= goal.percentile => {
            section.ok("goal", format!("{stated}: {met:.1}% met it in about the last hour"))
        }
        Some(met) => {
            let fix = goal.fix_when_missed();
            section.warn("goal", format!("{stated}: only {met:.1}% met it in about the last hour"), fix);
        }
    }
}

fn nearest_bounds(section: &mut Section, latency: &LatencyStatus) {
    let (key, goal) = (&latency.key, brief(latency.goal_seconds));
    match (latency.bound_below_seconds, latency.bound_above_seconds) {
        (Some(below), Some(above)) if below < above => {
            let bounds = format!("{} and {}", brief(below), brief(above));
            section.ok("goal-buckets", format!("{key} {goal} lies between the engine's buckets of {bounds}, so the share is an estimate; on a bound it is exact"));
        }
        (Some(last), None) => {
            let cause = format!(
                "{key} {goal} is beyond the engine's last bucket, so all that takes over {} counts as late",
                brief(last)
            );
            section.warn("goal-buckets", cause, format!("state a goal of {} or less", brief(last)));
        }
        _ => {}
    }
}

fn target_fits_cache(section: &mut Section, target: f64, batching: &BatchingStatus) {
    if let Some(fitting) = batching.kv_cache_requests.filter(|fitting| target > *fitting) {
        let cause = format!(
            "targetValue is {target}, but a pod's KV cache holds only about {fitting:.0} of these requests, so a queue forms before replicas are added"
        );
        let fix = format!("lower it to {:.0}, or state a goal such as ttft: 2s", (fitting * 0.75).max(1.0));
        section.warn("target", cause, fix);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::diagnosis::checks::Level;

    fn findings(workload: WorkloadStatus) -> Vec<(Level, String)> {
        let mut section = Section::new("test");
        check(&mut section, &workload);
        section.findings.into_iter().map(|finding| (finding.level, finding.message)).collect()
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
        let found = findings(WorkloadStatus { goal: Some(goal), ..WorkloadStatus::default() });
        assert!(found[0] == (Level::Failure, "ttft 150ms at p95 is out of reach: it takes 180ms".into()));
        assert!(found[1].1.contains("buckets of 100ms and 250ms"));
    }

    #[test]
    fn missing_buckets_are_not_taken_for_missing_traffic() {
        let goal =
            GoalStatus { latencies: vec![LatencyStatus::default()], lacks_buckets: true, ..GoalStatus::default() };
        let found = findings(WorkloadStatus { goal: Some(goal), ..WorkloadStatus::default() });
        assert!(found.len() == 1 && found[0].0 == Level::Failure && found[0].1.contains("no buckets"));
    }

    #[test]
    fn only_a_target_above_what_the_cache_holds_is_warned_of() {
        let batching = Some(BatchingStatus { kv_cache_requests: Some(12.0), ..BatchingStatus::default() });
        let with_target =
            |target| findings(WorkloadStatus { target, batching: batching.clone(), ..WorkloadStatus::default() });
        assert!(with_target(24.0)[0].1.contains("holds only about 12"));
        assert!(with_target(9.0).is_empty());
    }
}

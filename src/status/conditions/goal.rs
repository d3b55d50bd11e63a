//! Symptoms of a latency goal.

use std::time::Duration;

use super::{ConditionType, Evidence, Symptom};
use crate::{
    model::{time::brief, trigger::Signal},
    status::live::GoalStatus,
};

const OUT_OF_REACH_GRACE: Duration = Duration::from_secs(60);
/// Beyond one start-up, which is how long a rise in traffic may be late for.
const MISSED_GRACE: Duration = Duration::from_secs(5 * 60);

pub fn not_met(evidence: &Evidence<'_>) -> Option<Symptom> {
    let status = evidence.goal?;
    cannot_be_judged(evidence, status).or_else(|| out_of_reach(status)).or_else(|| missed(evidence, status))
}

fn cannot_be_judged(evidence: &Evidence<'_>, status: &GoalStatus) -> Option<Symptom> {
    let (cause, fix) = status.why_not_measurable(evidence.batching)?;
    Some(Symptom::new(ConditionType::InvalidTrigger, "GoalNotMeasurable", cause, fix, MISSED_GRACE))
}

fn out_of_reach(status: &GoalStatus) -> Option<Symptom> {
    let (latency, why) = status.latencies.iter().find_map(|latency| Some((latency, latency.out_of_reach.as_ref()?)))?;
    let cause =
        format!("{} {} at p{} is out of reach: {why}", latency.key, brief(latency.goal_seconds), status.percentile);
    let fix =
        "raise the goal, or use a faster GPU or model; until then, replicas are added only to keep the queue short";
    Some(Symptom::new(ConditionType::GoalOutOfReach, "LateWithoutQueue", &cause, fix, OUT_OF_REACH_GRACE))
}

/// The last hour says that it matters, and the last minute that it is still going on.
fn missed(evidence: &Evidence<'_>, status: &GoalStatus) -> Option<Symptom> {
    let Signal::Goal(goal) = &evidence.trigger.signal else { return None };
    let learned = evidence.learned?;
    learned.latest(evidence.observation.now).filter(|block| block.admissions > 0.0)?;
    let mut times = goal.times().zip(&status.latencies);
    let (_, latency) = times.find(|((kind, _), _)| learned.attainment(*kind).is_being_missed(goal.budget()))?;
    let cause = format!(
        "only {:.1}% met {} {} in about the last hour, and the goal is {}%",
        latency.met_percent?,
        latency.key,
        brief(latency.goal_seconds),
        status.percentile
    );
    let reason = if status.starved { "CannotGrow" } else { "TooManyLate" };
    let grace = MISSED_GRACE + evidence.longest_start_up.min(MISSED_GRACE * 3);
    Some(Symptom::new(ConditionType::GoalMissed, reason, &cause, status.fix_when_missed(), grace))
}

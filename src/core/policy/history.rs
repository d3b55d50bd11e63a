//! A history shorter than the window lowers nothing.
//!
//! A scaler replica that has just started has only the last few seconds. They may be a lull that its sibling, with
//! the whole window, would not act on.

use std::time::Duration;

use super::{Rule, Undecided};
use crate::core::{
    hpa::HpaFormula,
    observation::{NoSampleReason, Observation, ObservedPod, Replicas},
    pod::Phase,
    time::{Moment, STEP},
    units::Milli,
};

/// How much longer the scaler has to look before it has seen a whole window.
pub fn missing(observation: &Observation, window: Duration) -> Duration {
    // With no replicas to hold, there is nothing to wait for.
    if observation.replicas == Replicas::Alone {
        return Duration::ZERO;
    }
    let first_moment = observation.now - window + STEP;
    let serving = observation.pods.iter().filter(|pod| pod.phase == Phase::Live && pod.ready.holds());
    let sampled_since = serving.filter_map(late_first_sample).fold(first_moment, Moment::max);
    // A formula has to fail while it waits, which would also stop it growing. Departed pods are not worth that.
    let known_since = if observation.hpa_settings.scaling_modifiers {
        sampled_since
    } else {
        sampled_since.max(observation.pods_known_since)
    };
    known_since.since(first_moment)
}

/// When the pod's samples begin, if it was Ready well before that. A new pod's short history is all that there is.
fn late_first_sample(pod: &ObservedPod) -> Option<Moment> {
    let arrived = |(_, value): &&(Moment, Result<Milli, NoSampleReason>)| *value != Err(NoSampleReason::Pending);
    let samples = &pod.readings.samples;
    samples.last().filter(|(_, value)| value.is_ok())?;
    let (first, _) = samples.iter().find(arrived)?;
    pod.ready.contains(*first - pod.readings.fresh).then_some(*first)
}

/// Replaces a total that would remove a replica with one that holds, while any history is `missing`.
pub fn lower_nothing(
    rule: Rule,
    total: Milli,
    target: Milli,
    formula: &HpaFormula,
    missing: Duration,
) -> Result<(Rule, Milli), Undecided> {
    if missing.is_zero() {
        return Ok((rule, total));
    }
    if rule == Rule::ScalingModifiers {
        return Err(Undecided::ModifiersWithShortHistory { seconds: whole_seconds(missing) });
    }
    let would_lower = total.covered_by(target).max(1) < formula.spec_replicas;
    Ok(if would_lower { (Rule::HistoryTooShort, target * formula.spec_replicas) } else { (rule, total) })
}

pub fn whole_seconds(time: Duration) -> u64 {
    time.as_secs_f64().ceil() as u64
}

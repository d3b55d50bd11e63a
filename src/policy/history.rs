//! A history shorter than the window lowers nothing.
//!
//! A scaler replica that has just started has only the last few seconds. They may be a lull that its sibling, with
//! the whole window, would not act on.

use std::time::Duration;

use crate::model::{
    observation::{NoSampleReason, Observation, ObservedPod},
    time::{Moment, STEP},
    units::Milli,
};

/// How much longer the scaler has to look before it has seen a whole window.
pub fn missing(observation: &Observation, window: Duration) -> Duration {
    // With no replicas there is nothing to hold. Under a formula no value is known to hold, and an error would start
    // a `fallback`.
    if !observation.sets_replicas() {
        return Duration::ZERO;
    }
    let first_moment = observation.now - window + STEP;
    let serving = observation.pods.iter().filter(|pod| pod.is_serving());
    let sampled_since = serving.filter_map(late_first_sample).fold(first_moment, Moment::max);
    sampled_since.max(observation.pods_known_since).since(first_moment)
}

/// When the pod's samples begin, if it was Ready well before that. A new pod's short history is all that there is.
fn late_first_sample(pod: &ObservedPod) -> Option<Moment> {
    let arrived =
        |(_, value): &&(Moment, Result<Milli, NoSampleReason>)| matches!(value, Ok(_) | Err(NoSampleReason::Settling));
    let samples = &pod.readings.samples;
    samples.last().filter(|(_, value)| value.is_ok())?;
    let (first, _) = samples.iter().find(arrived)?;
    pod.ready.contains(*first - pod.readings.fresh).then_some(*first)
}

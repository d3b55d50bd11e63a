//! The check that more replicas lower a trigger's metric.

use std::time::Duration;

use super::{Evidence, Finding};
use crate::{
    model::{observation::Replicas, recommendation::Recommendation},
    policy::{Cause, Ceiling},
};

const GRACE: Duration = Duration::from_secs(30);

pub fn not_falling(evidence: &Evidence<'_>) -> Option<Finding> {
    let (trigger, observation) = evidence.observed.filter(|(trigger, _)| trigger.signal.has_resting_level())?;
    let replicas = match observation.replicas {
        Replicas::Scale { spec, .. } => spec,
        _ => observation.serving_replicas(),
    };
    let (load, metric) = (evidence.status.decision.as_ref()?.load?, trigger.signal.name());
    let ceiling = Ceiling::of(trigger, observation, replicas)?;
    let is_above = load > (trigger.target * observation.serving_replicas()).max(ceiling.total).to_f64();
    let (reason, effect, fix) = match ceiling.cause {
        Cause::DidNotFall => {
            let program = observation.pods.iter().find_map(|pod| pod.kubernetes()?.program);
            ("DidNotFall", "it adds no replica", Recommendation::for_gpu_trigger(program.map(|own| own.name)))
        }
        Cause::EngineHasRoom => (
            "EngineHasRoom",
            "the replicas follow that work",
            Recommendation::fix_for(&observation.work.measured()?.engine),
        ),
        Cause::NotKnownYet | Cause::Backlog => return None,
    };
    let cause = format!("{metric} is above its target, and does not follow the load: {}. So {effect}", ceiling.working);
    is_above.then(|| Finding::warning(cause, fix).condition_after(GRACE, reason))
}

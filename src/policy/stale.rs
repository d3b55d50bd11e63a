//! What may be said while the pods and the replica count may be out of date.
//!
//! A value for 5 replicas would shrink a workload that has since grown to 8. So a value is sent only if it adds replicas
//! to a count that is known to be current, and otherwise the replicas hold.

use super::{Activity, Decision, decision::Encoding};
use crate::model::{
    error::Undecided,
    observation::{Observation, Staleness},
};

pub fn lower_nothing(
    mut decision: Decision,
    observation: &Observation,
    staleness: &Staleness,
) -> Result<Decision, Undecided> {
    // Under a formula no answer holds, and `true` would wake a workload that is asleep.
    if observation.hpa_settings.scaling_modifiers || decision.activity == Activity::AtZero {
        return Err(Undecided::Stale(staleness.reason.clone()));
    }
    let is_unmeasured = decision.measured == 0 && decision.silent > 0;
    let adds_replicas =
        !is_unmeasured && decision.proposal.is_some_and(|proposal| proposal > decision.formula.spec_replicas);
    if !decision.activity.is_active() {
        decision.activity = Activity::Stale;
    }
    decision
        .remarks
        .push(format!("{}; meanwhile a value is sent only if it is sure to add replicas", staleness.reason));
    Ok(if adds_replicas && staleness.are_replicas_current {
        decision
    } else {
        Decision {
            value: None,
            is_held: true,
            proposal: None,
            rule: "the pods and replicas may be out of date, so the replicas hold",
            encoding: Encoding::Total,
            ..decision
        }
    })
}

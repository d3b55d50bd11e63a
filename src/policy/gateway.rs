//! The rules that a gateway adds. What it holds is already in the pods' samples.

use super::{Activity, Rule};
use crate::{
    demand::Learned,
    model::{
        error::Undecided,
        gateway::GatewayReading,
        hpa::HpaFormula,
        trigger::{Signal, Trigger},
        units::Milli,
    },
};

/// A backlog says little of the lasting demand, and pods that never start must not multiply. So held requests ask for
/// no more replicas than this until one is Ready.
const MAX_REPLICAS_BEFORE_READY: u32 = 4;
/// For a goal that has not learned how many requests a replica runs at once.
const USUAL_BATCH: f64 = 32.0;

/// Adds replicas for a backlog while none is Ready, and removes none while the gateway's demand is not known.
pub fn adjust(
    (rule, total): (Rule, Milli),
    gateway: &GatewayReading,
    trigger: &Trigger,
    learned: Option<&Learned>,
    formula: &HpaFormula,
) -> Result<(Rule, Milli), Undecided> {
    if let Some(problem) = gateway.problem.as_ref().filter(|_| gateway.is_misconfigured) {
        return Err(Undecided::GatewayMisconfigured(problem.clone()));
    }
    let hold = trigger.target * formula.spec_replicas;
    match (rule, gateway.why_unknown(trigger.window)) {
        (Rule::NoneReady, _) => {
            let wanted = backlog(gateway, trigger, learned).min(trigger.target * MAX_REPLICAS_BEFORE_READY);
            Ok(if wanted > hold { (Rule::GatewayBacklog, wanted) } else { (rule, total) })
        }
        // Under a formula, no value is known to hold.
        (Rule::ScalingModifiers, Some(why)) => Err(Undecided::Gateway(why)),
        (_, Some(_)) if total.covered_by(trigger.target).max(1) < formula.spec_replicas => {
            Ok((Rule::GatewayUnknown, hold))
        }
        _ => Ok((rule, total)),
    }
}

/// In the units of the target.
fn backlog(gateway: &GatewayReading, trigger: &Trigger, learned: Option<&Learned>) -> Milli {
    let amount = match &trigger.signal {
        Signal::Goal(_) => {
            let batch = learned.and_then(|learned| learned.model.seen_limit()).unwrap_or(USUAL_BATCH);
            gateway.held / batch * trigger.target.to_f64()
        }
        signal if signal.counts_waiting_requests() => gateway.held,
        _ => 0.0,
    };
    Milli::from_f64(amount).unwrap_or_default()
}

/// `None` where the gateway has nothing to add to what the pods say.
pub fn activity(gateway: &GatewayReading, trigger: &Trigger, rule: Rule) -> Result<Option<Activity>, Undecided> {
    Ok(match (rule, &gateway.problem) {
        _ if gateway.has_demand => Some(Activity::GatewayHasRequests),
        (Rule::AtZero, Some(problem)) => return Err(Undecided::Gateway(problem.clone())),
        (Rule::AtZero, None) => None,
        _ => gateway.why_unknown(trigger.window).map(|_| Activity::GatewayUnknown),
    })
}

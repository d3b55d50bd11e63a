//! The guards. Each may raise, lower or hold the total that those before it left, and says why.
//!
//! The HPA computes `ceil(value / target)`, and makes no allowance for starting, silent or stuck pods. So these do.

use std::time::Duration;

use super::{
    Case, Cause,
    decision::{Effect, Step},
    work::ROOM,
};
use crate::model::{
    block::BatchSample,
    drain::Removal,
    observation::{ObservedPod, Replicas},
    text::counted,
    trigger::{Policy, ScaleIn, Signal},
    units::Milli,
};

/// `None`, or the total that it was given, changes nothing.
type Guard = fn(&Case<'_>, Milli) -> Option<Step>;

/// In the order in which they apply, each with its rule as `explain` prints it.
pub const GUARDS: &[(&str, Guard)] = &[
    ("no pod is serving, so the replicas hold", none_serving),
    ("the demand has not been measured for a minute yet, so no replica is removed", goal_too_new),
    ("the requests hardly decode, so no replica is removed", hardly_decodes),
    (STEP_BY_STEP, unproven_batches),
    ("a stuck pod is lost capacity", stuck_pods),
    ("pods whose work is not known keep their replicas", unread_pods),
    ("a queue is standing, so no replica is removed", standing_queue),
    ("the correction for batching stays between the plain sum and the present replicas", within_plain_sum),
    ("the engine batches, so its own fullness counts in place of its GPU's", engine_has_room),
    ("the metric did not fall when replicas were added, so it adds none", did_not_fall),
    ("it is not known yet whether more replicas would help, so none is added", not_known_yet),
    ("a backlog asks for twice the replicas that the traffic fills, at most", backlog),
    ("the engines are full, although the metric is not above its target", engines_full),
    ("the present pods carry more than the window's mean", present_pods),
    ("above the target: never fewer", overloaded),
    ("the work in hand needs these replicas", work_in_hand),
    ("silent pods keep their replicas", silent_pods),
    ("the scaler has not seen a whole window yet, so it removes no replica", short_history),
    ("no pod is serving, and the requests at the gateway ask for more replicas", gateway_backlog),
    ("the demand at the gateway is not known, so no replica is removed", gateway_unknown),
    (CANNOT_DRAIN, cannot_drain),
    ("the HPA's tolerance would hide the change, so the value is moved just outside it", beyond_tolerance),
    ("the metric cannot rise past the HPA's tolerance, so the value is moved just outside it", out_of_range),
];

pub const STEP_BY_STEP: &str = "the batch limit may be near, so replicas go step by step";
pub const CANNOT_DRAIN: &str = "removing a busy replica would cut its requests, so only idle ones go";

/// A GPU that is full may read this many percent of the most that it could.
const NEARLY_FULL_PERCENT: u32 = 95;
/// A queue that has not been empty for this long is standing.
const STANDING_TIME: Duration = Duration::from_secs(10);
/// A backlog says little of the lasting demand, and pods that never start must not multiply. So held requests ask for
/// no more replicas than this until one is Ready.
const MAX_REPLICAS_BEFORE_READY: u32 = 4;

impl Case<'_> {
    fn at_least_hold(&self, total: Milli) -> Option<Step> {
        (total < self.hold).then(|| Step::hold(self.hold))
    }

    /// A total that keeps the count as it is passes as it is.
    fn no_fewer(&self, total: Milli) -> Option<Step> {
        (total.covered_by(self.trigger.target).max(1) < self.formula.spec_replicas).then(|| Step::hold(self.hold))
    }

    fn cut_to_ceiling(&self, total: Milli, cause: Cause) -> Option<Step> {
        let ceiling = self.ceiling.as_ref().filter(|own| own.cause == cause && own.total < total)?;
        Some(Step::to(ceiling.total).because(ceiling.working.clone()))
    }

    fn for_replicas(&self, replicas: f64) -> Milli {
        Milli::from_f64(replicas * self.trigger.target.to_f64()).unwrap_or_default()
    }
}

fn none_serving(case: &Case<'_>, _: Milli) -> Option<Step> {
    case.load.is_none().then(|| Step::hold(case.hold))
}

fn goal_too_new(case: &Case<'_>, total: Milli) -> Option<Step> {
    // Any total in this range keeps the replicas, so a stored value can neither add nor remove one.
    let least_that_holds = (case.hold - case.trigger.target + Milli::whole(1)).min(case.hold);
    let before_restart = case.demand.and_then(|demand| demand.value_before_restart);
    let least = before_restart.map_or(case.hold, |value| value.clamp(least_that_holds, case.hold));
    case.is_goal_too_new().then(|| Step::hold(total.max(least)))
}

fn hardly_decodes(case: &Case<'_>, total: Milli) -> Option<Step> {
    let has_traffic = case.estimate.as_ref()?.measured.forecast.level > 0.0;
    case.at_least_hold(total).filter(|_| has_traffic && case.demand.is_some_and(|own| own.replica.hardly_decodes))
}

fn unproven_batches(case: &Case<'_>, total: Milli) -> Option<Step> {
    let least = case.for_replicas(case.estimate.as_ref()?.measured.least_replicas).min(case.hold);
    (least.covered_by(case.trigger.target) > total.covered_by(case.trigger.target).max(1)).then(|| Step::to(least))
}

/// If every new pod hangs too, replacing them must not go on to the maximum. So this at most doubles what is needed.
fn stuck_pods(case: &Case<'_>, total: Milli) -> Option<Step> {
    let stuck = &case.estimate.as_ref().and(case.demand).filter(|demand| !demand.stuck.is_empty())?.stuck;
    let needed = case.trigger.target * total.covered_by(case.trigger.target).max(1);
    let lost = case.for_replicas(stuck.iter().map(|pod| pod.share).sum());
    let step = Step::to((needed + lost).min(case.hold.max(needed * 2)));
    Some(step.because(format!("{needed} + {lost} for {}", counted(stuck.len() as u64, "stuck pod"))))
}

/// Those that are silent too are left to `silent_pods`.
fn unread_pods(case: &Case<'_>, total: Milli) -> Option<Step> {
    let unread = case.estimate.as_ref()?.measured.unread_replicas - case.counts.silent_replicas.to_f64();
    Some(Step::hold(total.max((total + case.for_replicas(unread)).min(case.hold))))
}

/// It goes by the latest pages, which can be up to a block newer than the demand.
fn standing_queue(case: &Case<'_>, total: Milli) -> Option<Step> {
    let (estimate, demand) = case.estimate.as_ref().zip(case.demand)?;
    let is_healthy = |pod: &&ObservedPod| pod.is_serving() && demand.stuck.iter().all(|own| *own.name != *pod.name);
    let stands = |samples: &[BatchSample]| {
        let first = samples.iter().rposition(|sample| sample.at <= case.observation.now - STANDING_TIME).unwrap_or(0);
        !samples.is_empty() && samples[first..].iter().all(|sample| sample.queue() > 0.0)
    };
    let is_standing = estimate.measured.queue > 2.0 * f64::from(case.counts.serving)
        || case.observation.pods.iter().filter(is_healthy).any(|pod| stands(&pod.readings.batch));
    case.at_least_hold(total).filter(|_| is_standing)
}

/// A forecast is meant to add replicas before the plain sum calls for them.
fn within_plain_sum(case: &Case<'_>, total: Milli) -> Option<Step> {
    let plain = case.load.filter(|_| case.estimate.is_some() && case.trigger.signal.goal().is_none())?;
    let most = if case.trigger.policy == Policy::Forecast { total } else { plain };
    Some(Step::to(total.clamp(plain.min(case.hold), most.max(case.hold))))
}

fn engine_has_room(case: &Case<'_>, total: Milli) -> Option<Step> {
    case.cut_to_ceiling(total, Cause::EngineHasRoom)
}

fn did_not_fall(case: &Case<'_>, total: Milli) -> Option<Step> {
    case.cut_to_ceiling(total, Cause::DidNotFall)
}

fn backlog(case: &Case<'_>, total: Milli) -> Option<Step> {
    case.cut_to_ceiling(total, Cause::Backlog)
}

fn not_known_yet(case: &Case<'_>, total: Milli) -> Option<Step> {
    Some(Step { effect: Effect::Holds, ..case.cut_to_ceiling(total, Cause::NotKnownYet)? })
}

/// A batch limit can keep the cache, or the GPU, below its target however many requests wait.
fn engines_full(case: &Case<'_>, total: Milli) -> Option<Step> {
    let signal = &case.trigger.signal;
    let work = case.observation.work.measured().filter(|work| work.is_saturated && work.batches)?;
    let needed = case.for_replicas((work.least / ROOM).ceil());
    let is_stuck =
        (signal.is_from_gpus() || signal.is_percent()) && case.load? <= *case.formula.tolerance.around(case.hold).end();
    (is_stuck && needed > total).then(|| Step::to(needed.min(case.hold * 2)))
}

/// A queue is empty on just enough replicas as on far too many, and a cache fills faster than replicas go.
fn work_in_hand(case: &Case<'_>, total: Milli) -> Option<Step> {
    let work = case.observation.work.measured().filter(|work| work.batches || !case.trigger.signal.is_from_gpus())?;
    let needed = (work.replicas_needed.ceil() as u32).min(case.formula.spec_replicas);
    let working = || format!("its {} has work for {:.2} full replicas", work.engine, work.most);
    (needed > total.covered_by(case.trigger.target).max(1))
        .then(|| Step::to(case.trigger.target * needed).because(working()))
}

/// Pods that joined late thin out the window's mean.
fn present_pods(case: &Case<'_>, total: Milli) -> Option<Step> {
    Some(Step { effect: Effect::Keeps, ..Step::to(total.max(case.counts.sum.min(case.hold))) })
}

fn overloaded(case: &Case<'_>, total: Milli) -> Option<Step> {
    let (mean, target) = (case.counts.mean_per_replica, case.trigger.target);
    let step = case.at_least_hold(total).filter(|_| mean > target)?;
    Some(step.because(format!("a Ready replica carries {mean}, and the target is {target}")))
}

fn silent_pods(case: &Case<'_>, total: Milli) -> Option<Step> {
    let (silent, target) = (case.counts.silent_replicas, case.trigger.target);
    let step = (silent > Milli::ZERO).then(|| Step::hold(total.max((total + target.times(silent)).min(case.hold))))?;
    Some(step.because(format!("{total} + {target} x {silent} silent, up to the present replicas")))
}

fn short_history(case: &Case<'_>, total: Milli) -> Option<Step> {
    case.no_fewer(total).filter(|_| !case.history_missing.is_zero())
}

fn gateway_backlog(case: &Case<'_>, total: Milli) -> Option<Step> {
    let held = case.observation.gateway.as_ref().filter(|_| case.load.is_none())?.held;
    let backlog = match &case.trigger.signal {
        Signal::Goal(_) => {
            let limit = case.demand.map(|demand| demand.replica.limit).unwrap_or_default();
            case.for_replicas(held / limit.requests)
        }
        signal => Milli::from_f64(held).filter(|_| signal.counts_waiting_requests())?,
    };
    Some(Step::to(total.max(backlog.min(case.trigger.target * MAX_REPLICAS_BEFORE_READY))))
}

fn gateway_unknown(case: &Case<'_>, total: Milli) -> Option<Step> {
    case.why_gateway_is_unknown().and(case.no_fewer(total))
}

/// The HPA never goes below its latest proposal, so this holds when it acts, however long it has waited.
fn cannot_drain(case: &Case<'_>, total: Milli) -> Option<Step> {
    case.no_fewer(total).filter(|_| case.trigger.scale_in == ScaleIn::Auto)?;
    let least = Removal::of(case.trigger, case.observation).least_replicas().min(case.formula.spec_replicas);
    (least > total.covered_by(case.trigger.target).max(1)).then(|| Step::hold(case.trigger.target * least))
}

/// A goal's value is ours to choose, and its headroom does not pay for a replica that comes late.
fn beyond_tolerance(case: &Case<'_>, total: Milli) -> Option<Step> {
    let is_settled = matches!(case.observation.replicas, Replicas::Scale { spec, status } if spec == status);
    case.trigger.signal.goal().filter(|_| is_settled)?;
    case.formula.value_that_acts(total, case.trigger.target).map(Step::to)
}

/// With a target of 95, the HPA would wait for a utilization of 104.5.
fn out_of_range(case: &Case<'_>, total: Milli) -> Option<Step> {
    let Case { trigger, formula, .. } = case;
    let full = trigger.highest_reading(case.observation)? * NEARLY_FULL_PERCENT / 100;
    let counted = formula.spec_replicas.max(formula.status_replicas);
    let acts = *formula.tolerance.around(trigger.target * counted).end() + (trigger.target / 100).max(Milli::new(1));
    let is_hidden =
        *formula.tolerance.around(trigger.target).end() >= full && case.counts.mean_per_replica > trigger.target;
    (is_hidden && total > case.hold).then(|| Step::to(total.max(acts)))
}

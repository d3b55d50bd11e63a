//! The most that a metric may ask for, where its sum says little of the replicas that the work needs.

use crate::model::{
    metric::EngineMetric,
    observation::Observation,
    replica::work::{EngineWork, Level, Response, Work},
    text::counted,
    trigger::{DEFAULT_TARGET, Signal, Trigger},
    units::Milli,
};

/// A queue asks for no more than this many times the replicas that its traffic fills.
const MAX_CLEARING: f64 = 2.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Ceiling {
    pub total: Milli,
    pub cause: Cause,
    /// The figures behind it, as a clause.
    pub working: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// An engine that batches has room, however busy its GPU is.
    EngineHasRoom,
    DidNotFall,
    /// One of those two may be about to show.
    NotKnownYet,
    /// A queue has built up while replicas were starting.
    Backlog,
}

impl Ceiling {
    /// For a workload that has this many `replicas`.
    pub fn of(trigger: &Trigger, observation: &Observation, replicas: u32) -> Option<Self> {
        match trigger.signal {
            _ if !observation.sets_replicas() => None,
            Signal::Gpu(_) => Self::of_gpus(trigger, observation, replicas),
            Signal::Engine(EngineMetric::RequestsWaiting | EngineMetric::QueueWaitMs) => {
                let work = observation.work.measured()?;
                let most = (work.offered? * MAX_CLEARING).ceil() + work.lost.min(work.offered?.ceil());
                Some(Self {
                    total: trigger.target * (most.ceil() as u32).max(replicas),
                    cause: Cause::Backlog,
                    working: format!("the traffic fills {:.2} replicas", work.offered?),
                })
            }
            _ => None,
        }
    }

    fn of_gpus(trigger: &Trigger, observation: &Observation, replicas: u32) -> Option<Self> {
        let wait =
            |why: &str| Self { total: trigger.target * replicas, cause: Cause::NotKnownYet, working: why.into() };
        match (&observation.work, observation.response) {
            (EngineWork::Measured(work), _) if work.batches => Self::by_work(work, trigger, observation, replicas),
            (_, Response::Flat { before, after }) => {
                let describe = |level: Level| {
                    format!("{:.0} on {}", level.mean.to_f64(), counted(level.replicas.into(), "replica"))
                };
                Some(Self {
                    total: trigger.target * before.replicas.min(replicas),
                    cause: Cause::DidNotFall,
                    working: format!("it was {}, and {}", describe(before), describe(after)),
                })
            }
            (EngineWork::Awaited, _) => Some(wait("the pods' metrics pages may show an engine that has room")),
            (_, Response::OnTrial(before)) if observation.serving_replicas() > before.replicas => {
                Some(wait("it has yet to fall on the replicas that were added"))
            }
            _ => None,
        }
    }

    /// Work that is no usable number sets no ceiling.
    fn by_work(work: &Work, trigger: &Trigger, observation: &Observation, replicas: u32) -> Option<Self> {
        // A share of the GPU's time says how full to run a replica. Memory and watts do not.
        let is_share = !trigger.signal.has_resting_level();
        let highest = trigger.highest_reading(observation).filter(|_| is_share);
        let aim = highest.map_or(DEFAULT_TARGET.to_f64() / 100.0, |highest| trigger.target.to_f64() / highest.to_f64());
        let wanted = (work.most / aim).min(replicas.into()).max(work.least / aim);
        let all = if work.lost > 0.0 {
            (wanted.ceil() + work.lost).min(f64::from(replicas).max(2.0 * wanted.ceil()))
        } else {
            wanted
        };
        Some(Self {
            total: Milli::from_f64(all * trigger.target.to_f64())?,
            cause: Cause::EngineHasRoom,
            working: format!(
                "the work of its {} fills {:.2} replicas, and takes {all:.2} at {:.0}% full",
                work.engine,
                wanted * aim,
                aim * 100.0
            ),
        })
    }
}

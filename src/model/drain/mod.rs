//! What happens to the requests of a pod that is removed. docs/guides/scale-in.md has the rules.

mod ending;
mod history;
mod lengths;
mod removal;
pub mod servers;
mod shutdown;

pub use self::{
    history::DrainHistory,
    lengths::RequestLengths,
    removal::{Candidate, Removal, Risk},
    shutdown::{PreStop, Shutdown, WaitSetting},
};
use super::time::Moment;

/// The requests on one metrics page, whichever metric the trigger scales on.
#[derive(Clone, Copy, Debug)]
pub struct InFlight {
    pub at: Moment,
    /// Running, and waiting for anything.
    pub requests: f64,
    /// Since the page before. `None` where the server does not count them.
    pub finished: Option<f64>,
}

/// A pod's `controller.kubernetes.io/pod-deletion-cost`. A ReplicaSet removes the lowest first, and none means 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeletionCost {
    pub value: i32,
    /// The ScaledObject for which a scaler wrote it. `None` for anyone else's.
    pub written_for: Option<Box<str>>,
}

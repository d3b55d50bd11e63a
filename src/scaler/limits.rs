//! The work that one namespace may cause, so that no tenant slows another.

use tokio::sync::Semaphore;

use crate::runtime::cpu_budget::CpuBudget;

/// A quarter of the calls that the server takes at once.
pub const MAX_WAITING_CALLS: usize = 256;

/// Shared by all the subscriptions of one namespace.
pub struct NamespaceBudget {
    /// A call needs a permit to wait at the gate.
    pub waiting_calls: Semaphore,
    pub calls: CpuBudget,
    /// Apart from the calls', so that no call waits for streams.
    pub streams: CpuBudget,
}

impl Default for NamespaceBudget {
    fn default() -> Self {
        Self {
            waiting_calls: Semaphore::new(MAX_WAITING_CALLS),
            calls: CpuBudget::one_part_in(2),
            streams: CpuBudget::one_part_in(2),
        }
    }
}

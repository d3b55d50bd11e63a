//! What one namespace's pages may cost, engines' and gateways' together. A tenant's pods can serve anything.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use crate::runtime::cpu_budget::CpuBudget;

/// For the scrapes that are under way. One of them at a time may go beyond it, so that they never wait in a circle.
const WORKING_BYTES: usize = 32 << 20;
/// For one scrape, with all the pod's pages that it reads.
pub const SCRAPE_BYTES: usize = 16 << 20;
/// For the figures that windows rest on. A pod of vLLM takes about 12 KiB with the default window.
pub const HISTORY_BYTES: usize = 128 << 20;
const IDLE_CONNECTIONS: usize = 4096;

pub struct ScrapeBudget {
    pub cpu: CpuBudget,
    /// How many scrapes may be under way. A pod that was slow last time waits among its like, and delays no other.
    pub quick_scrapes: Semaphore,
    pub slow_scrapes: Semaphore,
    pub idle_connections: Arc<Semaphore>,
    /// A permit is a byte.
    pub history: Arc<Semaphore>,
    working: Arc<Semaphore>,
    overdraft: Arc<tokio::sync::Mutex<()>>,
    last_overdraft: Mutex<Option<Instant>>,
}

impl Default for ScrapeBudget {
    fn default() -> Self {
        Self {
            cpu: CpuBudget::one_part_in(4).in_background(),
            quick_scrapes: Semaphore::new(512),
            slow_scrapes: Semaphore::new(128),
            idle_connections: Semaphore::new(IDLE_CONNECTIONS).into(),
            history: Semaphore::new(HISTORY_BYTES).into(),
            working: Semaphore::new(WORKING_BYTES).into(),
            overdraft: Arc::default(),
            last_overdraft: Mutex::default(),
        }
    }
}

impl ScrapeBudget {
    /// The same one for as long as any scrape has it, so a tenant gets no second by starting over.
    pub fn of(namespace: &str) -> Arc<Self> {
        static ALL: LazyLock<Mutex<HashMap<String, Weak<ScrapeBudget>>>> = LazyLock::new(Mutex::default);
        let mut all = ALL.lock();
        all.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, budget| budget.strong_count() > 0);
            let budget = Arc::default();
            all.insert(namespace.into(), Arc::downgrade(&budget));
            budget
        })
    }

    /// Whether a scrape has had to wait for CPU time or for memory.
    pub fn was_spent_since(&self, since: Instant) -> bool {
        self.cpu.last_rest().max(*self.last_overdraft.lock()) >= Some(since)
    }
}

/// The memory of one scrape. It is given back when the scrape ends.
pub struct Allowance<'a> {
    pub budget: &'a ScrapeBudget,
    taken: tokio::sync::Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    bytes: usize,
    permits: Vec<OwnedSemaphorePermit>,
    overdraft: Option<OwnedMutexGuard<()>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct TooLarge;

impl<'a> Allowance<'a> {
    pub fn new(budget: &'a ScrapeBudget) -> Self {
        Self { budget, taken: Default::default() }
    }

    /// Waits until the namespace has this much to spare.
    pub async fn take(&self, bytes: usize) -> Result<(), TooLarge> {
        let mut taken = self.taken.lock().await;
        if taken.bytes + bytes > SCRAPE_BYTES {
            return Err(TooLarge);
        }
        if taken.overdraft.is_none() {
            let working = &self.budget.working;
            match working.clone().try_acquire_many_owned(bytes as u32) {
                Ok(permit) => taken.permits.push(permit),
                Err(_) => {
                    *self.budget.last_overdraft.lock() = Some(Instant::now());
                    tokio::select! {
                        Ok(permit) = working.clone().acquire_many_owned(bytes as u32) => taken.permits.push(permit),
                        guard = self.budget.overdraft.clone().lock_owned() => taken.overdraft = Some(guard),
                    }
                }
            }
        }
        taken.bytes += bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn large_scrapes_all_end_and_stay_within_the_namespaces_memory() {
        let (budget, in_use, most) = (ScrapeBudget::default(), AtomicUsize::new(0), AtomicUsize::new(0));
        let scrape = async |_| {
            let allowance = Allowance::new(&budget);
            for _ in 0..16 {
                allowance.take(1 << 20).await.unwrap();
                most.fetch_max(in_use.fetch_add(1, SeqCst) + 1, SeqCst);
                tokio::task::yield_now().await;
            }
            assert_eq!(allowance.take(1).await, Err(TooLarge));
            in_use.fetch_sub(16, SeqCst);
        };
        futures::future::join_all((0..300).map(scrape)).await;
        assert!((32..=48).contains(&most.into_inner()));
        assert_eq!(budget.working.available_permits(), WORKING_BYTES);
    }
}

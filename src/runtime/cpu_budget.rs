//! A share of one core for the work that a tenant causes.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    sync::{Mutex, MutexGuard},
    task::block_in_place,
    time::{Instant, sleep_until},
};

/// Work may be this far ahead of its share, so that an ordinary burst never rests.
const CREDIT: Duration = Duration::from_millis(200);
/// Timers are too coarse for a shorter rest.
const MIN_REST: Duration = Duration::from_millis(10);
/// A turn is timed by the clock, so it also counts the time in which the process was stopped.
const MAX_DEBT: Duration = Duration::from_secs(5);
/// A longer turn delays the other tasks of its thread noticeably.
const LONG_TURN: Duration = Duration::from_millis(2);
/// For this long after such a turn, each hands the other tasks to another thread first.
const APART_TIME: Duration = Duration::from_secs(60);

/// Its users take turns, so they never occupy more than one thread, and they rest when they have had their share.
pub struct CpuBudget {
    /// The share is one part in this many.
    parts: u32,
    long_turn: Duration,
    account: Mutex<Account>,
    last_rest: parking_lot::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Account {
    /// When the share will have covered the work so far.
    paid_at: Option<Instant>,
    last_long_turn: Option<Instant>,
}

pub struct Turn<'a> {
    parts: u32,
    long_turn: Duration,
    account: MutexGuard<'a, Account>,
}

impl CpuBudget {
    pub fn one_part_in(parts: u32) -> Self {
        Self { parts, long_turn: LONG_TURN, account: Mutex::default(), last_rest: Default::default() }
    }

    /// For work beside tasks that can wait. On a busy machine any turn can seem long, and handing tasks over costs more
    /// than a short turn does.
    pub fn in_background(self) -> Self {
        Self { long_turn: CREDIT, ..self }
    }

    /// When its users last had to rest.
    pub fn last_rest(&self) -> Option<Instant> {
        *self.last_rest.lock()
    }

    pub async fn turn(&self) -> Turn<'_> {
        let account = self.account.lock().await;
        if let Some(paid_at) = account.paid_at.filter(|at| *at > Instant::now() + CREDIT + MIN_REST) {
            *self.last_rest.lock() = Some(Instant::now());
            sleep_until(paid_at - CREDIT).await;
        }
        Turn { parts: self.parts, long_turn: self.long_turn, account }
    }

    /// Takes a turn for each poll of `work`, and none while it waits.
    pub async fn meter<T>(&self, may_be_long: bool, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let mut turn = self.turn().await;
            turn.account.last_long_turn = may_be_long.then(Instant::now).or(turn.account.last_long_turn);
            let polled = poll_fn(|context| Poll::Ready(turn.run(|| work.as_mut().poll(context)))).await;
            drop(turn);
            match polled {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => futures::pending!(),
            }
        }
    }
}

impl Turn<'_> {
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let timed = || {
            let began = Instant::now();
            (work(), began, began.elapsed())
        };
        let is_apart = self.account.last_long_turn.is_some_and(|at| at.elapsed() < APART_TIME)
            && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        let (outcome, began, took) = if is_apart { block_in_place(timed) } else { timed() };
        let owed = self.account.paid_at.map_or(began, |at| at.max(began)) + took * self.parts;
        self.account.paid_at = Some(owed.min(began + took + MAX_DEBT));
        if took > self.long_turn {
            self.account.last_long_turn = Some(began);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use super::*;
    use crate::runtime::supervisor;

    #[tokio::test]
    async fn work_rests_until_its_share_covers_it_and_waiting_is_free() {
        let (budget, began) = (CpuBudget::one_part_in(4), Instant::now());
        budget.meter(false, async { std::thread::sleep(Duration::from_millis(100)) }).await;
        drop(budget.turn().await);
        assert!(began.elapsed() >= Duration::from_millis(400) - CREDIT - MIN_REST);

        tokio::time::pause();
        let budget = CpuBudget::one_part_in(4);
        budget.meter(false, tokio::time::sleep(Duration::from_secs(60))).await;
        drop(budget.turn().await);
        assert_eq!(budget.last_rest(), None);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn long_work_leaves_the_thread_to_other_tasks() {
        let (budget, (sender, receiver)) = (Arc::new(CpuBudget::one_part_in(2)), mpsc::channel());
        let (done, outcome) = tokio::sync::oneshot::channel();
        supervisor::spawn_for_request(async move {
            let waits_for_another_task = async move {
                supervisor::spawn_for_request(async move { sender.send(()) });
                receiver.recv_timeout(Duration::from_secs(14))
            };
            done.send(budget.meter(true, waits_for_another_task).await)
        });
        assert_eq!(outcome.await, Ok(Ok(())));
    }
}

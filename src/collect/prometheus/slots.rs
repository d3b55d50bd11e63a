//! Limits the queries that are under way at one server, so that one namespace's slow ones hold up no other's.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::runtime::cpu_budget::CpuBudget;

const SLOTS: usize = 32;

/// Whose slots a query uses. A namespace's own PromQL must not hold up the queries that are built for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Account {
    pub namespace: Arc<str>,
    pub is_built_here: bool,
}

/// What an account's queries share while any is waiting or under way.
pub struct Share {
    queue: tokio::sync::Mutex<()>,
    /// Only its holder reads on in a large answer, so that the account has one such in memory.
    pub large_answer: tokio::sync::Mutex<()>,
    pub decoding: CpuBudget,
}

/// An account gets a slot only while more are free than it holds. So one account alone gets 16, two get 11 each, and
/// there is still room for the next.
#[derive(Default)]
pub struct Slots {
    held: watch::Sender<HashMap<Account, usize>>,
    shares: Mutex<HashMap<Account, Weak<Share>>>,
}

pub struct Slot<'a> {
    slots: &'a Slots,
    account: Account,
    pub share: Arc<Share>,
}

impl Slots {
    pub async fn take(&self, account: Account) -> Slot<'_> {
        let share = self.share_of(&account);
        let _first_in_line = share.queue.lock().await;
        let mut changes = self.held.subscribe();
        while !self.try_take(&account) {
            // The sender is ours, so it cannot have gone.
            let _ = changes.changed().await;
        }
        Slot { slots: self, account, share: share.clone() }
    }

    fn try_take(&self, account: &Account) -> bool {
        self.held.send_if_modified(|held| {
            let free = SLOTS - held.values().sum::<usize>();
            let has_room = held.get(account).copied().unwrap_or(0) < free;
            if has_room {
                *held.entry(account.clone()).or_default() += 1;
            }
            has_room
        })
    }

    fn share_of(&self, account: &Account) -> Arc<Share> {
        let mut shares = self.shares.lock();
        shares.get(account).and_then(Weak::upgrade).unwrap_or_else(|| {
            shares.retain(|_, share| share.strong_count() > 0);
            let decoding = CpuBudget::one_part_in(2);
            let share = Arc::new(Share { queue: Default::default(), large_answer: Default::default(), decoding });
            shares.insert(account.clone(), Arc::downgrade(&share));
            share
        })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.slots.held.send_modify(|held| {
            held.entry(self.account.clone()).and_modify(|count| *count -= 1);
            held.retain(|_, count| *count > 0);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn namespaces_that_take_all_they_can_leave_room_for_the_next() {
        let slots = Slots::default();
        let take_all = |namespace: &str| {
            let account = Account { namespace: namespace.into(), is_built_here: false };
            std::iter::from_fn(|| slots.take(account.clone()).now_or_never()).collect::<Vec<_>>()
        };
        let taken = ["a", "b", "c", "d"].map(take_all);
        assert_eq!(taken.each_ref().map(Vec::len), [16, 8, 4, 2]);
        drop(taken);
        assert_eq!(take_all("d").len(), 16);
    }
}

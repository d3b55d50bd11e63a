//! Bounds the time that one namespace takes of a loop over all of them.

use std::{collections::HashMap, time::Duration};

use crate::runtime::clock::Clock;

/// For one round of the loop.
pub struct TimeSlices<'a> {
    clock: &'a dyn Clock,
    slice: Duration,
    spent: HashMap<String, Duration>,
}

impl<'a> TimeSlices<'a> {
    pub fn new(clock: &'a dyn Clock, slice: Duration) -> Self {
        Self { clock, slice, spent: HashMap::new() }
    }

    /// `None` once the namespace has used up its slice. The clock counts milliseconds, so short work is charged by
    /// chance, and rightly on average.
    pub fn run<T>(&mut self, namespace: &str, work: impl FnOnce() -> T) -> Option<T> {
        if self.spent.get(namespace).is_some_and(|spent| *spent >= self.slice) {
            return None;
        }
        let (began, outcome) = (self.clock.now(), work());
        let took = self.clock.now().since(began);
        if !took.is_zero() {
            *self.spent.entry(namespace.into()).or_default() += took;
        }
        Some(outcome)
    }
}

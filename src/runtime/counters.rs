//! What the process counts about itself. Every label has a small, fixed set of values.

use std::sync::LazyLock;

use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};

pub type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Counters {
    pub calls: Family<Labels<2>, Counter>,
    pub call_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub heals: Counter,
    pub report_writes: Counter,
    pub events_dropped: Counter,
    pub task_restarts: Counter,
}

pub static COUNTERS: LazyLock<Counters> = LazyLock::new(|| Counters {
    calls: Family::default(),
    call_seconds: Family::new_with_constructor(|| Histogram::new([0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5])),
    heals: Counter::default(),
    report_writes: Counter::default(),
    events_dropped: Counter::default(),
    task_restarts: Counter::default(),
});

//! The one place that reads the time.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Instant,
};

use jiff::Timestamp;

use crate::model::time::{Moment, WallTime};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Moment {
    // tokio's clock is the system's, unless a test has paused it.
    Moment::default() + tokio::time::Instant::now().into_std().saturating_duration_since(*START)
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Moment;
    fn wall_time(&self) -> WallTime;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Moment {
        now()
    }

    fn wall_time(&self) -> WallTime {
        WallTime { now: now(), wall: Timestamp::now() }
    }
}

/// Virtual time, which moves only when it is set.
#[derive(Default)]
pub struct ManualClock(AtomicI64);

impl ManualClock {
    pub fn set(&self, now: Moment) {
        self.0.store(now.0, Ordering::Relaxed);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Moment {
        Moment(self.0.load(Ordering::Relaxed))
    }

    /// Virtual time starts in 1970.
    fn wall_time(&self) -> WallTime {
        WallTime { now: self.now(), wall: Timestamp::from_millisecond(self.now().0).unwrap_or_default() }
    }
}

//! The one place that reads the time.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;

use crate::model::time::{Moment, WallTime};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Moment {
    // tokio's clock is the system's, unless a test has paused it.
    Moment::default() + tokio::time::Instant::now().into_std().saturating_duration_since(*START)
}

/// At most `period` from now, on a beat that all tasks share. Waking a thread costs more than a quick look does.
pub fn on_the_beat(period: Duration) -> tokio::time::Instant {
    const BEAT: Duration = Duration::from_millis(500);
    let due = tokio::time::Instant::now() + period;
    let past_beat = Duration::from_nanos((due.into_std().duration_since(*START).as_nanos() % BEAT.as_nanos()) as u64);
    due - past_beat.min(period / 10)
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

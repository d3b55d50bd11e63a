//! The one place that reads the time.

use std::{sync::LazyLock, time::Instant};

use crate::core::time::Moment;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> Moment {
    Moment::default() + START.elapsed()
}

//! Time as a plain value.

use std::{ops, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How often GPUs are read, and the spacing of the moments in a window.
pub const STEP: Duration = Duration::from_secs(1);
/// How long a reading stands for the present.
pub const FRESH: Duration = Duration::from_secs(5);
/// The same for an agent's latest, which it follows up at once if a reading takes a step.
pub const AGENT_FRESH: Duration = Duration::from_secs(12);
pub const MAX_WINDOW: Duration = Duration::from_secs(300);
/// How far back any trigger can look.
pub const HISTORY: Duration = MAX_WINDOW.saturating_add(FRESH);

/// `30`, `30s` or `1m 30s`.
pub fn parse(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime panics on some sums near 2⁶⁴ seconds, which take more text than any real time does.
        Err(_) if text.len() <= 20 => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
        Err(_) => None,
    }
}

/// `2.5s` or `180ms`.
pub fn brief(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{}ms", (seconds * 1000.0).round())
    } else {
        format!("{}s", (seconds * 1000.0).round() / 1000.0)
    }
}

/// Milliseconds on this process's monotonic clock. History from before its start is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Moment(pub i64);

impl Moment {
    pub const NEVER: Self = Self(i64::MAX);

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl ops::Add<Duration> for Moment {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl ops::Sub<Duration> for Moment {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

/// One reading of both clocks, by which moments become times of day, and back.
#[derive(Clone, Copy)]
pub struct WallTime {
    pub now: Moment,
    pub wall: Timestamp,
}

impl WallTime {
    pub fn timestamp(self, moment: Moment) -> Timestamp {
        let millisecond = self.wall.as_millisecond().saturating_add(moment.0.saturating_sub(self.now.0));
        Timestamp::from_millisecond(millisecond).unwrap_or(self.wall)
    }

    /// As Kubernetes writes times.
    pub fn whole_second(self, moment: Moment) -> Timestamp {
        Timestamp::from_second(self.timestamp(moment).as_second()).unwrap_or(self.wall)
    }

    pub fn moment(self, timestamp: Timestamp) -> Moment {
        Moment(self.now.0 + timestamp.as_millisecond() - self.wall.as_millisecond())
    }
}

/// `2026-01-31 03:12:05 UTC`.
pub fn time_of_day(timestamp: Timestamp) -> String {
    timestamp.strftime("%F %T UTC").to_string()
}

/// `45s`, `12m`, `3h 5m` or `4d 2h`.
pub fn time_between(earlier: Timestamp, later: Timestamp) -> String {
    let seconds = later.duration_since(earlier).max(SignedDuration::ZERO).as_secs();
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, minutes) => format!("{minutes}m"),
        (0, hours, minutes) => format!("{hours}h {minutes}m"),
        (days, hours, _) => format!("{days}d {hours}h"),
    }
}

/// The stretches of time in which something held, such as a pod being Ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spans(Vec<ops::Range<Moment>>);

impl Spans {
    /// Records the state from `at` on. Repeating the present state changes nothing.
    pub fn set(&mut self, holds: bool, at: Moment) {
        match (self.0.last_mut().filter(|last| last.end == Moment::NEVER), holds) {
            (Some(open), false) => open.end = at.max(open.start),
            (None, true) => {
                self.0.retain(|span| span.end >= at - HISTORY);
                self.0.reserve_exact(1);
                self.0.push(at..Moment::NEVER);
            }
            _ => {}
        }
    }

    pub fn contains(&self, at: Moment) -> bool {
        self.0.iter().any(|span| span.contains(&at))
    }

    pub fn changes_within(&self, time: ops::RangeInclusive<Moment>) -> bool {
        self.0.iter().any(|span| time.contains(&span.start) || time.contains(&span.end))
    }

    pub fn holds(&self) -> bool {
        self.held_after(Moment(i64::MAX - 1))
    }

    /// Each moment at which it began or ceased to hold.
    pub fn changes(&self) -> impl Iterator<Item = Moment> {
        self.0.iter().flat_map(|span| [span.start, span.end]).filter(|at| *at != Moment::NEVER)
    }

    /// When it last ceased to hold, unless it holds now.
    pub fn last_end(&self) -> Option<Moment> {
        self.0.last().map(|span| span.end).filter(|end| *end != Moment::NEVER)
    }

    pub fn held_after(&self, at: Moment) -> bool {
        self.0.last().is_some_and(|span| span.end > at)
    }
}

//! When to push `true` to KEDA.
//!
//! Each push costs KEDA a write, from a budget of 20 a second that all ScaledObjects share. So KEDA gets only the pushes
//! that wake a workload or protect its cooldown. It never gets `false`: its polls find that, and KEDA 2.14 would judge a
//! pushed one by the time of the last push, and so skip the cooldown.

use std::time::Duration;

use super::time::Moment;

/// KEDA drops a push that comes too early or meets an error, so it is repeated until the workload has woken.
const FIRST_REPEAT: Duration = Duration::from_secs(1);
const LONGEST_REPEAT: Duration = Duration::from_secs(30);
/// No workload that is awake is pushed more often than this.
pub const MIN_REFRESH: Duration = Duration::from_secs(10);

/// Whether KEDA takes a workload's replicas away when it is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    Never,
    Asleep,
    /// It could sleep. It needs a push every `refresh`, where KEDA's polls are too rare to restart its cooldown.
    Awake {
        refresh: Option<Duration>,
    },
}

impl Sleep {
    pub fn awake(polling_interval: Duration, cooldown: Duration) -> Self {
        let quarter = cooldown / 4;
        Self::Awake { refresh: (polling_interval > quarter).then(|| quarter.max(MIN_REFRESH)) }
    }
}

/// One stream's pushes.
#[derive(Default)]
pub struct PushSchedule {
    /// The last push since the workload became active.
    last_push: Option<Moment>,
    /// How many of those pushes found it asleep, in a row.
    wake_attempts: u32,
}

impl PushSchedule {
    /// Whether to push now. A push that is due counts as sent.
    pub fn take_push(&mut self, is_active: bool, sleep: Sleep, now: Moment) -> bool {
        if !is_active || sleep == Sleep::Never {
            *self = Self::default();
            return false;
        }
        if sleep != Sleep::Asleep {
            self.wake_attempts = 0;
        }
        let is_due = self.last_push.is_none_or(|at| self.repeat(sleep).is_some_and(|repeat| now.since(at) >= repeat));
        if is_due {
            self.last_push = Some(now);
            self.wake_attempts += u32::from(sleep == Sleep::Asleep);
        }
        is_due
    }

    /// KEDA has been told that the workload is active, and nothing has changed that.
    pub fn has_pushed(&self) -> bool {
        self.last_push.is_some()
    }

    fn repeat(&self, sleep: Sleep) -> Option<Duration> {
        match sleep {
            Sleep::Never => None,
            Sleep::Awake { refresh } => refresh,
            Sleep::Asleep => {
                let doublings = self.wake_attempts.saturating_sub(1);
                Some(FIRST_REPEAT.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_REPEAT))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn awake(polling_interval: u64, cooldown: u64) -> Sleep {
        Sleep::awake(Duration::from_secs(polling_interval), Duration::from_secs(cooldown))
    }

    /// The seconds, of the first 130, at which there is a push.
    fn pushes(state: impl Fn(i64) -> (bool, Sleep)) -> Vec<i64> {
        let mut schedule = PushSchedule::default();
        (0..130).filter(|at| schedule.take_push(state(*at).0, state(*at).1, Moment(at * 1000))).collect()
    }

    #[test]
    fn a_workload_that_cannot_sleep_is_never_pushed() {
        assert_eq!(pushes(|at| (at % 20 < 10, Sleep::Never)), [0; 0]);
    }

    #[test]
    fn with_kedas_default_timings_only_a_change_to_active_is_pushed() {
        assert_eq!(pushes(|at| (!(50..60).contains(&at), awake(30, 300))), [0, 60]);
    }

    #[test]
    fn a_workload_that_stays_asleep_is_pushed_ever_more_rarely() {
        assert_eq!(pushes(|_| (true, Sleep::Asleep)), [0, 1, 3, 7, 15, 31, 61, 91, 121]);
    }

    #[test]
    fn a_workload_that_is_put_to_sleep_while_active_is_woken_at_once() {
        let is_asleep = |at| at < 5 || (100..104).contains(&at);
        assert_eq!(
            pushes(|at| (true, if is_asleep(at) { Sleep::Asleep } else { awake(30, 300) })),
            [0, 1, 3, 100, 101, 103]
        );
    }

    #[test]
    fn pushes_restart_the_cooldown_where_polls_are_too_rare() {
        assert_eq!(pushes(|_| (true, awake(3600, 200))), [0, 50, 100]);
        assert_eq!(pushes(|at| (at < 35, awake(30, 0))), [0, 10, 20, 30]);
    }
}

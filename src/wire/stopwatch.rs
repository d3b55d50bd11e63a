//! Dates a sender's messages on our own clock.

use crate::model::time::Moment;

/// Messages that sat in a stalled connection arrive together, each claiming to be new. The quickest message
/// so far shows how the two clocks relate, and that dates the slow ones.
pub struct Stopwatch {
    /// Our time less the sender's.
    offset: i64,
    checked: Moment,
}

impl Stopwatch {
    pub fn new(sender_ms: u64, now: Moment) -> Self {
        Self { offset: difference(now, sender_ms), checked: now }
    }

    /// Never later than `now`.
    pub fn sent_at(&mut self, sender_ms: u64, now: Moment) -> Moment {
        // Allows for clocks that run up to 0.2% apart.
        let drift = (now.since(self.checked).as_millis() / 500) as i64;
        let observed = difference(now, sender_ms);
        *self = Self { offset: self.offset.saturating_add(drift).min(observed), checked: now };
        Moment(now.0.saturating_sub(observed.saturating_sub(self.offset)))
    }
}

fn difference(now: Moment, sender_ms: u64) -> i64 {
    now.0.saturating_sub_unsigned(sender_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delayed_message_keeps_its_true_time() {
        let mut stopwatch = Stopwatch::new(500, Moment(9000));
        assert_eq!(stopwatch.sent_at(1500, Moment(10_000)), Moment(10_000));
        assert_eq!(stopwatch.sent_at(2500, Moment(30_000)), Moment(11_040));
    }

    #[test]
    fn a_slow_clock_does_not_make_a_long_stream_stale() {
        let mut stopwatch = Stopwatch::new(0, Moment(0));
        for second in 1..100_000 {
            assert_eq!(stopwatch.sent_at(second as u64 * 999, Moment(second * 1000)), Moment(second * 1000));
        }
    }
}

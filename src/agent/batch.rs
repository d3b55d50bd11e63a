//! Holds back snapshots that bring no news, so that a scaler wakes once for several of them.

use std::time::Duration;

use crate::model::{
    gpu::{
        packed::{rows, same_shape},
        snapshot::{Reading, Snapshot},
    },
    metric::MetricSet,
    time::{Moment, STEP},
};

/// A reading that has moved by more than one part in this many is news.
const NEWS_FRACTION: u32 = 5;

#[derive(Default)]
pub struct Batcher {
    /// The last snapshot that went out, and when it was taken.
    sent: Option<(Moment, Snapshot)>,
}

impl Batcher {
    /// Whether this snapshot, and those held back before it, should go out now.
    pub fn is_due(&mut self, at: Moment, snapshot: Snapshot, wanted: MetricSet, hold: Duration) -> bool {
        let may_wait = |(sent_at, sent): &(Moment, Snapshot)| {
            at.since(*sent_at) + STEP / 2 < hold && !is_news(sent, &snapshot, wanted)
        };
        let is_due = !self.sent.as_ref().is_some_and(may_wait);
        if is_due {
            self.sent = Some((at, snapshot));
        }
        is_due
    }
}

fn is_news(sent: &Snapshot, latest: &Snapshot, wanted: MetricSet) -> bool {
    let mut pairs = rows(sent).zip(rows(latest));
    !same_shape(sent, latest) || pairs.any(|(was, is)| wanted.iter().any(|metric| is_step(was[metric], is[metric])))
}

/// Any change from 0 or to 0 is a step.
fn is_step(was: Reading, is: Reading) -> bool {
    match (was, is) {
        (Ok(was), Ok(is)) => was.abs_diff(is) > was.max(is) / NEWS_FRACTION,
        _ => was != is,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        gpu::snapshot::{Device, Missing, Readings},
        metric::GpuMetric::{PowerWatts, Utilization},
    };

    /// The seconds at which something is sent. The power jumps about, but no trigger wants it.
    fn sent(hold_seconds: u32, utilization: &[Reading]) -> Vec<u32> {
        let mut batcher = Batcher::default();
        let is_due = |second: &u32| {
            let mut readings = Readings::all(Missing::Unsupported);
            (readings[Utilization], readings[PowerWatts]) = (utilization[*second as usize], Ok(second % 2 * 700_000));
            let devices = Ok(vec![Device::new("GPU-a".into(), false, readings)]);
            let (at, snapshot) = (Moment(0) + STEP * *second, Snapshot { devices, pod: None, page: None });
            batcher.is_due(at, snapshot, MetricSet::of(Utilization), STEP * hold_seconds)
        };
        (0..utilization.len() as u32).filter(is_due).collect()
    }

    #[test]
    fn noise_is_held_back_only_if_the_scaler_allows_it() {
        let noise = [90, 95, 85, 100, 92, 88, 97].map(Ok);
        assert_eq!(sent(3, &noise), [0, 3, 6]);
        assert_eq!(sent(0, &noise), [0, 1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn a_step_a_drift_and_a_failure_go_at_once() {
        assert_eq!(sent(3, &[Ok(0), Ok(1), Ok(1), Ok(0), Err(Missing::Lost)]), [0, 1, 3, 4]);
        assert_eq!(sent(3, &[Ok(50), Ok(58), Ok(66)]), [0, 2]);
    }
}

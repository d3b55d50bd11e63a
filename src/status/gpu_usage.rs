//! The GPU time that a workload has had, and how much of it was idle.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    gpu::counts::GpuCounts,
    time::{Moment, WallTime},
};

const CHECKPOINT_PERIOD: Duration = Duration::from_secs(60);
const MAX_CHECKPOINTS: usize = 32;
/// Across a gap up to this long in which no scaler was looking, a workload is taken to have kept its GPUs.
pub const MAX_BRIDGED_GAP: Duration = Duration::from_secs(30 * 60);

/// What one scaler replica has counted since it began to look.
#[derive(Default)]
pub struct GpuMeter {
    pub present: GpuCounts,
    /// Running totals, oldest first. The last is always the latest.
    checkpoints: Vec<Checkpoint>,
}

type Checkpoint = (Moment, GpuCounts);

fn interpolate((from, earlier): Checkpoint, (to, later): Checkpoint, at: Moment) -> GpuCounts {
    let share = at.since(from).div_duration_f64(to.since(from).max(Duration::from_millis(1)));
    earlier * (1.0 - share) + later * share
}

impl GpuMeter {
    pub fn record(&mut self, present: GpuCounts, now: Moment) {
        let total = match self.checkpoints.last() {
            Some((at, total)) => *total + self.present * now.since(*at).as_secs_f64(),
            None => GpuCounts::default(),
        };
        // While the allocation stays the same, the totals between two checkpoints lie on a straight line.
        if let [.., (before_at, before), (last_at, last)] = self.checkpoints[..] {
            let rate_before = (last.allocated - before.allocated) / last_at.since(before_at).as_secs_f64();
            if (rate_before - self.present.allocated).abs() < 1e-3 && now.since(before_at) <= CHECKPOINT_PERIOD {
                self.checkpoints.pop();
            }
        }
        if self.checkpoints.len() == MAX_CHECKPOINTS {
            self.drop_least_telling_checkpoint();
        }
        self.checkpoints.push((now, total));
        self.present = present;
    }

    /// That is the one which lies nearest to the line between its neighbours.
    fn drop_least_telling_checkpoint(&mut self) {
        let error = |&[before, (at, total), after]: &[Checkpoint; 3]| {
            let guess = interpolate(before, after, at);
            (guess.allocated - total.allocated).abs() + (guess.idle - total.idle).abs()
        };
        let errors = self.checkpoints.array_windows().map(error).zip(1..);
        if let Some((_, position)) = errors.min_by(|a, b| a.0.total_cmp(&b.0)) {
            self.checkpoints.remove(position);
        }
    }

    pub fn total(&self) -> GpuCounts {
        self.checkpoints.last().map(|(_, total)| *total).unwrap_or_default()
    }

    fn total_at(&self, moment: Moment) -> GpuCounts {
        let next = self.checkpoints.partition_point(|(at, _)| *at <= moment);
        match (next.checked_sub(1).map(|last| self.checkpoints[last]), self.checkpoints.get(next)) {
            (Some(before), Some(after)) => interpolate(before, *after, moment),
            (Some((_, latest)), None) => latest,
            (None, _) => GpuCounts::default(),
        }
    }

    /// The stored totals, with what has happened since they end. Whichever replica adds it, no second counts twice.
    pub fn add_to(&self, stored: Option<&GpuUsage>, time: WallTime) -> Option<GpuUsage> {
        let ((first, _), (last, _)) = (*self.checkpoints.first()?, *self.checkpoints.last()?);
        let fresh = GpuUsage { since: time.whole_second(first), until: time.timestamp(first), ..GpuUsage::default() };
        let stored = stored.filter(|stored| stored.is_plausible(time)).unwrap_or(&fresh);
        let stored_until = time.moment(stored.until);
        let gap = first.since(stored_until);
        let (bridged, uncounted) = if gap <= MAX_BRIDGED_GAP { (gap, Duration::ZERO) } else { (Duration::ZERO, gap) };
        let added = self.total() + self.total_at(stored_until) * -1.0;
        Some(GpuUsage {
            until: stored.until.max(time.timestamp(last)),
            gpus: self.present.allocated,
            allocated_seconds: stored.allocated_seconds
                + stored.gpus * bridged.as_secs_f64()
                + added.allocated.max(0.0),
            measured_seconds: stored.measured_seconds + added.measured.max(0.0),
            idle_seconds: stored.idle_seconds + added.idle.max(0.0),
            uncounted_seconds: stored.uncounted_seconds + uncounted.as_secs_f64(),
            since: stored.since,
        })
    }
}

/// It is a part of the stored report.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuUsage {
    pub since: Timestamp,
    pub until: Timestamp,
    /// Allocated at the end of that time.
    pub gpus: f64,
    pub allocated_seconds: f64,
    pub measured_seconds: f64,
    pub idle_seconds: f64,
    /// The time, not in GPU-seconds, for which no scaler looked.
    pub uncounted_seconds: f64,
}

impl GpuUsage {
    pub fn hours(&self) -> f64 {
        self.allocated_seconds / 3600.0
    }

    /// Of the time that was measured.
    pub fn idle_percent(&self) -> Option<f64> {
        (self.measured_seconds > 0.0).then(|| self.idle_seconds / self.measured_seconds * 100.0)
    }

    fn is_plausible(&self, time: WallTime) -> bool {
        let amounts = [self.allocated_seconds, self.measured_seconds, self.idle_seconds, self.uncounted_seconds];
        amounts.iter().all(|amount| (0.0..1e15).contains(amount))
            && (0.0..1e6).contains(&self.gpus)
            && time.moment(self.until) <= time.now + MAX_BRIDGED_GAP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_pause_between_two_writes_adds_no_gpu_time() {
        let time =
            |minute: i64| WallTime { now: Moment(minute * 60_000), wall: Timestamp::from_second(minute * 60).unwrap() };
        let (mut meter, mut stored) = (GpuMeter::default(), None);
        for minute in 0..=3000 {
            meter.record(
                GpuCounts { allocated: if minute < 600 { 8.0 } else { 0.0 }, ..GpuCounts::default() },
                time(minute).now,
            );
            if minute <= 600 || minute == 3000 {
                stored = meter.add_to(stored.as_ref(), time(minute));
            }
        }
        assert_eq!(stored.unwrap().hours().round(), 80.0);
    }
}

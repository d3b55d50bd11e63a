//! The way down from too many replicas, towards a batch limit that has not shown yet.

use super::{Capacity, headroom::first_margin};
use crate::model::block::{BLOCK, WorkloadBlock};

/// The share of the replicas that each block may take away.
pub(super) const STEP_DOWN: f64 = 0.0175;
/// Or one replica may go in this many blocks, once the batches have settled. A queue shows in that time.
const BLOCKS_FOR_STEP: f64 = 4.0;
/// Lower limits are too rare to stop for.
const LEAST_USUAL_LIMIT: f64 = 32.0;

/// The least that the limit is likely to be. People choose powers of two.
pub fn usual_limit(largest_batch: f64) -> f64 {
    largest_batch.max(1.0).log2().ceil().exp2()
}

#[derive(Clone, Copy)]
pub struct Need {
    pub full_replicas: f64,
    /// How many times that it would be under the usual limit.
    pub cautious_factor: f64,
    /// How full a replica is meant to be.
    pub fullness: f64,
    /// How long a request runs, and so how long a batch takes to settle after a step.
    pub request_seconds: f64,
}

#[derive(Default)]
pub struct Descent {
    /// How far the proposals have come. The HPA plays them one stabilization window later.
    proposed: Option<f64>,
    /// The usual limit and the replicas at the last stop.
    stopped_at: (f64, f64),
}

impl Descent {
    /// The fewest replicas to ask for.
    ///
    /// They go at once as far as the usual limit allows, and then slowly, so that the peaks show a limit before the mean
    /// gets there. Before a step that would leave too little room under that limit, the fleet stops for a window if chance
    /// may take a peak there meanwhile, and anew whenever a peak reaches the limit and does not pass it.
    pub fn least_replicas(&mut self, need: Need, replica: &Capacity, block: &WorkloadBlock, present: f64) -> f64 {
        let (limit, rest) = (usual_limit(replica.largest_batch), present - 1.0);
        let under_limit = need.full_replicas * need.cautious_factor;
        let fullness_under_limit = need.fullness.min(1.0 - first_margin(limit, 0.0));
        let is_near = (LEAST_USUAL_LIMIT..replica.limit.requests).contains(&limit)
            && rest * fullness_under_limit < under_limit
            && replica.largest_batch + limit.sqrt() >= limit;
        let is_reached = block.replicas.iter().any(|own| own.running.most == limit);
        let from = self.proposed.unwrap_or(present).min(present);
        // Rare pages make long blocks. Replicas that only read prompts have no batch whose peaks could warn.
        let block_seconds = block.replicas.iter().map(|own| own.seconds).reduce(f64::min).unwrap_or_default();
        let for_step = BLOCKS_FOR_STEP * block_seconds.max(BLOCK.as_secs_f64()) + need.request_seconds;
        let one_by_one = if replica.largest_batch > 0.0 { BLOCK.as_secs_f64() / for_step } else { 0.0 };
        let slowly = from - (from * STEP_DOWN).max(one_by_one);
        let next = match is_near {
            true if std::mem::replace(&mut self.stopped_at, (limit, present)) != (limit, present) => present,
            true if is_reached => present,
            true => slowly.min(rest),
            false => slowly,
        };
        // The HPA may not be following, as in a pause.
        let least = next.max(present / 2.0).min(under_limit / fullness_under_limit);
        self.proposed = Some(least.max(need.full_replicas / need.fullness));
        least
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::block::{Gauge, ReplicaBlock};

    /// What 10 replicas are told in each block, with its peak. They would fill 4 with no limit, and `under_limit` with the usual one.
    fn proposals(peaks: &[f64], under_limit: f64) -> Vec<f64> {
        let (mut descent, mut replica) = (Descent::default(), Capacity::default());
        let propose = |peak: &f64| {
            let own = ReplicaBlock { running: Gauge { most: *peak, ..Gauge::default() }, ..ReplicaBlock::default() };
            let block = WorkloadBlock { replicas: vec![own], ..WorkloadBlock::default() };
            replica.largest_batch = replica.largest_batch.max(*peak);
            let need =
                Need { full_replicas: 4.0, cautious_factor: under_limit / 4.0, fullness: 0.8, request_seconds: 20.0 };
            descent.least_replicas(need, &replica, &block, 10.0).ceil()
        };
        peaks.iter().map(propose).collect()
    }

    #[test]
    fn the_fleet_stops_when_its_peaks_come_near_a_usual_limit_and_when_one_only_reaches_it() {
        assert_eq!(proposals(&[29.0, 30.0, 32.0, 30.0], 9.2), [10.0, 9.0, 10.0, 9.0]);
    }

    #[test]
    fn it_also_stops_where_the_rest_would_be_nearly_full_under_that_limit() {
        assert_eq!(proposals(&[29.0, 30.0, 32.0], 8.5), [10.0, 9.0, 10.0]);
    }

    #[test]
    fn with_peaks_far_from_a_usual_limit_a_replica_goes_each_time_that_the_batches_have_settled() {
        assert_eq!(proposals(&[20.0; 11], 9.2), [10.0, 10.0, 10.0, 10.0, 10.0, 9.0, 9.0, 9.0, 9.0, 9.0, 8.0]);
    }
}

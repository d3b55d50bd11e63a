//! Cuts a workload's readings into blocks. It remembers where each pod's last block ended.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{BLOCK, BatchSample, GatewayBlock, PAGES_NEEDED, ReplicaBlock, WorkloadBlock};
use crate::model::{
    gateway::GatewayReading,
    histogram::Histogram,
    observation::{Observation, ObservedPod},
    time::Moment,
};

/// A block that ends on a page with buckets may be this much older than the latest page.
const MAX_BUCKET_AGE: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct BlockCutter {
    pods: BTreeMap<Arc<str>, PodCutter>,
    /// Each of the gateway's pods' histogram, as of the last block.
    gateway_first_tokens: BTreeMap<Arc<str>, Histogram>,
}

struct PodCutter {
    /// Where its next block starts.
    start: BatchSample,
    last: Option<(Moment, ReplicaBlock)>,
}

impl BlockCutter {
    /// To be called once a block. `None` while the demand is not known: no pod serves, none can be read, or the
    /// gateway is down, which leaves the engines idle for want of requests.
    pub fn cut(&mut self, observation: &Observation) -> Option<WorkloadBlock> {
        let (mut before, mut replicas, mut fresh, mut unread) = (std::mem::take(&mut self.pods), Vec::new(), 0, 0);
        for pod in observation.pods.iter().filter(|pod| pod.is_serving()) {
            let ready_since = pod.ready.changes().last().unwrap_or_default();
            // A pod that has only just become Ready has taken over next to no work.
            let was_due = observation.now.since(ready_since) > pod.readings.fresh + BLOCK;
            unread += u32::from(was_due);
            // Apart from its leader, as under a `podSelector`, it shows requests and no tokens, as if it were hung.
            if pod.readings.is_follower {
                continue;
            }
            let samples = &pod.readings.batch[pod.readings.batch.partition_point(|sample| sample.at < ready_since)..];
            let remembered = before.remove(&pod.id).filter(|cutter| cutter.start.at >= ready_since);
            let begun = || Some(PodCutter { start: samples.first()?.clone(), last: None });
            let Some(mut cutter) = remembered.or_else(begun) else { continue };
            cutter.advance(pod, samples, observation);
            if let Some((ended, block)) = &mut cutter.last {
                let age = observation.now.since(*ended);
                if age <= pod.readings.fresh + BLOCK {
                    (fresh, unread) = (fresh + 1, unread - u32::from(was_due));
                }
                // A silent pod is taken to go on as it was, but its queue not to grow for ever.
                if block.is_repeated && age > Duration::from_secs_f64(block.seconds).max(BLOCK) {
                    (block.waiting.first, block.running.first) = (block.waiting.last, block.running.last);
                }
                replicas.push(block.clone());
            }
            self.pods.insert(pod.id.clone(), cutter);
        }
        let mut gateway =
            observation.gateway.as_ref().map_or(Some(GatewayBlock::default()), |own| self.cut_gateway(own))?;
        gateway.refused_per_second += replicas.iter().map(|own| own.refused / own.seconds).sum::<f64>();
        let start_up_seconds = observation.start_up().as_secs_f64();
        let unread_replicas = f64::from(unread) / f64::from(observation.pods_per_replica);
        (fresh > 0).then_some(WorkloadBlock {
            end: observation.now,
            replicas,
            unread_replicas,
            gateway,
            start_up_seconds,
        })
    }

    fn cut_gateway(&mut self, gateway: &GatewayReading) -> Option<GatewayBlock> {
        let before = std::mem::replace(&mut self.gateway_first_tokens, gateway.first_tokens.iter().cloned().collect());
        let gained = gateway.first_tokens.iter().filter_map(|(pod, histogram)| histogram.since(before.get(pod)?));
        gateway.gauges.first()?.map(|_| GatewayBlock {
            held: gateway.held,
            refused_per_second: gateway.evicted_per_second,
            first_tokens: gained.collect(),
        })
    }
}

impl PodCutter {
    /// Ends a block at the latest page, or at a slightly older one that has buckets.
    fn advance(&mut self, pod: &ObservedPod, samples: &[BatchSample], observation: &Observation) {
        self.last.iter_mut().for_each(|(_, block)| block.is_repeated = true);
        let mut newer = &samples[samples.partition_point(|sample| sample.at <= self.start.at)..];
        let Some(latest) = newer.last() else { return };
        // After a silence, the gauges of the time in between are not known.
        if newer[0].at.since(self.start.at) > pod.readings.fresh + PAGES_NEEDED {
            (self.start, newer) = (newer[0].clone(), &newer[1..]);
        }
        let has_buckets =
            |sample: &BatchSample| sample.first_token.buckets.is_some() && latest.at.since(sample.at) <= MAX_BUCKET_AGE;
        let newer = &newer[..newer.iter().rposition(has_buckets).map_or(newer.len(), |last| last + 1)];
        let Some(end) = newer.last().filter(|end| end.is_block_after(&self.start)) else { return };
        if let Some(block) = ReplicaBlock::between(&self.start, newer) {
            let block = ReplicaBlock {
                pod: pod.name.as_ref().into(),
                template: pod.revision().unwrap_or_default().into(),
                share: 1.0 / f64::from(observation.pods_per_replica),
                declared_batch_limit: pod
                    .kubernetes()
                    .and_then(|details| details.batch_limit)
                    .map(|own| own.get().into()),
                ..block
            };
            self.last = Some((end.at, block));
        }
        self.start = end.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        histogram::Bucket,
        observation::{PodReadings, Replicas},
        pod::Pod,
    };

    /// A pod with 10 running and a queue that grows by 2 a second, whose pages end at `last_page`.
    fn observation(second: i64, last_page: i64, change: fn(&mut BatchSample)) -> Observation {
        let sample = |second: i64| {
            let time = second as f64;
            let buckets = [0.1, f64::INFINITY].map(|bound| Bucket { bound, count: 200.0 * time });
            let between_tokens = Histogram { seconds: 10.0 * time, count: 200.0 * time, buckets: Some(buckets.into()) };
            let mut sample = BatchSample {
                at: Moment(second * 1000),
                running: 10.0,
                waiting: 2.0 * time,
                between_tokens,
                ..BatchSample::default()
            };
            change(&mut sample);
            sample
        };
        let mut pod = Pod::default();
        pod.ready.set(true, Moment(0));
        let readings =
            PodReadings { batch: (0..=second.min(last_page)).map(sample).collect(), ..PodReadings::default() };
        let pods = vec![ObservedPod { record: pod.into(), readings }];
        Observation { pods, ..Observation::of_nothing(Moment(second * 1000), Replicas::Alone) }
    }

    #[test]
    fn a_silent_pods_queue_grows_for_one_block_more_and_then_nothing_is_known() {
        let mut cutter = BlockCutter::default();
        let growth = [15, 30, 33, 45].map(|second| {
            let block = cutter.cut(&observation(second, 15, |_| {}))?;
            Some(block.replicas[0].waiting.last - block.replicas[0].waiting.first)
        });
        assert_eq!(growth, [Some(30.0), Some(30.0), Some(0.0), None]);
    }

    #[test]
    fn a_block_leaves_out_the_time_in_which_its_pod_was_unready() {
        let mut cutter = BlockCutter::default();
        cutter.cut(&observation(15, 15, |_| {})).unwrap();
        let mut later = observation(45, 45, |_| {});
        let ready = &mut Arc::make_mut(&mut later.pods[0].record).ready;
        ready.set(false, Moment(20_000));
        ready.set(true, Moment(35_000));
        assert_eq!(cutter.cut(&later).unwrap().replicas[0].seconds, 10.0);
    }

    #[test]
    fn a_pod_whose_blocks_are_left_out_is_unread_and_not_idle() {
        let mut both = observation(60, 60, |_| {});
        let mut lying = observation(60, 60, |page| page.between_tokens.seconds *= 1000.0).pods.remove(0);
        Arc::make_mut(&mut lying.record).id = "lying".into();
        both.pods.push(lying);
        let block = BlockCutter::default().cut(&both).unwrap();
        assert_eq!((block.replicas.len(), block.unread_replicas), (1, 1.0));
    }

    #[test]
    fn a_block_whose_figures_cannot_all_be_true_is_left_out() {
        let lies: [fn(&mut BatchSample); 4] = [
            |page| page.between_tokens.seconds *= 1000.0,
            |page| page.between_tokens.seconds *= 5.0,
            |page| page.between_tokens.count *= 1e4,
            |page| page.first_token.count = page.waiting * 1e5,
        ];
        for (number, lie) in lies.into_iter().enumerate() {
            assert_eq!(BlockCutter::default().cut(&observation(15, 15, lie)), None, "{number}");
        }
    }
}

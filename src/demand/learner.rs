//! Follows one trigger's pods from block to block. It is the only part of a decision that has a memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Learned, ReplicaModel, StoredModel, attainment::BlockLateness, block::PodBlock, gateway_waits::GatewayWaits,
    learned::FleetBlock, replica::Allowance,
};
use crate::model::{
    block::{BLOCK, BatchSample, PAGES_NEEDED},
    goal::{Goal, LatencyKind},
    observation::{Observation, ObservedPod, Replicas},
    pod::{Phase, PodOrigin},
    time::{Moment, STEP},
    trigger::{Signal, Trigger},
};

/// A block that ends on a page with buckets may be this much older than the latest page.
const MAX_BUCKET_AGE: Duration = Duration::from_secs(6);
/// Throughput stops rising once replicas are full, so the queue's growth shows the rest, up to this many times as much.
const MAX_PRESSURE: f64 = 2.0;
/// A queue of this many full batches for each pod is a surge and no passing burst, so its growth counts for more.
const SURGE_BATCHES: f64 = 2.0;
const MAX_SURGE_PRESSURE: f64 = 10.0;
/// Replicas that carry less than this share of their aim, as at `minReplicaCount`, prove nothing by being on time.
const TESTED_SHARE: f64 = 0.5;
/// Replicas that are no fuller than this show the best that more of them could do.
const LIGHT_FULLNESS: f64 = 0.35;
/// Lateness without a queue is steady, not a rare episode, so the headroom follows it this many times as fast.
const STEADY_LATENESS_PACE: f64 = 10.0;
/// Without a fit, a pod whose large batch misses `itl` counts for this many replicas. Smaller batches then give a fit.
const TOO_SLOW_REPLICAS: f64 = 1.5;
const LARGE_BATCH: f64 = 32.0;
/// A stored model is taken only by a learner that has had no more rounds than this, which is 10 minutes.
const MAX_ROUNDS_BEFORE_RESTORE: u32 = 40;

#[derive(Default)]
pub struct Learner {
    pub learned: Arc<Learned>,
    pods: BTreeMap<Arc<str>, PodMemory>,
    revisions: BTreeSet<String>,
    gateway_waits: GatewayWaits,
    was_gateway_down: bool,
    rounds: u32,
    /// Its report has been read, or found missing.
    pub has_seen_report: bool,
}

struct PodMemory {
    /// Where its next block starts.
    end: BatchSample,
    block: Option<PodBlock>,
    /// Whether the block ended in this round. A slow Prometheus has no new page in some rounds.
    is_new: bool,
}

impl Learner {
    /// To be called once a block.
    pub fn learn(&mut self, trigger: &Trigger, observation: &Observation) {
        let mut learned = Learned::clone(&self.learned);
        if self.follow_revisions(&observation.pods) {
            learned.model.doubt();
        }
        self.rounds = self.rounds.saturating_add(1);
        self.cut_blocks(&observation.pods, &mut learned.model);
        let gaps = self.pods.values().filter_map(|memory| Some(memory.block.as_ref()?.decoding()?.gap));
        if learned.model.reject_if_contradicted(gaps.reduce(f64::min)) {
            learned.forget_goal();
        }
        learned.model.fade();

        let was_gateway_down = self.follow_gateway(observation);
        // While a gateway is down, its engines are idle for want of requests. That is no demand to go by afterwards.
        if learned.latest(observation.now).is_none() || was_gateway_down && !self.was_gateway_down {
            learned.blocks.clear();
        }
        let has_reading =
            |pod: &ObservedPod| self.pods.get(&pod.id).is_some_and(|memory| memory.is_fresh(pod, observation.now));
        if observation.pods.iter().any(has_reading) {
            let block = self.add_up(trigger, observation, &learned);
            learned.add_block(block, observation.now);
            if let Signal::Goal(goal) = &trigger.signal {
                self.judge(goal, observation, &block, &mut learned);
            }
        }
        self.learned = Arc::new(learned);
    }

    /// `value` is the trigger's latest, if that was measured.
    pub fn to_stored(&self, trigger: &Trigger, value: Option<f64>) -> StoredModel {
        self.learned.to_stored(trigger.signal.goal(), value, self.revisions.iter().cloned().collect())
    }

    /// Goes on from what the report has kept. Only the first call counts.
    pub fn restore(&mut self, trigger: &Trigger, stored: Option<&StoredModel>) {
        let may_restore =
            !std::mem::replace(&mut self.has_seen_report, true) && self.rounds <= MAX_ROUNDS_BEFORE_RESTORE;
        let Some(stored) = stored.filter(|_| may_restore) else { return };
        if let Some(restored) = self.learned.restored(stored, trigger.signal.goal()) {
            // If the pods are of another template by now, the next round sees that as a roll-out.
            (self.learned, self.revisions) = (restored.into(), stored.pod_templates.iter().cloned().collect());
        }
    }

    /// Returns whether the gateway was down in the round before.
    fn follow_gateway(&mut self, observation: &Observation) -> bool {
        let Some(gateway) = &observation.gateway else { return false };
        let is_any_pod_serving = observation.pods.iter().any(|pod| pod.is_serving());
        self.gateway_waits.follow(gateway, is_any_pod_serving, observation.now);
        let is_down = gateway.gauges.iter().take(BLOCK.as_secs() as usize / 3).all(Option::is_none);
        std::mem::replace(&mut self.was_gateway_down, is_down)
    }

    /// Returns whether a pod template has come or gone.
    fn follow_revisions(&mut self, pods: &[ObservedPod]) -> bool {
        let revision = |pod: &ObservedPod| pod.revision().map(String::from);
        let serving: BTreeSet<_> = pods.iter().filter(|pod| pod.is_serving()).filter_map(revision).collect();
        // At zero replicas, the last templates are remembered.
        !serving.is_empty() && std::mem::replace(&mut self.revisions, serving) != self.revisions
    }

    fn cut_blocks(&mut self, pods: &[ObservedPod], model: &mut ReplicaModel) {
        let mut before = std::mem::take(&mut self.pods);
        for pod in pods {
            let samples = &pod.readings.batch[..];
            let samples = &samples[samples.iter().take_while(|sample| !pod.ready.contains(sample.at)).count()..];
            let remembered = before.remove(&pod.id);
            let Some(mut memory) = remembered.or_else(|| PodMemory::start(samples)) else { continue };
            memory.advance(samples, pod.readings.fresh, model);
            self.pods.insert(pod.id.clone(), memory);
        }
    }

    fn add_up(&self, trigger: &Trigger, observation: &Observation, learned: &Learned) -> FleetBlock {
        let pods_per_replica = f64::from(observation.pods_per_replica);
        let allowance = match &trigger.signal {
            Signal::Goal(goal) => Allowance { in_flight: None, slowdown: learned.allowed_slowdown(goal) },
            _ => Allowance { in_flight: Some(trigger.target.to_f64() / pods_per_replica), slowdown: None },
        };
        let itl = trigger.signal.goal().and_then(|goal| goal.itl);
        let (mut fleet, mut queue_growth, mut places) = (FleetBlock::default(), 0.0, 0.0);
        for pod in &observation.pods {
            // A pod that has gone silent is taken to go on as it was.
            let Some(block) = self.pods.get(&pod.id).and_then(|memory| memory.block.as_ref()) else { continue };
            // Where the model cannot tell, a pod counts for so much that its replica is kept while it is busy.
            let is_too_slow = (block.decoding().zip(itl))
                .is_some_and(|(decoding, itl)| decoding.batch >= LARGE_BATCH && decoding.gap > itl.as_secs_f64());
            let busy = if is_too_slow { TOO_SLOW_REPLICAS } else { block.in_flight.max(block.prefilling()).min(1.0) };
            let fullness = learned.model.fullness(block, allowance).unwrap_or(busy * learned.fullness.share);
            fleet.is_too_slow |= is_too_slow;
            let weight = share_of_block_ready(pod, observation.now);
            fleet.carried += weight * fullness / pods_per_replica;
            fleet.admissions += weight * block.admissions();
            if pod.is_serving() {
                fleet.queue += block.final_queue;
                queue_growth += block.queue_growth;
                places += block.most_running.max(1.0);
            }
        }
        // A request that a gateway gives up on has arrived, though no queue has grown by it.
        let evicted = observation.gateway.as_ref().map_or(0.0, |gateway| gateway.evicted_per_second);
        let pressure = 1.0 + (queue_growth + evicted) / fleet.admissions.max(1e-6);
        let max_pressure = if fleet.queue > SURGE_BATCHES * places { MAX_SURGE_PRESSURE } else { MAX_PRESSURE };
        FleetBlock { demand: fleet.carried * pressure.clamp(1.0 / MAX_PRESSURE, max_pressure), ..fleet }
    }

    /// A first token is judged by the gateway's own histogram where it has one. Otherwise the mean wait at the gateway,
    /// which is what it holds over the rate of admissions, is added to the engines' times.
    fn lateness(
        &mut self,
        kind: LatencyKind,
        time: f64,
        observation: &Observation,
        fleet: &FleetBlock,
    ) -> BlockLateness {
        let mut lateness = BlockLateness::default();
        let blocks = self.pods.values().filter(|memory| memory.is_new).filter_map(|memory| memory.block.as_ref());
        let has_queue = blocks.clone().any(|block| block.most_queue > 0.0);
        let may_have_queued = self.gateway_waits.may_have_queued(has_queue, observation.now);
        if let Some(gained) = self.gateway_waits.gained.as_ref().filter(|_| kind == LatencyKind::Ttft) {
            gained.iter().for_each(|histogram| lateness.add(histogram, may_have_queued, time));
            return lateness;
        }
        let held = observation.gateway.as_ref().map_or(0.0, |gateway| gateway.held);
        let wait = if fleet.admissions > 0.0 { held / fleet.admissions } else { 0.0 };
        for (block, counted) in blocks.filter_map(|block| Some((block, block.counted.as_ref()?))) {
            match kind {
                LatencyKind::Ttft if wait > 0.0 => lateness.add(&counted.first_token.delayed(wait), true, time),
                LatencyKind::Ttft => lateness.add(&counted.first_token, block.most_queue > 0.0, time),
                LatencyKind::Itl => lateness.add(&counted.between_tokens, block.most_queue > 0.0, time),
            }
        }
        lateness
    }

    /// Counts what was late, and trims the headroom by it.
    fn judge(&mut self, goal: &Goal, observation: &Observation, fleet: &FleetBlock, learned: &mut Learned) {
        let serving = observation.pods.iter().filter(|pod| pod.is_serving()).count() as f64
            / f64::from(observation.pods_per_replica);
        learned.is_starved = cannot_grow(observation) || learned.is_starved && fleet.queue > serving;
        let is_tested = fleet.carried >= TESTED_SHARE * learned.fullness.share * serving;
        let mean_carried = learned.blocks.iter().map(|block| block.carried).sum::<f64>() / learned.blocks.len() as f64;
        let is_light =
            learned.model.idle_gap().is_some() && mean_carried.max(fleet.demand / 2.0) <= LIGHT_FULLNESS * serving;
        let may_learn = !learned.is_starved
            && learned.model.idle_gap().is_some()
            && !self.gateway_waits.may_have_waited_for_a_pod(observation.now);

        for (kind, time) in goal.times() {
            let time = time.as_secs_f64();
            let lateness = self.lateness(kind, time, observation, fleet);
            let is_itl_in_reach = learned.allowed_slowdown(goal).is_some();
            let (attainment, trim) = match kind {
                LatencyKind::Ttft => (&mut learned.ttft, &mut learned.fullness),
                LatencyKind::Itl => (&mut learned.itl, &mut learned.slowdown),
            };
            attainment.add(&lateness, time, is_light);
            let pace = match kind {
                LatencyKind::Itl if is_itl_in_reach => 1.0,
                LatencyKind::Itl => continue,
                LatencyKind::Ttft if attainment.out_of_reach(time, goal.budget()).is_some() => {
                    trim.give_up();
                    continue;
                }
                LatencyKind::Ttft if attainment.late_without_queue(goal.budget()).is_some() => STEADY_LATENESS_PACE,
                LatencyKind::Ttft => 1.0,
            };
            if may_learn && lateness.total() > 0.0 {
                let (unqueued_late, queued_late) = lateness.late(time);
                let late = (unqueued_late * pace + queued_late) / goal.budget();
                let allowed = if is_tested { lateness.total() * pace } else { 0.0 };
                trim.adjust(late / attainment.per_block(), allowed / attainment.per_block());
            }
        }
    }
}

impl PodMemory {
    fn start(samples: &[BatchSample]) -> Option<Self> {
        Some(Self { end: samples.first()?.clone(), block: None, is_new: false })
    }

    fn is_fresh(&self, pod: &ObservedPod, now: Moment) -> bool {
        self.block.is_some() && now.since(self.end.at) <= pod.readings.fresh + BLOCK
    }

    /// Ends a block at the latest page, or at a slightly older one that has buckets.
    fn advance(&mut self, samples: &[BatchSample], fresh: Duration, model: &mut ReplicaModel) {
        self.is_new = false;
        let mut newer = &samples[samples.partition_point(|sample| sample.at <= self.end.at)..];
        let Some(latest) = newer.last() else { return };
        // After a silence, the gauges of the time in between are not known.
        if newer[0].at.since(self.end.at) > fresh + PAGES_NEEDED {
            (self.end, newer) = (newer[0].clone(), &newer[1..]);
        }
        let has_buckets =
            |sample: &BatchSample| sample.first_token.buckets.is_some() && latest.at.since(sample.at) <= MAX_BUCKET_AGE;
        let length = newer.iter().rposition(has_buckets).map_or(newer.len(), |last| last + 1);
        if let Some(block) = PodBlock::between(&self.end, &newer[..length]) {
            model.learn(&block, self.block.as_ref());
            *self = Self { end: newer[length - 1].clone(), block: Some(block), is_new: true };
        }
    }
}

/// Work that moves between pods as they come and go is counted once.
fn share_of_block_ready(pod: &ObservedPod, now: Moment) -> f64 {
    let seconds = BLOCK.as_secs() as u32;
    (0..seconds).filter(|ago| pod.ready.contains(now - STEP * *ago)).count() as f64 / f64::from(seconds)
}

/// A pod waits for a node, or the workload is at `maxReplicaCount`.
fn cannot_grow(observation: &Observation) -> bool {
    let is_pending = |pod: &ObservedPod| {
        pod.phase == Phase::Live && matches!(&pod.origin, PodOrigin::Kubernetes(details) if details.node.is_none())
    };
    let is_at_most = matches!((observation.replicas, observation.hpa_settings.max_replicas), (Replicas::Scale { spec, .. }, Some(most)) if spec >= most);
    is_at_most || observation.all_pods().iter().any(is_pending)
}

//! Measures the work that a trigger's engines have in hand, for a metric that does not tell it.
//!
//! With vLLM's or SGLang's histograms it is the demand, as for `requests`. Other engines have only gauges.

mod gauges;
mod shortfalls;

use std::{collections::VecDeque, sync::Arc};

pub use self::shortfalls::{ROOM, Supply};
use self::{gauges::GaugeMeter, shortfalls::Shortfalls};
use crate::{
    demand::{Demand, Learner, MeasuredDemand, Settings, forecast::mean},
    model::{
        block::{BLOCK, BlockCutter, PASSING_THROUGH},
        metric::EngineMetric,
        observation::{Observation, ObservedPod},
        replica::work::{EngineWork, Work},
        time::{MAX_WINDOW, Moment},
        trigger::{Policy, Signal, Trigger},
    },
};

/// Without a queue, only a demand that has lasted for this many blocks adds a replica.
const LASTING_BLOCKS: usize = 4;

#[derive(Default)]
pub struct WorkMeter {
    /// A pod template that serves. All that is learned goes when its last pod does.
    template: Option<Arc<str>>,
    cutter: BlockCutter,
    learner: Option<Box<Learner>>,
    /// Of the last five minutes, latest first.
    demands: VecDeque<f64>,
    gauges: GaugeMeter,
    shortfalls: Shortfalls,
    /// When a page was last read, or no pod could have had one.
    heard: Option<Moment>,
    has_batched: bool,
}

fn has_pages(pod: &ObservedPod, now: Moment) -> bool {
    pod.is_serving() && pod.readings.occupancy.last().is_some_and(|page| now.since(page.at) <= pod.readings.fresh)
}

/// Before the first measurement: whether one may be about to come.
pub fn first_look(pages: &Observation) -> EngineWork {
    let may_come = |pod: &ObservedPod| has_pages(pod, pages.now) || pod.is_serving() && pod.readings.samples.is_empty();
    if pages.pods.iter().any(may_come) { EngineWork::Awaited } else { EngineWork::Absent }
}

impl WorkMeter {
    /// To be called once a block, and more often while the work is awaited. `pages` are read as for `requests`.
    pub fn measure(&mut self, trigger: &Trigger, pages: &Observation, supply: impl FnOnce() -> Supply) -> EngineWork {
        let now = pages.now;
        let read: Vec<_> = pages.pods.iter().filter(|pod| has_pages(pod, now)).collect();
        let Some(latest) = read.first().and_then(|pod| pod.readings.occupancy.last()) else {
            return self.without_pages(pages);
        };
        let has_histograms = read.iter().any(|pod| !pod.readings.batch.is_empty());
        if has_histograms && trigger.signal.is_learned() {
            return EngineWork::Absent;
        }
        let template = |pod: &ObservedPod| pod.revision().map(Arc::<str>::from);
        if read.iter().all(|pod| template(pod) != self.template) {
            // The learner follows a roll-out by itself.
            (self.gauges, self.shortfalls) = Default::default();
            self.template = template(read[0]);
        }
        let (supply, held) = (supply(), pages.gateway.as_ref().map_or(0.0, |gateway| gateway.held));
        let per_replica = f64::from(pages.pods_per_replica);
        let serving = pages.pods.iter().filter(|pod| pod.is_serving()).count() as f64 / per_replica;
        let by_gauges = self.gauges.measure(&read, supply == Supply::Short, held > PASSING_THROUGH);
        let mut work = Work {
            engine: latest.engine.clone(),
            batches: latest.running.is_some(),
            least: by_gauges.least * serving,
            most: by_gauges.most * serving,
            offered: by_gauges.offered.map(|offered| offered * serving),
            lost: 0.0,
            replicas_needed: 0.0,
            is_saturated: by_gauges.is_saturated,
        };
        let (mut fullness, mut proven) = (by_gauges.most, 0.0);
        if has_histograms {
            match self.learn(trigger, pages) {
                Some((demand, _)) if demand.replica.hardly_decodes => work.batches = false,
                Some((demand, measured)) => {
                    // Pods that cannot be read are taken to be as full as the rest.
                    let all = serving / (serving - measured.unread_replicas).max(1.0 / per_replica);
                    let replicas = demand.headroom.replicas(&measured.forecast, measured.backlog) * all;
                    let has_queue = work.is_saturated || measured.queue > 2.0 * serving;
                    work.lost = demand.stuck.iter().map(|pod| pod.share).sum();
                    (fullness, proven) = (replicas / serving, measured.least_replicas);
                    if measured.history < super::estimate::MIN_HISTORY && replicas > 0.0 {
                        proven = serving;
                    }
                    (work.least, work.most) = self.without_chance(replicas, work.least, has_queue);
                    work.offered = Some(replicas);
                }
                None if work.most > 0.0 => proven = serving,
                None => {}
            }
        }
        // A GPU's target says by itself how full is too full.
        if !trigger.signal.is_from_gpus() {
            self.shortfalls.follow(if work.lost > 0.0 { 1.0 } else { fullness }, serving, supply, now);
        }
        work.replicas_needed = (fullness * serving / self.shortfalls.most_full() + work.lost).max(proven);
        (self.heard, self.has_batched) = (Some(now), work.batches);
        EngineWork::Measured(work)
    }

    pub fn note_no_pods(&mut self, now: Moment) {
        self.heard = Some(now);
    }

    /// A GPU that is busy with one request must not add replicas because its page has failed for a moment.
    fn without_pages(&mut self, pages: &Observation) -> EngineWork {
        let now = pages.now;
        let silence = now.since(*self.heard.get_or_insert(now));
        match silence {
            _ if self.has_batched && silence < MAX_WINDOW => EngineWork::Awaited,
            _ if silence < BLOCK => first_look(pages),
            _ => EngineWork::Absent,
        }
    }

    /// `None` until it has measured two blocks in a row.
    fn learn(&mut self, trigger: &Trigger, pages: &Observation) -> Option<(&Demand, &MeasuredDemand)> {
        let learner = self.learner.get_or_insert_default();
        if let Some(block) = self.cutter.cut(pages) {
            let is_cache = trigger.signal == Signal::Engine(EngineMetric::KvCacheUsed);
            let share = trigger.target.to_f64() / 100.0 / f64::from(pages.pods_per_replica);
            let settings = Settings {
                // So a replica is full when its cache is at the target.
                most_running: learner.demand().replica.kv_cache_requests.filter(|_| is_cache).map(|all| all * share),
                window: trigger.window,
                follows_rise: trigger.policy == Policy::Forecast,
                ..Settings::default()
            };
            learner.learn(&block, &settings);
        }
        let demand = learner.demand();
        let measured = demand.measured.as_ref().filter(|own| own.is_current(pages.now) && own.history > BLOCK)?;
        Some((demand, measured))
    }

    /// The least and the most that the demand is. One block's has chance in it, and the HPA would keep every peak.
    fn without_chance(&mut self, demand: f64, by_gauges: f64, has_queue: bool) -> (f64, f64) {
        self.demands.push_front(demand);
        self.demands.truncate(MAX_WINDOW.div_duration_f64(BLOCK) as usize);
        let demands = self.demands.make_contiguous();
        let lasting = demands.get(..LASTING_BLOCKS).map_or(by_gauges, |own| own.iter().copied().fold(demand, f64::min));
        let least = if has_queue { demand } else { lasting.min(demand) };
        (least, mean(demands).clamp(least, demand))
    }
}

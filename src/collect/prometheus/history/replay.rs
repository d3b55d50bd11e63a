//! Looks at past scrapes once a block, as the scaler would have.

use std::time::Duration;

use super::{HistoryRequest, lifetimes::Lifetime};
use crate::{
    collect::{engines::timeline::PageQuery, prometheus::scrapes::ByPod},
    model::{
        block::{BLOCK, BatchSample, BlockCutter, PAGES_NEEDED, WorkloadBlock},
        observation::{NoSampleReason, Observation, ObservedPod, PodReadings, Replicas},
        page::Page,
        time::Moment,
        trigger::sources::MAX_SCRAPE_AGE,
    },
};

pub struct Replay<'a> {
    request: &'a HistoryRequest<'a>,
    query: Option<PageQuery>,
    lifetimes: &'a [Lifetime],
    cutter: BlockCutter,
    began: Moment,
    now: Moment,
    /// Since the last gap. Once every pod has had a block, it counts as long enough.
    read_for: Duration,
    pub blocks: u64,
    /// Why a pod last had no reading.
    pub problem: Option<NoSampleReason>,
}

impl<'a> Replay<'a> {
    pub fn new(request: &'a HistoryRequest<'a>, lifetimes: &'a [Lifetime], now: Moment) -> Self {
        let query = PageQuery::of(request.trigger);
        Self {
            request,
            query,
            lifetimes,
            cutter: BlockCutter::default(),
            began: now,
            now,
            read_for: Duration::ZERO,
            blocks: 0,
            problem: None,
        }
    }

    /// Fails at once for an engine that has no goal.
    pub fn play(
        &mut self,
        until: Moment,
        pages: &ByPod<Page>,
        take: &mut dyn FnMut(&WorkloadBlock, f64),
    ) -> Result<(), NoSampleReason> {
        // A pod holds its GPUs while it starts, though it has no metrics then.
        let (start_up, from) = (self.request.start_up, self.now);
        let held = |own: &Lifetime| own.scraped.start - start_up..own.scraped.end;
        let present: Vec<_> =
            self.lifetimes.iter().filter(|own| held(own).start < until && from < held(own).end).collect();
        while self.now < until {
            let now = self.now;
            let observe = |own: &&Lifetime| ObservedPod { record: own.pod.clone(), readings: self.read(own, pages) };
            let pods: Vec<_> = present.iter().filter(|own| own.scraped.contains(&now)).map(observe).collect();
            let problem = pods.iter().find_map(|pod| pod.readings.samples.last()?.1.clone().err());
            self.problem = problem.or(self.problem.take());
            let count = pods.len();
            let block = self.cutter.cut(&Observation { pods, ..Observation::of_nothing(now, Replicas::Alone) });
            // Pods are scraped in turn, so the first blocks after a gap would have only a part of the traffic.
            self.read_for = if block.is_some() { self.read_for + BLOCK } else { Duration::ZERO };
            if block.as_ref().is_some_and(|block| block.replicas.len() >= count) {
                self.read_for = self.read_for.max(MAX_SCRAPE_AGE);
            }
            if let Some(mut block) = block.filter(|_| self.read_for >= MAX_SCRAPE_AGE) {
                let is_new = |own: &&&Lifetime| {
                    own.scraped.start > self.began + MAX_SCRAPE_AGE && now.since(own.scraped.start) <= MAX_SCRAPE_AGE
                };
                for own in present.iter().filter(is_new) {
                    let blocks = block.replicas.iter_mut().filter(|replica| *replica.pod == *own.pod.name);
                    blocks.for_each(|replica| replica.is_length_guessed = true);
                }
                take(&block, present.iter().filter(|own| held(own).contains(&now)).count() as f64);
                self.blocks += 1;
            }
            self.now = now + BLOCK;
        }
        self.problem.clone().filter(|problem| self.blocks == 0 && problem.is_lasting()).map_or(Ok(()), Err)
    }

    fn read(&self, lifetime: &Lifetime, pages: &ByPod<Page>) -> PodReadings {
        let Some((own, query)) = pages.get(&*lifetime.pod.name).zip(self.query.as_ref()) else {
            return PodReadings::default();
        };
        let until = |end: Moment| own.scrapes.partition_point(|(at, _)| *at <= end);
        let recent = &own.scrapes[until(self.now - PAGES_NEEDED).saturating_sub(2)..until(self.now)];
        let mut readings = PodReadings { fresh: own.fresh(), ..query.readings(recent, self.now) };
        // A new pod's counters began at 0. Without that, what it took over before its second scrape would be missing.
        let first = lifetime.scraped.start;
        if first > self.began + own.fresh() && readings.batch.first().is_some_and(|sample| sample.at == first) {
            readings.batch.insert(0, BatchSample { at: first - own.interval, ..BatchSample::default() });
        }
        readings
    }
}

//! What takes longer than a window to see: which pods are idle, how long requests take, and how many were cut.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{InFlight, RequestLengths, ending::Ending};
use crate::model::{
    gpu::counts::IDLE_PERCENT,
    histogram::Histogram,
    observation::{Observation, ObservedPod},
    pod::{Phase, Pod},
    time::Moment,
    trigger::Trigger,
    units::Milli,
};

#[derive(Clone, Debug, Default)]
pub struct DrainHistory {
    pub lengths: RequestLengths,
    pub cuts: Cuts,
    pods: BTreeMap<Arc<str>, PodHistory>,
    updated: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Cuts {
    /// With those that a report had counted before.
    pub total: u64,
    pub seen_by_this_process: u64,
    /// The last template of which a pod cut requests although it had its whole grace period.
    pub template: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
struct PodHistory {
    record: Arc<Pod>,
    fresh: Duration,
    spell: Option<Spell>,
    page: Option<InFlight>,
    durations: Histogram,
    ending: Ending,
}

/// A time for which a pod was seen to be idle throughout, or busy throughout.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spell {
    pub is_idle: bool,
    pub since: Moment,
    pub until: Moment,
}

impl DrainHistory {
    /// The observation must reach back to the one before.
    pub fn update(&mut self, trigger: &Trigger, observation: &Observation) {
        let now = observation.now;
        self.lengths.decay(now.since(std::mem::replace(&mut self.updated, now)));
        let mut before = std::mem::take(&mut self.pods);
        let (mut present, mut ended, mut unfinished) = (Vec::new(), Vec::new(), 0.0);
        for pod in observation.all_pods() {
            let is_gone = pod.phase == Phase::Gone;
            let Some(mut own) = before.remove(&pod.id).or_else(|| (!is_gone).then(PodHistory::default)) else {
                continue;
            };
            own.follow(pod, trigger, &mut self.lengths);
            if is_gone {
                ended.push(own);
            } else {
                unfinished += own.page.map_or(0.0, |page| page.requests);
                present.push((pod.id.clone(), own));
            }
        }
        // A map that is built at once takes half the room.
        self.pods = present.into_iter().collect();
        // A pod that was unready for a whole window leaves no record behind.
        ended.extend(before.into_values().filter(|own| own.record.phase == Phase::Terminating));
        ended.iter().for_each(|own| self.count_cut(own, now));
        self.lengths.unfinished = unfinished;
    }

    fn count_cut(&mut self, PodHistory { record: pod, ending, fresh, .. }: &PodHistory, now: Moment) {
        let ended = pod.kubernetes().map_or(pod.ready.last_end(), |details| details.ended_at).unwrap_or(now);
        let cut = ending.requests_cut(pod, ended, self.lengths.mean().unwrap_or_default(), *fresh);
        self.cuts.total = self.cuts.total.saturating_add(cut);
        self.cuts.seen_by_this_process = self.cuts.seen_by_this_process.saturating_add(cut);
        if cut > 0 && pod.kubernetes().is_some_and(|details| details.deleted_at.is_some()) {
            self.cuts.template = Some(pod.revision().unwrap_or_default().into());
        }
    }

    /// With the readings that have come since the last update. `None` for a pod that has never had any.
    pub(super) fn spell(&self, pod: &ObservedPod, trigger: &Trigger) -> Option<Spell> {
        continued(self.pods.get(&pod.id).and_then(|own| own.spell), pod, trigger)
    }
}

impl PodHistory {
    fn follow(&mut self, pod: &ObservedPod, trigger: &Trigger, lengths: &mut RequestLengths) {
        (self.record, self.spell) = (pod.record.clone(), continued(self.spell, pod, trigger));
        let seen_until = self.page.map(|page| page.at);
        for page in pod.readings.in_flight.iter().filter(|page| Some(page.at) > seen_until) {
            self.fresh = pod.readings.fresh;
            let before = self.page.replace(*page).filter(|before| page.at.since(before.at) <= self.fresh);
            if let Some((before, finished)) = before.zip(page.finished) {
                lengths.seconds_in_flight += before.requests * page.at.since(before.at).as_secs_f64();
                lengths.finished += finished;
            }
            self.ending.follow(pod, *page);
        }
        if let Some(durations) = &pod.readings.durations {
            lengths.add(durations.since(&self.durations).unwrap_or_default());
            self.durations = durations.clone();
        }
    }
}

fn continued(mut spell: Option<Spell>, pod: &ObservedPod, trigger: &Trigger) -> Option<Spell> {
    let readings = &pod.readings;
    let mut note = |at: Moment, is_idle: bool| {
        if spell.is_none_or(|own| at > own.until) && pod.ready.contains(at) {
            let same = spell.filter(|own| own.is_idle == is_idle && at.since(own.until) <= readings.fresh);
            spell = Some(Spell { is_idle, since: same.map_or(at, |own| own.since), until: at });
        }
    };
    // A request may come and go between two pages.
    for page in &readings.in_flight {
        note(page.at, page.requests == 0.0 && page.finished.unwrap_or_default() == 0.0);
    }
    let noise = if trigger.signal.is_percent() { IDLE_PERCENT } else { 0.0 };
    // An idle GPU still draws power and holds memory, and the trigger may say how much.
    let at_rest = if trigger.signal.is_from_gpus() { trigger.activation } else { Milli::ZERO };
    for (at, value) in readings.samples.iter().filter(|_| readings.in_flight.is_empty()) {
        value.iter().for_each(|value| note(*at, value.to_f64() < noise || *value <= at_rest));
    }
    spell
}

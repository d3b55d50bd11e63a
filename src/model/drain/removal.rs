//! Which replicas Kubernetes would remove, and what that would do to their requests.

use std::{collections::BTreeMap, time::Duration};

use super::{DrainHistory, Shutdown};
use crate::model::{
    observation::{Observation, ObservedPod},
    pod::Phase,
    replica::{Replica, groups::is_worker},
    time::Moment,
    trigger::Trigger,
};

/// A pod behind a Service may get a request at any time. One that had none for this long will hardly get one in the
/// second or two that its removal takes.
const IDLE_TIME: Duration = Duration::from_secs(60);
/// The share of requests that may take longer than a pod has to drain.
const MAX_OUTLASTING: f64 = 0.01;

/// Short requests that are spread evenly hardly ever leave one pod idle for a few readings, and keep another busy for
/// this many times as long as a reading stays fresh.
const UNEVENNESS: u32 = 6;

/// How it is known that removing a busy replica would cut requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Risk {
    Aborts,
    /// With their share, where a histogram tells it.
    RequestsOutlast(Option<f64>),
    SeenToCut,
    /// Work stays on one pod for longer than that has to drain, while another has none.
    LongJobs,
}

pub struct Removal<'a> {
    /// The replicas that are not terminating.
    pub candidates: Vec<Candidate<'a>>,
    pods_per_replica: u32,
}

pub struct Candidate<'a> {
    /// The leader, in a group.
    pub pod: &'a ObservedPod,
    pub worker: Option<&'a ObservedPod>,
    pub shutdown: &'a Shutdown,
    pub drain_time: Duration,
    pub risk: Option<Risk>,
    pub is_ready: bool,
    /// `None` while it is busy, or not known to be idle.
    pub idle_for: Option<Duration>,
    busy_for: Option<Duration>,
}

impl<'a> Candidate<'a> {
    fn of(members: &[&'a ObservedPod], trigger: &Trigger, history: &DrainHistory, now: Moment) -> Option<Self> {
        let pod = *members.iter().min_by_key(|pod| is_worker(pod))?;
        // A worker with no server of its own only has to outlive its leader.
        let time_of = |pod: &&ObservedPod| match pod.shutdown()? {
            own if is_worker(pod) && (pod.readings.is_follower || !pod.readings.has_had_page) => {
                Some(Duration::from_secs(own.grace.into()))
            }
            own => Some(own.drain_time()),
        };
        let drain_time = members.iter().filter_map(time_of).min()?;
        let spells: Vec<_> = members.iter().filter_map(|pod| Some((pod, history.spell(pod, trigger)?))).collect();
        let lengths = |is_idle: bool| {
            spells.iter().map(move |(pod, spell)| {
                let holds = spell.is_idle == is_idle && now.since(spell.until) <= pod.readings.fresh;
                holds.then(|| spell.until.since(spell.since))
            })
        };
        let is_ready = members.iter().any(|pod| pod.ready.holds());
        let unready_for = || members.iter().filter_map(|pod| pod.ready.last_end()).max().map(|end| now.since(end));
        let share = history.lengths.share_longer_than(drain_time);
        let risks = [
            (drain_time.is_zero(), Risk::Aborts),
            (share > Some(MAX_OUTLASTING), Risk::RequestsOutlast(share)),
            (history.lengths.mean() > Some(drain_time.as_secs_f64()), Risk::RequestsOutlast(None)),
            (history.cuts.template.as_deref() == Some(pod.revision().unwrap_or_default()), Risk::SeenToCut),
        ];
        Some(Self {
            pod,
            worker: members.iter().copied().find(|pod| is_worker(pod)),
            shutdown: pod.shutdown()?,
            drain_time,
            risk: risks.into_iter().find_map(|(holds, risk)| holds.then_some(risk)),
            is_ready,
            idle_for: if is_ready { lengths(true).min().flatten() } else { unready_for().or(Some(Duration::MAX)) },
            busy_for: lengths(false).max().flatten(),
        })
    }

    pub fn may_go(&self) -> bool {
        self.risk.is_none() || self.idle_for >= Some(IDLE_TIME)
    }

    /// The lowest goes first. What else a ReplicaSet goes by cannot be foreseen, so the worst is assumed.
    fn turn(&self) -> (bool, i64, bool) {
        let cost = self.pod.deletion_cost().filter(|_| self.pod.is_of_replica_set()).map_or(0, |cost| cost.value);
        match self.pod.ordinal() {
            Some(ordinal) => (true, -i64::from(ordinal), self.may_go()),
            None => (self.is_ready, cost.into(), self.may_go()),
        }
    }
}

impl<'a> Removal<'a> {
    /// It has no candidates where the pods' specs are not known.
    pub fn of(trigger: &Trigger, observation: &'a Observation) -> Self {
        let known = observation.all_pods().iter().filter(|pod| pod.phase == Phase::Live && pod.shutdown().is_some());
        let replicas = Replica::all(known, |pod| pod.group);
        let candidate = |own: &Replica<_>| Candidate::of(&own.members, trigger, &observation.drain, observation.now);
        let mut candidates: Vec<_> = replicas.iter().filter_map(candidate).collect();
        let is_at_rest = |own: &Candidate<'_>| own.is_ready && own.idle_for >= Some(own.pod.readings.fresh / 2);
        let has_long_job =
            |own: &Candidate<'_>| own.busy_for > Some(own.drain_time.max(own.pod.readings.fresh * UNEVENNESS));
        let is_uneven = candidates.iter().any(is_at_rest) && candidates.iter().any(has_long_job);
        // Where requests are counted, their own lengths tell better.
        if observation.drain.lengths.mean().is_none() && is_uneven {
            candidates.iter_mut().for_each(|own| _ = own.risk.get_or_insert(Risk::LongJobs));
        }
        let has_groups = replicas.iter().any(|own| own.is_group);
        Self { candidates, pods_per_replica: if has_groups { 1 } else { observation.pods_per_replica.max(1) } }
    }

    /// One that would cut requests if it had any.
    pub fn at_risk(&self) -> Option<(&Candidate<'a>, Risk)> {
        self.candidates.iter().find_map(|own| Some((own, own.risk?)))
    }

    pub fn would_cut_at_zero(&self) -> bool {
        self.candidates.iter().any(|own| own.risk.is_some() && own.idle_for.is_none())
    }

    /// With fewer replicas than this, a request may be cut.
    pub fn least_replicas(&self) -> u32 {
        // In a roll-out, any one of a Deployment's ReplicaSets may have to give up all the pods.
        let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for own in &self.candidates {
            sets.entry(own.pod.revision().filter(|_| own.pod.is_of_replica_set())).or_default().push(own.turn());
        }
        let before_first_cut = |mut turns: Vec<(bool, i64, bool)>| {
            turns.sort_unstable();
            turns.iter().position(|(.., may_go)| !may_go)
        };
        let removable = sets.into_values().filter_map(before_first_cut).min();
        removable.map_or(0, |removable| ((self.candidates.len() - removable) as u32).div_ceil(self.pods_per_replica))
    }
}

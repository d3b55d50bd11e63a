//! A Deployment, its load and its HPA in a closed loop around `decide`, one second at a time.

use std::time::Duration;

use super::*;
use crate::model::{hpa::Controller, window::horizon};

pub const FOREVER: i64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Rollout {
    /// A count, or a percentage of the replicas, whichever is more.
    pub surge: (u32, u32),
    pub unavailable_percent: u32,
    pub start_up: i64,
}

struct Replica {
    series: ObservedPod,
    old: bool,
    ready_at: i64,
    gone_at: i64,
}

pub struct World {
    pub trigger: Trigger,
    pub hpa_settings: HpaSettings,
    /// The target that the HPA has, where `scalingModifiers` sets another.
    pub hpa_target: Milli,
    pub sidecars: bool,
    pub hpa: Controller,
    pub fallback: Option<u32>,
    pub load: u64,
    pub start_up: i64,
    pub drain: i64,
    /// Bit `i % 64` silences the `i`th pod.
    pub blind: u64,
    pub spec: u32,
    pub fewest: u32,
    pub most: u32,
    rollout: Option<Rollout>,
    pods: Vec<Replica>,
    second: i64,
}

impl World {
    /// It has carried this load for longer than the trigger looks back.
    pub fn new(replicas: u32, load: u64, entries: &[(&str, &str)]) -> Self {
        let trigger = trigger(entries);
        let mut world = Self {
            hpa_target: trigger.target,
            trigger,
            hpa_settings: HpaSettings::default(),
            sidecars: false,
            hpa: Controller::new(1..=1000, Duration::from_secs(300)),
            fallback: None,
            load,
            start_up: 0,
            drain: 0,
            blind: 0,
            spec: replicas,
            fewest: replicas,
            most: replicas,
            rollout: None,
            pods: vec![],
            second: 0,
        };
        (0..world.trigger.history().as_secs() + 5).for_each(|_| world.tick());
        world.start_up = 300;
        world
    }

    pub fn without_stabilization(mut self) -> Self {
        self.hpa = Controller::new(1..=1000, Duration::ZERO);
        self
    }

    pub fn roll(&mut self, rollout: Rollout) {
        self.pods.iter_mut().for_each(|pod| pod.old = true);
        (self.rollout, self.start_up) = (Some(rollout), rollout.start_up);
    }

    /// Makes the first `count` pods fail their readiness probes for good.
    pub fn break_pods(&mut self, count: usize) {
        self.pods.iter_mut().take(count).for_each(|pod| pod.ready_at = FOREVER);
    }

    pub fn run(&mut self, seconds: i64) -> &Self {
        for _ in 0..seconds {
            self.tick();
            if self.second % 15 == 0 {
                self.sync();
            }
        }
        self
    }

    fn now(&self) -> Moment {
        Moment(self.second * 1000)
    }

    fn count(&self, test: impl Fn(&Replica) -> bool) -> u32 {
        self.pods.iter().filter(|pod| pod.series.phase == Phase::Live && test(pod)).count() as u32
    }

    fn tick(&mut self) {
        self.second += 1;
        self.reconcile();
        let (now, second) = (self.now(), self.second);
        let from = horizon(now, self.trigger.history());
        for pod in &mut self.pods {
            if pod.gone_at <= second {
                pod.series.phase = Phase::Gone;
            }
            pod.series.ready.set((pod.ready_at..pod.gone_at).contains(&second), now);
        }
        self.pods.retain(|pod| pod.series.phase != Phase::Gone || pod.series.ready.held_after(from));
        let full = Milli::whole(100);
        let share = (Milli::whole(self.load) / self.ready_pods()).min(full);
        for (index, pod) in self.pods.iter_mut().enumerate().filter(|(_, pod)| pod.series.phase != Phase::Gone) {
            if self.blind >> (index % 64) & 1 == 0 {
                // Loading a model keeps a GPU busy.
                let value = if pod.series.ready.holds() { share } else { full };
                pod.series.readings.samples.push((now, Ok(value)));
            }
            if second % 64 == 0 {
                pod.series.readings.samples.retain(|(at, _)| *at >= from);
            }
        }
    }

    fn ready_pods(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.series.ready.holds()).count() as u32
    }

    fn reconcile(&mut self) {
        let rollout = self.rollout.filter(|_| self.count(|pod| pod.old) > 0);
        let surge = rollout.map_or(0, |r| r.surge.0.max((self.spec * r.surge.1).div_ceil(100)));
        let available = self.spec - rollout.map_or(0, |r| self.spec * r.unavailable_percent / 100);
        while self.count(|_| true) > self.spec + surge {
            self.terminate(|_| true);
        }
        while self.count(|pod| pod.old) > 0 && self.count(|pod| pod.series.ready.holds()) > available {
            self.terminate(|pod| pod.old);
        }
        while self.count(|_| true) < self.spec + surge && self.count(|pod| !pod.old) < self.spec {
            let ready_at = self.second + self.start_up;
            let start_up = (self.start_up < FOREVER).then(|| Duration::from_secs(self.start_up as u64));
            self.pods.push(Replica {
                series: changed(pod(None), |pod| pod.start_up = start_up),
                old: false,
                ready_at,
                gone_at: FOREVER,
            });
        }
    }

    fn terminate(&mut self, test: impl Fn(&Replica) -> bool) {
        let candidates = self.pods.iter_mut().filter(|pod| pod.series.phase == Phase::Live && test(pod));
        let pod = candidates.max_by_key(|pod| pod.ready_at).unwrap();
        pod.series.phase = Phase::Terminating;
        pod.gone_at = self.second + if pod.series.ready.holds() { self.drain } else { 0 };
    }

    fn sync(&mut self) {
        let (spec, status) = (self.spec, self.count(|_| true));
        let mut pods: Vec<_> = self.pods.iter().map(|pod| pod.series.clone()).collect();
        if self.sidecars {
            // A sidecar cannot tell that its pod is terminating.
            pods.iter_mut().filter(|pod| pod.phase == Phase::Terminating).for_each(|pod| pod.phase = Phase::Live);
        }
        let replicas = if self.sidecars { Replicas::Siblings } else { Replicas::Scale { spec, status } };
        let observation =
            Observation { hpa_settings: self.hpa_settings.clone(), ..observed(self.now(), replicas, pods) };
        let formula = HpaFormula {
            metric_type: self.hpa_settings.metric_type,
            tolerance: self.hpa_settings.tolerance,
            spec_replicas: spec,
            status_replicas: status,
            ready_pods: self.ready_pods(),
        };
        let proposal = match decide(&self.trigger, &observation) {
            Ok(decision) => decision.value.map(|value| formula.propose(value.exact, self.hpa_target)),
            Err(_) => self.fallback,
        };
        self.spec = self.hpa.sync(self.now(), spec, proposal);
        (self.fewest, self.most) = (self.fewest.min(self.spec), self.most.max(self.spec));
    }
}

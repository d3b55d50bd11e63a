//! What a gateway in front of a workload shows. docs/guides/scale-to-zero.md has the rules.
//!
//! A request that a gateway holds would otherwise be waiting in an engine. So it is added to the engines' own samples,
//! and every later step counts it as waiting without knowing of gateways.

use std::{sync::Arc, time::Duration};

use super::{
    histogram::Histogram,
    metric::EngineMetric,
    observation::{ObservedPod, Samples},
    pod::Phase,
    time::{Moment, STEP},
    trigger::Signal,
    units::Milli,
};

/// A gateway and its engines are read at different times, and an engine's gauges lag when its batch turns over. So
/// their difference is a median over this many seconds.
const OVERLAP_SECONDS: usize = 5;
/// A difference up to this many requests, and this share of all, is taken for that skew and not for a queue.
const SKEW_REQUESTS: f64 = 2.0;
const SKEW_SHARE: f64 = 0.05;
const ROLE_LABEL: &str = "llm-d.ai/role";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GatewayTraits {
    pub name: &'static str,
    /// It shows a request that arrives while the workload has no pods.
    pub can_wake: bool,
    /// Its gauges count the requests that are at an engine too.
    pub includes_engines: bool,
}

/// Where the gauges include no engine's requests, both are the requests that are held.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GatewayGauges {
    pub in_flight: f64,
    pub before_first_token: f64,
    /// Those that are held although the prefill pool has room, and those although the decode pool has.
    pub not_for_prefill: f64,
    pub not_for_decode: f64,
}

impl GatewayGauges {
    pub fn holding(held: f64) -> Self {
        Self { in_flight: held, before_first_token: held, ..Self::default() }
    }

    /// `role` is that of the workload's pods, as llm-d labels it.
    fn for_another_pool(&self, role: Option<&str>) -> f64 {
        match role {
            Some("prefill" | "encode-prefill") => self.not_for_prefill,
            Some("decode") => self.not_for_decode,
            _ => 0.0,
        }
    }
}

impl std::ops::AddAssign for GatewayGauges {
    fn add_assign(&mut self, other: Self) {
        self.in_flight += other.in_flight;
        self.before_first_token += other.before_first_token;
        self.not_for_prefill += other.not_for_prefill;
        self.not_for_decode += other.not_for_decode;
    }
}

#[derive(Clone, Debug, Default)]
pub struct GatewayReading {
    /// `None` until one of its pages has been recognized.
    pub traits: Option<GatewayTraits>,
    /// Of all its pods, for each recent second, latest first. `None` where no pod was read.
    pub gauges: Vec<Option<GatewayGauges>>,
    /// How long ago one of its pods last held requests that those gauges lack, or may have.
    pub last_gap: Option<Duration>,
    /// It has held, refused or passed on a request lately.
    pub has_demand: bool,
    pub evicted_per_second: f64,
    /// Each pod's latest, by the pod's id. Empty for a gateway that has none.
    pub first_tokens: Vec<(Arc<str>, Histogram)>,
    /// Why some or all of it cannot be read now.
    pub problem: Option<Arc<str>>,
    /// The trigger does not fit this gateway, and waiting will not mend that.
    pub is_misconfigured: bool,
    /// It has series of other models, and none of the trigger's.
    pub lacks_model: bool,
    /// The requests that it holds now, each counted once.
    pub held: f64,
}

impl GatewayReading {
    /// Why a part of the last `window`'s demand is not known.
    pub fn why_unknown(&self, window: Duration) -> Option<Arc<str>> {
        let has_gap = self.gauges.iter().take(window.as_secs() as usize).any(Option::is_none)
            || self.last_gap.is_some_and(|ago| ago < window);
        self.problem.clone().or_else(|| has_gap.then(|| "the gateway has not been read for a whole window yet".into()))
    }

    pub fn can_wake(&self) -> bool {
        self.traits.is_some_and(|traits| traits.can_wake)
    }

    /// Shares what the gateway holds among the pods that were measured at the time.
    pub fn add_to(&mut self, pods: &mut [ObservedPod], signal: &Signal, now: Moment) {
        // With no pod to serve them, the gateway does not judge this pool at all.
        let role = pods.iter().find(|pod| pod.is_serving()).and_then(|pod| pod.kubernetes()?.labels.get(ROLE_LABEL));
        let held = self.held_each_second(pods, role, signal, now);
        let latest = self.gauges.first().copied().flatten().unwrap_or_default();
        if latest.in_flight > 0.0 {
            self.evicted_per_second *= 1.0 - latest.for_another_pool(role) / latest.in_flight;
        }
        self.held = held.first().copied().unwrap_or_default();
        let amounts = match signal {
            Signal::Engine(EngineMetric::RequestRate) => vec![self.evicted_per_second; held.len()],
            _ if signal.counts_waiting_requests() => held,
            _ => return,
        };
        let share_at = |(ago, amount): (u32, &f64)| {
            let measured = pods.iter().filter(|pod| *amount > 0.0 && is_measured(pod, now - STEP * ago)).count();
            amount / measured.max(1) as f64
        };
        let shares: Vec<f64> = (0..).zip(&amounts).map(share_at).collect();
        // A sample from Prometheus can be older than the gateway's oldest second, and still stand for a later one.
        let share =
            |at: Moment| shares.get(now.since(at).as_secs() as usize).or(shares.last()).copied().unwrap_or_default();
        let add_share = |samples: &mut Samples| {
            for (at, value) in samples.iter_mut().filter_map(|(at, value)| Some((*at, value.as_mut().ok()?))) {
                *value = *value + Milli::from_f64(share(at)).unwrap_or_default();
            }
        };
        for readings in pods.iter_mut().map(|pod| &mut pod.readings) {
            add_share(&mut readings.samples);
            readings.queue.iter_mut().for_each(|queue| add_share(&mut queue.excess));
        }
    }

    /// Latest first.
    fn held_each_second(&self, pods: &[ObservedPod], role: Option<&str>, signal: &Signal, now: Moment) -> Vec<f64> {
        let counts_running = !matches!(signal, Signal::Engine(EngineMetric::RequestsWaiting));
        let shown = |gauges: &GatewayGauges| {
            let all = if counts_running { gauges.in_flight } else { gauges.before_first_token };
            all - gauges.for_another_pool(role)
        };
        let shown: Vec<f64> = self.gauges.iter().map(|gauges| gauges.as_ref().map_or(0.0, shown)).collect();
        if !self.traits.is_some_and(|traits| traits.includes_engines) {
            return shown;
        }
        if !signal.counts_waiting_requests() {
            return vec![0.0; shown.len()];
        }
        let difference = |(ago, shown): (u32, &f64)| shown - at_engines(pods, now - STEP * ago);
        let differences: Vec<f64> = (0..).zip(&shown).map(difference).collect();
        let held = |(ago, shown): (usize, &f64)| {
            let mut recent = differences[ago..differences.len().min(ago + OVERLAP_SECONDS)].to_vec();
            recent.sort_by(f64::total_cmp);
            let median = recent[recent.len() / 2];
            if median > SKEW_REQUESTS + SKEW_SHARE * shown { median.min(*shown) } else { 0.0 }
        };
        shown.iter().enumerate().map(held).collect()
    }
}

fn is_measured(pod: &ObservedPod, at: Moment) -> bool {
    pod.ready.contains(at) && pod.readings.value_at(at).is_some()
}

/// A pod that drains is no longer read, and has no more than when it last was. A Ready pod that is unread is taken
/// to be as busy as the rest.
fn at_engines(pods: &[ObservedPod], at: Moment) -> f64 {
    let (mut sum, mut known, mut unknown) = (0.0, 0.0, 0.0);
    for pod in pods.iter().filter(|pod| pod.ready.contains(at) || pod.phase == Phase::Terminating) {
        let earlier = pod.readings.samples.iter().rev().filter(|(taken, _)| *taken <= at);
        match earlier.filter_map(|(_, value)| value.as_ref().ok()).next() {
            Some(value) => (sum, known) = (sum + value.to_f64(), known + 1.0),
            None if pod.ready.contains(at) => unknown += 1.0,
            None => {}
        }
    }
    if known > 0.0 { sum + unknown * sum / known } else { 0.0 }
}

//! No trigger that is accepted runs away, swings or sticks.

use std::sync::Arc;

use super::{batching::*, *};
use crate::{
    model::{
        metric::{EngineMetric, GpuMetric, Metric},
        trigger::{Metadata, Trigger, sources},
    },
    simulation::{
        engines::timings::Timings,
        keda::SimulatedKeda,
        outcome::Outcome,
        run::{first_fleet, play},
    },
};

const MAXIMUM: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Slots,
    Llm(Timings),
    /// An LLM server whose page has no histograms.
    GaugesOnly,
}

const LLM: Kind = Kind::Llm(Timings::Mock);

/// A constant load that fills `work` replicas.
fn steady(kind: Kind, work: f64, replicas: u32, minutes: u32) -> Scenario {
    let model = match kind {
        Kind::Slots => model(),
        Kind::Llm(Timings::Mock) | Kind::GaugesOnly => scenario(1, 1, &[1.0], &[LONG_ANSWERS]).model,
        Kind::Llm(timings) => {
            let load = scenario(1, 1, &[1.0], &[LONG_ANSWERS]).load;
            Model::with_batching(BatchingModel::new(timings), timings.defaults().batch_limit, &load)
        }
    };
    let steady = scenario(replicas, minutes, &[work * model.capacity], &[LONG_ANSWERS]);
    let steady = Scenario { model: Model { replicas: Some(replicas), ..model }, max_replicas: MAXIMUM, ..steady };
    steady.with(|model| model.batching.iter_mut().for_each(|own| own.has_histograms = kind != Kind::GaugesOnly))
}

/// A manifest may not name the metrics that the model only makes up, so the trigger is put in afterwards.
fn play_on(scenario: &Scenario, metadata: Value) -> Played {
    let mut manifest = read(&[ours(json!({}))], json!({"minReplicaCount": 1, "maxReplicaCount": MAXIMUM})).unwrap();
    let metadata: Arc<Metadata> = serde_json::from_value(metadata).unwrap();
    manifest.triggers[0].trigger = Trigger::parse(&metadata, &sources::built_in()).unwrap();
    manifest.triggers[0].metadata = metadata;
    let fleet = first_fleet(&scenario.load, &scenario.model, 1..=MAXIMUM);
    let mut keda = SimulatedKeda::new(&manifest, &scenario.model, &fleet);
    let outcome = play(&mut keda, fleet, &|_| {});
    Played { outcome: Outcome { failed_reads: keda.failed_reads, ..outcome }, status: keda.status().unwrap() }
}

fn on(metric: &str, target: impl ToString) -> Value {
    json!({"metric": metric, "targetValue": target.to_string()})
}

fn finding<'a>(run: &'a Played, condition: &str) -> Option<&'a str> {
    let raises = |own: &&crate::status::finding::Finding| own.symptom.is_some_and(|own| own.condition == condition);
    run.status.findings.iter().find(raises).map(|finding| finding.message.as_str())
}

#[test]
fn the_default_trigger_keeps_one_replica_for_half_a_replicas_work() {
    for kind in [LLM, Kind::Llm(Timings::Dense), Kind::GaugesOnly] {
        for source in ["nvml", "prometheus"] {
            let run = play_on(&steady(kind, 0.5, 1, 10), json!({"source": source}));
            run.assert(|run| run.replicas_from(0) == (1, 1) && finding(run, "AtMaximum").is_none());
        }
    }
    // A mixture of experts looks fuller than it is on small batches.
    play_on(&steady(Kind::Llm(Timings::Moe), 0.5, 1, 10), json!({})).assert(|run| run.replicas_from(0).1 <= 2);
}

#[test]
fn the_default_trigger_brings_an_llm_server_down_from_its_maximum() {
    for kind in [LLM, Kind::GaugesOnly] {
        let run = play_on(&steady(kind, 0.5, MAXIMUM, 40), json!({}));
        run.assert(|run| run.last_replicas() == 1 && run.late_percent_from(0) < 1.0);
    }
}

#[test]
fn the_default_trigger_follows_an_llm_servers_load_from_either_side() {
    for (kind, replicas) in [(LLM, 1), (LLM, MAXIMUM), (Kind::GaugesOnly, 1), (Kind::GaugesOnly, MAXIMUM)] {
        let run = play_on(&steady(kind, 2.5, replicas, 60), json!({}));
        run.assert(|run| {
            run.replicas_from(40).0 >= 3 && run.replicas_from(40).1 <= 5 && run.late_percent_from(40) < 2.0
        });
    }
}

#[test]
fn a_target_just_below_full_grows_and_one_at_full_is_refused() {
    for kind in [Kind::Slots, LLM] {
        let overloaded = steady(kind, 2.4, 1, 40);
        let run = play_on(&overloaded, on("gpu_utilization", 95));
        run.assert(|run| (3..=4).contains(&run.last_replicas()) && run.late_percent_from(30) < 5.0);
        let refused = play_on(&steady(kind, 0.5, 1, 1), on("gpu_utilization", 100));
        assert!(finding(&refused, "InvalidTrigger").unwrap().contains("gpu_utilization stops at 100"));
        assert_eq!((refused.status.metric.as_str(), refused.status.target), ("gpu_utilization", 100.0));
    }
}

#[test]
fn memory_that_an_llm_server_reserves_adds_no_replica_and_is_reported() {
    for replicas in [1, 6] {
        let run = play_on(&steady(LLM, 0.4, replicas, 30), on("gpu_memory_used", 70));
        run.assert(|run| run.replicas_from(0).1 == replicas && run.last_replicas() == 1);
        assert!(finding(&run, "MetricNotFalling").unwrap().contains("the work of its vLLM fills 0."));
    }
}

#[test]
fn a_metric_that_stays_above_its_target_gives_its_trial_replicas_back_and_is_reported() {
    for trigger in [on("gpu_memory_used", 45), on("gpu_temperature_celsius", 30), on("gpu_power_watts", 60)] {
        let run = play_on(&steady(Kind::Slots, 0.1, 1, 20), trigger);
        run.assert(|run| run.replicas_from(0).1 <= 3 && run.replicas_from(10) == (1, 1));
        assert!(finding(&run, "MetricNotFalling").unwrap().contains("on 1 replica, and"));
    }
}

#[test]
fn power_that_stays_at_its_peak_in_an_overload_goes_on_adding_replicas() {
    let run = play_on(&steady(Kind::Slots, 4.0, 1, 40), on("gpu_power_watts", 450));
    run.assert(|run| run.last_replicas() >= 6 && finding(run, "MetricNotFalling").is_none());
}

#[test]
fn a_cache_or_a_queue_alone_settles() {
    let triggers = [on("kv_cache_used", 80), on("queue_wait_ms", 200), on("requests_waiting", 5)];
    let small_cache = |model: &mut Model| model.batching.iter_mut().for_each(|own| own.kv_cache_tokens = 30_000);
    for kind in [LLM, Kind::Slots, Kind::GaugesOnly] {
        for (trigger, replicas) in triggers.iter().flat_map(|trigger| [(trigger, 1), (trigger, 4)]) {
            let scenarios = [steady(kind, 1.5, replicas, 60), steady(kind, 0.7, replicas, 60).with(small_cache)];
            for scenario in &scenarios[..if kind == Kind::Slots { 1 } else { 2 }] {
                let run = play_on(scenario, trigger.clone());
                run.assert(|run| {
                    changes_from(run, 30) <= 1 && run.last_replicas() <= 4 && run.late_percent_from(30) < 3.0
                });
            }
        }
    }
}

fn changes_from(run: &Played, minute: usize) -> usize {
    run.outcome.events().filter(|event| event.second > minute * 60).count()
}

#[derive(Debug)]
struct Draw {
    kind: Kind,
    metric: Metric,
    target: f64,
    work: f64,
    replicas: u32,
}

impl Draw {
    fn new(random: &mut fastrand::Rng, metric: Metric, kind: Kind) -> Self {
        let model = steady(kind, 1.0, 1, 1).model;
        let full = match metric {
            Metric::Gpu(metric) => gpu::reading(metric, 100.0, false),
            Metric::Engine(EngineMetric::Requests | EngineMetric::RequestsWaiting) => model.concurrency.into(),
            Metric::Engine(EngineMetric::RequestRate) => model.capacity,
            Metric::Engine(EngineMetric::QueueWaitMs) => 2000.0,
            Metric::Engine(EngineMetric::KvCacheUsed) => 100.0,
        };
        // Where a metric tops out below 100%, nothing says so, and the HPA's tolerance has to fit in.
        let range = if full == 100.0 { 0.97 } else { 0.85 };
        let target = (full * (0.02 + range * random.f64()) * 1000.0).round() / 1000.0;
        Self { kind, metric, target, work: 0.2 + 1.6 * random.f64(), replicas: random.u32(1..=4) }
    }

    /// The replicas that the target calls for, if the load were spread evenly.
    fn called_for(&self, model: &Model) -> f64 {
        match self.metric {
            Metric::Gpu(metric) => {
                let [idle, full] = [0.0, 100.0].map(|percent| gpu::reading(metric, percent, false));
                let is_video = matches!(metric, GpuMetric::Encoder | GpuMetric::Decoder);
                match self.kind {
                    Kind::Slots if self.target > idle => self.work * (full - idle) / (self.target - idle),
                    // Its GPU is busy with any request, and one runs for a few seconds.
                    _ if self.kind != Kind::Slots && is_video => self.work * 32.0 * full / self.target,
                    _ if self.kind != Kind::Slots && self.metric.is_percent() && idle == 0.0 => {
                        self.work * 100.0 / self.target
                    }
                    _ => self.work,
                }
            }
            Metric::Engine(EngineMetric::Requests) => self.work * f64::from(model.concurrency) / self.target,
            Metric::Engine(EngineMetric::RequestRate) => self.work * model.capacity / self.target,
            Metric::Engine(EngineMetric::KvCacheUsed) => self.work * 100.0 / self.target,
            Metric::Engine(_) => self.work,
        }
    }
}

#[test]
fn any_metric_with_any_target_settles_and_stays_below_the_maximum_on_a_light_load() {
    use rayon::prelude::*;
    let mut random = fastrand::Rng::with_seed(7);
    let kinds = |metric| [Kind::Slots, LLM, Kind::GaugesOnly].map(|kind| (metric, kind));
    let draws: Vec<_> =
        Metric::all().flat_map(kinds).map(|(metric, kind)| Draw::new(&mut random, metric, kind)).collect();
    let failure = |draw: &Draw| {
        let scenario = steady(draw.kind, draw.work, draw.replicas, 70);
        let run = play_on(&scenario, on(draw.metric.name(), draw.target));
        let (fewest, most) = run.replicas_from(40);
        let is_called_for = draw.called_for(&scenario.model) > f64::from(MAXIMUM) / 2.0;
        // Chance may move the count by one, but not into a queue again and again.
        let has_settled = changes_from(&run, 40) <= 3 || most - fewest <= 1 && run.late_percent_from(40) < 2.0;
        let holds = has_settled
            && (most < MAXIMUM || is_called_for)
            && (f64::from(run.last_replicas()) > draw.work || finding(&run, "MetricNotFalling").is_some());
        let events: Vec<_> = run.outcome.events().map(|event| (event.second / 60, event.to)).collect();
        (!holds).then(|| format!("{draw:?}: minutes and replicas {events:?}"))
    };
    let failures: Vec<_> = draws.par_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

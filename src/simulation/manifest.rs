//! The parts of a ScaledObject that a simulation follows. What it cannot follow is refused, not passed over.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    cron::Schedule,
    promql::{FORMS, Query},
};
use crate::{
    kube::cluster::kinds::shutdown_of_template,
    model::{
        drain::Shutdown,
        goal::Goal,
        hpa::{Behavior, MetricType},
        metric::{EngineMetric, GpuMetric},
        scaled_object::{DeclaredTrigger, ScaledObject},
        text::quoted,
        trigger::{Metadata, Signal, Trigger, sources},
        units::Milli,
    },
};

pub const MAX_REPLICAS: u32 = 10_000;
const FOLLOWED: [&str; 10] = [
    "scaleTargetRef",
    "idleReplicaCount",
    "minReplicaCount",
    "maxReplicaCount",
    "pollingInterval",
    "cooldownPeriod",
    "initialCooldownPeriod",
    "advanced",
    "fallback",
    "triggers",
];

#[derive(Clone)]
pub struct Manifest {
    pub name: String,
    pub object: ScaledObject,
    pub polling: Duration,
    pub cooldown: Duration,
    pub first_cooldown: Duration,
    pub fallback: Option<Fallback>,
    /// At least one.
    pub triggers: Vec<Scaling>,
    /// Its cron triggers. In `object`, they come after the others.
    pub schedules: Vec<Schedule>,
    /// From the target, if the file has it. Without it, a pod that is removed has all the time that it needs.
    pub shutdown: Option<Arc<Shutdown>>,
}

#[derive(Clone)]
pub struct Scaling {
    /// Its target and activation count for a query too.
    pub trigger: Trigger,
    /// What the scaler is asked. A trigger of KEDA's Prometheus type is played as a `query` of ours.
    pub metadata: Arc<Metadata>,
    pub query: Option<Query>,
    pub metric_type: MetricType,
    pub pushes: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    pub failure_threshold: u32,
    replicas: u32,
    #[serde(default)]
    behavior: FallbackBehavior,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum FallbackBehavior {
    #[default]
    Static,
    CurrentReplicas,
    CurrentReplicasIfHigher,
    CurrentReplicasIfLower,
}

impl Fallback {
    pub fn replicas(&self, current: u32) -> u32 {
        match self.behavior {
            FallbackBehavior::Static => self.replicas,
            FallbackBehavior::CurrentReplicas => current,
            FallbackBehavior::CurrentReplicasIfHigher => self.replicas.max(current),
            FallbackBehavior::CurrentReplicasIfLower => self.replicas.min(current),
        }
    }
}

impl Manifest {
    /// `objects` are all that a file holds.
    pub fn pick(objects: &[Value]) -> Result<Self> {
        match objects.iter().filter(|object| object["kind"] == "ScaledObject").collect::<Vec<_>>()[..] {
            [object] => {
                let manifest = Self::read(object)?;
                let target = &manifest.object.target;
                let is_target = |own: &&Value| own["kind"] == *target.kind && own["metadata"]["name"] == *target.name;
                let shutdown =
                    objects.iter().find(is_target).and_then(|own| shutdown_of_template(&own["spec"]["template"]));
                Ok(Self { shutdown: shutdown.map(Arc::new), ..manifest })
            }
            [] => bail!("it has no object of the kind ScaledObject"),
            ref several => bail!("it has {} ScaledObjects; give a file with one", several.len()),
        }
    }

    fn read(object: &Value) -> Result<Self> {
        let spec = &object["spec"];
        let count = |key: &str, usual: u32| Ok::<_, anyhow::Error>(field(spec, key)?.unwrap_or(usual));
        // A cluster would have refused counts that are not numbers, which the parser leaves at their defaults.
        ["idleReplicaCount", "minReplicaCount", "maxReplicaCount"]
            .into_iter()
            .try_for_each(|key| count(key, 0).map(drop))?;
        let mut parsed = ScaledObject::parse(object, &sources::lenient());
        let (min, max) = (parsed.min_replicas, parsed.max_replicas);
        ensure!(
            (min.max(1)..=MAX_REPLICAS).contains(&max),
            "maxReplicaCount must be from {} to {MAX_REPLICAS}",
            min.max(1)
        );
        ensure!(
            parsed.idle_replicas.is_none_or(|idle| idle == 0 && min > 0),
            "KEDA supports idleReplicaCount only as 0, with a minReplicaCount above that"
        );
        ensure!(spec["advanced"]["scalingModifiers"].is_null(), "scalingModifiers cannot be simulated");
        if let Some(key) =
            spec.as_object().into_iter().flat_map(Map::keys).find(|key| !FOLLOWED.contains(&key.as_str()))
        {
            bail!("{} cannot be simulated; the spec may have {}", quoted(key), FOLLOWED.join(", "));
        }
        let mut annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        if let Some((key, _)) =
            annotations.find(|(key, value)| key.starts_with("autoscaling.keda.sh/") && *value != "false")
        {
            bail!("the annotation {} cannot be simulated", quoted(key));
        }

        let (mut triggers, mut schedules) = (Vec::new(), Vec::new());
        for (position, declared) in parsed.triggers.iter().enumerate() {
            let place = || format!("trigger {position}");
            if declared.kind == "cron" {
                ensure!(
                    declared.metric_type != MetricType::Value,
                    "{}: cron with metricType: Value cannot be simulated",
                    place()
                );
                schedules.push(Schedule::read(&declared.metadata).with_context(place)?);
            } else {
                triggers.push(scaling(declared, &spec["triggers"][position]).with_context(place)?);
            }
        }
        ensure!(!triggers.is_empty(), "the ScaledObject has no triggers that follow the load");
        parsed.triggers.sort_by_key(|declared| declared.kind == "cron");
        let config = &spec["advanced"]["horizontalPodAutoscalerConfig"];
        let behavior: Option<Behavior> = field(config, "behavior")?;
        behavior.iter().try_for_each(Behavior::check).map_err(|problem| anyhow!("behavior: {problem}"))?;
        Ok(Self {
            name: object["metadata"]["name"].as_str().unwrap_or("ScaledObject").into(),
            object: parsed,
            polling: Duration::from_secs(count("pollingInterval", 30)?.max(1).into()),
            cooldown: Duration::from_secs(count("cooldownPeriod", 300)?.into()),
            first_cooldown: Duration::from_secs(count("initialCooldownPeriod", 0)?.into()),
            fallback: field(spec, "fallback")?,
            triggers,
            schedules,
            shutdown: None,
        })
    }

    /// With another target for the first trigger.
    pub fn aiming_at(&self, target: Milli) -> Self {
        let mut changed = self.clone();
        let first = &mut changed.triggers[0];
        let metadata = Arc::make_mut(&mut first.metadata);
        metadata
            .retain(|key, _| !["targetValue", "threshold"].iter().any(|name| key.trim().eq_ignore_ascii_case(name)));
        metadata.insert("targetValue".into(), target.to_string());
        first.trigger.target = target;
        changed
    }
}

fn field<T: for<'a> Deserialize<'a>>(parent: &Value, key: &str) -> Result<Option<T>> {
    Option::deserialize(&parent[key]).with_context(|| key.to_owned())
}

fn scaling(declared: &DeclaredTrigger, json: &Value) -> Result<Scaling> {
    ensure!(json["metadata"].is_object() || json["metadata"].is_null(), "metadata must be a map of keys and values");
    let mut metadata = Metadata::clone(&declared.metadata);
    if let Some(key) = metadata.keys().find(|key| key.ends_with("FromEnv")) {
        bail!("the value of {} is not known here; write it out", quoted(key));
    }
    ensure!(json["useCachedMetrics"] != true, "useCachedMetrics cannot be simulated");
    let kind = declared.kind.as_str();
    match kind {
        "external" | "external-push" => {}
        "prometheus" => {
            let usual = [("ignoreNullValues".into(), "true".into())];
            let used = ["query", "threshold", "activationThreshold", "ignoreNullValues"];
            metadata =
                usual.into_iter().chain(metadata.into_iter().filter(|(key, _)| used.contains(&&**key))).collect();
            ensure!(metadata.contains_key("query"), "it has no query");
        }
        _ => bail!("the type {} cannot be simulated; try a copy of the manifest without it", quoted(kind)),
    }
    let trigger = Trigger::parse(&metadata, &sources::built_in())?;
    ensure!(
        !trigger.signal.is_percent() || trigger.target < Milli::whole(100),
        "a simulated replica's {} stops at 100, so this target would never add any; set targetValue below 100",
        trigger.signal.name()
    );
    // The model has one workload, so a podSelector is taken to pick its pods.
    metadata.retain(|key, _| !key.trim().eq_ignore_ascii_case("podSelector"));
    let query = match &trigger.signal {
        Signal::Query(query) => Some(Query::parse(query).with_context(|| format!("a query must be {FORMS}"))?),
        Signal::Gpu(GpuMetric::Utilization | GpuMetric::SmActivity) | Signal::Engine(_) | Signal::Goal(_) => None,
        other => {
            bail!("the model has no {}; it has gpu_utilization, gpu_sm_activity and the engine metrics", other.name())
        }
    };
    if let Some(other) = json["metricType"].as_str().filter(|given| !["AverageValue", "Value"].contains(given)) {
        bail!("metricType must be AverageValue or Value, not {}", quoted(other));
    }
    Ok(Scaling {
        trigger,
        metadata: metadata.into(),
        query,
        metric_type: declared.metric_type,
        pushes: kind == "external-push",
    })
}

impl Manifest {
    pub fn goal(&self) -> Option<Goal> {
        self.triggers.iter().find_map(|scaling| scaling.trigger.signal.goal().copied())
    }

    pub fn can_sleep(&self) -> bool {
        self.object.idle_replicas.unwrap_or(self.object.min_replicas) == 0
    }

    pub fn has_gateway(&self) -> bool {
        self.triggers.iter().any(|scaling| scaling.trigger.has_gateway())
    }
}

impl Scaling {
    /// What it shows for a replica that is just full, which a sweep of targets goes by.
    pub fn at_full_load(&self, model: &super::Model) -> f64 {
        match (&self.trigger.signal, self.query) {
            (_, Some(Query { finished: true, .. })) => model.capacity,
            (_, Some(Query { utilization: false, .. })) => model.concurrency.into(),
            (Signal::Engine(EngineMetric::Requests | EngineMetric::RequestsWaiting), _) => model.concurrency.into(),
            (Signal::Engine(EngineMetric::RequestRate), _) => model.capacity,
            (Signal::Engine(EngineMetric::QueueWaitMs), _) => model.latency_goal.as_secs_f64().max(0.1) * 1000.0,
            _ => 100.0,
        }
    }

    pub fn is_percent(&self) -> bool {
        self.query.map_or(self.trigger.signal.is_percent(), |query| query.utilization)
    }
}

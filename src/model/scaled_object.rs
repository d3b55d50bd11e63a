//! The few facts about a ScaledObject that a decision needs.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    hpa::{Behavior, MetricType, Tolerance},
    observation::HpaSettings,
    text::printable,
    trigger::{Metadata, SourceCatalog, Trigger, TriggerRequest},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

/// Checks a name, so that it may go into a path of the Kubernetes API.
pub fn name(text: &str) -> Result<String, &'static str> {
    let valid =
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
    if valid { Ok(text.into()) } else { Err("a Kubernetes name has lower-case letters, digits, '-' and '.'") }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", printable(&self.namespace, 63), printable(&self.name, 253))
    }
}

/// What a ScaledObject scales, within its own namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScaleTarget {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

impl ScaleTarget {
    pub fn apps(kind: &str, name: impl Into<String>) -> Self {
        Self { api_version: "apps/v1".into(), kind: kind.into(), name: name.into() }
    }

    pub fn apps_kind(&self) -> Option<&str> {
        (self.api_version == "apps/v1").then_some(&self.kind)
    }
}

impl fmt::Display for ScaleTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", printable(&self.kind, 63), printable(&self.name, 253))
    }
}

#[derive(Clone, Default)]
pub struct ScaledObject {
    pub target: ScaleTarget,
    pub triggers: Vec<DeclaredTrigger>,
    /// It has more than the scaler reads.
    pub has_unread_triggers: bool,
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub idle_replicas: Option<u32>,
    pub polling_interval: Duration,
    pub cooldown: Duration,
    pub scaling_modifiers: bool,
    /// As its `behavior` declares it.
    pub tolerance: Tolerance,
    pub behavior: Option<Arc<Behavior>>,
    pub uid: String,
    /// Its `creationTimestamp`, which sorts by time.
    pub created: Arc<str>,
    pub paused: bool,
    /// From its status: the HPA's name, and the metrics that KEDA knows its triggers to have.
    pub hpa: String,
    pub metric_names: Vec<String>,
}

/// Identifies a trigger, the same in its ScaledObject and in KEDA's calls. It is small, and holds no secret.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TriggerKey {
    pub object: ObjectName,
    fingerprint: u64,
}

impl TriggerKey {
    pub fn new(object: ObjectName, metadata: &Metadata) -> Self {
        Self { object, fingerprint: fingerprint(metadata) }
    }

    pub fn of(request: &TriggerRequest) -> Self {
        Self::new(request.object.clone(), &request.metadata)
    }
}

/// Without the `…FromEnv` keys. KEDA replaces the value of such a key, perhaps with a secret, or drops the key.
pub fn written_entries(metadata: &Metadata) -> impl Iterator<Item = (&String, &String)> {
    let is_from_env =
        |key: &str| key.trim().as_bytes().last_chunk::<7>().is_some_and(|end| end.eq_ignore_ascii_case(b"FromEnv"));
    metadata.iter().filter(move |(key, _)| !is_from_env(key))
}

fn fingerprint(metadata: &Metadata) -> u64 {
    let mut hasher = DefaultHasher::new();
    written_entries(metadata).for_each(|entry| entry.hash(&mut hasher));
    hasher.finish()
}

/// A trigger as the ScaledObject has it, of any type.
#[derive(Clone)]
pub struct DeclaredTrigger {
    pub kind: String,
    pub metric_type: MetricType,
    /// Values that are not strings are as they would be if they had been quoted.
    pub metadata: Arc<Metadata>,
    /// Whether it works while the workload has no pods. `None` when it is no valid trigger of ours.
    can_wake: Option<bool>,
    pub has_gateway: bool,
}

impl ScaledObject {
    /// The one reader of a ScaledObject's JSON, from a cluster or a file. What is missing has KEDA's default.
    pub fn parse(object: &Value, catalog: &SourceCatalog) -> Self {
        let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let text_or =
            |value: &Value, default: &str| value.as_str().filter(|text| !text.is_empty()).unwrap_or(default).to_owned();
        let count = |key: &str| spec[key].as_u64().and_then(|count| u32::try_from(count).ok());
        let seconds_or = |key: &str, default: u64| Duration::from_secs(spec[key].as_u64().unwrap_or(default));
        let (target, behavior) =
            (&spec["scaleTargetRef"], &spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]);
        let metric_names = status["externalMetricNames"].as_array().into_iter().flatten();
        Self {
            target: ScaleTarget {
                api_version: text_or(&target["apiVersion"], "apps/v1"),
                kind: text_or(&target["kind"], "Deployment"),
                name: text_or(&target["name"], ""),
            },
            triggers: spec["triggers"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|json| DeclaredTrigger::parse(json, catalog))
                .collect(),
            has_unread_triggers: false,
            min_replicas: count("minReplicaCount").unwrap_or(0),
            max_replicas: count("maxReplicaCount").unwrap_or(100),
            idle_replicas: count("idleReplicaCount"),
            polling_interval: seconds_or("pollingInterval", 30),
            cooldown: seconds_or("cooldownPeriod", 300),
            scaling_modifiers: !text_or(&spec["advanced"]["scalingModifiers"]["formula"], "").is_empty(),
            tolerance: Tolerance::declared(behavior),
            behavior: Behavior::deserialize(behavior)
                .ok()
                .filter(|own| behavior.is_object() && own.check().is_ok())
                .map(Arc::new),
            uid: text_or(&metadata["uid"], ""),
            created: text_or(&metadata["creationTimestamp"], "").into(),
            paused: is_paused(&metadata["annotations"]),
            hpa: text_or(&status["hpaName"], ""),
            metric_names: metric_names.map(|name| text_or(name, "")).collect(),
        }
    }

    /// The name that a scaler gave KEDA for the trigger at this position.
    pub fn recorded_metric(&self, position: usize) -> Option<&str> {
        metric_at(&self.metric_names, position)
    }

    pub fn positions_of(&self, key: &TriggerKey) -> impl Iterator<Item = usize> {
        let same =
            move |trigger: &DeclaredTrigger| trigger.is_external() && fingerprint(&trigger.metadata) == key.fingerprint;
        self.triggers.iter().enumerate().filter(move |(_, trigger)| same(trigger)).map(|(position, _)| position)
    }

    /// Whether this object alone shows that KEDA asks `service` about the trigger at `position`, and with which keys.
    pub fn is_sent_to(&self, position: usize, service: &ObjectName) -> bool {
        let Some(DeclaredTrigger { metadata, .. }) = self.triggers.get(position) else { return false };
        let host = metadata.get("scalerAddress").and_then(|address| address.rsplit('/').next()?.split(':').next());
        let labels: Vec<_> = host.unwrap_or_default().split('.').collect();
        matches!(labels[..], [name, namespace] | [name, namespace, "svc", ..] if name == service.name && namespace == service.namespace)
            && written_entries(metadata).count() == metadata.len()
            && self.recorded_metric(position).is_some()
            && !self.paused
    }

    /// `None` when it cannot be told which `metricType` is meant.
    ///
    /// The metadata may be none of the object's: from grpcurl, or just after an edit that only one of KEDA and we
    /// have seen. The triggers that it most likely stands for then give the type.
    pub fn hpa_settings(&self, sent: &Metadata) -> Option<HpaSettings> {
        let external = || self.triggers.iter().filter(|trigger| trigger.is_external());
        let same_scaler =
            |trigger: &DeclaredTrigger| trigger.metadata.get("scalerAddress") == sent.get("scalerAddress");
        let likeness = |trigger: &DeclaredTrigger| u8::from(trigger.is_sent_as(sent)) + u8::from(same_scaler(trigger));
        let best = external().map(likeness).max();
        let mut types = external().filter(|trigger| Some(likeness(trigger)) == best).map(|trigger| trigger.metric_type);
        let metric_type = types.next().unwrap_or_default();
        types.all(|other| other == metric_type).then(|| HpaSettings {
            metric_type,
            tolerance: self.tolerance.or_usual(),
            scaling_modifiers: self.scaling_modifiers,
            wakeable: self.triggers.iter().any(|trigger| trigger.works_without_pods(sent)),
            hpa_ready_pods: None,
            min_replicas: self.min_replicas,
            max_replicas: Some(self.max_replicas),
            behavior: self.behavior.clone(),
            sleeps_after: (self.idle_replicas.unwrap_or(self.min_replicas) == 0).then_some(self.cooldown),
        })
    }
}

/// KEDA names the metric of the trigger at position N `sN-…`. This returns the part after that prefix.
pub fn metric_at(metric_names: &[String], position: usize) -> Option<&str> {
    let prefix = format!("s{position}-");
    metric_names.iter().find_map(|name| name.strip_prefix(&prefix))
}

/// KEDA reads the flag as Go does, and takes what it cannot read for a yes.
fn is_paused(annotations: &Value) -> bool {
    let flag = annotations["autoscaling.keda.sh/paused"].as_str();
    let is_set = flag.is_some_and(|flag| !["false", "False", "FALSE", "f", "F", "0"].contains(&flag));
    is_set || annotations["autoscaling.keda.sh/paused-replicas"].is_string()
}

impl DeclaredTrigger {
    fn parse(json: &Value, catalog: &SourceCatalog) -> Self {
        let as_text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let entries = json["metadata"].as_object().into_iter().flatten();
        let metadata: Metadata = entries.map(|(key, value)| (key.clone(), as_text(value))).collect();
        let trigger = Trigger::declared(&metadata, catalog).ok();
        Self {
            kind: as_text(&json["type"]),
            metric_type: if json["metricType"] == "Value" { MetricType::Value } else { MetricType::AverageValue },
            can_wake: trigger.as_ref().map(Trigger::can_wake),
            has_gateway: trigger.is_some_and(|trigger| trigger.has_gateway()),
            metadata: metadata.into(),
        }
    }

    pub fn is_external(&self) -> bool {
        matches!(self.kind.as_str(), "external" | "external-push")
    }

    /// Whether KEDA could send this. It passes every entry on as it is, except that it gives a key which ends in
    /// `FromEnv` the variable's value, or drops it. What a TriggerAuthentication has is never sent.
    pub fn is_sent_as(&self, sent: &Metadata) -> bool {
        let is_written = |(key, _): &(&String, &String)| !key.ends_with("FromEnv");
        self.is_external()
            && self.metadata.iter().filter(is_written).eq(sent.iter().filter(is_written))
            && sent.keys().all(|key| self.metadata.contains_key(key))
    }

    /// In doubt it says no: a workload kept at one replica costs money, but one that never wakes is an outage.
    pub fn works_without_pods(&self, sent: &Metadata) -> bool {
        if !self.is_external() {
            return !matches!(self.kind.as_str(), "cpu" | "memory");
        }
        // If that gateway cannot wake the workload, its own trigger keeps the workload awake.
        if self.has_gateway && !self.is_sent_as(sent) {
            return true;
        }
        // The same scaler goes by several names: gpu-scaler.keda, gpu-scaler.keda.svc, and so on.
        let service = |metadata: &Metadata| {
            let address = metadata.get("scalerAddress")?.rsplit('/').next()?;
            let numeric = address.starts_with(|first: char| first.is_ascii_digit() || first == '[');
            Some(if numeric { address } else { address.split(['.', ':']).next()? }.to_owned())
        };
        self.can_wake.unwrap_or_else(|| service(sent).is_some_and(|ours| service(&self.metadata) != Some(ours)))
    }
}

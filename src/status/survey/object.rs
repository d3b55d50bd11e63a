//! A ScaledObject or ScaledJob, and which of its triggers are ours.

use serde_json::Value;

use super::json::Json;
use crate::model::{
    scaled_object::{DeclaredTrigger, ObjectName, ScaleTarget, ScaledObject},
    trigger::{InvalidTrigger, Metadata, Trigger, has_foreign_key, sources},
};

pub struct Object {
    pub json: Value,
    /// Where it was read, if from a file.
    pub file: Option<String>,
    /// The user may not read it, so it has only what its HPA tells, and no triggers.
    pub is_inferred: bool,
    record: ScaledObject,
}

pub struct Declared<'a> {
    pub position: usize,
    pub json: &'a Value,
    pub record: &'a DeclaredTrigger,
    pub metadata: &'a Metadata,
}

/// A `scalerAddress` that names a Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceName {
    /// `None` when KEDA would look in its own.
    pub namespace: Option<String>,
    pub name: String,
}

impl Object {
    pub fn new(json: Value, file: Option<String>) -> Self {
        Self { record: ScaledObject::parse(&json, &sources::lenient()), json, file, is_inferred: false }
    }

    pub fn inferred(json: Value) -> Self {
        Self { is_inferred: true, ..Self::new(json, None) }
    }

    pub fn name(&self) -> ObjectName {
        ObjectName::new(self.json.namespace(), self.json.name())
    }

    pub fn title(&self) -> String {
        let namespace = self.json.namespace();
        let own = format!(
            "{} {namespace}{}{}",
            self.json.text("/kind"),
            if namespace.is_empty() { "" } else { "/" },
            self.json.name()
        );
        self.file.as_ref().map_or(own.clone(), |file| format!("{file}: {own}"))
    }

    pub fn is_job(&self) -> bool {
        self.json["kind"] == "ScaledJob"
    }

    pub fn is_paused(&self) -> bool {
        self.record.paused
    }

    pub fn has_formula(&self) -> bool {
        self.record.scaling_modifiers
    }

    pub fn target(&self) -> ScaleTarget {
        self.record.target.clone()
    }

    pub fn triggers(&self) -> impl Iterator<Item = Declared<'_>> {
        let triggers = self.json.list("/spec/triggers").iter().zip(&self.record.triggers).enumerate();
        triggers.map(|(position, (json, record))| Declared { position, json, record, metadata: &record.metadata })
    }

    /// The exact request that the HPA makes.
    pub fn raw_path(&self, metric: &str) -> String {
        let (namespace, name) = (self.json.namespace(), self.json.name());
        format!(
            "/apis/external.metrics.k8s.io/v1beta1/namespaces/{namespace}/{metric}?labelSelector=scaledobject.keda.sh%2Fname%3D{name}"
        )
    }
}

impl Declared<'_> {
    /// Which default source the scaler has is not known here, so either will do.
    fn parse(&self) -> Result<Trigger, InvalidTrigger> {
        Trigger::declared(self.metadata, &sources::built_in())
            .or_else(|_| Trigger::declared(self.metadata, &sources::lenient()))
    }

    pub fn parsed(&self) -> Option<Trigger> {
        self.parse().ok()
    }

    pub fn mistake(&self) -> Option<InvalidTrigger> {
        self.parse().err()
    }

    pub fn address(&self) -> &str {
        self.metadata.get("scalerAddress").map_or("", String::as_str)
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.metadata.get(key)?.trim().parse().ok()
    }

    /// From the trigger alone. In a cluster, the pods behind its Service can tell better.
    pub fn looks_ours(&self) -> bool {
        let names_a_gpu_metric =
            self.metadata.get("metric").is_some_and(|metric| metric.to_lowercase().starts_with("gpu"));
        let fits = self.parsed().is_some() && (self.metadata.len() > 1 || self.address().ends_with(":6000"));
        // Helm puts a release's name before ours, but another product's Service may have such a name too.
        let has_our_name = self.service().is_some_and(|service| service.name == "gpu-scaler");
        let is_alike = (self.address().contains("gpu-scaler") || names_a_gpu_metric) && !has_foreign_key(self.metadata);
        self.record.is_external() && (has_our_name || is_alike || fits)
    }

    /// `None` for an IP address, or a name outside the cluster.
    pub fn service(&self) -> Option<ServiceName> {
        let host = self.address().rsplit('/').next()?.split(':').next()?;
        let valid = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_lowercase())
                && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
        };
        match host.split('.').collect::<Vec<_>>()[..] {
            [name] if valid(name) && name != "localhost" => Some(ServiceName { namespace: None, name: name.into() }),
            [name, namespace] | [name, namespace, "svc", ..] if valid(name) && valid(&format!("n{namespace}")) => {
                Some(ServiceName { namespace: Some(namespace.into()), name: name.into() })
            }
            _ => None,
        }
    }
}

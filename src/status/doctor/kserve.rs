//! An LLMInferenceService in a file. It is checked as the ScaledObjects that KServe makes of it.

use serde_json::{Value, json};

use super::{Section, manifest, manifest::Context, pools::GatewayUsers};
use crate::status::survey::{json::Json, object::Object};

/// The service's main pool, or its prefill pool.
pub struct Pool<'a> {
    service: &'a Object,
    /// Of its `scaling`, as messages write it.
    path: &'static str,
    spec: &'a Value,
    role: &'static str,
    pub scaled_object: Object,
}

impl<'a> Pool<'a> {
    /// Those that KEDA is meant to scale on the user's own triggers.
    pub fn all_of(service: &'a Object) -> impl Iterator<Item = Self> {
        let (main, prefill) = (&service.json["spec"], service.json.at("/spec/prefill"));
        let pools = [
            ("spec.scaling", main, if prefill.is_null() { "both" } else { "decode" }, "kserve"),
            ("spec.prefill.scaling", prefill, "prefill", "kserve-prefill"),
        ];
        let is_direct =
            |scaling: &Value| scaling.is_object() && (scaling["wva"].is_null() || !scaling["keda"].is_null());
        let scaled = pools
            .into_iter()
            .filter(move |pool| service.json["kind"] == "LLMInferenceService" && is_direct(&pool.1["scaling"]));
        scaled.map(move |(path, spec, role, suffix)| {
            let (scaling, target) = (&spec["scaling"], format!("{}-{suffix}", service.json.name()));
            let mut own = scaling["keda"].as_object().cloned().unwrap_or_default();
            own.insert("scaleTargetRef".into(), json!({"name": target}));
            own.insert("minReplicaCount".into(), scaling.get("minReplicas").cloned().unwrap_or(1.into()));
            own.insert("maxReplicaCount".into(), scaling["maxReplicas"].clone());
            let metadata = json!({"namespace": service.json.namespace(), "name": format!("{target}-keda")});
            let scaled_object = Object::new(json!({"kind": "ScaledObject", "metadata": metadata, "spec": own}), None);
            Self { service, path, spec, role, scaled_object }
        })
    }

    pub fn check(&self, gateway_users: &GatewayUsers) -> Section {
        let pool = if self.role == "both" { String::new() } else { format!(", {} pool", self.role) };
        let mut section = Section::new(self.service.title() + &pool);
        if let Some((cause, fix)) = self.mistake() {
            section.fail("object", format!("{} {cause}", self.path), fix);
            return section;
        }
        manifest::check(&mut section, &self.scaled_object, &Context::of_file(&self.template(), None));
        gateway_users.check(&mut section, &self.scaled_object);
        for finding in &mut section.findings {
            finding.fix.iter_mut().chain([&mut finding.message]).for_each(|text| *text = self.in_own_terms(text));
        }
        section
    }

    /// What KServe's schema would refuse.
    fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let scaling = &self.spec["scaling"];
        let [least, most] =
            ["min", "max"].map(|end| self.scaled_object.json["spec"][format!("{end}ReplicaCount")].as_u64());
        let mistakes = [
            (!self.spec["replicas"].is_null(), "stands beside replicas", "remove replicas"),
            (!scaling["wva"].is_null(), "has both wva and keda", "remove wva"),
            (scaling.list("/keda/triggers").is_empty(), "has no keda.triggers", "check their spelling and indentation"),
            (least < Some(1), "needs a minReplicas of 1 or more", "to scale to zero, set keda.idleReplicaCount: 0"),
            (
                most < least,
                "needs a maxReplicas that is no less than minReplicas",
                "write it beside keda, without quotes",
            ),
        ];
        mistakes.into_iter().find(|mistake| mistake.0).map(|(_, cause, fix)| (cause, fix))
    }

    /// As much of the pods as the checks need. KServe's presets run vLLM, unless the service has a command of its own.
    pub fn template(&self) -> Value {
        let mut containers = self.spec.list("/template/containers").to_vec();
        if containers.iter().all(|container| container["command"].is_null()) {
            containers.push(json!({"command": ["vllm", "serve"]}));
        }
        let labels = json!({"llm-d.ai/role": self.role, "app.kubernetes.io/part-of": "llminferenceservice"});
        json!({"metadata": {"labels": labels}, "spec": {"containers": containers}})
    }

    fn in_own_terms(&self, text: &str) -> String {
        text.replace("spec.", &format!("{}.keda.", self.path))
    }
}

//! The whole chain for one object: pods, rule, KEDA and the HPA.

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::{
    facts,
    facts::Surroundings,
    hpa,
    json::Json,
    object::Object,
    scalers::{ScalerPod, Scalers},
    session::{Session, shell_quoted},
};
use crate::core::status::WorkloadStatus;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    pub name: String,
    pub target: Option<String>,
    pub triggers: Vec<WorkloadStatus>,
    /// What stands in the way of a full answer.
    pub problems: Vec<String>,
    pub hpa: Option<Hpa>,
    pub commands: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hpa {
    pub name: String,
    pub metrics: Vec<Metric>,
    pub reasons: Vec<String>,
}

/// What the external metrics API gives when it is asked as the HPA asks.
#[derive(Serialize)]
pub struct Metric {
    pub name: String,
    pub value: Option<String>,
    pub error: Option<String>,
}

pub async fn explain(session: &Session, name: &str) -> anyhow::Result<Explanation> {
    let objects = facts::objects(session, Some(name)).await.context("cannot list ScaledObjects")?;
    let places: Vec<_> = objects.iter().map(|object| object.json.namespace()).collect();
    let within = if session.namespace.is_empty() { "any namespace" } else { &session.namespace };
    ensure!(
        session.api.is_none() || !objects.is_empty(),
        "there is no ScaledObject {name} in {within}; choose the namespace with -n"
    );
    ensure!(
        places.iter().all(|place| *place == places[0]),
        "{name} exists in {}; choose one with -n",
        places.join(" and ")
    );

    let namespace = places.first().copied().unwrap_or(&session.namespace);
    let scalers = Scalers::find(session, &objects, "keda", &format!("namespace={namespace}&name={name}")).await;
    let object = objects.first();
    let ours = |workload: &WorkloadStatus| {
        object
            .is_none_or(|object| object.triggers().any(|trigger| trigger.describes(workload) && scalers.own(&trigger)))
    };
    let found: Vec<_> = scalers.workloads().into_iter().filter(|(_, workload)| ours(workload)).collect();
    let mut explanation = Explanation {
        namespace: found.first().map_or(namespace, |(_, workload)| &workload.namespace).into(),
        name: name.into(),
        target: object.filter(|object| !object.is_job()).map(|object| object.target().to_string()),
        triggers: found.iter().map(|(_, workload)| (*workload).clone()).collect(),
        problems: scalers.problem().into_iter().collect(),
        hpa: None,
        commands: Vec::new(),
    };
    match session.api.as_ref().zip(object) {
        Some((api, object)) => {
            explanation.note_triggers(object, &scalers);
            if let Some(around) = Surroundings::of_all(api, &[object]).await.first().filter(|_| !object.is_job()) {
                explanation.add_hpa(session, object, around);
            }
        }
        None if found.is_empty() => {
            bail!(scalers.problem().unwrap_or(format!("the scaler has no workload {name}; `top` lists them")))
        }
        None => {}
    }
    found.into_iter().for_each(|(scaler, workload)| explanation.add_grpcurl(session, scaler, workload));
    Ok(explanation)
}

impl Explanation {
    fn note_triggers(&mut self, object: &Object, scalers: &Scalers) {
        let ours: Vec<_> = object.triggers().filter(|trigger| scalers.own(trigger)).collect();
        self.problems
            .extend(ours.iter().filter_map(|trigger| {
                Some(format!("trigger {} is invalid: {}", trigger.position, trigger.mistake()?))
            }));
        if ours.is_empty() {
            self.problems.push("none of its triggers is for gpu-scaler".into());
        } else if self.triggers.is_empty() && self.problems.is_empty() {
            self.problems.push("the scaler does not know this object, and KEDA has not asked about it lately".into());
        }
    }

    fn add_hpa(&mut self, session: &Session, object: &Object, around: &Surroundings) {
        let Some(own) = around.own_hpa(object) else {
            let why = match &around.hpas {
                Err(failure) => format!("cannot read its HPA: {failure}"),
                Ok(_) if object.is_paused() => "it is paused, so it has no HPA".into(),
                Ok(_) => format!("KEDA has made no HPA for it. {}", object.json.condition("Ready").text("/message")),
            };
            return self.problems.push(why);
        };
        let decision = self
            .triggers
            .first()
            .filter(|_| own.list("/spec/metrics").len() == 1)
            .and_then(|workload| workload.decision.as_ref());
        let metrics = around.raw.iter().map(|(name, answer)| {
            let value = hpa::raw_value(answer);
            Metric { name: name.clone(), error: value.clone().err(), value: value.ok() }
        });
        self.hpa =
            Some(Hpa { name: own.name().into(), metrics: metrics.collect(), reasons: hpa::reasons(own, decision) });
        if around.raw.is_empty() {
            self.problems.push("its HPA has no external metric at all".into());
        }
        let raw = |(metric, _): &(String, _)| {
            format!("{} get --raw {}", session.kubectl, shell_quoted(&object.raw_path(metric)))
        };
        self.commands.extend(around.raw.iter().map(raw));
    }

    fn add_grpcurl(&mut self, session: &Session, scaler: &ScalerPod, workload: &WorkloadStatus) {
        let port = scaler.status.as_ref().map_or(6000, |status| status.grpc_port);
        let forward =
            format!("{} -n {} port-forward {} {port} &", session.kubectl, scaler.pod.namespace(), scaler.pod.name());
        if session.address.is_none() && !self.commands.iter().any(|command| command.contains(" port-forward ")) {
            self.commands.push(forward);
        }
        let object =
            json!({"name": workload.name, "namespace": workload.namespace, "scalerMetadata": workload.metadata});
        let request = shell_quoted(&json!({"scaledObjectRef": object}).to_string());
        self.commands
            .push(format!("grpcurl -plaintext -d {request} 127.0.0.1:{port} externalscaler.ExternalScaler/GetMetrics"));
    }
}

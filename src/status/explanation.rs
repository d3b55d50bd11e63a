//! The whole chain for one object: pods, rule, KEDA and the HPA.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::survey::{
    Question, Survey,
    facts::Surroundings,
    hpa,
    json::Json,
    object::Object,
    pods,
    scalers::{ScalerPod, Scalers},
    session::{Session, shell_quoted},
};
use crate::{
    model::time::time_of_day,
    status::{
        changes::Change,
        trigger::{PodStatus, State, TriggerStatus},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub namespace: String,
    pub name: String,
    pub target: Option<String>,
    #[serde(rename = "paused")]
    pub is_paused: bool,
    pub triggers: Vec<TriggerStatus>,
    /// What stands in the way of a full answer.
    pub problems: Vec<String>,
    pub missing_rights: Vec<String>,
    /// From the API server, where the scaler has not described them.
    pub pods: Vec<PodStatus>,
    pub hpa: Option<Hpa>,
    pub commands: Vec<String>,
    /// Under `--since`.
    pub history: Option<History>,
}

#[derive(Serialize)]
pub struct History {
    pub since: Timestamp,
    /// Oldest first.
    pub changes: Vec<Change>,
    /// Why it may not reach back that far.
    pub limit: Option<String>,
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
    /// The scaler holds it, and has not measured it.
    pub held: bool,
}

/// `since` asks for the changes of that last stretch of time too.
pub async fn explain(session: &Session, name: &str, since: Option<Duration>) -> anyhow::Result<Explanation> {
    let question =
        Question { name: Some(name), keda_namespace: "keda", with_probe: false, with_history: since.is_some() };
    let survey = Survey::take(session, question).await;
    let objects = survey.objects.as_ref().map_err(Clone::clone).context("cannot list ScaledObjects")?;
    let places: Vec<_> = objects.iter().map(|object| object.json.namespace()).collect();
    let within = if session.namespace.is_empty() { "any namespace" } else { &session.namespace };
    ensure!(
        session.api.is_none() || !objects.is_empty(),
        "there is no ScaledObject {name} in {within}, nor one that scales {name}; check the name and -n"
    );
    ensure!(
        places.iter().all(|place| *place == places[0]),
        "{name} exists in {}; choose one with -n",
        places.join(" and ")
    );

    let (object, triggers) = (objects.first(), survey.workloads());
    let namespace = triggers.first().map(|workload| workload.namespace.as_str()).or(places.first().copied());
    let mut explanation = Explanation {
        namespace: namespace.unwrap_or(&session.namespace).into(),
        name: object.map_or(name.into(), |object| object.name().name),
        target: object.filter(|object| !object.is_job()).map(|object| object.target().to_string()),
        is_paused: object.is_some_and(Object::is_paused) || triggers.iter().any(|own| own.state == State::Paused),
        triggers: triggers
            .into_iter()
            .map(|workload| TriggerStatus { changes: Vec::new(), ..workload.clone() })
            .collect(),
        problems: survey
            .scaler_problem()
            .into_iter()
            .chain(object.and_then(|object| survey.report_problem(object)))
            .collect(),
        missing_rights: survey.missing_rights.clone(),
        pods: Vec::new(),
        hpa: None,
        commands: Vec::new(),
        history: since.map(|since| history(&survey, since)),
    };
    match session.api.as_ref().zip(object) {
        Some((api, object)) => {
            explanation.note_triggers(object, &survey.scalers);
            if let Some(around) = Surroundings::of_all(api, &[object]).await.first().filter(|_| !object.is_job()) {
                explanation.add_hpa(session, object, around);
                if explanation.triggers.iter().all(|workload| workload.pods.is_empty()) {
                    explanation.pods = pods::describe(&around.pods);
                }
            }
        }
        None if explanation.triggers.is_empty() => {
            bail!(survey.scalers.problem().unwrap_or(format!("the scaler has no workload {name}; `top` lists them")))
        }
        None => {}
    }
    for (scaler, workload) in survey.scalers.workloads() {
        if explanation.triggers.iter().any(|own| own.metadata == workload.metadata) {
            explanation.add_grpcurl(session, scaler, workload);
        }
    }
    Ok(explanation)
}

/// From the report, or else from the little that the scaler keeps in memory.
fn history(survey: &Survey, length: Duration) -> History {
    let since = Timestamp::now().saturating_sub(length).unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH);
    let report = survey.reports.as_ref().zip(survey.objects().first()).and_then(|(reports, object)| reports.of(object));
    let mut changes: Vec<Change> = match report {
        Some(report) => report.triggers.values().flat_map(|entry| entry.changes.clone()).collect(),
        None => survey.workloads().into_iter().flat_map(|workload| workload.changes.clone()).collect(),
    };
    changes.sort_by_key(|change| change.time);
    // Each of an object's triggers notes the same change, with reasons of its own.
    changes.dedup_by(|later, earlier| {
        let is_same = (&later.subject, &later.from, &later.to) == (&earlier.subject, &earlier.from, &earlier.to);
        if is_same && later.reasons != earlier.reasons {
            earlier.reasons.append(&mut later.reasons);
        }
        is_same
    });
    let oldest = changes.first().map(|change| change.time).filter(|oldest| *oldest > since);
    let limit = match report {
        Some(_) => oldest.map(|oldest| format!("the oldest change on record is from {}", time_of_day(oldest))),
        None => Some("with no ScalingReport, only the last 20 changes since the scaler started are known".into()),
    };
    changes.retain(|change| change.time >= since);
    History { since, changes, limit }
}

impl Explanation {
    fn note_triggers(&mut self, object: &Object, scalers: &Scalers) {
        if object.is_inferred {
            return;
        }
        let ours: Vec<_> = object.triggers().filter(|trigger| scalers.own(trigger)).collect();
        self.problems
            .extend(ours.iter().filter_map(|trigger| {
                Some(format!("trigger {} is invalid: {}", trigger.position, trigger.mistake()?))
            }));
        if ours.is_empty() {
            self.problems.push("none of its triggers is for gpu-scaler".into());
        } else if self.triggers.is_empty() && self.problems.is_empty() && scalers.problem().is_none() {
            self.problems.push("the scaler does not know this object, and KEDA has not asked about it lately".into());
        }
    }

    fn add_hpa(&mut self, session: &Session, object: &Object, around: &Surroundings) {
        let Some(own) = around.own_hpa(object) else {
            let why = match &around.hpas {
                Err(failure) => format!("cannot read its HPA: {failure}"),
                Ok(_) if self.is_paused => return,
                Ok(_) => format!("KEDA has made no HPA for it. {}", object.json.condition("Ready").text("/message")),
            };
            return self.problems.push(why);
        };
        let decision = self
            .triggers
            .first()
            .filter(|_| own.list("/spec/metrics").len() == 1)
            .and_then(|workload| workload.decision.as_ref());
        let (denied, read): (Vec<_>, Vec<_>) =
            around.raw.iter().partition(|(_, answer)| answer.as_ref().is_err_and(|failure| failure.code == Some(403)));
        if !denied.is_empty() {
            self.missing_rights
                .push("you may not list external.metrics.k8s.io, so the HPA's request was not repeated".into());
        }
        let metrics = read.iter().map(|(name, answer)| {
            let (value, held) =
                (hpa::raw_value(answer), self.triggers.iter().any(|workload| workload.holds_metric(name)));
            Metric { name: name.clone(), error: value.clone().err(), value: value.ok(), held }
        });
        self.hpa =
            Some(Hpa { name: own.name().into(), metrics: metrics.collect(), reasons: hpa::reasons(own, decision) });
        if around.raw.is_empty() {
            self.problems.push("its HPA has no external metric at all".into());
        }
        let raw = |(metric, _): &(String, _)| {
            format!("{} get --raw {}", session.kubectl, shell_quoted(&object.raw_path(metric)))
        };
        self.commands.extend(read.into_iter().map(raw));
    }

    fn add_grpcurl(&mut self, session: &Session, scaler: &ScalerPod, workload: &TriggerStatus) {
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

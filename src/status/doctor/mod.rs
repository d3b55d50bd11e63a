//! `doctor`: the checks of manifests, of KEDA, the HPA and the install, which work while no scaler runs. Beside them it
//! shows what a scaler's own `checks` have found.

mod engine;
mod equivalent;
mod install;
mod kserve;
mod latency;
mod manifest;
mod object;
mod platform;
mod pools;
mod promql;
mod schema;
mod targets;
mod template;

use std::{collections::HashMap, path::PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use self::{manifest::Context, pools::GatewayUsers};
use super::{
    files,
    finding::{Finding, Level},
    survey::{
        Question, Survey, facts,
        facts::{Platform, Surroundings},
        json::Json,
        object::{Declared, Object},
        session::Session,
    },
    trigger::{State, TriggerStatus},
};
use crate::model::{scaled_object::ObjectName, text::some_of, time::time_of_day};

/// While the first check fails, a finding with these words follows from it.
const CONSEQUENCES: [(&str, &str); 7] = [
    ("autoscaling-api", "KEDA's operator has no available pod"),
    ("keda", "nothing serves external.metrics.k8s.io"),
    ("agents", "no agent has reported"),
    ("rbac", "forbidden"),
    ("rbac", "may not patch pods"),
    ("namespaces", "forbidden"),
    ("namespaces", "the scaler may not"),
];

#[derive(Serialize)]
pub struct Section {
    pub subject: String,
    pub findings: Vec<Finding>,
}

impl Section {
    fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), findings: Vec::new() }
    }

    fn add(&mut self, check: &'static str, finding: Finding) {
        self.findings.push(Finding { check: check.into(), ..finding });
    }

    fn add_status(&mut self, status: &TriggerStatus) {
        let follows = |finding: &Finding| match &*finding.check {
            "trigger" => self.has_failed(&["object", "trigger"]),
            "value" => self.has_failed(&["metrics-page"]),
            // Each trigger has the conditions of the workload.
            _ => self.findings.iter().any(|told| told.message == finding.message),
        };
        let mut findings = status.without_consequences(Timestamp::now());
        findings.retain(|finding| !follows(finding));
        self.findings.extend(findings);
    }

    fn has_failed(&self, checks: &[&str]) -> bool {
        self.findings.iter().any(|finding| finding.level == Level::Failure && checks.contains(&&*finding.check))
    }

    /// `lines` are commands or YAML.
    fn show(&mut self, check: &'static str, message: impl Into<String>, lines: String) {
        self.add(check, Finding { fix: Some(lines), ..Finding::ok(message) });
    }

    fn ok(&mut self, check: &'static str, message: impl Into<String>) {
        self.add(check, Finding::ok(message));
    }

    fn skip(&mut self, check: &'static str, why: impl std::fmt::Display) {
        self.add(check, Finding::skipped(why));
    }

    fn warn(&mut self, check: &'static str, cause: impl Into<String>, fix: impl Into<String>) {
        self.add(check, Finding::warning(cause, fix));
    }

    fn fail(&mut self, check: &'static str, cause: impl Into<String>, fix: impl Into<String>) {
        self.add(check, Finding::failure(cause, fix));
    }
}

pub fn of_files(paths: &[PathBuf]) -> Vec<Section> {
    let (mut sections, mut all) = (Vec::new(), Vec::new());
    for (file, content) in paths.iter().flat_map(|path| files::read(path)) {
        match content {
            Ok(objects) => all.extend(objects.into_iter().map(|json| Object::new(json, Some(file.clone())))),
            Err(problem) => {
                sections.push_mut(Section::new(file)).fail("file", problem, "mend the file; nothing in it was checked")
            }
        }
    }
    let (scaled, others): (Vec<_>, Vec<_>) = all.iter().partition(|object| {
        schema::KINDS
            .iter()
            .any(|kind| kind.eq_ignore_ascii_case(object.json.text("/kind").trim_matches(|c: char| !c.is_alphabetic())))
    });
    let by_subject = group_by_subject(&all);
    let kserve_pools: Vec<_> = others.iter().flat_map(|object| kserve::Pool::all_of(object)).collect();
    let about = |object: &Object| {
        let found = by_subject.get(&ObjectName::new(object.json.namespace(), object.target().name));
        found.into_iter().flatten().copied()
    };
    let workload_of = |object: &Object| {
        let target = object.target();
        about(object).find(|other| other.name() == target.name && other["kind"] == *target.kind).unwrap_or(&Value::Null)
    };
    let mut gateway_users = GatewayUsers::default();
    scaled.iter().for_each(|object| gateway_users.add(object, workload_of(object).pod_template()));
    kserve_pools.iter().for_each(|pool| gateway_users.add(&pool.scaled_object, &pool.template()));
    let address = address_in(scaled.iter().copied(), &|trigger| trigger.looks_ours());
    for object in &scaled {
        let (about_target, workload) = (|| about(object), workload_of(object));
        let section = sections.push_mut(Section::new(object.title()));
        manifest::check(section, object, &Context::of_file(workload.pod_template(), address.as_deref()));
        template::check(section, object, workload, &|trigger| trigger.looks_ours());
        gateway_users.check(section, object);
        targets::is_wrong(section, object, workload);
        about_target()
            .filter(|other| other["kind"] == "InferenceService")
            .for_each(|service| targets::kserve_lets_go(section, service));
        manifest::rollout(section, object, about_target().filter(|other| other["kind"] == "Rollout"));
        let rivals = about_target().filter(|other| other["kind"] == "HorizontalPodAutoscaler");
        let adopts = object.json.at("/metadata/annotations/scaledobject.keda.sh~1transfer-hpa-ownership") == "true";
        manifest::one_hpa(section, &rivals.filter(|_| !adopts && !object.is_job()).map(Json::name).collect::<Vec<_>>());
    }
    sections.extend(kserve_pools.iter().map(|pool| pool.check(&gateway_users)));
    if sections.is_empty() {
        let cause =
            format!("none of the {} objects is a ScaledObject or a ScaledJob, or has scaling.keda", others.len());
        sections.push_mut(Section::new("Files")).warn("file", cause, "check the path, and each object's kind");
    }
    sections
}

/// The first `scalerAddress` of ours that names a Service and its namespace.
fn address_in<'a>(
    objects: impl Iterator<Item = &'a Object>,
    is_ours: &dyn Fn(&Declared<'_>) -> bool,
) -> Option<String> {
    objects.flat_map(Object::triggers).filter(is_ours).find_map(|trigger| {
        let service = trigger.service()?;
        Some(format!("{}.{}:6000", service.name, service.namespace?))
    })
}

/// Each object under its namespace and the name of the workload that it is, or that it refers to.
fn group_by_subject(objects: &[Object]) -> HashMap<ObjectName, Vec<&Value>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for json in objects.iter().map(|object| &object.json) {
        let mut names = match json.text("/kind") {
            "ScaledObject" => vec![],
            "HorizontalPodAutoscaler" => vec![json.text("/spec/scaleTargetRef/name").into()],
            "InferenceService" => vec![format!("{}-predictor", json.name())],
            _ => vec![json.name().into(), json.text("/spec/workloadRef/name").into()],
        };
        names.retain(|name| !name.is_empty());
        names
            .into_iter()
            .for_each(|name| groups.entry(ObjectName::new(json.namespace(), name)).or_default().push(json));
    }
    groups
}

pub async fn of_cluster(session: &Session, name: Option<&str>) -> Vec<Section> {
    let question = |keda_namespace| Question { name, keda_namespace, with_probe: true, with_history: false };
    let Some(api) = &session.api else {
        let survey = Survey::take(session, question("")).await;
        let mut sections = vec![platform::scaler(&survey.scalers, None, true)];
        for workload in survey.workloads() {
            sections.push_mut(Section::new(format!("Workload {}", workload.name))).add_status(workload);
        }
        return sections;
    };
    let mut sections = Vec::new();
    if let Err(failure) = api.get::<Value>("/version").await {
        sections.push_mut(Section::new("Kubernetes")).fail(
            "api-server",
            failure.to_string(),
            "check the kubeconfig and --context",
        );
        return sections;
    }
    let operator = facts::keda_operator(api).await;
    let survey = Survey::take(session, question(operator.as_ref().map_or("keda", Json::namespace))).await;
    let (listed, scalers) = (&survey.objects, &survey.scalers);
    let platform = Platform::gather(api, operator.clone(), scalers).await;
    let is_ours = |trigger: &Declared<'_>| scalers.own(trigger);
    let in_use = survey.objects().iter().flat_map(Object::triggers).any(|trigger| is_ours(&trigger));
    let (keda, mut scaler) = (platform::keda(&platform), platform::scaler(scalers, Some(&platform), in_use));
    if let Some(outage) = survey.outage_by_reports() {
        scaler.fail("scaler", outage, "ask whoever runs the scaler to run gpu-scaler doctor");
    }
    let is_keda_broken = keda.has_failed(&["keda", "autoscaling-api", "metrics-api"]);
    sections.extend([keda, scaler]);

    let relevant = |object: &&Object| {
        let is_about_gpus = |trigger| is_ours(&trigger) || promql::is_about_gpus(&trigger);
        name.is_some() || object.is_inferred || object.triggers().any(is_about_gpus)
    };
    let objects: Vec<_> = survey.objects().iter().filter(relevant).collect();
    let pod_labels: Vec<_> =
        scalers.statuses().flat_map(|status| &status.prometheus).flat_map(|server| server.pod_labels.clone()).collect();
    let surroundings = Surroundings::of_all(api, &objects).await;
    let mut gateway_users = GatewayUsers::default();
    objects
        .iter()
        .zip(&surroundings)
        .for_each(|(object, around)| gateway_users.add(object, around.workload.pod_template()));
    let used_address = address_in(objects.iter().copied(), &is_ours);
    for (object, around) in objects.iter().zip(surroundings) {
        let install = install::serving(&platform, object.json.namespace());
        let section = sections.push_mut(Section::new(object.title()));
        if object.is_inferred {
            section.skip("trigger", "you may not list scaledobjects.keda.sh");
        } else {
            let (template, address) =
                (around.workload.pod_template(), install.map(install::address).or(used_address.clone()));
            let context = Context { is_ours: &is_ours, template, pod_labels: &pod_labels, address: address.as_deref() };
            manifest::check(section, object, &context);
            gateway_users.check(section, object);
        }
        let workloads = survey.workloads_of(object);
        let reported = workloads.first().and_then(|workload| Some((workload.reported_at?, workload.state)));
        match (survey.report_problem(object), reported) {
            (Some(problem), Some(_)) => section.warn("report", problem, "ask whoever runs the scaler to run doctor"),
            (Some(problem), None) => section.skip("report", problem),
            (None, Some((at, state))) if state != State::Unknown => {
                section.ok("report", format!("the trigger's state is from its ScalingReport of {}", time_of_day(at)))
            }
            (None, _) => {}
        }
        let cluster = object::Cluster { survey: &survey, install, is_keda_broken, kubectl: &session.kubectl };
        object::check(section, object, &around, &cluster);
        template::check(section, object, &around.workload, &is_ours);
    }
    if objects.is_empty() {
        let within = if session.namespace.is_empty() {
            "any namespace".into()
        } else {
            format!("the namespace {}", session.namespace)
        };
        let section = sections.push_mut(Section::new("ScaledObjects"));
        match (listed, name) {
            (Err(failure), _) => section.skip("objects", failure),
            (Ok(_), Some(name)) => section.fail(
                "objects",
                format!("there is no ScaledObject {name} in {within}, nor one that scales {name}"),
                "check the name, and choose the namespace with -n or -A",
            ),
            (Ok(_), None) => section.ok("objects", format!("none in {within} scales on GPUs")),
        }
    }
    leave_out_consequences(&mut sections);
    sections
}

fn leave_out_consequences(sections: &mut [Section]) {
    let has_failed = |check: &str| sections.iter().any(|section| section.has_failed(&[check]));
    let known: Vec<_> = CONSEQUENCES.into_iter().filter(|(check, _)| has_failed(check)).collect();
    let follows = |finding: &Finding| {
        finding.level >= Level::Warning && known.iter().any(|(_, words)| finding.message.contains(words))
    };
    sections.iter_mut().for_each(|section| section.findings.retain(|finding| !follows(finding)));
}

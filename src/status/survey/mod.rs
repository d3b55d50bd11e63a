//! The objects that a command is about, and what is known of their triggers: from a scaler, or else from reports.
//! It only ever reads.

pub mod facts;
pub mod holders;
pub mod hpa;
pub mod json;
pub mod object;
pub mod pods;
pub mod reports;
pub mod scalers;
pub mod session;

use std::collections::{BTreeSet, HashMap};

use self::{facts::Fact, holders::Holders, object::Object, reports::Reports, scalers::Scalers, session::Session};
use crate::{
    kube::api::failure::Failure,
    model::scaled_object::{ObjectName, TriggerKey},
    status::trigger::TriggerStatus,
};

pub struct Survey {
    pub objects: Fact<Vec<Object>>,
    pub scalers: Scalers,
    /// They are read only when they are needed, as they are large.
    pub reports: Option<Reports>,
    /// What the user may not do, and what is missing for that.
    pub missing_rights: Vec<String>,
    /// They are read only when a workload finds no node.
    pub holders: Option<Holders>,
    workloads: HashMap<ObjectName, Vec<TriggerStatus>>,
    outage: Option<String>,
}

pub struct Question<'a> {
    pub name: Option<&'a str>,
    /// Where a Service's name without a namespace leads.
    pub keda_namespace: &'a str,
    /// Have the scaler try its Prometheus servers.
    pub with_probe: bool,
    pub with_history: bool,
}

impl Survey {
    pub async fn take(session: &Session, question: Question<'_>) -> Self {
        let (namespace, name) = (&session.namespace, question.name);
        let (mut objects, mut reports, mut missing_rights) = (facts::objects(session, name).await, None, Vec::new());
        if let Some((api, Err(Failure { code: Some(403), .. }))) = session.api.as_ref().zip(Some(&objects)) {
            let read = reports.insert(Reports::read(api, namespace, name).await);
            objects = read.infer_objects(api, namespace, name).await;
            missing_rights.push("you may not list scaledobjects.keda.sh, so the triggers' keys are not checked".into());
        }

        let found = objects.as_ref().ok().and_then(|all| Some(all.first()?.name().name));
        let name = name.map(|asked| found.as_deref().unwrap_or(asked));
        let probe = if question.with_probe { "probe&" } else { "" };
        let query = format!("{probe}namespace={namespace}&name={}", name.unwrap_or_default());
        let scalers =
            Scalers::find(session, objects.as_deref().unwrap_or_default(), question.keda_namespace, &query).await;
        missing_rights.extend(scalers.missing_right());
        let mut workloads: HashMap<_, Vec<_>> = HashMap::new();
        for (_, workload) in scalers.workloads() {
            workloads.entry(workload.object()).or_default().push(workload.clone());
        }

        let needs_reports = reports.is_none() && (question.with_history || scalers.problem().is_some());
        if let Some(api) = session.api.as_ref().filter(|_| needs_reports) {
            reports = Some(Reports::read(api, namespace, name).await);
        }
        for object in objects.iter().flatten() {
            // A scaler lists every external trigger that it could answer, even one that is meant for another.
            let is_ours = |workload: &TriggerStatus| {
                object.is_inferred
                    || object
                        .triggers()
                        .any(|own| TriggerKey::new(object.name(), own.metadata) == workload.key() && scalers.own(&own))
            };
            let own = workloads.entry(object.name()).or_default();
            own.retain(is_ours);
            if let Some(reports) = reports.as_ref().filter(|_| own.is_empty() && scalers.problem().is_some()) {
                *own = reports.workloads(object, scalers.is_down());
            }
        }

        let short = workloads.values().flatten().filter(|workload| Holders::matter_to(workload));
        let namespaces: BTreeSet<_> = short.map(|workload| &*workload.namespace).collect();
        let holders = if namespaces.is_empty() { None } else { session.holders(namespaces).await };
        if let Some(holders) = &holders {
            for object in objects.iter().flatten() {
                let own = workloads.get_mut(&object.name()).into_iter().flatten();
                own.for_each(|workload| holders.name_in(workload, &object.target().name));
            }
        }
        let stand_ins = reports.as_ref().filter(|_| scalers.missing_right().is_some());
        let outage = stand_ins.and_then(|reports| reports.outage(objects.as_deref().ok()?));
        Self { objects, scalers, reports, missing_rights, holders, workloads, outage }
    }

    pub fn objects(&self) -> &[Object] {
        self.objects.as_deref().unwrap_or_default()
    }

    pub fn workloads_of(&self, object: &Object) -> &[TriggerStatus] {
        self.workloads.get(&object.name()).map_or(&[], Vec::as_slice)
    }

    pub fn workloads(&self) -> Vec<&TriggerStatus> {
        let mut all: Vec<_> = self.workloads.values().flatten().collect();
        all.sort_by_key(|workload| (&workload.namespace, &workload.name));
        all
    }

    /// Why no scaler has answered, unless that is only for want of a right.
    pub fn scaler_problem(&self) -> Option<String> {
        self.scalers
            .problem()
            .filter(|_| self.scalers.missing_right().is_none())
            .or(self.outage_by_reports().map(Into::into))
    }

    /// What tells of an outage to someone who may not ask the scaler.
    pub fn outage_by_reports(&self) -> Option<&str> {
        self.outage.as_deref()
    }

    /// Where a report has to stand in for the scaler, and cannot.
    pub fn report_problem(&self, object: &Object) -> Option<String> {
        self.reports
            .as_ref()
            .filter(|_| self.scalers.missing_right().is_some() && self.outage.is_none())?
            .problem(object)
    }
}

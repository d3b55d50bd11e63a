//! All that `preview` shows.

use serde::Serialize;
use serde_json::Value;

use super::{Figures, Workload};
use crate::{
    demand::preview::PreviewTotals,
    model::{preview::ANNOTATION, trigger::Metadata},
    status::{drain_patch::Undrained, survey::session::Session},
};

/// Where the chart puts the scaler by default.
const USUAL_ADDRESS: &str = "gpu-scaler.keda:6000";
/// Where lengths are exponential, 1 request in 100 takes longer than this many times the mean.
const LONG_REQUEST: f64 = 4.6;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub namespace: String,
    pub workload: String,
    /// The trigger's keys.
    pub goal: Metadata,
    #[serde(flatten)]
    pub figures: Figures,
    pub start_up_seconds: Option<f64>,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// Why the report is no longer being kept up.
    pub problem: Option<String>,
    /// A batch limit may be set where the pods' specs do not show it.
    pub may_hide_batch_limit: bool,
    pub hardly_decodes: bool,
    /// `None` where the pods' spec does not tell.
    pub drain: Option<Drain>,
    /// As YAML, and the commands that go before and after it.
    pub scaled_object: String,
    pub commands_before: Vec<String>,
    pub commands_after: Vec<String>,
    #[serde(skip)]
    pub totals: PreviewTotals,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub can_drain: bool,
    pub seconds: u64,
    pub mean_request_seconds: f64,
    /// A sentence, and a command on a second line.
    pub fix: Option<String>,
}

impl Answer {
    pub(super) fn new(
        session: &Session,
        workload: &Workload,
        keys: &Metadata,
        scaler_address: Option<String>,
        figures: Figures,
        totals: PreviewTotals,
    ) -> Self {
        let most_wanted = totals.projected.first().map_or(0, |own| own.most_replicas);
        let unbounded = most_wanted.max(totals.most_replicas as u32).max(workload.min_replicas);
        let max_replicas = workload.max_replicas.unwrap_or(unbounded);
        let (kubectl, reference) = (format!("{} -n {}", session.kubectl, workload.namespace), workload.reference());
        let mut trigger = Metadata::from([("scalerAddress".into(), scaler_address.unwrap_or(USUAL_ADDRESS.into()))]);
        trigger.extend(keys.clone());
        let drain = drain(workload, totals.request_seconds);
        // The requests that the patch's roll-out cuts would count against the goal.
        let wait = drain.iter().filter(|own| !own.can_drain).map(|_| format!("{kubectl} rollout status {reference}"));
        let save = |kind: &str, name: &str| format!("{kubectl} get {kind} {name} -o yaml > {name}.before.yaml");
        let keep = workload.scaled_object.iter().map(|name| save("scaledobject", name));
        // KEDA refuses a workload that another HPA scales.
        let delete = workload.hpa.iter().flat_map(|hpa| [save("hpa", hpa), format!("{kubectl} delete hpa {hpa}")]);
        let commands_before = wait.chain(keep).chain(delete).collect();
        Self {
            namespace: workload.namespace.clone(),
            goal: keys.clone(),
            figures,
            start_up_seconds: workload.start_up.map(|time| time.as_secs_f64()),
            min_replicas: workload.min_replicas,
            max_replicas,
            problem: None,
            may_hide_batch_limit: totals.may_hide_limit,
            hardly_decodes: totals.hardly_decodes,
            drain,
            scaled_object: scaled_object(workload, max_replicas, &trigger),
            commands_before,
            commands_after: workload
                .annotation
                .iter()
                .map(|_| format!("{kubectl} annotate {reference} {ANNOTATION}-"))
                .collect(),
            workload: reference,
            totals,
        }
    }
}

fn drain(workload: &Workload, mean: f64) -> Option<Drain> {
    let (shutdown, longest) = (workload.shutdown.as_ref()?, mean * LONG_REQUEST);
    let can_drain = shutdown.drain_time().as_secs_f64() > longest;
    let Workload { namespace, target, made_from, .. } = workload;
    let undrained = Undrained {
        namespace,
        target,
        shutdown,
        workers: None,
        longest: Some(longest),
        takes_jobs: false,
        made_from: *made_from,
    };
    Some(Drain {
        can_drain,
        seconds: shutdown.drain_time().as_secs(),
        mean_request_seconds: (mean * 10.0).round() / 10.0,
        fix: (!can_drain).then(|| undrained.fix()),
    })
}

/// It has the name of the one that scales the workload now, since KEDA allows only one.
fn scaled_object(workload: &Workload, max_replicas: u32, trigger: &Metadata) -> String {
    // JSON's strings are YAML's too, so no text can leave its place.
    let text = |text: &str| Value::from(text).to_string();
    let key = |key: &str| if key.chars().all(|c| c.is_ascii_alphanumeric()) { key.into() } else { text(key) };
    let keys: Vec<_> = trigger.iter().map(|(name, value)| format!("{}: {}", key(name), text(value))).collect();
    let Workload { namespace, target, min_replicas, .. } = workload;
    [
        "apiVersion: keda.sh/v1alpha1".into(),
        "kind: ScaledObject".into(),
        format!(
            "metadata: {{name: {}, namespace: {}}}",
            text(workload.scaled_object.as_ref().unwrap_or(&target.name)),
            text(namespace)
        ),
        "spec:".into(),
        format!("  scaleTargetRef: {{kind: {}, name: {}}}", target.kind, text(&target.name)),
        format!("  minReplicaCount: {min_replicas}"),
        format!("  maxReplicaCount: {max_replicas}"),
        format!("  triggers: [{{type: external-push, metadata: {{{}}}}}]", keys.join(", ")),
    ]
    .join("\n")
}

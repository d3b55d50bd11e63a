//! What people are told of removing a workload's replicas.

use serde::{Deserialize, Serialize};

use crate::{
    model::{drain::Removal, observation::Observation, text::counted, trigger::Trigger},
    policy::Decision,
};

/// It is a part of the stored report.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScaleInStatus {
    /// The most that a request has left once its pod is deleted.
    pub drain_seconds: Option<u64>,
    /// Nearly every measured request ends within this.
    pub request_seconds: Option<f64>,
    /// The replicas that stay only because removing them would cut requests.
    pub kept_replicas: u32,
    /// By pods that ended, whoever removed them.
    pub cut_requests: u64,
    /// The hash of the last pod template that was seen to cut some.
    pub cutting_template: Option<String>,
}

impl ScaleInStatus {
    /// `None` where nothing is known.
    pub(super) fn of(trigger: &Trigger, observation: &Observation, decision: Option<&Decision>) -> Option<Self> {
        let (history, removal) = (&observation.drain, Removal::of(trigger, observation));
        let proposals = decision.and_then(|own| own.proposals(trigger, &observation.hpa_settings));
        let status = Self {
            drain_seconds: removal.candidates.iter().map(|own| own.drain_time.as_secs()).min(),
            request_seconds: history.lengths.longest().map(f64::ceil),
            kept_replicas: proposals.map_or(0, |[unheld, held]| held.saturating_sub(unheld)),
            cut_requests: history.cuts.total,
            cutting_template: history.cuts.template.as_deref().map(Into::into),
        };
        (trigger.signal.is_per_pod() && (status.drain_seconds.is_some() || status.cut_requests > 0)).then_some(status)
    }

    pub fn summary(&self) -> String {
        let parts = [
            self.drain_seconds.map(|seconds| match seconds {
                0 => "a removed pod has no time to finish".into(),
                _ => format!("a removed pod has up to {seconds}s to finish"),
            }),
            self.request_seconds.map(|seconds| format!("requests take up to {seconds}s")),
            (self.cut_requests > 0).then(|| {
                format!("roll-outs and other removals have cut about {} so far", counted(self.cut_requests, "request"))
            }),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

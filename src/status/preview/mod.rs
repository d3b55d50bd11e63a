//! What a goal would have saved. The `writer` keeps that in a report for each annotated workload, and `preview` in a
//! terminal makes an `Answer` of such a report, or of Prometheus's history.

mod answer;
mod figures;
mod sources;
mod workload;
mod writer;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    answer::Answer,
    figures::{Figures, Range},
    sources::{from_prometheus, from_report},
    workload::{Overrides, Workload},
    writer::PreviewWriter,
};
use crate::demand::{StoredModel, preview::PreviewTotals};

/// The `preview` of a ScalingReport. It is a stored format: every field may be absent.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewReport {
    /// The annotation's text, and since when it has been followed.
    pub goal: String,
    pub since: Timestamp,
    /// Why it is not being followed.
    pub problem: Option<String>,
    /// By which KEDA would call this scaler.
    pub scaler_address: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    pub totals: Option<PreviewTotals>,
    pub learned: Option<StoredModel>,
}

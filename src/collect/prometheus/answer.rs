//! Decodes `/api/v1/query`. prometheus-http-query's own decoder drops the warnings that mark a partial answer,
//! and cannot read VictoriaMetrics' errors.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::scrapes::RawSeries;
use crate::model::{text::printable, time::Moment};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    status: String,
    error: Option<String>,
    error_type: Option<String>,
    warnings: Option<Vec<String>>,
    is_partial: Option<bool>,
    #[serde(borrow)]
    data: Option<Data<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    result_type: String,
    #[serde(borrow)]
    result: &'a RawValue,
}

type Point<'a> = (f64, &'a str);

#[derive(Deserialize)]
struct Row<'a> {
    metric: BTreeMap<String, String>,
    #[serde(borrow)]
    value: Option<Point<'a>>,
    #[serde(borrow, default)]
    values: Vec<Point<'a>>,
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The server's own words, which may quote the query.
    #[error("it refused the query: {0}")]
    Refused(String),
    /// It cannot be reached, is overloaded, or asks for a pause.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

impl QueryError {
    pub fn map_text(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Refused(text) => Self::Refused(change(text)),
            Self::Unavailable(text) => Self::Unavailable(change(text)),
            Self::Failed(text) => Self::Failed(change(text)),
        }
    }
}

impl From<String> for QueryError {
    fn from(text: String) -> Self {
        Self::Failed(text)
    }
}

impl From<&str> for QueryError {
    fn from(text: &str) -> Self {
        Self::Failed(text.into())
    }
}

pub struct QueryAnswer {
    pub is_range: bool,
    /// A native histogram has no samples.
    pub series: Vec<RawSeries>,
}

pub fn is_timeout(body: &[u8]) -> bool {
    serde_json::from_slice::<Envelope<'_>>(body).is_ok_and(|envelope| envelope.error_type.as_deref() == Some("timeout"))
}

/// `None` when the body is not an answer of this API at all. `date` turns the server's seconds into our time.
pub fn decode(body: &[u8], date: impl Fn(f64) -> Moment) -> Option<Result<QueryAnswer, QueryError>> {
    let envelope: Envelope<'_> = serde_json::from_slice(body).ok()?;
    if envelope.status != "success" {
        return Some(Err(QueryError::Refused(printable(&envelope.error?, 2000))));
    }
    // Remarks on a query's style come as warnings too, and nothing is missing then.
    let warning = envelope.warnings.iter().flatten().find(|text| !text.starts_with("PromQL "));
    if warning.is_some() || envelope.is_partial == Some(true) {
        let warning = printable(warning.map_or("isPartial", |text| text), 2000);
        return Some(Err(format!("its answer is partial ({warning})").into()));
    }
    let data = envelope.data?;
    let rows = match data.result_type.as_str() {
        "vector" | "matrix" => {
            serde_json::from_str::<Option<Vec<Row<'_>>>>(data.result.get()).ok()?.unwrap_or_default()
        }
        "scalar" => {
            vec![Row { metric: BTreeMap::new(), value: serde_json::from_str(data.result.get()).ok()?, values: vec![] }]
        }
        _ => return Some(Err("the query's result is not a number".into())),
    };
    let series = rows.into_iter().map(|row| RawSeries {
        labels: row.metric,
        samples: row
            .value
            .into_iter()
            .chain(row.values)
            .map(|(at, text)| (date(at), text.parse().unwrap_or(f64::NAN)))
            .collect(),
    });
    Some(Ok(QueryAnswer { is_range: data.result_type == "matrix", series: series.collect() }))
}

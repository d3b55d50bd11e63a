//! Turns the result of a tenant's or an operator's own PromQL into one number.

use std::sync::Arc;

use super::fetch::QueryResult;
use crate::model::{observation::QueryValue, units::Milli};

pub fn read(result: Result<Arc<QueryResult>, String>, reduce: impl Fn(&[f64]) -> QueryValue) -> QueryValue {
    match &*result? {
        QueryResult::Values(values) => reduce(values),
        _ => Err("the query has no result".into()),
    }
}

/// For `query`, which must give the workload's total.
pub fn single(values: &[f64], ignore_null_values: bool) -> QueryValue {
    match values {
        [] if ignore_null_values => Ok(Milli::ZERO),
        [] => Err("the query's result is empty; if that means 0, set ignoreNullValues: \"true\"".into()),
        [value] => amount(*value),
        _ => Err(format!("the query gives {} series, and it must give one; wrap it in sum()", values.len()).into()),
    }
}

/// For an activation query. No series means no demand, as `queue > 0` gives none. NaN may hide demand, so it is
/// passed over only when another series shows some.
pub fn highest(values: &[f64]) -> QueryValue {
    let most = values.iter().copied().fold(0.0, f64::max);
    amount(if most == 0.0 && values.iter().any(|value| value.is_nan()) { f64::NAN } else { most })
}

/// Any trace of work counts, however far below a thousandth.
fn amount(value: f64) -> QueryValue {
    let least = Milli::new((value > 0.0).into());
    let usable = Milli::from_f64(value).filter(|value| *value <= Milli::LARGEST * 1000);
    usable
        .map(|value| value.max(least))
        .ok_or_else(|| format!("the query gives {value:e}, which is no amount of work").into())
}

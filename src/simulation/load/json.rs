//! A load from JSON: a trace with one object on each line, or Prometheus's answer to `query_range`.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Pattern, column::Column, columns, roles::Role};
use crate::model::text::quoted;

/// A larger number is a time since 1970, and its size tells its unit.
const EPOCH: f64 = 1e9;
/// With these keys, a trace is in Mooncake's format, which AIPerf and Dynamo share. Its times are in milliseconds.
const MOONCAKE_KEYS: [&str; 3] = ["timestamp", "input_length", "output_length"];

type Row = Map<String, Value>;

pub fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with('{') || text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'))
}

/// The pattern, and the names of the keys that it came from.
pub fn read(text: &str) -> Result<(Pattern, Vec<String>)> {
    ensure!(
        !text.trim_start().starts_with('['),
        "it is a JSON array; write one object on each line, as jq -c '.[]' does"
    );
    let (_, first) = rows(text).next().context("it is empty")??;
    if first.contains_key("status") && (first.contains_key("data") || first.contains_key("errorType")) {
        ensure!(rows(text).nth(1).is_none(), "it has several of Prometheus's answers; give one");
        return query_range(first);
    }
    if first.contains_key("metric") && first.contains_key("type") && first.contains_key("data") {
        return columns::pattern(&[k6_requests(text)?], &[]);
    }
    let unread: Vec<String> = first.keys().filter(|key| Role::of(key).is_none()).map(|key| quoted(key)).collect();
    let mut columns = trace(text, |_| true)?;
    let time = columns.iter_mut().find(|column| column.role.tells_time());
    settle_unit(time.context("line 1: no key names a time; call it timestamp, seconds or ms")?, &first)?;
    columns::pattern(&columns, &unread)
}

/// A column for each key of the first object whose role is wanted.
pub fn trace(text: &str, is_wanted: fn(Role) -> bool) -> Result<Vec<Column>> {
    let (line, first) = rows(text).next().context("it is empty")??;
    let mut columns = columns::named(first.keys().map(String::as_str), line, is_wanted)?;
    for row in rows(text) {
        let (line, row) = row?;
        for column in &mut columns {
            let value =
                row.get(&column.name).with_context(|| format!("line {line}: it has no {}", quoted(&column.name)))?;
            column.push(line, &cell(value))?;
        }
    }
    Ok(columns)
}

/// Each object, with the line on which it ends.
fn rows(text: &str) -> impl Iterator<Item = Result<(u64, Row)>> {
    let mut objects = serde_json::Deserializer::from_str(text).into_iter::<Row>();
    let (mut line, mut counted) = (1, 0);
    std::iter::from_fn(move || {
        let row = objects.next()?.context("it is not JSON with an object on each line");
        line += text[counted..objects.byte_offset()].matches('\n').count() as u64;
        counted = objects.byte_offset();
        Some(row.map(|row| (line, row)))
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Null => String::new(),
        // Four decimals cannot be taken for a group of thousands.
        Value::Number(number) if number.is_f64() => format!("{:.4}", number.as_f64().unwrap_or(f64::NAN)),
        other => other.to_string(),
    }
}

/// Tools disagree on the unit of a plain number that counts from the trace's start.
fn settle_unit(time: &mut Column, first: &Row) -> Result<()> {
    let counts_from_start = cell(&first[&time.name]).parse().is_ok_and(|number: f64| number < EPOCH);
    if time.role != Role::Time(None) || !counts_from_start {
        return Ok(());
    }
    if MOONCAKE_KEYS.iter().all(|key| first.contains_key(*key)) {
        (time.role, time.name) = (Role::Time(Some(0.001)), format!("{} (ms)", time.name));
    } else if time.values()?.iter().all(|number| number.fract() == 0.0) {
        bail!("{} could be in seconds or in milliseconds; call it seconds or ms", quoted(&time.name));
    }
    Ok(())
}

/// `k6 run --out json` writes a line for each metric of each request.
fn k6_requests(text: &str) -> Result<Column> {
    let mut times = Column::new("the times of http_reqs", 0, Role::Time(None));
    for row in rows(text) {
        let (line, row) = row?;
        let row = Value::Object(row);
        if row["type"] == "Point" && row["metric"] == "http_reqs" {
            times.push(line, &cell(&row["data"]["time"]))?;
        }
    }
    ensure!(!times.is_empty(), "it is k6's output, but has no points of http_reqs");
    Ok(times)
}

#[derive(Deserialize)]
struct RangeSeries {
    metric: Map<String, Value>,
    values: Vec<(f64, String)>,
}

fn query_range(answer: Row) -> Result<(Pattern, Vec<String>)> {
    let mut answer = Value::Object(answer);
    ensure!(answer["status"] == "success", "it is an error from Prometheus: {}", quoted(&cell(&answer["error"])));
    ensure!(
        answer["data"]["resultType"] == "matrix",
        "it has one value for each series; ask /api/v1/query_range, and not /api/v1/query"
    );
    let all: Vec<RangeSeries> =
        serde_json::from_value(answer["data"]["result"].take()).context("it is not as Prometheus writes an answer")?;
    ensure!(!all.is_empty(), "the query found no series");

    let mut points = Vec::new();
    for series in &all {
        // A function drops the name. A recording rule keeps one, which by convention says what it holds.
        if let Some(name) =
            series.metric.get("__name__").and_then(Value::as_str).filter(|name| !columns::names_a_rate(name))
        {
            bail!("{} is not requests a second; ask for sum(rate(…[1m])) of a counter of requests", quoted(name));
        }
        ensure!(!series.metric.contains_key("le"), "it has a histogram's buckets; ask for the rate of its _count");
        for (at, text) in &series.values {
            let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate >= 0.0);
            points.push((*at, rate.with_context(|| format!("the value {} at {at} is no rate", quoted(text)))?));
        }
    }
    let start = points.iter().map(|(at, _)| *at).fold(f64::INFINITY, f64::min);
    let points = points.into_iter().map(|(at, rate)| (((at - start) * 1000.0).round() / 1000.0, rate));
    let name = format!("{} series of requests a second", all.len());
    Ok((columns::measured_rates(points.collect())?, vec![name]))
}

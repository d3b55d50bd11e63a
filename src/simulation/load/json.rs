//! A load from JSON: a trace of objects, the result of `vllm bench serve`, or Prometheus's answer to `query_range`.

use std::{borrow::Cow, collections::BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{columns::Columns, file::LoadFile, roles::Role, series};
use crate::model::text::quoted;

/// Not the first alone, since a failed request may lack some.
const ROWS_THAT_NAME_KEYS: usize = 1000;

type Row = Map<String, Value>;

/// Also behind comments or a code fence, so that the parser names that line as the fault.
pub fn is_json(text: &str) -> bool {
    let is_remark = |line: &&str| line.trim().is_empty() || line.starts_with(['#', '/', '`']);
    let text = text[text.split_inclusive('\n').take_while(is_remark).map(str::len).sum()..].trim_start();
    text.starts_with('{') || text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', ']']))
}

pub fn read(text: &str, time_unit: Option<f64>) -> Result<LoadFile> {
    let text = without_non_numbers(text);
    let (_, first) = rows(&text).next().context("it is empty")??;
    if first.contains_key("status") && (first.contains_key("data") || first.contains_key("errorType")) {
        ensure!(rows(&text).nth(1).is_none(), "it has several of Prometheus's answers; give one");
        return query_range(first);
    }
    if first.contains_key("metric") && first.contains_key("type") && first.contains_key("data") {
        let load = requests_among_points(&text)?.load(time_unit)?;
        return Ok(LoadFile { columns: vec!["the times of http_reqs".into()], ..load });
    }
    drop(first);
    trace(&text, |_| true)?.load(time_unit)
}

/// A column for each key whose role is wanted.
pub fn trace(text: &str, is_wanted: fn(Role) -> bool) -> Result<Columns> {
    let (text, mut keys) = (without_non_numbers(text), BTreeSet::new());
    for row in rows(&text).take(ROWS_THAT_NAME_KEYS) {
        let (_, row) = row?;
        if row.contains_key("input_lens") || row.contains_key("total_input_tokens") && row.contains_key("completed") {
            ensure!(rows(&text).nth(1).is_none(), "it has several runs of vllm bench serve; give one");
            return vllm_benchmark(&row, is_wanted);
        }
        keys.extend(row.into_iter().map(|(key, _)| key));
    }
    let mut columns = Columns::named(keys.iter().map(String::as_str), 1, is_wanted)?;
    for row in rows(&text) {
        let (line, row) = row?;
        let cells: Vec<_> =
            columns.read.iter().map(|column| row.get(&column.name).map(cell).unwrap_or_default()).collect();
        columns.push(line, &cells)?;
    }
    Ok(columns)
}

/// Python writes these, although JSON has neither.
fn without_non_numbers(text: &str) -> Cow<'_, str> {
    [": NaN", ": Infinity"].into_iter().fold(text.into(), |text: Cow<'_, str>, word| {
        if text.contains(word) { text.replace(word, ": null").into() } else { text }
    })
}

/// Each object of an array, or of a file with one after another, with the line on which it starts.
fn rows(text: &str) -> impl Iterator<Item = Result<(u64, Row)>> {
    let objects: Box<dyn Iterator<Item = serde_json::Result<&RawValue>>> = match text.trim_start().starts_with('[') {
        true => match serde_json::from_str::<Vec<&RawValue>>(text) {
            Ok(all) => Box::new(all.into_iter().map(Ok)),
            Err(error) => Box::new([Err(error)].into_iter()),
        },
        false => Box::new(serde_json::Deserializer::from_str(text).into_iter()),
    };
    let (mut line, mut counted) = (1, 0);
    objects.map(move |object| {
        let object = object.context("it is not JSON")?.get();
        let start = object.as_ptr().addr() - text.as_ptr().addr();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count() as u64;
        Ok((line, serde_json::from_str(object).ok().with_context(|| format!("line {line}: it is no JSON object"))?))
    })
}

/// With `--save-detailed`, it has an array for each column. A request that failed has an output of 0.
fn vllm_benchmark(result: &Row, is_wanted: fn(Role) -> bool) -> Result<Columns> {
    let mut columns = Columns::named(["start_times", "input_lens", "output_lens"].into_iter(), 1, is_wanted)?;
    let array = |key: &str| {
        result.get(key).and_then(Value::as_array).with_context(|| {
            format!("it is from vllm bench serve, but has no {key}; run that with --save-result --save-detailed")
        })
    };
    let arrays: Vec<_> = columns.read.iter().map(|column| array(&column.name)).collect::<Result<_>>()?;
    let outputs = array("output_lens")?;
    ensure!(arrays.iter().all(|own| own.len() == outputs.len()), "its arrays differ in length");
    for (position, output) in outputs.iter().enumerate() {
        if *output == 0 {
            columns.left_out.add("of a failed request", None);
        } else {
            columns.push(1, &arrays.iter().map(|own| cell(&own[position])).collect::<Vec<_>>())?;
        }
    }
    Ok(columns)
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Null => String::new(),
        // Nine decimals cannot be taken for a group of thousands.
        Value::Number(number) if number.is_f64() => format!("{:.9}", number.as_f64().unwrap_or(f64::NAN)),
        other => other.to_string(),
    }
}

/// `k6 run --out json` writes a line for each metric of each request.
fn requests_among_points(text: &str) -> Result<Columns> {
    let mut times = Columns::named(["time"].into_iter(), 1, Role::tells_time)?;
    for row in rows(text) {
        let (line, row) = row?;
        let row = Value::Object(row);
        if row["type"] == "Point" && row["metric"] == "http_reqs" {
            times.push(line, &[cell(&row["data"]["time"])])?;
        }
    }
    ensure!(!times.read[0].is_empty(), "it is k6's output, but has no points of http_reqs");
    Ok(times)
}

#[derive(Deserialize)]
struct RangeSeries {
    metric: Map<String, Value>,
    values: Vec<(f64, String)>,
}

fn query_range(answer: Row) -> Result<LoadFile> {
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
            series.metric.get("__name__").and_then(Value::as_str).filter(|name| !series::names_a_rate(name))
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
    Ok(LoadFile { pattern: series::measured_rates(points.collect())?, columns: vec![name], notes: Vec::new() })
}

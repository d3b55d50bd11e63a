//! Grafana's exports of a panel: a column for each series, or in older versions a row for each series and time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use csv::StringRecord;

use super::{cells, column::Column, file::LoadFile, left_out::LeftOut, roles::Role, series, table::Table};
use crate::model::text::{printable, quoted, some_of};

/// Beside other series, one with such a word in its name would be counted twice, or is no traffic at all.
const ODD_WORDS: [&str; 9] = ["total", "all", "sum", "latency", "duration", "p50", "p90", "p95", "p99"];

/// Where a series' values are.
struct ValueColumn {
    position: usize,
    /// The column that names each row's series. Without one, the header does.
    named_by: Option<usize>,
}

/// What a column's cells have.
#[derive(Clone, Default)]
struct Content {
    units: bool,
    bare_numbers: bool,
}

/// `None` for a table that is no such export.
pub fn read(table: &Table<'_>, time_unit: Option<f64>) -> Option<Result<LoadFile>> {
    let time = table.names.iter().position(|name| matches!(Role::of(name), Some(Role::Time(_))))?;
    value_columns(table, &contents(table, table.first_rows())).first()?;
    let contents = contents(table, table.rows().map_while(Result::ok).map(|(_, row)| row));
    let values = value_columns(table, &contents);
    Some(refuse_bare_numbers(table, time, &values, &contents).and_then(|()| add_up(table, time, &values, time_unit)))
}

fn contents(table: &Table<'_>, rows: impl Iterator<Item = StringRecord>) -> Vec<Content> {
    let mut contents = vec![Content::default(); table.names.len()];
    for row in rows {
        for (content, cell) in contents.iter_mut().zip(&row) {
            content.units = content.units || cells::rate_with_unit(cell).is_some();
            content.bare_numbers = content.bare_numbers || cells::number(cell).iter().flatten().any(|own| *own != 0.0);
        }
    }
    contents
}

fn value_columns(table: &Table<'_>, contents: &[Content]) -> Vec<ValueColumn> {
    match table.position_of("series").zip(table.position_of("value")) {
        Some((series, value)) => vec![ValueColumn { position: value, named_by: Some(series) }],
        None => (0..contents.len())
            .filter(|position| contents[*position].units || series::names_a_rate(&table.names[*position]))
            .map(|position| ValueColumn { position, named_by: None })
            .collect(),
    }
}

/// A number with no unit could be in any, unless its whole column is known to be requests a second.
fn refuse_bare_numbers(table: &Table<'_>, time: usize, values: &[ValueColumn], contents: &[Content]) -> Result<()> {
    let read: BTreeSet<_> =
        values.iter().flat_map(|column| [Some(column.position), column.named_by]).flatten().collect();
    for (position, content) in contents.iter().enumerate().filter(|(position, _)| *position != time) {
        ensure!(
            !content.bare_numbers || read.contains(&position) && !content.units,
            "{} has numbers with no unit beside rates; export with formatted data, or remove that column",
            quoted(&table.names[position])
        );
    }
    Ok(())
}

/// A series' name, and its column.
type SeriesKey = (String, usize);

/// Series are added up at equal times, so they have to share their steps. Each comes with the numbers of its rows.
fn check_times(series: &BTreeMap<SeriesKey, Vec<usize>>, times: &[f64], lines: &[u64]) -> Result<()> {
    let mut shortest_step = f64::INFINITY;
    for ((name, _), rows) in series {
        let mut rows = rows.clone();
        rows.sort_by(|a, b| times[*a].total_cmp(&times[*b]));
        for pair in rows.windows(2) {
            let (step, line) = (times[pair[1]] - times[pair[0]], lines[pair[1]]);
            ensure!(step > 0.0, "line {line}: {} has a value for that time already; export times in UTC", quoted(name));
            shortest_step = shortest_step.min(step);
        }
    }
    let mut times = times.to_vec();
    times.sort_by(f64::total_cmp);
    let is_short = |pair: &[f64]| pair[1] > pair[0] && pair[1] - pair[0] < shortest_step * 0.99;
    ensure!(
        shortest_step.is_infinite() || !times.windows(2).any(is_short),
        "its series have their values at different times; export their sum as one series"
    );
    Ok(())
}

fn add_up(table: &Table<'_>, time: usize, values: &[ValueColumn], time_unit: Option<f64>) -> Result<LoadFile> {
    let mut times = Column::new(&table.names[time], time, Role::of(&table.names[time]).unwrap_or(Role::Time(None)));
    let mut rates = Column::new(&table.names[values[0].position], values[0].position, Role::Rate(1.0));
    rates.has_semicolons = table.has_semicolons();
    // For each rate, the number of its row and its factor to requests a second.
    let (mut places, mut lines, mut left_out) = (Vec::new(), Vec::new(), LeftOut::default());
    let mut series: BTreeMap<SeriesKey, Vec<usize>> = BTreeMap::new();
    for row in table.rows() {
        let (line, row) = row?;
        let cell = |position| row.get(position).unwrap_or_default();
        let has_value = |column: &&ValueColumn| !["", "null", "undefined"].contains(&cell(column.position));
        if table.leaves_out(line, &row, &mut left_out) || !values.iter().any(|column| has_value(&column)) {
            continue;
        }
        for column in values.iter().filter(has_value) {
            let name = column.named_by.map_or(&table.names[column.position], cell);
            let (number, factor) = cells::rate_with_unit(cell(column.position)).unwrap_or((cell(column.position), 1.0));
            rates.push(line, number)?;
            places.push((lines.len(), factor));
            series.entry((name.into(), column.position)).or_default().push(lines.len());
        }
        times.push(line, cell(time))?;
        lines.push(line);
    }
    ensure!(!times.is_empty(), left_out.no_rows());
    let seconds = times.seconds(time_unit, None)?;
    check_times(&series, &seconds, &lines)?;
    let is_odd = |name: &&String| {
        name.to_lowercase()
            .split(|c: char| !c.is_alphanumeric() && c != '_' && c != '(')
            .any(|word| ODD_WORDS.contains(&word))
    };
    if let Some(name) = series.keys().map(|(name, _)| name).find(is_odd).filter(|_| series.len() > 1) {
        bail!("{} should not be added to the other series; export only those that make up the traffic", quoted(name));
    }
    let points = rates.values()?.into_iter().zip(places).map(|(rate, (row, factor))| (seconds[row], rate * factor));
    let names: Vec<String> = series.keys().map(|(name, _)| quoted(name)).collect();
    Ok(LoadFile {
        pattern: series::measured_rates(points.collect())?,
        columns: vec![printable(&times.name, 80), format!("requests a second in {}", some_of(&names))],
        notes: left_out.notes(),
    })
}

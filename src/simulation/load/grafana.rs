//! Grafana's exports of a panel: a column for each series, or in older versions a row for each series and time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::{Pattern, cells, column::Column, columns, roles::Role, table::Table};
use crate::model::text::{quoted, some_of};

/// Beside other series, one with such a word in its name would be counted twice, or is no traffic at all.
const ODD_WORDS: [&str; 9] = ["total", "all", "sum", "latency", "duration", "p50", "p90", "p95", "p99"];

/// Where a series' values are.
struct ValueColumn {
    position: usize,
    /// The column that names each row's series. Without one, the header does.
    named_by: Option<usize>,
}

/// `None` for a table that is no such export.
pub fn read(table: &Table<'_>) -> Option<Result<(Pattern, Vec<String>)>> {
    let time = table.names.iter().position(|name| Role::of(name) == Some(Role::Time(None)))?;
    let values = match table.position_of("series").zip(table.position_of("value")) {
        Some((series, value)) => vec![ValueColumn { position: value, named_by: Some(series) }],
        None => (0..table.names.len())
            .filter(|position| holds_rates(table, *position))
            .map(|position| ValueColumn { position, named_by: None })
            .collect(),
    };
    (!values.is_empty()).then(|| add_up(table, time, &values))
}

fn is_absent(cell: &str) -> bool {
    ["", "null", "undefined"].contains(&cell)
}

fn any_cell(table: &Table<'_>, position: usize, test: fn(&str) -> bool) -> bool {
    table.first_rows().any(|row| row.get(position).is_some_and(test))
}

fn has_unit(cell: &str) -> bool {
    cells::rate_with_unit(cell).is_some()
}

fn is_bare_number(cell: &str) -> bool {
    cells::number(cell).into_iter().flatten().any(|number| number != 0.0)
}

fn holds_rates(table: &Table<'_>, position: usize) -> bool {
    columns::names_a_rate(&table.names[position]) || any_cell(table, position, has_unit)
}

/// A number with no unit could be in any, unless its whole column is known to be requests a second.
fn refuse_bare_numbers(table: &Table<'_>, time: usize, values: &[ValueColumn]) -> Result<()> {
    let is_read =
        |position| values.iter().any(|column| column.position == position || column.named_by == Some(position));
    for (position, name) in table.names.iter().enumerate().filter(|(position, _)| *position != time) {
        let is_in_doubt = !is_read(position) || any_cell(table, position, has_unit);
        ensure!(
            !is_in_doubt || !any_cell(table, position, is_bare_number),
            "{} has numbers with no unit beside rates; export with formatted data, or remove that column",
            quoted(name)
        );
    }
    Ok(())
}

/// Series are added up at equal times, so they have to share their steps.
fn refuse_shifted_series(times: &[f64], series: &[String]) -> Result<()> {
    let shortest_step = |mut times: Vec<f64>| {
        times.sort_by(f64::total_cmp);
        times.windows(2).map(|pair| pair[1] - pair[0]).filter(|step| *step > 0.0).reduce(f64::min)
    };
    let mut by_series: BTreeMap<&String, Vec<f64>> = BTreeMap::new();
    series.iter().zip(times).for_each(|(name, at)| by_series.entry(name).or_default().push(*at));
    let within_series = by_series.into_values().filter_map(shortest_step).reduce(f64::min);
    let is_shifted = shortest_step(times.to_vec()).zip(within_series).is_some_and(|(all, own)| all < own * 0.99);
    ensure!(!is_shifted, "its series have their values at different times; export their sum as one series");
    Ok(())
}

fn add_up(table: &Table<'_>, time: usize, values: &[ValueColumn]) -> Result<(Pattern, Vec<String>)> {
    refuse_bare_numbers(table, time, values)?;
    let mut times = Column::new(&table.names[time], time, Role::Time(None));
    let mut rates = Column::new(&table.names[values[0].position], values[0].position, Role::Rate(1.0));
    let (mut factors, mut series, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    for row in table.rows() {
        let (line, row) = row?;
        let cell = |position| row.get(position).unwrap_or_default();
        for column in values.iter().filter(|column| !is_absent(cell(column.position))) {
            let name = column.named_by.map_or(&table.names[column.position], cell);
            if !seen.insert((name.to_owned(), column.position, cell(time).to_owned())) {
                bail!(
                    "line {line}: {} has a value for {} already; export times in UTC",
                    quoted(name),
                    quoted(cell(time))
                );
            }
            let (number, factor) = cells::rate_with_unit(cell(column.position)).unwrap_or((cell(column.position), 1.0));
            times.push(line, cell(time))?;
            rates.push(line, number)?;
            factors.push(factor);
            series.push(name.to_owned());
        }
    }
    ensure!(!times.is_empty(), "it has no rows");
    let seconds = times.seconds()?;
    refuse_shifted_series(&seconds, &series)?;
    let names: BTreeSet<String> = series.into_iter().collect();
    let is_odd = |name: &&String| {
        name.to_lowercase()
            .split(|c: char| !c.is_alphanumeric() && c != '_' && c != '(')
            .any(|word| ODD_WORDS.contains(&word))
    };
    if let Some(name) = names.iter().find(is_odd).filter(|_| names.len() > 1) {
        bail!("{} should not be added to the other series; export only those that make up the traffic", quoted(name));
    }
    let rates = rates.values()?.into_iter().zip(factors).map(|(rate, factor)| rate * factor);
    let pattern = columns::measured_rates(seconds.into_iter().zip(rates).collect())?;
    let names: Vec<String> = names.iter().map(|name| quoted(name)).collect();
    Ok((pattern, vec![times.name, format!("requests a second in {}", some_of(&names))]))
}

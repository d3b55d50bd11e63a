//! Grafana's exports of a panel: a column for each series, or in older versions a row for each series and time.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::{Pattern, cells, column::Column, columns, roles::Role, table::Table};
use crate::core::text::{quoted, some_of};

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

fn holds_rates(table: &Table<'_>, position: usize) -> bool {
    let mut cells = table.rows().map_while(Result::ok).filter_map(|(_, row)| row.get(position).map(str::to_owned));
    let has_unit = cells.find(|cell| !is_absent(cell)).is_some_and(|cell| cells::rate_with_unit(&cell).is_some());
    has_unit || columns::names_a_rate(&table.names[position])
}

fn add_up(table: &Table<'_>, time: usize, values: &[ValueColumn]) -> Result<(Pattern, Vec<String>)> {
    let mut times = Column::new(&table.names[time], time, Role::Time(None));
    let mut rates = Column::new(&table.names[values[0].position], values[0].position, Role::Rate(1.0));
    let (mut factors, mut names, mut seen) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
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
            names.insert(name.to_owned());
        }
    }
    ensure!(!times.is_empty(), "it has no rows");
    let is_odd = |name: &&String| {
        name.to_lowercase()
            .split(|c: char| !c.is_alphanumeric() && c != '_' && c != '(')
            .any(|word| ODD_WORDS.contains(&word))
    };
    if let Some(name) = names.iter().find(is_odd).filter(|_| names.len() > 1) {
        bail!("{} should not be added to the other series; export only those that make up the traffic", quoted(name));
    }
    let rates = rates.values()?.into_iter().zip(factors).map(|(rate, factor)| rate * factor);
    let pattern = columns::measured_rates(times.seconds()?.into_iter().zip(rates).collect())?;
    let names: Vec<String> = names.iter().map(|name| quoted(name)).collect();
    Ok((pattern, vec![times.name, format!("requests a second in {}", some_of(&names))]))
}

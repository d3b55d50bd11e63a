//! A load from a CSV file, however it was saved. Where a file could mean two things, it is refused.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::{
    cells,
    column::{Column, SINCE_1970},
    columns::Columns,
    file::LoadFile,
    grafana,
    left_out::LeftOut,
    roles::{Role, plain_name},
};
use crate::model::text::quoted;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Titles and notes may stand above the header.
const HEADER_WITHIN: usize = 50;
/// The labels of the rows that a spreadsheet adds.
const SUMMARIES: [&str; 7] = ["total", "totals", "grandtotal", "subtotal", "sum", "average", "mean"];

/// The rows below a header.
pub struct Table<'a> {
    text: &'a str,
    separator: u8,
    header_line: u64,
    time: Option<usize>,
    pub names: StringRecord,
}

pub fn read(text: &str, time_unit: Option<f64>) -> Result<LoadFile> {
    let table = Table::new(text, time_header(text)?)?;
    if let Some(export) = grafana::read(&table, time_unit) {
        return export;
    }
    // k6 writes a row for each metric of each request.
    if let Some(metric) = table.position_of("metric_name") {
        let times = table.columns(Role::tells_time, |row| row.get(metric) == Some("http_reqs"))?;
        ensure!(
            !times.read.iter().any(Column::is_empty),
            "it has a metric_name column, as from k6, but no http_reqs rows"
        );
        let load = Columns { unread: Vec::new(), ..times }.load(time_unit)?;
        return Ok(LoadFile { columns: vec!["the times of http_reqs".into()], ..load });
    }
    // Locust's history has a row for each endpoint, and one more for their sum.
    let endpoint = table.position_of("name");
    let is_sum = |row: &StringRecord| endpoint.and_then(|position| row.get(position)) == Some("Aggregated");
    let has_sums = table.first_rows().any(|row| is_sum(&row));
    table.columns(|_| true, |row| !has_sums || is_sum(row))?.load(time_unit)
}

/// The file needs no times.
pub fn read_token_columns(text: &str) -> Result<Columns> {
    let Some(header) = find_header(text, |role| role == Role::Input) else { return Ok(Columns::default()) };
    Table::new(text, header)?.columns(Role::counts_tokens_apart, |_| true)
}

impl<'a> Table<'a> {
    fn new(text: &'a str, (separator, header): (u8, Header)) -> Result<Self> {
        refuse_error_cells(text)?;
        let time = header.names.iter().position(|name| Role::of(name).is_some_and(Role::tells_time));
        Ok(Self { text, separator, header_line: header.line, time, names: header.names })
    }

    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| plain_name(own) == plain_name(name))
    }

    /// Enough to tell what kind of table it is.
    pub fn first_rows(&self) -> impl Iterator<Item = StringRecord> {
        self.rows().map_while(Result::ok).map(|(_, row)| row).take(1000)
    }

    /// Each with its line.
    pub fn rows(&self) -> impl Iterator<Item = Result<(u64, StringRecord)>> {
        // Files that were joined together repeat their header.
        let is_header = |(line, row): &(u64, StringRecord)| *line <= self.header_line || *row == self.names;
        rows(self.text, self.separator).filter(move |row| !row.as_ref().is_ok_and(is_header)).map(|row| {
            let ((line, row), width) = (row?, self.names.len());
            ensure!(
                row.iter().skip(width).all(str::is_empty),
                "line {line}: it has {} cells, and the header has {width}; put quotes round a cell with a separator in it",
                row.len()
            );
            Ok((line, row))
        })
    }

    pub fn has_semicolons(&self) -> bool {
        self.separator == b';'
    }

    /// Whether the row has a summary's label and no time. It is then added to `left_out`.
    pub fn leaves_out(&self, line: u64, row: &StringRecord, left_out: &mut LeftOut) -> bool {
        let has_time = self.time.and_then(|time| row.get(time)).is_some_and(|time| time.contains(char::is_numeric));
        let is_label = |cell: &str| cell.starts_with(char::is_alphabetic) && SUMMARIES.contains(&&*plain_name(cell));
        let is_summary = !has_time && row.iter().any(is_label);
        if is_summary {
            left_out.add("of totals or averages", Some(line));
        }
        is_summary
    }

    fn columns(&self, is_wanted: fn(Role) -> bool, keeps: impl Fn(&StringRecord) -> bool) -> Result<Columns> {
        let mut columns = Columns::named(self.names.iter(), self.header_line, is_wanted)?;
        columns.read.iter_mut().for_each(|column| column.has_semicolons = self.has_semicolons());
        // A date and a clock time in two columns are one time.
        let date = columns.read.iter().position(|column| column.role == Role::Date);
        let date = date.filter(|_| columns.read.iter().any(|column| matches!(column.role, Role::Time(_))));
        let date = date.map(|date| columns.read.remove(date).position);

        for row in self.rows() {
            let (line, row) = row?;
            if !keeps(&row) || self.leaves_out(line, &row, &mut columns.left_out) {
                continue;
            }
            let cell = |column: &Column| {
                let cell = row.get(column.position).unwrap_or_default();
                match date.and_then(|date| row.get(date)).filter(|_| column.role.tells_time()) {
                    Some(date) => dated(date, cell, column.role).map(Cow::from).with_context(|| format!("line {line}")),
                    None => Ok(cell.into()),
                }
            };
            let cells: Vec<_> = columns.read.iter().map(cell).collect::<Result<_>>()?;
            columns.push(line, &cells)?;
        }
        Ok(columns)
    }
}

/// A line that starts with one would pass for a comment.
fn refuse_error_cells(text: &str) -> Result<()> {
    const ERRORS: [&str; 7] = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    for (number, line) in (1..).zip(text.lines()) {
        if let Some(error) = ERRORS.iter().find(|error| line.starts_with(**error)) {
            bail!("line {number}: {error} is a spreadsheet's error; correct the cell or remove the row");
        }
    }
    Ok(())
}

/// A time joined to its row's date, unless it has one of its own.
fn dated(date: &str, time: &str, role: Role) -> Result<String> {
    let since_midnight = cells::number(time)[0].filter(|number| *number < SINCE_1970.start);
    Ok(match since_midnight {
        None if time.find(':').is_some_and(|colon| colon <= 2) => format!("{date} {time}"),
        None => time.into(),
        Some(hour) if role == Role::Time(Some(3600.0)) => format!("{date} {hour}:00"),
        Some(_) => bail!("{} beside a date is unclear; write it as 18:17:03, or remove the date", quoted(time)),
    })
}

struct Header {
    /// 0 where the file has none.
    line: u64,
    names: StringRecord,
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Result<(u64, StringRecord)>> {
    let mut reader = ReaderBuilder::new();
    reader.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(separator).comment(Some(b'#'));
    let mut rows = reader.from_reader(text.as_bytes()).into_records();
    std::iter::from_fn(move || {
        let row = rows.next()?;
        // A record's own position is before the blank lines that lead up to it.
        let after = rows.reader().position();
        let line = after.line() - u64::from(text.as_bytes()[..after.byte() as usize].ends_with(b"\n"));
        Some(row.map(|row| (line, row)).with_context(|| format!("line {line}")))
    })
    .filter(|row| !row.as_ref().is_ok_and(|(_, row)| row.iter().all(str::is_empty)))
}

/// The first row that names a column in such a role, with the file's separator.
fn find_header(text: &str, is_key: fn(Role) -> bool) -> Option<(u8, Header)> {
    let holds_time = |cell: &str| cells::number(cell) != [None; 2] || cells::moment(cell) != [None; 2];
    let find = |separator: u8| {
        let top = rows(text, separator).take(HEADER_WITHIN).map_while(Result::ok);
        let headers = top.filter(|(_, row)| row.iter().filter_map(Role::of).any(is_key));
        // A title may begin with "Date", but it has a value after that.
        let mut headers = headers.filter(|(_, row)| !row.iter().any(holds_time));
        headers.next().map(|(line, names)| (separator, Header { line, names }))
    };
    // With a single column, a comma in a cell is no separator, so the last one that fits is taken.
    SEPARATORS.into_iter().filter_map(find).max_by_key(|(_, header)| header.names.len())
}

fn time_header(text: &str) -> Result<(u8, Header)> {
    if let Some(found) = find_header(text, Role::tells_time) {
        return Ok(found);
    }
    let (line, first) = rows(text, b'|').next().context("it is empty")??;
    ensure!(
        first.len() == 1
            && cells::number(&first[0])[0].or(cells::moment(&first[0]).into_iter().flatten().next()).is_some()
            && !first[0].contains(','),
        "line {line}: no header names a column of times; call it timestamp, and any others input_tokens and output_tokens, or rate"
    );
    Ok((b'|', Header { line: 0, names: ["time"].into_iter().collect() }))
}

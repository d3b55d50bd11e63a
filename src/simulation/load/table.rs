//! A load from a CSV file, however it was saved. Where a file could mean two things, it is refused.

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::{Pattern, SizeMix, Tokens, cells, column::Column, roles::Role};
use crate::core::text::quoted;

/// How many input tokens take as long as one output token. Input is read in one pass, and output made one by one.
const INPUT_PER_OUTPUT: f64 = 50.0;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Titles and notes may stand above the header.
const HEADER_WITHIN: usize = 50;
/// A larger number is a time since 1970.
const EPOCH: f64 = 1e9;

/// The pattern, and the names of the columns that it came from.
pub fn read(text: &str) -> Result<(Pattern, Vec<String>)> {
    let text = with_plain_line_ends(text);
    let (mut columns, unread) = read_columns(&text, time_header(&text)?, |_| true)?;
    // A series says nothing of single requests.
    if columns.iter().any(|column| column.role.is_amount()) {
        columns.retain(|column| column.role.tells_time() || column.role.is_amount());
    }
    let names = columns.iter().map(|column| column.name.clone()).collect();
    Ok((pattern(&columns, unread)?, names))
}

/// The tokens of each row. The file needs no times.
pub fn read_sizes(text: &str) -> Result<SizeMix> {
    let text = with_plain_line_ends(text);
    let no_columns = "no header names its columns of tokens; call them input_tokens and output_tokens";
    let header = find_header(&text, |role| role == Role::Input).context(no_columns)?;
    let (columns, _) = read_columns(&text, header, |role| matches!(role, Role::Input | Role::Output))?;
    ensure!(columns.len() == 2, no_columns);
    let tokens = tokens(&columns)?;
    ensure!(!tokens.is_empty(), "it has no rows");
    Ok(SizeMix::Sampled(tokens))
}

fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{1a}'], "")
}

/// The columns whose role is wanted, and the names of those that have no role.
fn read_columns(
    text: &str,
    (separator, header): (u8, Header),
    is_wanted: fn(Role) -> bool,
) -> Result<(Vec<Column>, Vec<String>)> {
    let mut columns: Vec<Column> = Vec::new();
    for (position, name) in header.names.iter().enumerate() {
        let Some(role) = Role::of(name).filter(|role| is_wanted(*role)) else { continue };
        if let Some(other) = columns.iter().find(|other| other.role.clashes_with(role)) {
            bail!("line {}: {} and {} mean the same; keep one", header.line, quoted(&other.name), quoted(name));
        }
        columns.push(Column::new(name, position, role));
    }
    // A date and a clock time in two columns are one time.
    let date = columns.iter().position(|column| column.role == Role::Date);
    let date = date.filter(|_| columns.iter().any(|column| matches!(column.role, Role::Time(_))));
    let date = date.map(|date| columns.remove(date).position);

    refuse_error_cells(text)?;
    let width = header.names.len();
    for row in rows(text, separator) {
        let (line, row) = row?;
        // Files that were joined together repeat their header.
        if line <= header.line || row == header.names {
            continue;
        }
        let spilled = row.iter().skip(width).any(|cell| !cell.is_empty());
        ensure!(
            !spilled,
            "line {line}: it has {} cells, and the header has {width}; put quotes round a cell with a separator in it",
            row.len()
        );
        for column in &mut columns {
            let cell = row.get(column.position).unwrap_or_default();
            match date.and_then(|date| row.get(date)).filter(|_| column.role.tells_time()) {
                Some(date) => {
                    column.push(line, &dated(date, cell, column.role).with_context(|| format!("line {line}"))?)?
                }
                None => column.push(line, cell)?,
            }
        }
    }
    let unread = header.names.iter().filter(|name| !name.is_empty() && Role::of(name).is_none());
    Ok((columns, unread.map(quoted).collect()))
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

/// Empty unless both input and output have a column.
fn tokens(columns: &[Column]) -> Result<Vec<Tokens>> {
    let [input, output] = [Role::Input, Role::Output].map(|role| columns.iter().find(|column| column.role == role));
    let Some((input, output)) = input.zip(output) else { return Ok(Vec::new()) };
    input.values()?.into_iter().zip(output.values()?).map(|(input, output)| Tokens::new(input, output)).collect()
}

/// A time joined to its row's date, unless it has one of its own.
fn dated(date: &str, time: &str, role: Role) -> Result<String> {
    let since_midnight = cells::number(time)[0].filter(|number| *number < EPOCH);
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

fn pattern(columns: &[Column], unread: Vec<String>) -> Result<Pattern> {
    let find = |test: fn(Role) -> bool| columns.iter().find(|column| test(column.role));
    let times = find(Role::tells_time).filter(|column| !column.is_empty()).context("it has no rows")?.seconds()?;
    let sorted = |amounts: Vec<f64>| {
        let mut each: Vec<_> = times.iter().copied().zip(amounts).collect();
        each.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        each
    };
    if let Some(column) = find(Role::is_amount) {
        return series(sorted(column.values()?), column.role);
    }

    let apart = find(|role| matches!(role, Role::Input | Role::Output)).is_some();
    let mut work = vec![0.0; times.len()];
    for column in columns {
        let weight = match column.role {
            Role::Input => 1.0 / INPUT_PER_OUTPUT,
            Role::Output => 1.0,
            Role::Tokens if !apart => 1.0,
            _ => continue,
        };
        work.iter_mut().zip(column.values()?).for_each(|(work, tokens)| *work += tokens * weight);
    }
    let each = sorted(work.into_iter().map(|work| work.max(1.0)).collect());
    if let Some(name) = unread.first().filter(|_| columns.len() == 1 && each.len() > 2) {
        let steps: Vec<_> = each.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        let even =
            steps.iter().filter(|step| **step > 0.0 && (**step - steps[0]).abs() < 0.01).count() * 2 > steps.len();
        ensure!(
            !even,
            "its times are evenly spaced, as in a series; if {name} is requests a second, call it rate, and otherwise remove it"
        );
    }
    let grain = [3600.0, 60.0, 1.0].into_iter().find(|grain| each.iter().all(|(at, _)| at % grain == 0.0));
    let mut tokens: Vec<_> = times.iter().zip(tokens(columns)?).collect();
    tokens.sort_by(|a, b| a.0.total_cmp(b.0).then(a.1.cmp(&b.1)));
    let tokens = tokens.into_iter().map(|(_, tokens)| tokens).collect();
    Ok(Pattern::Requests { each, tokens, grain: grain.unwrap_or(0.0) })
}

/// Rows with the same time add up, as those of several pods do. A rate lasts until the next row; a count is for
/// the usual step only, since a row for a time with no requests is often left out.
fn series(mut each: Vec<(f64, f64)>, role: Role) -> Result<Pattern> {
    each.dedup_by(|later, earlier| {
        earlier.1 += if later.0 == earlier.0 { later.1 } else { 0.0 };
        later.0 == earlier.0
    });
    let mut steps: Vec<_> = each.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    steps.sort_by(f64::total_cmp);
    let step = *steps.get(steps.len().saturating_sub(1) / 2).context("a series needs two times or more")?;
    let end = each[each.len() - 1].0 + step;
    let nexts = each.iter().skip(1).map(|(at, _)| *at).chain([end]);
    let rates = each.iter().zip(nexts).flat_map(|((at, amount), next)| match role {
        Role::Rate(seconds) => [Some((*at, amount / seconds)), None],
        _ if next - at > step * 1.5 => [Some((*at, amount / step)), Some((at + step, 0.0))],
        _ => [Some((*at, amount / (next - at))), None],
    });
    Ok(Pattern::Rates { each: rates.flatten().collect(), end })
}

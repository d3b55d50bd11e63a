//! From a file's columns to the load that they describe.

use anyhow::{Context, Result, bail, ensure};

use super::{
    Pattern, Tokens,
    column::Column,
    roles::{Role, plain_name},
};
use crate::model::text::quoted;

/// How many input tokens take as long as one output token. Input is read in one pass, and output made one by one.
const INPUT_PER_OUTPUT: f64 = 50.0;
/// A measured rate wavers. One that rises or stands for this many steps, and never falls, is a counter.
const COUNTER_STEPS: usize = 30;

/// An empty column for each name whose role is wanted. `line` is where the names stand.
pub fn named<'a>(names: impl Iterator<Item = &'a str>, line: u64, is_wanted: fn(Role) -> bool) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    for (position, name) in names.enumerate() {
        let Some(role) = Role::of(name).filter(|role| is_wanted(*role)) else { continue };
        if let Some(other) = columns.iter().find(|other| other.role.clashes_with(role)) {
            bail!("line {line}: {} and {} mean the same; keep one", quoted(&other.name), quoted(name));
        }
        columns.push(Column::new(name, position, role));
    }
    Ok(columns)
}

/// Whether a query, or the name of a recording rule, is plainly a count's rate in its own unit.
pub fn names_a_rate(name: &str) -> bool {
    let without_labels: String = name.split(['{', '}']).step_by(2).collect();
    let is_derived = ["histogram_quantile", "_sum", "_bucket", "bytes", "tokens", "*", "/"]
        .iter()
        .any(|part| without_labels.contains(part));
    let is_query = without_labels.contains("rate(") && without_labels.contains('[');
    (is_query || without_labels.contains(":rate")) && !is_derived
}

/// Requests a second as a monitoring system has them: each with its time, in any order.
pub fn measured_rates(mut each: Vec<(f64, f64)>) -> Result<Pattern> {
    each.sort_by(|a, b| a.0.total_cmp(&b.0));
    let pattern = series(each, Role::Rate(1.0))?;
    if let Pattern::Rates { each, .. } = &pattern {
        let rises = each.windows(2).filter(|pair| pair[1].1 > pair[0].1).count();
        let is_counter = rises >= COUNTER_STEPS
            && each.iter().all(|(_, value)| value.fract() == 0.0)
            && each.is_sorted_by_key(|(_, value)| *value);
        ensure!(!is_counter, "its values only ever rise, as a counter's do; export the counter's rate()");
    }
    Ok(pattern)
}

/// Empty unless both input and output have a column.
pub fn tokens(columns: &[Column]) -> Result<Vec<Tokens>> {
    let [input, output] = [Role::Input, Role::Output].map(|role| columns.iter().find(|column| column.role == role));
    let Some((input, output)) = input.zip(output) else { return Ok(Vec::new()) };
    input.values()?.into_iter().zip(output.values()?).map(|(input, output)| Tokens::new(input, output)).collect()
}

/// With the names of the columns that it came from. `unread` are those that have no role.
pub fn pattern(columns: &[Column], unread: &[String]) -> Result<(Pattern, Vec<String>)> {
    // A series says nothing of single requests.
    let is_series = columns.iter().any(|column| column.role.is_amount());
    let used = columns.iter().filter(|column| !is_series || column.role.tells_time() || column.role.is_amount());
    Ok((requests_or_series(columns, unread)?, used.map(|column| column.name.clone()).collect()))
}

fn requests_or_series(columns: &[Column], unread: &[String]) -> Result<Pattern> {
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
    // Beside columns of tokens, only a name that suggests it can be the amount.
    let may_be_amount = |name: &&String| columns.len() == 1 || plain_name(name).contains("requests");
    if let Some(name) = unread.iter().find(may_be_amount).filter(|_| each.len() > 2) {
        let steps: Vec<_> = each.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        let even =
            steps.iter().filter(|step| **step > 0.0 && (**step - steps[0]).abs() < 0.01).count() * 2 > steps.len();
        ensure!(
            !even,
            "its times are evenly spaced, as in a series; if {name} is requests a second, call it rate; if it counts each \
             row's requests, call it requests; and otherwise remove it"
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

//! A load that is given as a rate or a count for each step of time.

use anyhow::{Context, Result, ensure};

use super::{Pattern, roles::Role};

/// A measured rate wavers. One that rises or stands for this many steps, and never falls, is a counter.
const COUNTER_STEPS: usize = 30;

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

/// Rows with the same time add up, as those of several pods do. A rate lasts until the next row; a count is for
/// the usual step only, since a row for a time with no requests is often left out.
pub fn series(mut each: Vec<(f64, f64)>, role: Role) -> Result<Pattern> {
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
    let each: Vec<_> = rates.flatten().collect();
    ensure!(end.is_finite() && each.iter().all(|(_, rate)| rate.is_finite()), "its numbers are too large to add up");
    Ok(Pattern::Rates { each, end })
}

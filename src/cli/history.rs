//! A workload's changes, and its GPU time, in words.

use super::screen::{Screen, Style};
use crate::{
    model::time::time_of_day,
    status::{changes::Change, explanation::History, gpu_usage::GpuUsage},
};

pub fn draw(screen: &mut Screen, history: &History) {
    screen.blank();
    screen.heading(&format!("Changes since {}", time_of_day(history.since)));
    for change in &history.changes {
        let is_alarm = change.to == "True" || change.to == "Failing";
        screen.labelled(
            &format!("  {}", time_of_day(change.time)),
            if is_alarm { Style::Red } else { Style::Bold },
            &headline(change),
        );
        change.reasons.iter().for_each(|reason| screen.labelled("     ", Style::Bold, reason));
    }
    if history.changes.is_empty() {
        screen.verbatim(2, "None is on record.");
    }
    history.limit.iter().for_each(|limit| screen.labelled("  Note", Style::Dim, limit));
}

fn headline(Change { subject, from, to, .. }: &Change) -> String {
    match (subject.as_str(), to.as_str()) {
        (Change::REPLICAS, _) => format!("from {from} to {to} replicas"),
        (Change::STATE, "Held") => "the value is held".into(),
        (Change::STATE, "Failing") => "the trigger has no value".into(),
        (Change::STATE, "Measured") => "the value is measured again".into(),
        (_, "True") => format!("{subject} starts"),
        (_, "False") => format!("{subject} ends"),
        _ => format!("{subject} goes from {from} to {to}"),
    }
}

/// `None` for a workload that has had no GPU.
pub fn gpu_time(usage: &GpuUsage) -> Option<String> {
    let idle = usage.idle_percent().map_or("how much was idle is not known".into(), |idle| format!("{idle:.0}% idle"));
    (usage.allocated_seconds > 0.0)
        .then(|| format!("{:.2} GPU-hours since {}; {idle}", usage.hours(), time_of_day(usage.since)))
}

//! How long requests wait in an engine's queue.

use std::time::Duration;

use super::{
    table::{Engine, Flaw},
    timeline::{Dated, in_window},
};
use crate::model::{page::EngineMetrics, time::Moment};

/// The milliseconds that were waited between these pages, and by how many requests. A step with a reset is left out.
pub fn gained(pages: &[(Moment, &EngineMetrics)]) -> Option<(f64, f64)> {
    let counters = |page: &EngineMetrics| page.wait_ms.zip(page.waited);
    let step = |pair: &[(Moment, &EngineMetrics)]| {
        let (before, after) = counters(pair[0].1).zip(counters(pair[1].1))?;
        Some((after.0 - before.0, after.1 - before.1)).filter(|(time, count)| *time >= 0.0 && *count >= 0.0)
    };
    pages.windows(2).filter_map(step).reduce(|a, b| (a.0 + b.0, a.1 + b.1))
}

/// One figure for the whole window: a mean of each second's ratio would count the seconds with no request.
pub fn mean_ms(pages: &[Dated<'_>], from: Moment) -> Option<f64> {
    let has_counters = |page: &EngineMetrics| page.waited.and(page.wait_ms).is_some();
    let window = in_window(pages, from, has_counters);
    let ((time, count), (now, latest)) = (gained(&window)?, *window.last()?);
    if count > 0.0 {
        let unseen = match Engine::named(&latest.engine).and_then(|engine| engine.flaw) {
            Some(Flaw::Resampled { least_wait_ms }) => least_wait_ms,
            _ => 0.0,
        };
        return Some((time / count - unseen).max(0.0));
    }
    // Nothing was counted. With an empty queue that is no traffic; otherwise the queue has stood for this long.
    let all = in_window(pages, Moment(i64::MIN), has_counters);
    let standing = all.iter().rev().take_while(|(_, page)| page.waiting > Some(0.0)).last();
    Some(standing.map_or(Duration::ZERO, |(since, _)| now.since(*since)).as_secs_f64() * 1000.0)
}

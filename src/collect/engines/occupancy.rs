//! How much an engine has in hand, page by page.

use super::{table::Engine, timeline::Dated};
use crate::model::{block::PAGES_NEEDED, replica::work::Occupancy, time::Moment};

/// The latest pages, and two at least if it can be.
pub fn of(pages: &[Dated<'_>], now: Moment) -> Vec<Occupancy> {
    let recent = pages.partition_point(|(at, _)| *at < now - PAGES_NEEDED).min(pages.len().saturating_sub(2));
    let read = |(at, page): &Dated<'_>| {
        let metrics = page.as_ref().ok()?;
        let known = |figure: Option<f64>| figure.filter(|figure| figure.is_finite());
        let waiting = known(metrics.waiting)?;
        let counts_on_arrival = Engine::named(&metrics.engine).is_some_and(|engine| engine.counts_on_arrival);
        Some(Occupancy {
            at: *at,
            engine: metrics.engine.clone(),
            running: known(metrics.running),
            waiting,
            kv_share: known(metrics.kv_cache).map_or(0.0, |percent| (percent / 100.0).min(1.0)),
            served: known(metrics.requests).map(|count| if counts_on_arrival { count - waiting } else { count }),
        })
    };
    pages[recent..].iter().filter_map(read).collect()
}

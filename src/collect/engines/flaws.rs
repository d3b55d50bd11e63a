//! The flaws of a page that only show over time.

use super::{
    table::{Engine, Flaw},
    timeline::{Dated, in_window},
    waits,
};
use crate::model::{
    block::PASSING_THROUGH,
    observation::NoSampleReason,
    page::{EngineMetrics, Page},
    recommendation::Recommendation,
    time::{FRESH, Moment},
};

/// The pages again, if any of them only repeats the last step of an engine that has run out of requests. Those show none.
pub fn without_last_step(pages: &[Dated<'_>]) -> Option<Vec<(Moment, Page)>> {
    let step = |(_, page): &Dated<'_>| page.as_ref().ok().filter(|page| page.waiting == Some(0.0))?.last_step;
    let runs = || pages.chunk_by(|a, b| step(a).is_some() && step(a) == step(b));
    // No step takes this long.
    let is_idle = |run: &[Dated<'_>]| run[run.len() - 1].0.since(run[0].0) >= FRESH;
    let corrected = runs().flat_map(|run| {
        let idle = move |page| if is_idle(run) { EngineMetrics { running: Some(0.0), ..page } } else { page };
        run.iter().map(move |(at, page)| (*at, Page::clone(page).map(idle)))
    });
    runs().any(is_idle).then(|| corrected.collect())
}

/// A gauge of 0 on every page of the window cannot be true if the time that requests have waited adds up to a queue.
pub fn missed_queue(pages: &[Dated<'_>], from: Moment) -> Option<NoSampleReason> {
    let latest = pages.last()?.1.as_ref().ok()?;
    Engine::named(&latest.engine).filter(|engine| engine.flaw == Some(Flaw::MissesQueue))?;
    let pages = in_window(pages, from, |_| true);
    let (waited_ms, _) = waits::gained(&pages)?;
    let queue = waited_ms / 1000.0 / pages.last()?.0.since(pages.first()?.0).as_secs_f64();
    (queue > PASSING_THROUGH && pages.iter().all(|(_, page)| page.waiting == Some(0.0))).then(|| {
        let text = format!(
            "its {} shows a queue of 0, although its counters of waiting time show one; {}",
            latest.engine,
            Recommendation::fix_for(&latest.engine)
        );
        NoSampleReason::Fault(text.into())
    })
}

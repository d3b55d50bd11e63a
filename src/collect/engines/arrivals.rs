//! The rate at which requests arrive at a pod. Most engines count a request only when it ends, which under overload
//! gives their capacity and not the demand.

use super::{
    table::Engine,
    timeline::{Dated, in_window},
};
use crate::model::{block::PASSING_THROUGH, page::EngineMetrics, time::Moment};

/// A queue that is not served in order can seem to come from any rate, so this many times the served rate is the limit.
const MAX_OVERLOAD: f64 = 4.0;

/// Turns a count into a rate, page by page.
#[derive(Default)]
pub struct RateMeter {
    /// The last page's time and counter of requests, and the highest count so far.
    last: Option<(Moment, f64, f64)>,
}

impl RateMeter {
    /// `count` may dip, since gauges lag behind counters, and that is taken from later steps. After a reset of `counter`
    /// there is no telling how much was counted, so that step is skipped.
    pub fn step(&mut self, at: Moment, counter: f64, count: f64) -> Option<f64> {
        let last = self.last.filter(|(then, before, _)| *then < at && counter >= *before);
        self.last = Some((at, counter, last.map_or(count, |(.., highest)| highest.max(count))));
        if count.is_nan() {
            return Some(count);
        }
        last.map(|(then, _, highest)| (count - highest).max(0.0) / at.since(then).as_secs_f64())
    }
}

/// A follower's requests are counted by its leader.
fn counts_on_arrival(page: &EngineMetrics) -> bool {
    page.is_follower || Engine::named(&page.engine).is_some_and(|engine| engine.counts_on_arrival)
}

/// The requests that have been started or refused so far. One that its client gives up ends in no counter, but it may
/// have had a first token.
pub fn taken_up(page: &EngineMetrics, counter: f64) -> f64 {
    if counts_on_arrival(page) {
        return counter + page.refused;
    }
    let started = counter + page.running.unwrap_or(0.0);
    let first_tokens = page.latency.as_ref().map_or(0.0, |latency| latency.first_token.count);
    page.refused + if first_tokens > started { first_tokens } else { started }
}

/// The arrivals a second that `taken_up` lacks in the window that begins at `from`, and since when.
pub fn not_taken_up(pages: &[Dated<'_>], from: Moment) -> Option<(Moment, f64)> {
    let pages = in_window(pages, from, |page| page.waiting.is_some_and(f64::is_finite));
    let ((began, first), (ended, last)) = (*pages.first()?, *pages.last()?);
    let seconds = ended.since(began).as_secs_f64();
    if seconds == 0.0 || !last.is_follower && counts_on_arrival(last) {
        return None;
    }
    // A queue that shrinks is not subtracted: its replica is full, and must not look idle.
    let queue = |page: &EngineMetrics| (page.waiting.unwrap_or(0.0) + page.deferred - PASSING_THROUGH).max(0.0);
    let growth = (queue(last) - queue(first)).max(0.0) / seconds;
    Some((began, growth.max(given_up(&pages, seconds).unwrap_or(0.0))))
}

/// Clients that give up keep a queue from growing. But all that wait came within one wait: if 400 wait and a first token
/// takes 10 s, then 40 arrive a second, however few are served.
fn given_up(pages: &[(Moment, &EngineMetrics)], seconds: f64) -> Option<f64> {
    let standing = pages.iter().map(|(_, page)| page.waiting.filter(|waiting| *waiting > PASSING_THROUGH));
    let waiting = standing.sum::<Option<f64>>()? / pages.len() as f64;
    let (before, after) = (pages.first()?.1.latency.as_ref()?, pages.last()?.1.latency.as_ref()?);
    let served = after.first_token.since(&before.first_token)?;
    let timed = served.count - if after.mixes_unstreamed { 0.0 } else { after.unstreamed - before.unstreamed };
    let (wait, rate) = (served.seconds / timed, served.count / seconds);
    (timed > 0.0 && wait > 0.0).then(|| (waiting / wait).min(MAX_OVERLOAD * rate) - rate)
}

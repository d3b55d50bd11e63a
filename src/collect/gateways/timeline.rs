//! From the pages of a gateway's pods to one reading.

use std::{sync::Arc, time::Duration};

use super::page::GatewayFigures;
use crate::model::{
    gateway::GatewayReading,
    observation::NoSampleReason,
    pod::{Phase, Pod},
    time::{Moment, STEP},
};

/// A request counts as demand for this long, which is enough for KEDA to hear of it.
pub const DEMAND_MEMORY: Duration = Duration::from_secs(15);

pub type DatedPage = (Moment, Result<GatewayFigures, NoSampleReason>);

/// What one of the gateway's pods shows.
pub struct PodPart {
    /// Its `problem` is always `None`.
    reading: GatewayReading,
    has_own_series: bool,
    /// Why it has no fresh page.
    silence: Option<NoSampleReason>,
}

impl PodPart {
    /// `pages` are oldest first, and each stands for the present for `fresh`.
    pub fn of<'a>(
        pod: &Pod,
        pages: impl IntoIterator<Item = &'a DatedPage>,
        fresh: Duration,
        span: Duration,
        now: Moment,
    ) -> Self {
        let pages: Vec<&DatedPage> = pages.into_iter().collect();
        let page_at = |at: Moment| {
            let earlier = &pages[..pages.partition_point(|(taken, _)| *taken <= at)];
            earlier.last().filter(|(taken, _)| at.since(*taken) <= fresh).map(|(_, page)| page)
        };
        let gauges_at = |at: Moment| Some(page_at(at).filter(|_| pod.ready.contains(at))?.as_ref().ok()?.gauges);
        let good: Vec<(Moment, &GatewayFigures)> =
            pages.iter().filter_map(|(at, page)| Some((*at, page.as_ref().ok()?))).collect();
        let latest = good.last().map(|(_, figures)| *figures);

        let from = now - DEMAND_MEMORY;
        let was_holding = good.iter().any(|(at, figures)| *at > from && figures.gauges.in_flight > 0.0);
        let (evictions, has_evicted) = rise(&good, from, |figures| figures.evictions);
        let (_, has_arrivals) = rise(&good, from, |figures| figures.arrivals);
        // A new pod's counters began at 0, but nothing says how long ago. So they show demand, and no rate.
        let is_first_page = |at: Moment| at > from && pod.ready.changes().all(|change| change > at - fresh);
        let began_with_requests =
            good.first().is_some_and(|(at, figures)| is_first_page(*at) && figures.counted() > 0.0);

        // A pod is not read once it is unready, but it can go on holding what it held.
        let left_with_requests =
            pod.phase != Phase::Gone && latest.is_some_and(|figures| figures.gauges.in_flight > 0.0);
        let is_unknown_at = |at: Moment| match pod.ready.contains(at) {
            true => gauges_at(at).is_none() && pod.ready.contains(at - fresh),
            false => left_with_requests && pod.ready.last_end().is_some_and(|end| end <= at),
        };
        let seconds = || (0..=span.as_secs() as u32).map(|ago| STEP * ago);
        let mut histograms = good.iter().rev().filter_map(|(_, figures)| figures.first_token.as_ref());
        let first_token = histograms.find(|histogram| histogram.buckets.is_some());
        let reading = GatewayReading {
            traits: latest.map(|figures| figures.traits),
            gauges: seconds().map(|ago| gauges_at(now - ago)).collect(),
            last_gap: seconds().find(|ago| is_unknown_at(now - *ago)),
            has_demand: was_holding || began_with_requests || has_arrivals || has_evicted,
            evicted_per_second: evictions / DEMAND_MEMORY.as_secs_f64(),
            first_tokens: first_token.map(|histogram| (pod.id.clone(), histogram.clone())).into_iter().collect(),
            lacks_model: latest.is_some_and(|figures| figures.has_other_models),
            ..GatewayReading::default()
        };
        let silence = page_at(now).map_or(Some(NoSampleReason::Pending), |page| page.as_ref().err().cloned());
        Self { reading, has_own_series: good.iter().any(|(_, figures)| figures.has_own_series), silence }
    }

    pub fn silent(why: NoSampleReason) -> Self {
        Self { reading: GatewayReading::default(), has_own_series: false, silence: Some(why) }
    }

    pub fn has_own_series(&self) -> bool {
        self.has_own_series
    }
}

/// How much a counter is known to have risen since `from`, and whether it may have at all.
///
/// One that appears or falls has been started anew, or else a page lacked some of its series. So neither that step nor
/// the way back to its old value is a rate.
fn rise(pages: &[(Moment, &GatewayFigures)], from: Moment, counter: fn(&GatewayFigures) -> Option<f64>) -> (f64, bool) {
    let mut before = pages.first().and_then(|(_, figures)| counter(figures));
    let (mut highest, mut sum, mut has_changed) = (before.unwrap_or(0.0), 0.0, false);
    for (at, count) in pages.iter().filter_map(|(at, figures)| Some((*at, counter(figures)?))) {
        if at > from {
            sum += before.map_or(0.0, |before| count - if count >= highest { highest } else { before }).max(0.0);
            has_changed |= count > 0.0 && before != Some(count);
        }
        (before, highest) = (Some(count), count.max(highest));
    }
    (sum, has_changed)
}

/// `has_had_own_series` says whether the gateway has ever shown the model, or the trigger's own series.
pub fn add_up(parts: Vec<(&Arc<Pod>, PodPart)>, has_had_own_series: bool, span: Duration) -> GatewayReading {
    let mut sum = GatewayReading { gauges: vec![None; span.as_secs() as usize + 1], ..GatewayReading::default() };
    if !parts.iter().any(|(pod, _)| pod.is_serving()) {
        sum.problem = Some("the gateway has no Ready pod".into());
    }
    for (pod, PodPart { reading, silence, .. }) in parts {
        for (total, own) in sum.gauges.iter_mut().zip(reading.gauges).filter_map(|(total, own)| Some((total, own?))) {
            *total.get_or_insert_default() += own;
        }
        sum.traits = sum.traits.or(reading.traits);
        sum.last_gap = sum.last_gap.into_iter().chain(reading.last_gap).min();
        sum.has_demand |= reading.has_demand;
        sum.evicted_per_second += reading.evicted_per_second;
        sum.first_tokens.extend(reading.first_tokens);
        sum.lacks_model |= reading.lacks_model && !has_had_own_series;
        if let Some(why) = silence.filter(|_| pod.is_serving() && !sum.is_misconfigured) {
            sum.is_misconfigured = why.is_lasting();
            sum.problem = Some(format!("the gateway's {pod}: {why}").into());
        }
    }
    sum
}

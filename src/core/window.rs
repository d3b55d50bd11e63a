//! Turns pods' samples into the workload's load over a time window.
//!
//! Adding up each pod's own mean counts the same work twice when pods join, and loses it when they leave.
//! So the load is the mean of the workload's total at each moment, over the pods that were Ready then.

use std::time::Duration;

use super::{
    observation::{Gap, PodSeries, Track},
    time::{FRESH, Moment, STEP},
    units::Milli,
};

pub struct Summary {
    /// `None` when no moment has any data.
    pub load: Option<Milli>,
    /// What that is the mean of, latest first.
    pub totals: Vec<Option<Milli>>,
    /// For each pod in the order given: its own mean, if its data is fresh.
    pub pods: Vec<Result<Milli, Gap>>,
}

/// The earliest sample that can bear on a window.
pub fn horizon(now: Moment, window: Duration) -> Moment {
    now - window - FRESH
}

/// No sample counts for more than `cap`.
pub fn summarize(pods: &[PodSeries], now: Moment, window: Duration, cap: Option<Milli>) -> Summary {
    let steps = window.div_duration_f64(STEP).ceil().max(1.0) as u32;
    let moments = || (0..steps).map(|step| now - STEP * step);
    let capped = |value: Milli| value.min(cap.unwrap_or(value));
    let mean = |pod| Milli::mean(moments().filter_map(|at| sample_at(pod, at).ok()).map(|(_, value)| capped(value)));
    let means: Vec<_> = pods.iter().map(mean).collect();

    let totals: Vec<_> = moments().map(|at| total_at(pods, &means, at, capped)).collect();
    let fresh = |(pod, mean): (_, Option<Milli>)| {
        sample_at(pod, now).map(|(_, latest)| mean.unwrap_or(latest)).map_err(Clone::clone)
    };
    Summary {
        load: Milli::mean(totals.iter().flatten().copied()),
        totals,
        pods: pods.iter().zip(means).map(fresh).collect(),
    }
}

/// Samples are taken at different times, up to half a minute apart with Prometheus. Until a pod is sampled again
/// it still shows its share from before another pod came or went. So that other pod counts to the degree that it
/// was Ready when the rest were sampled. If 10 of 20 leave and 3 of the others are not yet sampled, they count 30%.
fn total_at(pods: &[PodSeries], means: &[Option<Milli>], at: Moment, capped: impl Fn(Milli) -> Milli) -> Option<Milli> {
    let (mut total, mut seen) = (Milli::ZERO, false);
    let (mut sampled, mut changing) = (Vec::new(), Vec::new());
    for (pod, mean) in pods.iter().zip(means) {
        let sample = sample_at(pod, at).ok();
        seen |= sample.is_some();
        // A pod's own mean stands in for its gaps, which comes to the same as skipping them.
        let value = sample.map(|(_, value)| capped(value)).or(*mean);
        if pod.ready.changes_within(at - pod.track.fresh..=at) {
            changing.push((pod, if pod.ready.contains(at) { value } else { last_while_ready(pod, at).map(&capped) }));
        } else if pod.ready.contains(at) {
            total = total + value.unwrap_or_default();
            sampled.extend(sample.map(|(taken, _)| taken));
        }
    }
    if sampled.is_empty() {
        sampled.push(at);
    }
    let weighted = changing.into_iter().map(|(pod, value)| {
        value.unwrap_or_default() * sampled.iter().filter(|taken| pod.ready.contains(**taken)).count() as u32
    });
    seen.then_some(total + weighted.sum::<Milli>() / sampled.len() as u32)
}

fn until(pod: &PodSeries, at: Moment) -> &[(Moment, Result<Milli, Gap>)] {
    &pod.track.samples[..pod.track.samples.partition_point(|(taken, _)| *taken <= at)]
}

fn last_while_ready(pod: &PodSeries, at: Moment) -> Option<Milli> {
    until(pod, at)
        .iter()
        .rev()
        .filter(|(taken, _)| pod.ready.contains(*taken))
        .find_map(|(_, value)| value.clone().ok())
}

/// The latest sample, if it is fresh and was taken while the pod was Ready: loading a model is not load.
fn sample_at(pod: &PodSeries, at: Moment) -> Result<(Moment, Milli), &Gap> {
    let Track { fresh, unheard, .. } = &pod.track;
    let (taken, value) = until(pod, at).last().filter(|(taken, _)| at.since(*taken) <= *fresh).ok_or(unheard)?;
    let value = *value.as_ref()?;
    if pod.ready.contains(at) && pod.ready.contains(*taken) { Ok((*taken, value)) } else { Err(&Gap::Pending) }
}

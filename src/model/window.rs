//! Turns pods' samples into the workload's load over a time window.
//!
//! Adding up each pod's own mean counts the same work twice when pods join, and loses it when they leave.
//! So the load is the mean of the workload's total at each moment, over the pods that were Ready then.

use std::time::Duration;

use super::{
    observation::{NoSampleReason, ObservedPod, PodReadings, Samples},
    time::{FRESH, Moment, STEP},
    units::Milli,
};

pub struct Summary {
    /// `None` when no moment has any data.
    pub load: Option<Milli>,
    /// What that is the mean of, latest first.
    pub totals: Vec<Option<Milli>>,
    /// For each pod in the order given: its own mean, if its data is fresh.
    pub pods: Vec<Result<Milli, NoSampleReason>>,
}

/// The earliest sample that can bear on a window.
pub fn horizon(now: Moment, window: Duration) -> Moment {
    now - window - FRESH
}

/// No sample counts for more than `cap`.
pub fn summarize(pods: &[ObservedPod], now: Moment, window: Duration, cap: Option<Milli>) -> Summary {
    summarize_by(pods, |pod| &pod.readings.samples, now, window, cap)
}

/// The same for other samples than the trigger's own, taken at the same times.
pub fn summarize_by(
    pods: &[ObservedPod],
    samples: impl Fn(&ObservedPod) -> &Samples,
    now: Moment,
    window: Duration,
    cap: Option<Milli>,
) -> Summary {
    let steps = window.div_duration_f64(STEP).ceil().max(1.0) as u32;
    let moments: Vec<_> = (0..steps).map(|step| now - STEP * step).collect();
    let capped = |value: Milli| value.min(cap.unwrap_or(value));
    let mut tallies = vec![Tally::default(); moments.len()];
    let (mut row, mut means) = (Vec::with_capacity(moments.len()), Vec::with_capacity(pods.len()));
    for pod in pods {
        let mut earlier = &samples(pod)[..];
        row.clear();
        row.extend(moments.iter().map(|at| {
            earlier = until(earlier, *at);
            sample_at(pod, earlier, *at).ok().map(|(_, value)| capped(value))
        }));
        let mean = Milli::mean(row.iter().flatten().copied());
        let lag = now.0 - (now - pod.readings.fresh).0;
        for ((at, sample), tally) in moments.iter().zip(&row).zip(&mut tallies) {
            tally.has_sample |= sample.is_some();
            // A pod's own mean stands in for its gaps, which comes to the same as skipping them.
            let (value, ready) = (sample.or(mean), pod.ready.contains(*at));
            if pod.ready.changes_within(Moment(at.0 - lag)..=*at) {
                let value = if ready { value } else { last_while_ready(pod, until(samples(pod), *at)).map(capped) };
                tally.changing.push((pod, value.unwrap_or_default()));
            } else if ready {
                tally.steady = tally.steady + value.unwrap_or_default();
            }
        }
        let latest = sample_at(pod, until(samples(pod), now), now);
        means.push(latest.map(|(_, latest)| mean.unwrap_or(latest)).map_err(Clone::clone));
    }

    let total = |(at, tally): (&Moment, &Tally<'_>)| {
        let steady = pods.iter().filter(|pod| !pod.ready.changes_within(*at - pod.readings.fresh..=*at));
        let sampled = steady.filter_map(|pod| Some(sample_at(pod, until(samples(pod), *at), *at).ok()?.0));
        tally.has_sample.then(|| tally.steady + weigh(&tally.changing, sampled, *at))
    };
    let totals: Vec<_> = moments.iter().zip(&tallies).map(total).collect();
    Summary { load: Milli::mean(totals.iter().flatten().copied()), totals, pods: means }
}

/// One moment of the window.
#[derive(Clone, Default)]
struct Tally<'a> {
    has_sample: bool,
    steady: Milli,
    /// Pods that have only just become Ready or ceased to be, with their values.
    changing: Vec<(&'a ObservedPod, Milli)>,
}

/// Samples are taken at different times, up to half a minute apart with Prometheus. Until a pod is sampled again
/// it still shows its share from before another pod came or went. So that other pod counts to the degree that it
/// was Ready when the rest were sampled. If 10 of 20 leave and 3 of the others are not yet sampled, they count 30%.
fn weigh(changing: &[(&ObservedPod, Milli)], sampled: impl Iterator<Item = Moment>, at: Moment) -> Milli {
    if changing.is_empty() {
        return Milli::ZERO;
    }
    let mut sampled: Vec<_> = sampled.collect();
    if sampled.is_empty() {
        sampled.push(at);
    }
    let weighted = |(pod, value): &(&ObservedPod, Milli)| {
        *value * sampled.iter().filter(|taken| pod.ready.contains(**taken)).count() as u32
    };
    changing.iter().map(weighted).sum::<Milli>() / sampled.len() as u32
}

type Sample = (Moment, Result<Milli, NoSampleReason>);

/// A window is walked back one step at a time, so the end is nearly always the last sample or the one before.
fn until(samples: &[Sample], at: Moment) -> &[Sample] {
    match samples {
        [.., (last, _)] if *last <= at => samples,
        [.., (before, _), _] if *before <= at => &samples[..samples.len() - 1],
        _ => &samples[..samples.partition_point(|(taken, _)| *taken <= at)],
    }
}

fn last_while_ready(pod: &ObservedPod, samples: &[Sample]) -> Option<Milli> {
    samples.iter().rev().filter(|(taken, _)| pod.ready.contains(*taken)).find_map(|(_, value)| value.clone().ok())
}

/// The last of `samples`, if it is fresh and was taken while the pod was Ready: loading a model is not load.
fn sample_at<'a>(
    pod: &'a ObservedPod,
    samples: &'a [Sample],
    at: Moment,
) -> Result<(Moment, Milli), &'a NoSampleReason> {
    let PodReadings { fresh, silence_reason, .. } = &pod.readings;
    let (taken, value) = samples.last().filter(|(taken, _)| at.since(*taken) <= *fresh).ok_or(silence_reason)?;
    let value = *value.as_ref()?;
    if pod.ready.contains(at) && pod.ready.contains(*taken) {
        Ok((*taken, value))
    } else {
        Err(&NoSampleReason::Pending)
    }
}

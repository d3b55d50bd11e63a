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
    let moments: Vec<Moment> = (0..steps).map(|step| now - STEP * step).collect();
    let mut totals = vec![(Milli::ZERO, false); moments.len()];
    let mut values = Vec::with_capacity(moments.len());

    let means = pods.iter().map(|pod| {
        values.clear();
        values.extend(moments.iter().map(|at| value_at(pod, *at).ok().map(|value| value.min(cap.unwrap_or(value)))));
        let mean = Milli::mean(values.iter().flatten().copied());
        for ((total, seen), (value, at)) in totals.iter_mut().zip(values.iter().zip(&moments)) {
            // A pod's own mean stands in for its gaps, which comes to the same as skipping them.
            // Not for one that has only just joined, whose share is still in the others' last samples.
            let stand_in = mean.filter(|_| pod.ready.contains(*at) && pod.ready.contains(*at - pod.track.fresh));
            *total = *total + value.or(stand_in).unwrap_or_default();
            *seen |= value.is_some();
        }
        value_at(pod, now).map(|latest| mean.unwrap_or(latest)).map_err(Clone::clone)
    });
    let pods = means.collect();
    Summary { load: Milli::mean(totals.into_iter().filter(|(_, seen)| *seen).map(|(total, _)| total)), pods }
}

/// The latest sample, if it is fresh and was taken while the pod was Ready: loading a model is not load.
fn value_at(pod: &PodSeries, at: Moment) -> Result<Milli, &Gap> {
    let Track { samples, fresh, unheard } = &pod.track;
    let known = &samples[..samples.partition_point(|(taken, _)| *taken <= at)];
    let (taken, value) = known.last().filter(|(taken, _)| at.since(*taken) <= *fresh).ok_or(unheard)?;
    let value = *value.as_ref()?;
    if pod.ready.contains(at) && pod.ready.contains(*taken) { Ok(value) } else { Err(&Gap::Pending) }
}

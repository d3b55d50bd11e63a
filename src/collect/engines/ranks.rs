//! Adds up a page's series, so that each request counts once however many ranks report it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    page::recognize,
    table::{Engine, Term},
};
use crate::model::{exposition::Sample, page::plausible};

/// The data-parallel ranks that a page reports on. Two pages of one pod with the same ranks are one page, as where a
/// proxy passes it on.
pub fn on_page(samples: &[Sample]) -> BTreeSet<String> {
    let Some((engine, label)) = recognize(samples).and_then(|engine| Some((engine, engine.data_rank?))) else {
        return BTreeSet::new();
    };
    let ranks = batch_gauges(engine, samples).map(|sample| sample.label(label));
    ranks.filter(|rank| !rank.is_empty()).map(Into::into).collect()
}

/// Whether a page has only ranks that are not among those `seen` on others. If so, they are added.
pub fn adds_to(seen: &mut BTreeSet<String>, samples: &[Sample]) -> bool {
    let mut own = on_page(samples);
    let is_new = !seen.is_empty() && !own.is_empty() && seen.is_disjoint(&own);
    if is_new {
        seen.append(&mut own);
    }
    is_new
}

fn batch_gauges<'a>(engine: &'a Engine, samples: &'a [Sample]) -> impl Iterator<Item = &'a Sample> {
    samples.iter().filter(|sample| engine.running.iter().any(|(name, _)| sample.is_named(name)))
}

fn is_later_rank(sample: &Sample, label: &str) -> bool {
    !matches!(sample.label(label), "" | "0")
}

pub struct RankedSamples<'a> {
    engine: &'a Engine,
    samples: &'a [Sample],
    /// The replica's first rank is on another pod, and so is the server that takes its requests.
    pub is_follower: bool,
}

impl<'a> RankedSamples<'a> {
    pub fn new(engine: &'a Engine, samples: &'a [Sample]) -> Self {
        let is_later =
            |sample: &Sample| engine.repeats.iter().chain(&engine.data_rank).any(|label| is_later_rank(sample, label));
        let counters = || engine.requests.iter().copied().flatten();
        let is_follower = !engine.repeats.is_empty()
            && batch_gauges(engine, samples).map(is_later).reduce(|all, own| all && own) == Some(true)
            && !samples.iter().any(|sample| counters().any(|(name, _)| sample.is_named(name)));
        Self { engine, samples, is_follower }
    }

    pub fn running(&self) -> Option<f64> {
        self.total(self.engine.running, self.engine.parts, self.engine.pipeline_stage)
    }

    pub fn gauge(&self, terms: &[Term]) -> Option<f64> {
        self.total(terms, self.engine.parts, None)
    }

    pub fn counter(&self, terms: &[Term]) -> Option<f64> {
        self.total(terms, None, None)
    }

    /// Of the first term that the page has. With data parallelism, each rank has a cache of its own.
    pub fn mean(&self, terms: &[Term]) -> Option<f64> {
        let of_term = |term| self.distinct(self.series(term, self.engine.parts), None);
        let values = terms.iter().map(of_term).find(|values| !values.is_empty())?;
        Some(values.iter().sum::<f64>() / values.len() as f64)
    }

    /// Series that differ in `split_by` are no copies.
    fn total(&self, terms: &[Term], parts: Option<&str>, split_by: Option<&str>) -> Option<f64> {
        let mut series: Vec<&Sample> = terms.iter().flat_map(|term| self.series(term, parts)).collect();
        (!series.is_empty()).then(|| {
            series.retain(|sample| !self.repeats_another_page(sample, split_by));
            self.distinct(series, split_by).iter().fold(0.0, |sum, value| sum + value)
        })
    }

    /// Only the totals, where the label `parts` marks any.
    fn series(&self, (name, label): &Term, parts: Option<&str>) -> Vec<&'a Sample> {
        let fits =
            |sample: &&Sample| sample.is_named(name) && label.is_none_or(|(key, value)| sample.label(key) == value);
        let mut series: Vec<&Sample> = self.samples.iter().filter(fits).collect();
        let is_total = |sample: &&Sample| parts.is_none_or(|label| sample.label(label).is_empty());
        if series.iter().any(is_total) {
            series.retain(is_total);
        }
        series
    }

    /// One value for each series that is no copy of another.
    fn distinct(&self, series: Vec<&Sample>, split_by: Option<&str>) -> Vec<f64> {
        let marks_copies = |key: &str| self.engine.repeats.contains(&key) && split_by != Some(key);
        let mut distinct: BTreeMap<(&str, Vec<_>), f64> = BTreeMap::new();
        for sample in series {
            let (labels, value) = (sample.labels.iter().filter(|(key, _)| !marks_copies(key)), plausible(sample.value));
            distinct
                .entry((&sample.name, labels.collect()))
                .and_modify(|most| *most = if value.is_nan() { value } else { most.max(value) })
                .or_insert(value);
        }
        distinct.into_values().collect()
    }

    /// Tensor-parallel ranks are numbered across the data-parallel ones, so beside those their number tells nothing.
    fn repeats_another_page(&self, sample: &Sample, split_by: Option<&str>) -> bool {
        let Engine { repeats, data_rank, pipeline_stage, .. } = self.engine;
        let has_data_rank = data_rank.is_some_and(|label| !sample.label(label).is_empty());
        let marks_copies = |label: &str| split_by != Some(label) && (!has_data_rank || *pipeline_stage == Some(label));
        self.is_follower && repeats.iter().any(|label| marks_copies(label) && is_later_rank(sample, label))
    }
}

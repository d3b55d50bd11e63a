//! Keeps of a page only what its readers read.

use super::PageReader;
use crate::model::{
    exposition::{Filter, KeptSamples, Names, Sample},
    series_selector::SeriesSelector,
};

pub struct ReadersFilter<'a> {
    /// `None` if each reader has a series of its own.
    known_names: Option<&'a Names>,
    series: Vec<&'a SeriesSelector>,
}

impl<'a> ReadersFilter<'a> {
    pub fn new(readers: &'a [impl PageReader], known_names: &'a Names) -> Self {
        let series: Vec<_> = readers.iter().filter_map(PageReader::own_series).collect();
        Self { known_names: (series.len() < readers.len()).then_some(known_names), series }
    }
}

impl Filter for ReadersFilter<'_> {
    fn add(&mut self, sample: Sample, kept: &mut KeptSamples) {
        let is_known = |names: &Names| self.series.is_empty() || names.contains(sample.name.as_bytes());
        if self.known_names.is_some_and(is_known) || self.series.iter().any(|series| series.matches(&sample)) {
            kept.push(sample);
        }
    }
}

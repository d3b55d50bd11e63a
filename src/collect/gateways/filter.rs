//! Reduces a gateway's page as it is parsed. Clients choose the models' names, and other labels, so a page can have any
//! number of series. Those that no reader tells apart are added up.

use std::collections::HashSet;

use super::{page::GatewayReader, table::GATEWAYS};
use crate::model::{
    exposition::{Filter, KeptSamples, Names, Sample},
    page::plausible,
    series_selector::SeriesSelector,
};

/// So many names that no trigger has are kept, which is enough to tell that a gateway serves several models.
pub const MAX_OTHER_MODELS: usize = 8;
const MAX_OTHER_NAME: usize = 256;
/// Stands for the rest. No trigger can name it.
const ANY_OTHER_MODEL: &str = ",";

pub struct GatewayFilter<'a> {
    /// `None` unless some reader reads a listed gateway.
    known_names: Option<&'a Names>,
    series: Vec<&'a SeriesSelector>,
    models: HashSet<&'a str>,
    other_models: HashSet<String>,
}

/// The name of the sample that has the sum of what a selector matches.
pub fn sum_name(series: &SeriesSelector) -> String {
    format!("sum({})", series.text)
}

impl<'a> GatewayFilter<'a> {
    pub fn new(readers: &'a [GatewayReader], known_names: &'a Names) -> Self {
        let distinct: HashSet<_> = readers.iter().filter_map(|reader| reader.series.as_ref()).collect();
        Self {
            known_names: readers.iter().any(|reader| reader.series.is_none()).then_some(known_names),
            series: distinct.into_iter().collect(),
            models: readers.iter().flat_map(|reader| &reader.models).map(String::as_str).collect(),
            other_models: HashSet::new(),
        }
    }

    fn keeps_name(&mut self, model: &str) -> bool {
        let has_room = self.other_models.len() < MAX_OTHER_MODELS && model.len() <= MAX_OTHER_NAME;
        model.is_empty()
            || self.models.contains(model)
            || self.other_models.contains(model)
            || has_room && self.other_models.insert(model.into())
    }
}

impl Filter for GatewayFilter<'_> {
    fn add(&mut self, mut sample: Sample, kept: &mut KeptSamples) {
        for series in self.series.iter().filter(|series| series.matches(&sample)) {
            kept.add_up(Sample { name: sum_name(series), labels: Vec::new(), value: plausible(sample.value) });
        }
        if !self.known_names.is_some_and(|names| names.contains(sample.name.as_bytes())) {
            return;
        }
        let is_by_model = |name: &str| sample.is_named(name);
        let gateway = GATEWAYS.iter().find(|gateway| gateway.names_by_model(true).any(is_by_model));
        let Some(gateway) = gateway else { return kept.push(sample) };
        let is_served = gateway.served.is_some_and(|names| names.iter().copied().any(is_by_model));
        let others = [Some("le"), gateway.streaming_label, gateway.evictions.map(|(_, label, _)| label)];
        sample.labels.retain_mut(|(label, value)| {
            let names_model = gateway.model_labels.contains(&label.as_str());
            if names_model && !is_served && !self.keeps_name(value) {
                *value = ANY_OTHER_MODEL.into();
            }
            names_model || others.contains(&Some(label))
        });
        kept.add_up(Sample { value: plausible(sample.value), ..sample });
    }

    /// No model that exists has such a name, and one client must not make the page unreadable.
    fn skips_long_lines(&self) -> bool {
        true
    }
}

//! An exporter can go on naming a pod that has ended. Such a series must not take a share of a live pod's GPU.

use std::{collections::HashMap, sync::Arc};

use super::scrapes::{NAMESPACE_LABELS, POD_LABELS, RawSeries};
use crate::model::pod::Pod;

/// A namespace's pods, with those that ended lately. `None` where they are not known for certain.
pub type PodLister = Arc<dyn Fn(&str) -> Option<Vec<Arc<Pod>>> + Send + Sync>;

type PodsByName = HashMap<Box<str>, Vec<Arc<Pod>>>;

pub fn drop_their_samples(all: &mut Vec<RawSeries>, list_pods: &PodLister) {
    let mut namespaces: HashMap<String, Option<PodsByName>> = HashMap::new();
    all.retain_mut(|series| {
        let (namespace, name) = (series.first_of(&NAMESPACE_LABELS), series.first_of(&POD_LABELS));
        if namespace.is_empty() || name.is_empty() {
            return true;
        }
        let known = namespaces.entry(namespace.into()).or_insert_with(|| list_pods(namespace).map(by_name));
        if let Some(pods) = known {
            let namesakes = pods.get(name).map_or(&[][..], Vec::as_slice);
            series.samples.retain(|(at, _)| namesakes.iter().any(|pod| pod.matters_after(*at)));
        }
        !series.samples.is_empty()
    });
}

fn by_name(pods: Vec<Arc<Pod>>) -> PodsByName {
    let mut named = PodsByName::new();
    pods.into_iter().for_each(|pod| named.entry(pod.name.clone()).or_default().push(pod));
    named
}

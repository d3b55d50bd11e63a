//! A server that several clusters write to may have a pod's name from more than one of them.

use std::collections::HashMap;

use super::scrapes::RawSeries;
use crate::model::observation::NoSampleReason;

const CLUSTER_LABELS: [&str; 7] =
    ["cluster", "cluster_id", "cluster_name", "k8s_cluster", "k8s_cluster_name", "kubernetes_cluster", "project_id"];

/// The pods whose series cannot be told from another cluster's, with what to say of them. `pod_of` gives nothing for a
/// series of another namespace.
pub fn ambiguous_pods<'a>(
    series: &'a [RawSeries],
    pod_of: impl Fn(&'a RawSeries) -> Option<&'a str>,
) -> HashMap<String, NoSampleReason> {
    let (mut seen, mut ambiguous) = (HashMap::new(), HashMap::new());
    for (pod, series) in series.iter().filter_map(|series| Some((pod_of(series)?, series))) {
        for label in CLUSTER_LABELS.into_iter().filter(|label| !series.label(label).is_empty()) {
            if *seen.entry((pod, label)).or_insert(series.label(label)) != series.label(label) {
                ambiguous.entry(pod).or_insert(label);
            }
        }
    }
    let reason = |label: &str| {
        let text = format!(
            "Prometheus has a pod of this name under several values of the label {label}; have the operator choose this \
             cluster's with labels: {{{label}: NAME}} for the server in --prometheus-config (prometheus.servers in the chart)"
        );
        NoSampleReason::NotOffered(text.into())
    };
    ambiguous.into_iter().map(|(pod, label)| (pod.into(), reason(label))).collect()
}

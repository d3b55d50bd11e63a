//! `doctor`'s look at a server: does it answer, and how do the GPU exporters' series name pods there?

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{
    families,
    scrapes::POD_LABELS,
    selection,
    server::{Asker, Server},
};
use crate::model::{metric::GpuMetric, trigger::sources::MAX_SCRAPE_AGE};

pub async fn probe(server: &Server) -> PrometheusServer {
    let (asker, families) = (Asker { server, namespace: &"".into() }, families::of_gpus(GpuMetric::Utilization));
    // Under a default ServiceMonitor, `pod` is the exporter's own.
    let naming_pods = POD_LABELS.map(|label| format!("{label}!=\"\",{label}!~\".*(dcgm|metrics-exporter).*\""));
    let mut searches = Vec::new();
    for matchers in naming_pods.iter().map(String::as_str).chain([""]) {
        searches.push(selection::present(asker, &families, matchers, MAX_SCRAPE_AGE));
    }
    let mut report = PrometheusServer { name: server.config.name.clone(), ..PrometheusServer::default() };
    match try_join_all(searches).await {
        Ok(found) => {
            report.has_gpu_series = found.last().is_some_and(|families| !families.is_empty());
            let used = POD_LABELS.into_iter().zip(found).filter(|(_, families)| !families.is_empty());
            report.pod_labels = used.map(|(label, _)| label.into()).collect();
        }
        Err(problem) => report.problem = Some(format!("Prometheus {:?}: {problem}", report.name)),
    }
    report
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PrometheusServer {
    pub name: String,
    pub problem: Option<String>,
    pub has_gpu_series: bool,
    /// The labels in which dcgm-exporter's series name a workload's pod.
    pub pod_labels: Vec<String>,
}

//! `doctor`'s look at a server: does it answer, and how do dcgm-exporter's series name pods there?

use futures::future::try_join_all;

use super::{
    dcgm, promql,
    scrapes::POD_LABELS,
    server::{Asker, Server},
};
use crate::core::{metric::GpuMetric, status::PrometheusServer};

pub async fn probe(server: &Server) -> PrometheusServer {
    let names = promql::one_of(dcgm::names(GpuMetric::Utilization).iter().map(String::as_str));
    // Under a default ServiceMonitor, `pod` is the exporter's own.
    let matchers = POD_LABELS.map(|label| format!(",{label}!=\"\",{label}!~\".*dcgm.*\""));
    let queries =
        matchers.iter().map(String::as_str).chain([""]).map(|matcher| format!("count({{__name__=~{names}{matcher}}})"));
    let asker = Asker { server, namespace: &"".into() };
    let any = async |query: String| asker.query(&query, true).await.map(|answer| !answer.series.is_empty());
    let mut report = PrometheusServer { name: server.config.name.clone(), ..PrometheusServer::default() };
    match try_join_all(queries.map(any)).await {
        Ok(found) => {
            report.has_gpu_series = found.last() == Some(&true);
            report.pod_labels =
                POD_LABELS.into_iter().zip(found).filter(|(_, found)| *found).map(|(label, _)| label.into()).collect();
        }
        Err(problem) => report.problem = Some(format!("Prometheus {:?}: {problem}", report.name)),
    }
    report
}

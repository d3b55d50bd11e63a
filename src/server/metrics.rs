//! `/metrics`.

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::gauge::ConstGauge,
    registry::Registry,
};

#[derive(Debug)]
struct Runtime;

impl Collector for Runtime {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> std::fmt::Result {
        let tasks = ConstGauge::new(tokio::runtime::Handle::current().metrics().num_alive_tasks() as u64);
        tasks.encode(encoder.encode_descriptor(
            "gpu_scaler_tasks",
            "Asynchronous tasks alive.",
            None,
            tasks.metric_type(),
        )?)
    }
}

pub async fn page() -> ([(http::HeaderName, &'static str); 1], String) {
    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Runtime));
    // Writing to a string cannot fail.
    let _ = text::encode(&mut page, &registry);
    ([(http::header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
}

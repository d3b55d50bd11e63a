//! `source: prometheus`, against a real server.

mod exporters;
mod layouts;
mod queries;
mod servers;

use crate::support::{
    process::{Process, gpu_scaler},
    prometheus::Prometheus,
};

/// With no Kubernetes.
fn laptop(prometheus: &Prometheus, flags: &[&str]) -> Process {
    Process::start(gpu_scaler(&["serve", "--prometheus-url", &prometheus.url()]).args(flags))
}

/// A line of dcgm-exporter's. `series` is without `DCGM_FI_`.
pub fn dcgm(series: &str, gpu: &str, labels: &str, value: impl std::fmt::Display) -> String {
    format!(
        "DCGM_FI_{series}{{gpu=\"0\",UUID=\"GPU-{gpu}\",device=\"nvidia0\",modelName=\"NVIDIA A100\",{labels}}} {value};"
    )
}

pub fn of(namespace: &str, pod: &str) -> String {
    format!("container=\"main\",namespace=\"{namespace}\",pod=\"{pod}\"")
}

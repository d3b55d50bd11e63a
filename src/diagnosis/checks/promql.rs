//! The classic mistakes in GPU triggers of KEDA's own Prometheus type.

use regex_lite::Regex;

use super::Section;
use crate::{
    core::{metric::GpuMetric, units::Milli},
    diagnosis::{json::Json, object::Declared},
    sources::prometheus::dcgm,
};

fn query<'a>(trigger: &'a Declared<'_>) -> &'a str {
    trigger.metadata.get("query").map_or("", String::as_str)
}

pub fn is_about_gpus(trigger: &Declared<'_>) -> bool {
    trigger.json["type"] == "prometheus" && query(trigger).to_uppercase().contains("DCGM_")
}

pub fn check(section: &mut Section, trigger: &Declared<'_>, pod_labels: &[String]) {
    let (query, at) = (query(trigger), format!("spec.triggers[{}]", trigger.position));
    let matches = |pattern: &str| Regex::new(pattern).is_ok_and(|regex| regex.is_match(query));
    let averaged = matches(r"(?i)^[\s(]*(100\s*\*[\s(]*)?(avg|max|avg_over_time|max_over_time)\b");
    let by_value = trigger.json.text("/metricType") == "Value";
    let before = section.findings.len();
    if averaged && !by_value {
        let cause = format!(
            "{at}.metadata.query is one pod's figure, and the HPA divides it by the replicas again: 8 pods at 100% with a threshold of 75 become 2"
        );
        section.fail("divided-twice", cause, "use sum(), or metricType: Value, or the trigger below");
    }
    let layout_is_plain = !pod_labels.is_empty() && !pod_labels.iter().any(|label| label == "exported_pod");
    if matches(r"[{,]\s*(pod|namespace)\s*=") && !layout_is_plain {
        let cause = format!(
            "{at}.metadata.query selects by pod or namespace. Under dcgm-exporter's usual ServiceMonitor those name the exporter, and the query finds nothing"
        );
        section.warn("pod-label", cause, "select by exported_pod and exported_namespace, or use the trigger below");
    }
    if trigger.metadata.get("ignoreNullValues").is_none_or(|flag| !flag.eq_ignore_ascii_case("false")) {
        section.warn(
            "no-data",
            format!("{at} reads an empty answer as 0, so an outage of the exporter shrinks a busy workload"),
            "set ignoreNullValues: \"false\"",
        );
    }
    if section.findings.len() == before {
        section.ok("trigger", format!("{at} has none of the usual mistakes"));
    }
    section.add("equivalent", super::Level::Ok, "with gpu-scaler, this trigger is:", Some(equivalent(trigger, query)));
}

fn equivalent(trigger: &Declared<'_>, query: &str) -> String {
    use GpuMetric::*;
    let mentions = |metric: &GpuMetric| dcgm::names(*metric).iter().any(|name| query.contains(name));
    let metric = match GpuMetric::ALL.into_iter().find(mentions).unwrap_or(Utilization) {
        MemoryUsed if !query.contains("FB_FREE") && !query.contains("FB_TOTAL") => MemoryUsedMib,
        other => other,
    };
    let threshold = trigger
        .metadata
        .get("threshold")
        .and_then(|text| Milli::from_f64(text.trim().parse().ok()?))
        .unwrap_or(Milli::whole(70));
    let target = match metric {
        PcieMibps | NvlinkMibps => threshold / (1 << 20),
        // Profiling series and ratios run from 0 to 1.
        _ if metric.most() == 100.0 && threshold <= Milli::whole(1) => threshold * 100,
        _ => threshold,
    };
    format!(
        "- type: external-push\n  metadata:\n    scalerAddress: gpu-scaler.keda:6000\n    metric: {metric}\n    targetValue: \"{target}\""
    )
}

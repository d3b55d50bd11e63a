//! Our trigger for what a trigger of KEDA's Prometheus type scales on.

use promql_parser::parser::Expr;

use super::Section;
use crate::{
    model::{
        metric::{EngineMetric, GpuMetric, Metric},
        text::printable,
        units::Milli,
    },
    status::{
        promql,
        promql::{Measure, Quantity},
        survey::object::Declared,
    },
};

pub const SAME: &str = "with gpu-scaler, this trigger is:";
const USUAL_PERCENT: Milli = Milli::whole(70);
/// A higher target leaves no room for the load to grow while a pod starts.
const MAX_PERCENT: Milli = Milli::whole(90);

/// `address` is the scaler's, where that is known.
pub fn add(section: &mut Section, message: impl Into<String>, address: Option<&str>, entries: &[String]) {
    let address = address.unwrap_or("gpu-scaler.keda:6000 # or the address that helm install has printed");
    let lines: String = entries.iter().map(|entry| format!("\n    {entry}")).collect();
    section.show(
        "equivalent",
        message,
        format!("- type: external-push\n  metadata:\n    scalerAddress: {address}{lines}"),
    );
}

pub fn none(section: &mut Section) {
    section.skip("equivalent", "the query and its threshold match no metric here; see docs/guides/migrate.md");
}

pub fn adds_gpus(metric: Metric, expr: &Expr) -> bool {
    matches!(metric, Metric::Gpu(metric) if metric != GpuMetric::TemperatureCelsius)
        && promql::adds_up_a_pods_gpus(expr)
}

pub fn entries(trigger: &Declared<'_>, expr: &Expr, measure: Option<Measure>) -> Option<Vec<String>> {
    let mut keys = Vec::new();
    let mut add_amount = |key, amount: Milli| keys.push((key, format!("\"{amount}\"")));
    let (metric, is_summed) = match (measure, promql::rate_of_gauge(expr)) {
        (Some(Measure { metric, factor }), _) => {
            let amount = |key: &str| Milli::from_f64(trigger.number(key)? * factor);
            let threshold =
                amount("threshold").filter(|threshold| (Milli::new(1)..=Milli::LARGEST).contains(threshold))?;
            let (target, is_summed) = target_for(metric, threshold, adds_gpus(metric, expr));
            add_amount("targetValue", target);
            let activation =
                amount("activationThreshold").filter(|activation| *activation > Milli::ZERO && *activation < target);
            activation.into_iter().for_each(|activation| add_amount("activationTargetValue", activation));
            (metric, is_summed)
        }
        // The threshold of such a query says nothing of the gauge itself.
        (None, Some((_, gauge))) => {
            let (Quantity::Gpu(metric), _) = Quantity::of(gauge)? else { return None };
            add_amount("targetValue", Metric::Gpu(metric).is_percent().then_some(USUAL_PERCENT)?);
            (Metric::Gpu(metric), false)
        }
        (None, None) => return None,
    };
    keys.insert(0, ("metric", metric.to_string()));
    keys.extend(is_summed.then(|| ("aggregation", "sum".into())));
    let model = promql::triton_model(expr).filter(|_| metric == Metric::Engine(EngineMetric::RequestRate));
    keys.extend(model.map(|model| ("tritonModel", serde_json::json!(printable(model, 200)).to_string())));
    Some(keys.iter().map(|(key, value)| format!("{key}: {value}")).collect())
}

/// A target that can be reached, and whether it is for the sum of a pod's GPUs.
fn target_for(metric: Metric, threshold: Milli, adds_gpus: bool) -> (Milli, bool) {
    match threshold {
        _ if !metric.is_percent() => (threshold, adds_gpus),
        // A pod with several GPUs.
        above_full if above_full > Milli::whole(100) && adds_gpus => (threshold, true),
        // Most likely it was meant as a ratio.
        tiny if tiny < Milli::whole(1) => ((threshold * 100).clamp(Milli::whole(1), MAX_PERCENT), false),
        _ => (threshold.min(MAX_PERCENT), false),
    }
}

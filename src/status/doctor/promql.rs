//! The classic mistakes in triggers of KEDA's own Prometheus type, on the series of GPUs and engines.

use promql_parser::{
    label::MatchOp,
    parser::{Expr, VectorSelector},
};

use super::{Finding, Section};
use crate::{
    model::{
        metric::{EngineMetric, GpuMetric, Metric},
        text::printable,
        units::Milli,
    },
    status::{
        promql,
        promql::{Measure, ParseError, Quantity, Spread},
        survey::{json::Json, object::Declared},
    },
};

const USUAL_PERCENT: Milli = Milli::whole(70);
/// A higher target lies within the HPA's tolerance of a full GPU.
const MAX_PERCENT: Milli = Milli::whole(90);
const MAX_GPUS_PER_POD: f64 = 16.0;
/// These say which exporter or cluster a series is from, and not whose it is.
const BROAD_LABELS: [&str; 3] = ["__name__", "cluster", "modelName"];

fn query<'a>(trigger: &'a Declared<'_>) -> &'a str {
    trigger.metadata.get("query").map_or("", String::as_str)
}

/// It goes by the query's words, so that one which does not parse is checked too.
pub fn is_about_gpus(trigger: &Declared<'_>) -> bool {
    let mut words = query(trigger).split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
    trigger.json["type"] == "prometheus" && words.any(|word| word.starts_with("DCGM_") || Quantity::of(word).is_some())
}

pub fn check(section: &mut Section, trigger: &Declared<'_>, pod_labels: &[String]) {
    let at = format!("spec.triggers[{}]", trigger.position);
    let expr = match promql::parse(query(trigger)) {
        Ok(expr) => expr,
        Err(too_long @ ParseError::TooLong(_)) => {
            return section.skip("promql", format!("{at}.metadata.query: {too_long}"));
        }
        Err(ParseError::Invalid(cause)) => {
            let cause = format!("{at}.metadata.query is not valid PromQL: {}", printable(&cause, 200));
            let fix =
                "try it in Prometheus; a range such as [30s] goes inside a function, as in sum(avg_over_time(…[30s]))";
            return section.fail("promql", cause, fix);
        }
    };
    let before = section.findings.len();
    check_arithmetic(section, &at, &expr, trigger.json.text("/metricType") == "Value");
    check_selection(section, &at, &expr, pod_labels);
    let fails_when_empty =
        trigger.metadata.get("ignoreNullValues").is_some_and(|flag| flag.eq_ignore_ascii_case("false"));
    if !fails_when_empty || promql::has_default(&expr) {
        let cause = format!("{at} reads an empty answer as 0, so an outage of its series shrinks a busy workload");
        section.warn("no-data", cause, "set ignoreNullValues: \"false\", and give the query no \"or vector(0)\"");
    }
    let measure = promql::measure(&expr).map(|measure| check_unit(section, &at, trigger, &expr, measure));
    if measure
        .as_ref()
        .is_some_and(|measure| matches!(measure.metric, Metric::Gpu(GpuMetric::MemoryUsed | GpuMetric::MemoryUsedMib)))
    {
        let cause = format!(
            "{at} scales on GPU memory, which most servers reserve at their start, so it does not follow the load"
        );
        section.warn("metric", cause, "give an LLM server a goal such as ttft: 2s, and another server gpu_utilization");
    }
    if section.findings.len() == before {
        section.ok("trigger", format!("{at} has none of the usual mistakes"));
    }
    match equivalent(trigger, &expr, measure) {
        Some(yaml) => {
            section.add("equivalent", Finding { fix: Some(yaml), ..Finding::ok("with gpu-scaler, this trigger is:") })
        }
        None => {
            section.skip("equivalent", "the query and its threshold match no metric here; see docs/guides/migrate.md")
        }
    }
}

fn check_arithmetic(section: &mut Section, at: &str, expr: &Expr, is_by_value: bool) {
    if let Some((function, gauge)) = promql::rate_of_gauge(expr) {
        let cause =
            format!("{at}.metadata.query takes {function}() of {gauge}, which is a gauge: a steady full load gives 0");
        section.fail(
            "rate-of-gauge",
            cause,
            format!("write avg_over_time in place of {function}, and set a new threshold"),
        );
    }
    match promql::spread(expr) {
        Some(Spread::OnePod) if !is_by_value => {
            let cause = format!(
                "{at}.metadata.query is one pod's figure, and the HPA divides it by the replicas again: 8 pods at 100% \
                 with a threshold of 75 become 2"
            );
            section.fail("divided-twice", cause, "use sum(), or metricType: Value, or the trigger below");
        }
        Some(Spread::Total) if is_by_value => {
            let cause = format!("{at} has metricType: Value, so the HPA multiplies the query's total by the replicas");
            section.warn("multiplied-twice", cause, "remove metricType, or use avg()");
        }
        Some(Spread::Separate) => {
            let cause =
                format!("{at}.metadata.query gives a series for each pod, and KEDA fails once there is more than one");
            section.fail("many-series", cause, "put sum() around it, or use the trigger below");
        }
        _ => {}
    }
}

/// Finds a threshold in percent on a series that goes from 0 to 1, and returns the measure that was meant.
fn check_unit(section: &mut Section, at: &str, trigger: &Declared<'_>, expr: &Expr, measure: Measure) -> Measure {
    let gpus = if adds_gpus(measure.metric, expr) { MAX_GPUS_PER_POD } else { 1.0 };
    let is_out_of_reach = |threshold: f64| threshold <= 100.0 && threshold * measure.factor > 100.0 * gpus;
    if !measure.metric.is_percent() || !number(trigger, "threshold").is_some_and(is_out_of_reach) {
        return measure;
    }
    let cause = format!(
        "{at}.metadata.threshold looks like a percentage, but the query gives 1 for 100%, so it never scales up"
    );
    section.fail("unit", cause, "divide the threshold by 100, or use the trigger below");
    Measure { factor: 1.0, ..measure }
}

fn number(trigger: &Declared<'_>, key: &str) -> Option<f64> {
    trigger.metadata.get(key)?.trim().parse().ok()
}

fn adds_gpus(metric: Metric, expr: &Expr) -> bool {
    matches!(metric, Metric::Gpu(metric) if metric != GpuMetric::TemperatureCelsius)
        && promql::adds_up_a_pods_gpus(expr)
}

fn check_selection(section: &mut Section, at: &str, expr: &Expr, pod_labels: &[String]) {
    fn narrowing_labels(selector: &VectorSelector) -> impl Iterator<Item = &str> {
        let positive =
            selector.matchers.matchers.iter().filter(|matcher| matches!(matcher.op, MatchOp::Equal | MatchOp::Re(_)));
        positive.map(|matcher| matcher.name.as_str()).filter(|label| !BROAD_LABELS.contains(label))
    }
    let is_of_gpus = |selector: &VectorSelector| {
        let name = promql::name_of(selector);
        name.starts_with("DCGM_") || Quantity::of(name).is_some_and(|(quantity, _)| quantity.is_of_gpus())
    };
    // One job scrapes every GPU, while an engine's job is often the workload's own.
    let narrows =
        |selector: &VectorSelector| narrowing_labels(selector).any(|label| label != "job" || !is_of_gpus(selector));
    if !promql::selectors(expr).any(narrows) {
        let cause = format!("{at}.metadata.query selects no pods, so it counts the whole cluster");
        section.warn("whole-cluster", cause, "select the workload's namespace and pods, or use the trigger below");
    }
    let layout_is_plain = !pod_labels.is_empty() && !pod_labels.iter().any(|label| label == "exported_pod");
    let mut labels = promql::selectors(expr).filter(|selector| is_of_gpus(selector)).flat_map(narrowing_labels);
    if !layout_is_plain && labels.any(|label| ["pod", "namespace"].contains(&label)) {
        let cause = format!(
            "{at}.metadata.query selects by pod or namespace. Under the exporter's usual ServiceMonitor those name the \
             exporter, and the query finds nothing"
        );
        section.warn("pod-label", cause, "select by exported_pod and exported_namespace, or use the trigger below");
    }
}

fn equivalent(trigger: &Declared<'_>, expr: &Expr, measure: Option<Measure>) -> Option<String> {
    let mut keys = vec![("scalerAddress", "gpu-scaler.keda:6000".to_owned())];
    let mut add_amount = |key, amount: Milli| keys.push((key, format!("\"{amount}\"")));
    let (metric, is_summed) = match (measure, promql::rate_of_gauge(expr)) {
        (Some(Measure { metric, factor }), _) => {
            let amount = |key: &str| Milli::from_f64(number(trigger, key)? * factor);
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
    keys.insert(1, ("metric", metric.to_string()));
    keys.extend(is_summed.then(|| ("aggregation", "sum".into())));
    let model = promql::triton_model(expr).filter(|_| metric == Metric::Engine(EngineMetric::RequestRate));
    keys.extend(model.map(|model| ("tritonModel", serde_json::json!(printable(model, 200)).to_string())));
    let lines: String = keys.iter().map(|(key, value)| format!("\n    {key}: {value}")).collect();
    Some(format!("- type: external-push\n  metadata:{lines}"))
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

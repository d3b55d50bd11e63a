//! The classic mistakes in triggers of KEDA's own Prometheus type, on the series of GPUs and engines.

use promql_parser::{
    label::MatchOp,
    parser::{Expr, VectorSelector},
};

use super::{
    Section, equivalent,
    latency::{Latency, Timed},
    manifest::Context,
};
use crate::{
    model::{
        metric::{GpuMetric, Metric},
        text::printable,
    },
    status::{
        promql,
        promql::{Measure, ParseError, Quantity, Spread},
        survey::{
            json::Json,
            object::{Declared, Object},
        },
    },
};

const MAX_GPUS_PER_POD: f64 = 16.0;
/// These say which exporter or cluster a series is from, and not whose it is.
const BROAD_LABELS: [&str; 3] = ["__name__", "cluster", "modelName"];

fn query<'a>(trigger: &'a Declared<'_>) -> &'a str {
    trigger.metadata.get("query").map_or("", String::as_str)
}

/// It goes by the query's words, so that one which does not parse is checked too.
pub fn is_about_gpus(trigger: &Declared<'_>) -> bool {
    let mut words = query(trigger).split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
    let is_known = |word: &str| word.starts_with("DCGM_") || Quantity::of(word).is_some() || Timed::of(word).is_some();
    trigger.json["type"] == "prometheus" && words.any(is_known)
}

/// For a query of our own trigger, or one on series that are not known here. Returns whether it is for a latency.
pub fn check_if_latency(section: &mut Section, object: &Object, trigger: &Declared<'_>) -> bool {
    let latency = promql::parse(query(trigger)).ok().filter(|expr| Latency::of(expr).is_some());
    latency.inspect(|expr| check_spread(section, object, trigger, expr)).is_some()
}

pub fn check(section: &mut Section, object: &Object, trigger: &Declared<'_>, context: &Context<'_>) {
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
    let (before, latency) = (section.findings.len(), Latency::of(&expr));
    if let Some((function, gauge)) = promql::rate_of_gauge(&expr) {
        let cause =
            format!("{at}.metadata.query takes {function}() of {gauge}, which is a gauge: a steady full load gives 0");
        section.fail(
            "rate-of-gauge",
            cause,
            format!("write avg_over_time in place of {function}, and set a new threshold"),
        );
    }
    check_spread(section, object, trigger, &expr);
    check_selection(section, &at, &expr, context.pod_labels);
    // With no requests there is no latency, and that has to count as 0.
    if latency.is_none() {
        check_no_data(section, &at, trigger, &expr);
    }
    // A formula has a target of its own, and the trigger's threshold means nothing.
    let has_threshold = !object.has_formula();
    let measure = promql::measure(&expr)
        .map(|measure| if has_threshold { check_unit(section, &at, trigger, &expr, measure) } else { measure });
    let is_memory = |own: &Measure| matches!(own.metric, Metric::Gpu(GpuMetric::MemoryUsed | GpuMetric::MemoryUsedMib));
    if measure.as_ref().is_some_and(is_memory) {
        let cause = format!(
            "{at} scales on GPU memory, which most servers reserve at their start, so it does not follow the load"
        );
        return section.warn("metric", cause, super::engine::suited_to(context.template));
    }
    if section.findings.len() == before {
        section.ok("trigger", format!("{at} has none of the usual mistakes"));
    }
    match (latency, equivalent::entries(trigger, &expr, measure)) {
        _ if !has_threshold => section.skip("equivalent", "the trigger is a part of a formula"),
        (Some(latency), _) => latency.suggest(section, object, trigger, context.address),
        (_, Some(entries)) => equivalent::add(section, equivalent::SAME, context.address, &entries),
        (None, None) => equivalent::none(section),
    }
}

fn check_no_data(section: &mut Section, at: &str, trigger: &Declared<'_>, expr: &Expr) {
    let fails_when_empty =
        trigger.metadata.get("ignoreNullValues").is_some_and(|flag| flag.eq_ignore_ascii_case("false"));
    let fix = match (fails_when_empty, promql::has_default(expr)) {
        (true, false) => return,
        (true, true) => "remove the query's \"or vector(0)\"",
        (false, false) => "set ignoreNullValues: \"false\"",
        (false, true) => "set ignoreNullValues: \"false\", and remove the query's \"or vector(0)\"",
    };
    let cause = format!("{at} reads an empty answer as 0, so an outage of its series shrinks a busy workload");
    section.warn("no-data", cause, fix);
}

/// Whether the HPA's arithmetic fits what the query gives.
fn check_spread(section: &mut Section, object: &Object, trigger: &Declared<'_>, expr: &Expr) {
    let at = format!("spec.triggers[{}]", trigger.position);
    // The HPA sees only a formula's result, which has a metricType of its own.
    let (owner, metric_type) = match object.has_formula() {
        true => ("spec.advanced.scalingModifiers", object.json.text("/spec/advanced/scalingModifiers/metricType")),
        false => (&*at, trigger.json.text("/metricType")),
    };
    let (is_by_value, is_latency) = (metric_type == "Value", Latency::of(expr).is_some());
    let is_of_one_pod =
        |own: Declared<'_>| promql::parse(query(&own)).is_ok_and(|expr| promql::spread(&expr) == Some(Spread::OnePod));
    match promql::spread(expr) {
        // A formula may multiply by another trigger's count of pods. One finding will do for all of its triggers.
        Some(Spread::OnePod)
            if object.has_formula() && (trigger.position > 0 || !object.triggers().all(is_of_one_pod)) => {}
        Some(Spread::OnePod) if !is_by_value => {
            let (what, example) = match is_latency {
                true => ("a latency", "8 pods at twice the threshold become 2"),
                false => ("one pod's figure", "8 pods at 100% with a threshold of 75 become 2"),
            };
            let cause = format!("{at}.metadata.query is {what}, and the HPA divides it by the replicas: {example}");
            section.fail("divided-twice", cause, format!("set metricType: Value in {owner}"));
        }
        Some(Spread::Total) if is_by_value && !object.has_formula() => {
            let cause = format!("{at} has metricType: Value, so the HPA multiplies the query's total by the replicas");
            section.warn("multiplied-twice", cause, "remove metricType");
        }
        Some(Spread::Separate) => {
            let cause =
                format!("{at}.metadata.query gives a series for each pod, and KEDA fails once there is more than one");
            let fix = match (is_by_value, is_latency) {
                (true, _) => "put avg() around it".into(),
                (false, true) => format!("put avg() around it, and set metricType: Value in {owner}"),
                (false, false) => "put sum() around it".into(),
            };
            section.fail("many-series", cause, fix);
        }
        _ => {}
    }
}

/// Finds a threshold in percent on a series that goes from 0 to 1, and returns the measure that was meant.
fn check_unit(section: &mut Section, at: &str, trigger: &Declared<'_>, expr: &Expr, measure: Measure) -> Measure {
    let gpus = if equivalent::adds_gpus(measure.metric, expr) { MAX_GPUS_PER_POD } else { 1.0 };
    let is_out_of_reach = |threshold: f64| threshold <= 100.0 && threshold * measure.factor > 100.0 * gpus;
    if !measure.metric.is_percent() || !trigger.number("threshold").is_some_and(is_out_of_reach) {
        return measure;
    }
    let cause = format!(
        "{at}.metadata.threshold looks like a percentage, but the query gives 1 for 100%, so it never scales up"
    );
    section.fail("unit", cause, "divide the threshold by 100");
    Measure { factor: 1.0, ..measure }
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
        section.warn("whole-cluster", cause, "select the workload's namespace and pods");
    }
    let layout_is_plain = !pod_labels.is_empty() && !pod_labels.iter().any(|label| label == "exported_pod");
    let mut labels = promql::selectors(expr).filter(|selector| is_of_gpus(selector)).flat_map(narrowing_labels);
    if !layout_is_plain && labels.any(|label| ["pod", "namespace"].contains(&label)) {
        let cause = format!(
            "{at}.metadata.query selects by pod or namespace. Under the exporter's usual ServiceMonitor those name the \
             exporter, and the query finds nothing"
        );
        section.warn("pod-label", cause, "select by exported_pod and exported_namespace");
    }
}

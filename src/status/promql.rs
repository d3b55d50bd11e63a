//! What a PromQL query of KEDA's own Prometheus trigger measures.

use promql_parser::{
    label::{MatchOp, Matcher},
    parser::{AggregateExpr, BinaryExpr, Call, Expr, LabelModifier, VectorSelector, token},
};

use crate::{
    collect::{
        engines::table::{ENGINES, Term},
        exporters::EXPORTERS,
    },
    model::{
        exposition::same_name,
        metric::{EngineMetric, GpuMetric, Metric},
    },
};

const COUNTER_FUNCTIONS: [&str; 3] = ["rate", "irate", "increase"];
/// They leave a value's unit as it is.
const NEUTRAL_FUNCTIONS: [&str; 14] = [
    "abs",
    "avg_over_time",
    "ceil",
    "clamp",
    "clamp_max",
    "clamp_min",
    "floor",
    "label_join",
    "label_replace",
    "last_over_time",
    "max_over_time",
    "min_over_time",
    "round",
    "scalar",
];

/// What one series of a known exporter or engine holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Quantity {
    Gpu(GpuMetric),
    /// A GPU's total memory.
    GpuCapacity,
    /// Its free or reserved memory.
    GpuMemoryLeft,
    Running,
    Waiting,
    KvCache,
    /// The only counter among them.
    RequestCount,
}

impl Quantity {
    /// With the factor from the series' unit to that of our metric.
    pub fn of(name: &str) -> Option<(Self, f64)> {
        let of_exporter = EXPORTERS.iter().find_map(|exporter| {
            let lists = |names: &[&str]| names.iter().any(|listed| exporter.spells(listed, name));
            let gauge = exporter.gauges.iter().find(|gauge| lists(gauge.names));
            let capacity = exporter.capacity.iter().find(|names| lists(names));
            let memory = capacity.map(|names| if names.len() == 1 { Self::GpuCapacity } else { Self::GpuMemoryLeft });
            gauge.map(|gauge| (Self::Gpu(gauge.metric), gauge.factor)).or(memory.map(|memory| (memory, 1.0)))
        });
        let lists = |terms: &[Term]| {
            terms.iter().any(|(listed, label)| label.is_none() && same_name(listed.as_bytes(), name.as_bytes()))
        };
        let of_engine = ENGINES.iter().find_map(|engine| {
            let roles = [
                (engine.running, Self::Running, 1.0),
                (engine.waiting, Self::Waiting, 1.0),
                (engine.kv_cache, Self::KvCache, 100.0),
            ];
            let counters = engine.requests.iter().map(|terms| (*terms, Self::RequestCount, 1.0));
            roles.into_iter().chain(counters).find(|(terms, ..)| lists(terms)).map(|(_, role, factor)| (role, factor))
        });
        of_exporter.or(of_engine)
    }

    pub fn is_of_gpus(self) -> bool {
        matches!(self, Self::Gpu(_) | Self::GpuCapacity | Self::GpuMemoryLeft)
    }
}

/// How a result relates to the workload's pods.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// One series for each pod or GPU.
    Separate,
    Total,
    /// A mean, a percentile, or the highest or lowest pod's figure.
    OnePod,
}

/// A query that is one of our metrics, in some unit.
pub struct Measure {
    pub metric: Metric,
    /// From the query's unit to the metric's.
    pub factor: f64,
}

/// The expression and everything within it.
fn parts(expr: &Expr) -> Vec<&Expr> {
    let (mut found, mut next) = (vec![expr], 0);
    while let Some(&expr) = found.get(next) {
        match expr {
            Expr::Aggregate(aggregate) => found.push(&aggregate.expr),
            Expr::Unary(unary) => found.push(&unary.expr),
            Expr::Binary(binary) => found.extend([&*binary.lhs, &*binary.rhs]),
            Expr::Paren(paren) => found.push(&paren.expr),
            Expr::Subquery(subquery) => found.push(&subquery.expr),
            Expr::Call(call) => found.extend(call.args.args.iter().map(|argument| &**argument)),
            _ => {}
        }
        next += 1;
    }
    found
}

fn as_selector(expr: &Expr) -> Option<&VectorSelector> {
    match expr {
        Expr::VectorSelector(selector) => Some(selector),
        Expr::MatrixSelector(matrix) => Some(&matrix.vs),
        _ => None,
    }
}

pub fn selectors(expr: &Expr) -> impl Iterator<Item = &VectorSelector> {
    parts(expr).into_iter().filter_map(as_selector)
}

pub fn name_of(selector: &VectorSelector) -> &str {
    let mut exact = selector.matchers.matchers.iter().filter(|matcher| matcher.op == MatchOp::Equal);
    let by_label = exact.find(|matcher| matcher.name == "__name__").map(|matcher| matcher.value.as_str());
    selector.name.as_deref().or(by_label).unwrap_or_default()
}

/// The first function for counters that is applied to a gauge, with that gauge.
pub fn rate_of_gauge(expr: &Expr) -> Option<(&'static str, &str)> {
    parts(expr).into_iter().find_map(|part| {
        let Expr::Call(call) = part else { return None };
        let is_gauge = |name: &&str| Quantity::of(name).is_some_and(|(quantity, _)| quantity != Quantity::RequestCount);
        let gauge = selectors(part).map(name_of).find(is_gauge)?;
        COUNTER_FUNCTIONS.contains(&call.func.name).then_some((call.func.name, gauge))
    })
}

/// Whether an empty result is turned into a number, as by `or vector(0)`.
pub fn has_default(expr: &Expr) -> bool {
    let is_default = |binary: &BinaryExpr| binary.op.id() == token::T_LOR && selectors(&binary.rhs).next().is_none();
    parts(expr).into_iter().any(|part| matches!(part, Expr::Binary(binary) if is_default(binary)))
}

/// `None` where it cannot be told.
pub fn spread(expr: &Expr) -> Option<Spread> {
    match expr {
        Expr::VectorSelector(_) | Expr::MatrixSelector(_) => Some(Spread::Separate),
        Expr::Paren(paren) => spread(&paren.expr),
        Expr::Subquery(subquery) => spread(&subquery.expr),
        Expr::Call(call) if keeps_series(call) => spread(call.args.args.first()?),
        Expr::Call(call) if call.func.name == "histogram_quantile" => match spread(call.args.args.get(1)?)? {
            Spread::Separate => Some(Spread::Separate),
            Spread::Total | Spread::OnePod => Some(Spread::OnePod),
        },
        Expr::Aggregate(aggregate) => match (spread(&aggregate.expr)?, aggregate.op.id()) {
            (Spread::Separate, _) if keeps_pods_apart(aggregate) => Some(Spread::Separate),
            (Spread::Separate, token::T_SUM) => Some(Spread::Total),
            (Spread::Separate, token::T_AVG | token::T_MAX | token::T_MIN | token::T_QUANTILE) => Some(Spread::OnePod),
            (inner @ (Spread::Total | Spread::OnePod), token::T_SUM | token::T_AVG | token::T_MAX | token::T_MIN) => {
                Some(inner)
            }
            _ => None,
        },
        Expr::Binary(binary) if selectors(&binary.lhs).next().is_none() => spread(&binary.rhs),
        Expr::Binary(binary) => match spread(&binary.lhs)? {
            Spread::Total if binary.op.id() == token::T_DIV && selectors(&binary.rhs).next().is_some() => {
                let is_share = selectors(&binary.rhs)
                    .map(name_of)
                    .all(|name| Quantity::of(name).is_some() || name.ends_with("_count"));
                (is_share || counts_pods(&binary.rhs)).then_some(Spread::OnePod)
            }
            Spread::OnePod if binary.op.id() == token::T_MUL && selectors(&binary.rhs).next().is_some() => {
                counts_pods(&binary.rhs).then_some(Spread::Total)
            }
            left => Some(left),
        },
        _ => None,
    }
}

/// Whether a pod with several GPUs counts for their sum, and not for their mean.
pub fn adds_up_a_pods_gpus(expr: &Expr) -> bool {
    let by_pod = parts(expr).into_iter().rev().find_map(|part| match part {
        Expr::Aggregate(aggregate) if keeps_pods_apart(aggregate) && !keeps_gpus_apart(aggregate) => Some(aggregate),
        _ => None,
    });
    by_pod.map_or(spread(expr) == Some(Spread::Total), |aggregate| aggregate.op.id() == token::T_SUM)
}

/// The one model of a Triton that the query selects.
pub fn triton_model(expr: &Expr) -> Option<&str> {
    let selector = selectors(expr).find(|selector| name_of(selector).starts_with("nv_inference_"))?;
    let is_model = |matcher: &&Matcher| matcher.name == "model" && matcher.op == MatchOp::Equal;
    selector.matchers.matchers.iter().find(is_model).map(|matcher| matcher.value.as_str())
}

pub fn keeps_unit(call: &Call) -> bool {
    NEUTRAL_FUNCTIONS.contains(&call.func.name)
}

fn keeps_series(call: &Call) -> bool {
    keeps_unit(call) || COUNTER_FUNCTIONS.contains(&call.func.name)
}

fn keeps_pods_apart(aggregate: &AggregateExpr) -> bool {
    let names_pod = |label: &String| label.contains("pod") && !label.contains("namespace") || label == "instance";
    match &aggregate.modifier {
        Some(LabelModifier::Include(by)) => by.labels.iter().any(names_pod) || keeps_gpus_apart(aggregate),
        Some(LabelModifier::Exclude(without)) => !without.labels.iter().any(names_pod),
        None => false,
    }
}

fn keeps_gpus_apart(aggregate: &AggregateExpr) -> bool {
    let names_gpu = |label: &String| ["UUID", "gpu"].contains(&label.as_str());
    match &aggregate.modifier {
        Some(LabelModifier::Include(by)) => by.labels.iter().any(names_gpu),
        Some(LabelModifier::Exclude(without)) => !without.labels.iter().any(names_gpu),
        None => false,
    }
}

/// Known series, added up and multiplied by a number.
struct Sum {
    terms: Vec<(Quantity, f64)>,
    multiplier: f64,
    is_rate: bool,
}

/// `None` for a query that is none of our metrics.
pub fn measure(expr: &Expr) -> Option<Measure> {
    use Quantity::*;
    let Sum { terms, multiplier, is_rate } = sum_in(expr)?;
    let (first, unit) = *terms.first()?;
    let has = |wanted| terms.iter().any(|(quantity, _)| *quantity == wanted);
    let metric = match first {
        Running | Waiting if !terms.iter().all(|(quantity, _)| matches!(quantity, Running | Waiting)) => return None,
        Running | Waiting if has(Running) => Metric::Engine(EngineMetric::Requests),
        Running | Waiting => Metric::Engine(EngineMetric::RequestsWaiting),
        _ if terms.iter().any(|term| *term != (first, unit)) => return None,
        Gpu(metric) => Metric::Gpu(metric),
        KvCache => Metric::Engine(EngineMetric::KvCacheUsed),
        RequestCount => Metric::Engine(EngineMetric::RequestRate),
        GpuCapacity | GpuMemoryLeft => return None,
    };
    (is_rate == (first == RequestCount) && multiplier > 0.0).then_some(Measure { metric, factor: unit / multiplier })
}

fn sum_in(expr: &Expr) -> Option<Sum> {
    if let Some(selector) = as_selector(expr) {
        let by_outcome = selector.matchers.matchers.iter().any(|matcher| matcher.name == "finished_reason");
        let counts_some_requests = by_outcome || name_of(selector).ends_with("_failure");
        let term = Quantity::of(name_of(selector)).filter(|_| !counts_some_requests)?;
        return Some(Sum { terms: vec![term], multiplier: 1.0, is_rate: false });
    }
    match expr {
        Expr::Paren(paren) => sum_in(&paren.expr),
        Expr::Subquery(subquery) => sum_in(&subquery.expr),
        Expr::Aggregate(aggregate) => {
            let keeps_unit = [token::T_SUM, token::T_AVG, token::T_MAX, token::T_MIN].contains(&aggregate.op.id());
            sum_in(&aggregate.expr).filter(|_| keeps_unit)
        }
        Expr::Call(call) if keeps_unit(call) => sum_in(call.args.args.first()?),
        Expr::Call(call) if ["rate", "irate"].contains(&call.func.name) => {
            Some(Sum { is_rate: true, ..sum_in(call.args.args.first()?)? })
        }
        Expr::Binary(binary) => combined(binary),
        _ => None,
    }
}

fn combined(binary: &BinaryExpr) -> Option<Sum> {
    let scaled = |expr: &Expr, by: f64| sum_in(expr).map(|sum| Sum { multiplier: sum.multiplier * by, ..sum });
    match (binary.op.id(), constant(&binary.lhs), constant(&binary.rhs)) {
        (token::T_MUL, Some(number), _) => scaled(&binary.rhs, number),
        (token::T_MUL, _, Some(number)) => scaled(&binary.lhs, number),
        (token::T_DIV, _, Some(number)) => scaled(&binary.lhs, 1.0 / number),
        // These only choose series, or stand in for missing ones.
        (token::T_LOR | token::T_LAND | token::T_LUNLESS, ..) => sum_in(&binary.lhs),
        (token::T_MUL, ..) if selectors(&binary.rhs).all(|info| name_of(info).starts_with("kube_pod_")) => {
            sum_in(&binary.lhs)
        }
        (token::T_DIV, ..) if counts_pods(&binary.rhs) => sum_in(&binary.lhs),
        (token::T_DIV, ..) => {
            let (used, capacity) = (sum_in(&binary.lhs)?, sum_in(&binary.rhs)?);
            let has = |wanted| capacity.terms.iter().any(|(quantity, _)| *quantity == wanted);
            let is_whole = has(Quantity::GpuCapacity)
                || has(Quantity::GpuMemoryLeft) && has(Quantity::Gpu(GpuMetric::MemoryUsedMib));
            let is_share = is_whole && matches!(used.terms[..], [(Quantity::Gpu(GpuMetric::MemoryUsedMib), _)]);
            let terms = vec![(Quantity::Gpu(GpuMetric::MemoryUsed), 100.0)];
            is_share.then_some(Sum { terms, multiplier: used.multiplier / capacity.multiplier, ..used })
        }
        (token::T_ADD, ..) => {
            let (mut left, right) = (sum_in(&binary.lhs)?, sum_in(&binary.rhs)?);
            left.terms.extend(right.terms);
            ((left.multiplier, left.is_rate) == (right.multiplier, right.is_rate)).then_some(left)
        }
        _ => None,
    }
}

/// Whether it is a number of series, or kube-state-metrics' number of replicas.
fn counts_pods(expr: &Expr) -> bool {
    let is_count = |part: &&Expr| matches!(part, Expr::Aggregate(aggregate) if aggregate.op.id() == token::T_COUNT);
    let is_replicas = |name: &str| name.starts_with("kube_") && name.contains("_replicas");
    parts(expr).iter().any(is_count) || selectors(expr).map(name_of).any(is_replicas)
}

pub fn constant(expr: &Expr) -> Option<f64> {
    match expr {
        Expr::NumberLiteral(number) => Some(number.val),
        Expr::Paren(paren) => constant(&paren.expr),
        Expr::Binary(binary) if binary.op.id() == token::T_MUL => Some(constant(&binary.lhs)? * constant(&binary.rhs)?),
        Expr::Binary(binary) if binary.op.id() == token::T_POW => {
            Some(constant(&binary.lhs)?.powf(constant(&binary.rhs)?))
        }
        _ => None,
    }
}

/// The parser and these functions recurse, so a query's length is limited.
pub fn parse(query: &str) -> Result<Expr, ParseError> {
    const MAX_BYTES: usize = 2048;
    if query.len() > MAX_BYTES {
        return Err(ParseError::TooLong(MAX_BYTES));
    }
    // The parser panics on a duration that is out of range, as in [1e30].
    let parsed = std::panic::catch_unwind(|| promql_parser::parser::parse(query));
    parsed.unwrap_or_else(|_| Err("a duration or a number in it is out of range".into())).map_err(ParseError::Invalid)
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("it is longer than {0} bytes")]
    TooLong(usize),
    #[error("{0}")]
    Invalid(String),
}

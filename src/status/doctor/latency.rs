//! A PromQL query for a latency, and the goal that says the same.

use promql_parser::parser::{Expr, token};

use super::{Section, equivalent};
use crate::{
    collect::{
        engines::table::{ENGINES, HistogramNames},
        gateways::table::GATEWAYS,
    },
    model::{
        exposition::same_name,
        goal::{DEFAULT_PERCENTILE, LatencyKind},
        preview::KINDS,
        recommendation::Recommendation,
        scaled_object::name,
        time::brief,
    },
    status::{
        promql::{constant, keeps_unit, name_of, selectors},
        survey::{
            json::Json,
            object::{Declared, Object},
            session::shell_quoted,
        },
    },
};

pub struct Latency<'a> {
    series: &'a str,
    /// `None` for a mean.
    quantile: Option<f64>,
    /// From the series' unit to the query's.
    multiplier: f64,
}

/// What a series of times is of.
pub enum Timed {
    Goal(LatencyKind),
    /// Something else of this engine's, such as whole requests.
    Engine(&'static str),
}

impl Timed {
    pub fn of(series: &str) -> Option<Self> {
        let stem =
            |name| ["_bucket", "_sum", "_count"].iter().find_map(|end| str::strip_suffix(name, end)).unwrap_or(name);
        let is_it = |name| same_name(stem(name).as_bytes(), stem(series).as_bytes());
        let lists = |histograms: &'static [HistogramNames]| histograms.iter().any(|names| is_it(names.sum));
        if GATEWAYS.iter().any(|gateway| lists(gateway.first_token)) {
            return Some(Self::Goal(LatencyKind::Ttft));
        }
        // Of the rows that share a series, the most general comes last.
        ENGINES.iter().rev().find_map(|engine| match &engine.latency {
            Some(own) if lists(own.first_token) => Some(Self::Goal(LatencyKind::Ttft)),
            Some(own) if lists(own.between_tokens) => Some(Self::Goal(LatencyKind::Itl)),
            _ => (lists(engine.durations) || engine.wait.is_some_and(|(time, ..)| is_it(time)))
                .then_some(Self::Engine(engine.name)),
        })
    }
}

impl<'a> Latency<'a> {
    pub fn of(expr: &'a Expr) -> Option<Self> {
        let of_series = |within, quantile| {
            let series = name_of(selectors(within).next()?);
            let is_time = ["seconds", "duration", "latency"].iter().any(|word| series.contains(word));
            is_time.then_some(Self { series, quantile, multiplier: 1.0 })
        };
        let scaled = |expr, by: f64| Self::of(expr).map(|own| Self { multiplier: own.multiplier * by, ..own });
        match expr {
            Expr::Paren(paren) => Self::of(&paren.expr),
            Expr::Subquery(subquery) => Self::of(&subquery.expr),
            Expr::Aggregate(aggregate) if aggregate.op.id() != token::T_COUNT => Self::of(&aggregate.expr),
            Expr::Call(call) if call.func.name == "histogram_quantile" => {
                of_series(call.args.args.get(1)?, Some(constant(call.args.args.first()?)?))
            }
            Expr::Call(call) if keeps_unit(call) => Self::of(call.args.args.first()?),
            Expr::Binary(binary) => match (binary.op.id(), constant(&binary.lhs), constant(&binary.rhs)) {
                (token::T_MUL, Some(number), _) => scaled(&binary.rhs, number),
                (token::T_MUL, _, Some(number)) => scaled(&binary.lhs, number),
                (token::T_DIV, _, Some(number)) => scaled(&binary.lhs, 1.0 / number),
                (token::T_DIV, ..) => of_series(&binary.lhs, None).filter(|own| {
                    let counts = |name: &str| name.ends_with("_count") || name.ends_with("_success");
                    !own.series.ends_with("_bucket")
                        && !counts(own.series)
                        && selectors(&binary.rhs).map(name_of).all(counts)
                }),
                // These only drop a result, such as NaN, or stand in for a missing one.
                (token::T_LOR | token::T_LAND | token::T_LUNLESS | token::T_GTR | token::T_GTE, ..) => {
                    Self::of(&binary.lhs)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Adds the trigger to use in its place, and for a goal the command that shows what that would save.
    pub fn suggest(&self, section: &mut Section, object: &Object, trigger: &Declared<'_>, address: Option<&str>) {
        let seconds = trigger.number("threshold").map(|threshold| threshold / self.multiplier);
        let (message, entries) = match (Timed::of(self.series), seconds.filter(|own| (0.001..=600.0).contains(own))) {
            (Some(Timed::Goal(kind)), Some(seconds)) => {
                let asked = self.quantile.map(|quantile| (quantile * 1000.0).round() / 10.0);
                let percentile = asked.map_or(DEFAULT_PERCENTILE, |asked| asked.clamp(50.0, 99.9));
                let mut entries = vec![format!("{}: {}", kind.key(), brief(seconds))];
                entries.extend((percentile != DEFAULT_PERCENTILE).then(|| format!("percentile: p{percentile}")));
                let nearest = "a goal is for a percentile from 50 to 99.9, and the nearest to this trigger is:";
                (if asked == Some(percentile) { equivalent::SAME.into() } else { nearest.to_owned() }, entries)
            }
            (Some(Timed::Engine(engine)), _) if let Some(row) = Recommendation::for_engine(engine) => {
                let target = row.target.map(|(target, rule)| format!("targetValue: \"{target}\" # {rule}"));
                let message = format!("gpu-scaler has no goal for that time, and the trigger that suits {engine} is:");
                (message, [row.signal.into()].into_iter().chain(target).collect())
            }
            _ => return equivalent::none(section),
        };
        equivalent::add(section, message, address, &entries);
        if let Some(commands) = preview(object, trigger, &entries) {
            section.show("preview", "this shows what that goal would have saved, and changes nothing:", commands);
        }
    }
}

/// `None` for entries that are no goal's, or a workload that cannot be previewed.
fn preview(object: &Object, trigger: &Declared<'_>, entries: &[String]) -> Option<String> {
    let (target, namespace) = (object.target(), object.json.namespace());
    if entries[0].starts_with("metric") || !KINDS.contains(&&*target.kind) {
        return None;
    }
    let mut command = format!("gpu-scaler preview {}/{}", target.kind.to_lowercase(), name(&target.name).ok()?);
    command.extend(name(namespace).map(|namespace| format!(" -n {namespace}")));
    command.extend(entries.iter().map(|entry| format!(" --{}", entry.replace(": ", " "))));
    let (forward, url) =
        trigger.metadata.get("serverAddress").and_then(|own| way_to(own)).unwrap_or((None, "URL".into()));
    Some(format!("{}{command} --prometheus-url {url}", forward.unwrap_or_default()))
}

/// The line that a terminal needs first, if the server is a Service, and the URL to give it then. That has no credentials.
fn way_to(server: &str) -> Option<(Option<String>, String)> {
    let url: http::Uri = server.trim().parse().ok()?;
    let (scheme, host, path) = (url.scheme_str()?, url.host()?, url.path().trim_end_matches('/'));
    let port = url.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    let is_plain = scheme == "http" && host.starts_with(char::is_alphabetic);
    let service = match host.split('.').collect::<Vec<_>>()[..] {
        [service, namespace] | [service, namespace, "svc", ..] if is_plain => {
            name(service).ok().zip(name(namespace).ok())
        }
        _ => None,
    };
    Some(match service {
        Some((service, namespace)) => (
            Some(format!("kubectl -n {namespace} port-forward service/{service} 9090:{port} &\n")),
            shell_quoted(&format!("http://localhost:9090{path}")),
        ),
        None => (None, shell_quoted(&format!("{scheme}://{host}:{port}{path}"))),
    })
}

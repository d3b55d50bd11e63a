//! One parser for each kind of value. An error is the fix to offer, and never repeats the value.

use std::time::Duration;

use super::{Aggregation, PageLocation, Policy, Port, ScaleIn, ScaleToZero, Signal};
use crate::model::{
    metric::Metric,
    selector::{BadSelector, Selector},
    series_selector::SeriesSelector,
    text::nearest,
    time,
    time::{MAX_WINDOW, STEP},
    units::Milli,
};

const LARGEST: Milli = Milli::LARGEST;

pub fn text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

pub fn number(text: &str, percent: bool) -> Result<Milli, String> {
    if text.contains(',') {
        return Err("write decimals with a point, as in 70.5, and thousands with no separator".into());
    }
    let digits = match text.strip_suffix('%') {
        Some(digits) if percent => digits.trim_end(),
        Some(_) => return Err("this metric is not a percentage; write a plain number".into()),
        None => text,
    };
    let value = digits.parse().ok().and_then(Milli::from_f64).filter(|value| *value <= LARGEST);
    value.ok_or_else(|| format!("write a number that is not negative and at most {LARGEST}, such as 70 or 70.5"))
}

pub fn target(text: &str, percent: bool) -> Result<Milli, String> {
    match number(text, percent)? {
        Milli::ZERO => Err("a target must be at least 0.001; set it to what one replica should carry".into()),
        target => Ok(target),
    }
}

pub fn window(text: &str) -> Result<Duration, String> {
    time::parse(text)
        .filter(|time| (STEP..=MAX_WINDOW).contains(time))
        .ok_or_else(|| "write a time from 1s to 5m, such as 30s".into())
}

/// A bare number is refused, since `200` could mean seconds or milliseconds.
pub fn latency(text: &str) -> Result<Duration, String> {
    let has_unit = text.ends_with(char::is_alphabetic);
    let allowed = Duration::from_millis(1)..=Duration::from_secs(600);
    time::parse(text)
        .filter(|time| has_unit && allowed.contains(time))
        .ok_or_else(|| "write a time from 1ms to 10m with its unit, such as 2s or 500ms".into())
}

pub fn percentile(text: &str) -> Result<f64, String> {
    let digits = text.strip_prefix(['p', 'P']).or_else(|| text.strip_suffix('%')).unwrap_or(text);
    digits
        .trim()
        .parse()
        .ok()
        .filter(|percentile| (50.0..=99.9).contains(percentile))
        .ok_or_else(|| "write a percentile from 50 to 99.9, such as 95, p95 or 95%".into())
}

pub fn metric(text: &str) -> Result<Metric, String> {
    let name = text.to_ascii_lowercase().replace('-', "_");
    Metric::all().find(|metric| metric.name() == name).ok_or_else(|| {
        if ["ttft", "itl"].contains(&name.as_str()) {
            return format!("a latency goal is a key of its own; write {name}: 2s in place of metric and targetValue");
        }
        let names = || Metric::all().map(Metric::name);
        let hint = nearest(&name, names()).map(|near| format!("did you mean {near}? ")).unwrap_or_default();
        format!("unknown metric; {hint}The metrics are {}", names().collect::<Vec<_>>().join(", "))
    })
}

pub fn aggregation(text: &str) -> Result<Aggregation, String> {
    use Aggregation::*;
    choice(text, &[("avg", Avg), ("max", Max), ("min", Min), ("sum", Sum)])
}

pub fn policy(text: &str, signal: &Signal) -> Result<Policy, String> {
    let policy = choice(text, &[("plain", Policy::Plain), ("forecast", Policy::Forecast)])?;
    if policy == Policy::Forecast && !signal.is_load() {
        let fix = "use requests, request_rate, gpu_utilization or gpu_sm_activity, or remove it";
        return Err(format!("{} is no measure of load to forecast; {fix}", signal.name()));
    }
    Ok(policy)
}

pub fn scale_to_zero(text: &str) -> Result<ScaleToZero, String> {
    choice(text, &[("auto", ScaleToZero::Auto), ("always", ScaleToZero::Always)])
}

pub fn scale_in(text: &str) -> Result<ScaleIn, String> {
    choice(text, &[("auto", ScaleIn::Auto), ("always", ScaleIn::Always)])
}

/// The name travels in a URL, which Kubernetes clients put in lower case.
pub fn metric_name(text: &str) -> Result<String, String> {
    name(text, "-_.").ok_or_else(|| "use up to 63 letters, digits, '-', '_' and '.'".into())
}

pub fn container(text: &str) -> Result<String, String> {
    name(text, "-").ok_or_else(|| "write the name of one container: up to 63 letters, digits and '-'".into())
}

pub fn series(text: &str) -> Result<SeriesSelector, String> {
    text.parse().map_err(|fix: &str| fix.into())
}

pub fn port(text: &str) -> Result<Port, String> {
    let port = match text.parse() {
        Ok(number) => (number > 0).then_some(Port::Number(number)),
        Err(_) => name(text, "-").filter(|name| name.contains(char::is_alphabetic)).map(Port::Name),
    };
    port.ok_or_else(|| "write a number from 1 to 65535, or the name of one of the pod's ports".into())
}

/// A Service's name, and its pods' port if one is given.
pub fn gateway(text: &str) -> Result<(String, Option<Port>), String> {
    if text.contains(['.', '/']) {
        return Err("a gateway must be in the ScaledObject's own namespace; write only the name of its Service".into());
    }
    let (service, own_port) = text.split_once(':').map_or((text, None), |(service, port)| (service, Some(port)));
    let service = name(service, "-").filter(|service| !service.is_empty());
    Ok((
        service.ok_or("write the name of a Service, such as chat-epp or chat-epp:9090")?,
        own_port.map(port).transpose()?,
    ))
}

pub fn path(text: &str) -> Result<String, String> {
    let path = if text.starts_with('/') || text.contains("://") { text.into() } else { format!("/{text}") };
    if PageLocation::is_safe_path(&path) {
        Ok(path)
    } else {
        Err("write a path such as /metrics; the host is always the pod".into())
    }
}

pub fn flag(text: &str) -> Result<bool, String> {
    choice(text, &[("true", true), ("false", false)])
}

pub fn selector(text: &str) -> Result<Selector, String> {
    text.parse().map_err(|error: BadSelector| error.to_string())
}

fn name(text: &str, extra: &str) -> Option<String> {
    let valid = text.len() <= 63 && text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c));
    valid.then(|| text.to_ascii_lowercase())
}

pub fn choice<T: Copy>(text: &str, options: &[(&str, T)]) -> Result<T, String> {
    let found = options.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| format!("write {}", options.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ")))
}

pub fn names(text: &str) -> Result<Vec<String>, String> {
    let names: std::collections::BTreeSet<&str> = text.split(',').map(str::trim).collect();
    if names.contains("") {
        return Err("write one name, or several with commas between them".into());
    }
    Ok(names.into_iter().map(Into::into).collect())
}

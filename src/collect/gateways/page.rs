//! One page of a gateway, reduced to the figures of one model.

use std::collections::BTreeSet;

use super::{
    filter::{GatewayFilter, MAX_OTHER_MODELS, sum_name},
    table::{GATEWAYS, Gateway},
};
use crate::{
    collect::{
        engines::latency,
        scraping::{HeapSize, PageReader},
    },
    model::{
        exposition::{Filter, Names, Sample},
        gateway::{GatewayGauges, GatewayTraits},
        histogram::Histogram,
        observation::NoSampleReason,
        page::plausible,
        series_selector::SeriesSelector,
    },
};

const UNLISTED: GatewayTraits = GatewayTraits { name: "the gateway", can_wake: true, includes_engines: false };

#[derive(Clone, PartialEq)]
pub struct GatewayReader {
    /// With none, all count.
    pub models: Vec<String>,
    pub series: Option<SeriesSelector>,
}

#[derive(Clone, Debug)]
pub struct GatewayFigures {
    pub traits: GatewayTraits,
    pub gauges: GatewayGauges,
    /// Counters, which appear with their first request.
    pub arrivals: Option<f64>,
    pub evictions: Option<f64>,
    pub first_token: Option<Histogram>,
    /// Whether the page has any series of the model, and any of another.
    pub has_own_series: bool,
    pub has_other_models: bool,
}

impl GatewayFigures {
    pub fn counted(&self) -> f64 {
        self.arrivals.unwrap_or(0.0) + self.evictions.unwrap_or(0.0)
    }

    pub fn empty(traits: GatewayTraits) -> Self {
        let gauges = GatewayGauges::default();
        Self {
            traits,
            gauges,
            arrivals: None,
            evictions: None,
            first_token: None,
            has_own_series: false,
            has_other_models: false,
        }
    }
}

impl HeapSize for GatewayFigures {
    fn heap_size(&self) -> usize {
        self.first_token.as_ref().map_or(0, HeapSize::heap_size)
    }
}

impl PageReader for GatewayReader {
    type Figures = GatewayFigures;
    const USUAL_PORTS: &[u16] = &[9090, 8000, 8001, 8080, 80];
    const MAX_READERS: usize = 256;
    const KEYS: [&str; 3] =
        ["the port in gateway, as NAME:PORT", "its annotation prometheus.io/path", "gatewayCredentials"];

    fn known_names(with_buckets: bool) -> impl Iterator<Item = &'static str> {
        GATEWAYS.iter().flat_map(move |gateway| {
            gateway.signs.iter().copied().chain(gateway.saturation).chain(gateway.names_by_model(with_buckets))
        })
    }

    fn own_series(&self) -> Option<&SeriesSelector> {
        self.series.as_ref()
    }

    fn filter<'a>(readers: &'a [Self], known_names: &'a Names) -> Box<dyn Filter + 'a> {
        Box::new(GatewayFilter::new(readers, known_names))
    }

    fn fits(&self, samples: &[Sample]) -> bool {
        match &self.series {
            Some(series) => sum_of(series, samples).is_some(),
            None => recognize(samples).is_some(),
        }
    }

    fn read(&self, samples: &[Sample]) -> Result<GatewayFigures, NoSampleReason> {
        let figures = match &self.series {
            Some(series) => read_series(series, samples),
            None => read_listed(recognize(samples).ok_or_else(unrecognized)?, &self.models, samples)?,
        };
        let GatewayGauges { in_flight, before_first_token, .. } = figures.gauges;
        let is_possible = in_flight + before_first_token <= 1e9 && figures.counted().is_finite();
        is_possible
            .then_some(figures)
            .ok_or_else(|| NoSampleReason::Fault("its metrics give an impossible value".into()))
    }
}

fn recognize(samples: &[Sample]) -> Option<&'static Gateway> {
    let is_present = |name: &str| samples.iter().any(|sample| sample.is_named(name));
    GATEWAYS.iter().find(|gateway| gateway.signs.iter().copied().chain(gateway.names_by_model(false)).any(is_present))
}

fn unrecognized() -> NoSampleReason {
    let names: Vec<_> = GATEWAYS.iter().map(|gateway| gateway.traits.name).collect();
    let fix = "set the port, as in gateway: NAME:PORT, or name its series in gatewaySeries";
    NoSampleReason::Fault(format!("its page is not that of {}; {fix}", names.join(", ")).into())
}

fn sum_of(series: &SeriesSelector, samples: &[Sample]) -> Option<f64> {
    let name = sum_name(series);
    samples.iter().find(|sample| sample.name == name).map(|sample| sample.value)
}

fn read_series(series: &SeriesSelector, samples: &[Sample]) -> GatewayFigures {
    let sum = sum_of(series, samples);
    let (held, arrivals) = if series.is_rate { (0.0, sum) } else { (sum.unwrap_or(0.0), None) };
    let gauges = GatewayGauges::holding(held);
    GatewayFigures { gauges, arrivals, has_own_series: sum.is_some(), ..GatewayFigures::empty(UNLISTED) }
}

fn read_listed(gateway: &Gateway, models: &[String], samples: &[Sample]) -> Result<GatewayFigures, NoSampleReason> {
    let by_model: Vec<&Sample> =
        samples.iter().filter(|sample| gateway.names_by_model(true).any(|name| sample.is_named(name))).collect();
    if let Some(count @ 2..) =
        gateway.served.filter(|_| models.is_empty()).map(|served| count_models(gateway, served, &by_model))
    {
        let (name, count) =
            (gateway.traits.name, if count > MAX_OTHER_MODELS { "many".into() } else { count.to_string() });
        return Err(NoSampleReason::NotOffered(
            format!("{name} serves {count} models; name this workload's in gatewayModel").into(),
        ));
    }
    let is_own = |sample: &Sample| {
        models.is_empty()
            || models.iter().any(|model| gateway.model_labels.iter().any(|label| sample.label(label) == model))
    };
    let own: Vec<Sample> = by_model.iter().copied().filter(|sample| is_own(sample)).cloned().collect();
    let sum_where = |names: &[&str], counts: &dyn Fn(&Sample) -> bool| {
        let name = names.iter().find(|name| own.iter().any(|sample| sample.is_named(name)));
        let series = own.iter().filter(|sample| name.is_some_and(|name| sample.is_named(name)) && counts(sample));
        series.map(|sample| plausible(sample.value)).reduce(|sum, value| sum + value)
    };
    let sum = |names| sum_where(names, &|_| true);
    let evictions = |(names, label, codes): (&[&str], &str, &[&str])| {
        sum_where(names, &|sample| codes.contains(&sample.label(label)))
    };
    let in_flight = sum(gateway.in_flight).unwrap_or(0.0);
    let saturation = |stage: &str| {
        let name = gateway.saturation?;
        samples.iter().find(|sample| sample.is_named(name) && sample.label("stage") == stage).map(|sample| sample.value)
    };
    // It may hold requests before a pool is quite full, and then it is for the fuller one.
    let not_for = |stage, other| match saturation(stage).zip(saturation(other)) {
        Some((own, other)) if own < 1.0 && own < other => in_flight,
        _ => 0.0,
    };
    Ok(GatewayFigures {
        traits: gateway.traits,
        gauges: GatewayGauges {
            in_flight,
            before_first_token: sum(gateway.before_first_token).unwrap_or(0.0),
            not_for_prefill: not_for("prefill", "decode"),
            not_for_decode: not_for("decode", "prefill"),
        },
        arrivals: sum(gateway.arrivals),
        evictions: gateway.evictions.and_then(evictions),
        first_token: gateway
            .first_token
            .iter()
            .find_map(|names| latency::histogram(&own, names, gateway.streaming_label)),
        has_own_series: !own.is_empty(),
        has_other_models: own.len() < by_model.len(),
    })
}

/// Those that have been served, so that a client's typing mistake is no model. Before any has, all that are named.
fn count_models(gateway: &Gateway, served: &[&str], samples: &[&Sample]) -> usize {
    let model_of = |sample: &&Sample| {
        gateway.model_labels.iter().map(|label| sample.label(label).to_owned()).find(|name| !name.is_empty())
    };
    let served = samples.iter().filter(|sample| served.iter().any(|name| sample.is_named(name)));
    match served.filter_map(model_of).collect::<BTreeSet<_>>().len() {
        0 => samples.iter().filter_map(model_of).collect::<BTreeSet<_>>().len(),
        count => count,
    }
}

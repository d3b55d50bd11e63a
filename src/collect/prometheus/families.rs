//! The names under which a server may have each exporter's and engine's series.

use super::selection::{Family, SeriesName};
use crate::{
    collect::{
        engines::table::ENGINES,
        exporters::{EXPORTERS, Exporter},
    },
    model::metric::GpuMetric,
};

pub fn of_gpus(metric: GpuMetric) -> Vec<Family> {
    let spelled = |exporter: &'static Exporter| {
        exporter.spellings.iter().map(move |spelling| {
            let name = |listed: &str| SeriesName { stored: spelling.of(listed), listed: listed.into(), is_sign: true };
            Family(exporter.names_for(metric).into_iter().map(name).collect())
        })
    };
    EXPORTERS.iter().flat_map(spelled).filter(|family| !family.0.is_empty()).collect()
}

pub fn of_engines(with_buckets: bool) -> Vec<Family> {
    let families = ENGINES.iter().flat_map(|engine| {
        let plain = engine.names().map(|name| (name, engine.is_sign(name)));
        with_and_without_colons(plain.chain(engine.histogram_names(with_buckets).map(|name| (name, false))).collect())
    });
    let unused_worker = crate::collect::engines::unused::DYNAMO_NAMES.map(|name| (name, true));
    families.chain(with_and_without_colons(unused_worker.into())).collect()
}

pub fn of_series(name: &str) -> Vec<Family> {
    with_and_without_colons(vec![(name, true)])
}

/// Collectors such as OpenTelemetry's write a colon as an underscore. Each name comes with whether it is a sign.
fn with_and_without_colons(names: Vec<(&str, bool)>) -> Vec<Family> {
    let family = |colon: &str| {
        let name = |(listed, is_sign): &(&str, bool)| SeriesName {
            stored: listed.replace(':', colon),
            listed: (*listed).into(),
            is_sign: *is_sign,
        };
        Family(names.iter().map(name).collect())
    };
    let mut families = vec![family(":"), family("_")];
    families.dedup();
    families
}

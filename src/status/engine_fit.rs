//! Whether the server that a pod's spec names can give what a trigger scales on. It is for where no metrics page tells.

use super::finding::Finding;
use crate::{
    collect::engines::table::ENGINES,
    model::{
        recommendation::{Program, Recommendation},
        trigger::Signal,
    },
};

pub fn misfit(program: &Program, signal: &Signal) -> Option<Finding> {
    let engines = || ENGINES.iter().filter(|engine| program.is(engine.name));
    let lack = match signal {
        Signal::Goal(_) | Signal::Engine(_) if engines().next().is_none() => "has no metrics page".into(),
        Signal::Goal(_) if engines().all(|engine| engine.latency.is_none()) => {
            "lacks the histograms that a latency goal needs".into()
        }
        Signal::Engine(metric) if !engines().any(|engine| engine.offers(*metric)) => {
            format!("does not offer {}", signal.name())
        }
        _ => return None,
    };
    Some(Finding::failure(
        format!("the pods run {}, which {lack}", program.name),
        Recommendation::fix_for(program.name),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::trigger::{Metadata, Trigger, sources};

    #[test]
    fn every_engine_is_recommended_a_trigger_that_its_page_supports() {
        for engine in &ENGINES {
            let row = Recommendation::for_engine(engine.name).unwrap_or_else(|| panic!("{} has no row", engine.name));
            let (key, value) = row.signal.split_once(": ").unwrap();
            let mut metadata = Metadata::from([(key.into(), value.into())]);
            metadata.extend(row.target.map(|(target, _)| ("targetValue".into(), target.to_string())));
            let is_supported = match Trigger::declared(&metadata, &sources::built_in()).unwrap().signal {
                Signal::Goal(_) => engine.latency.is_some(),
                Signal::Engine(metric) => engine.offers(metric) && engine.latency.is_none(),
                _ => false,
            };
            assert!(is_supported, "{}", engine.name);
        }
    }
}

//! Finds under which names and labels a server has a workload's series.

use std::time::Duration;

use anyhow::bail;
use humantime::format_duration;

use super::{HistoryRequest, pager::Patience};
use crate::{
    collect::{
        engines::table::ENGINES,
        prometheus::{
            families, promql,
            scrapes::{TARGET_NAMESPACE_LABELS, TARGET_POD_LABELS},
            selection::{self, Family, SeriesName},
            server::Asker,
        },
    },
    model::scaled_object::ScaleTarget,
};

/// Most workloads have a pod now, and a short range is cheap to search.
const RECENT: Duration = Duration::from_secs(600);
/// A wrong URL should not take long to show.
const PATIENCE: Duration = Duration::from_secs(3);
/// The characters of the names that Kubernetes generates.
const GENERATED: &str = "[bcdfghjklmnpqrstvwxz2456789]";
/// It cuts a name to this length, before it adds 5 of them.
const MAX_STEM: usize = 58;

pub struct Found {
    pub matchers: String,
    /// The first is a gauge that each of the engine's pages has.
    pub names: Vec<SeriesName>,
}

pub async fn find(asker: Asker<'_>, request: &HistoryRequest<'_>) -> anyhow::Result<Found> {
    let (families, mut patience) = (families::of_engines(true), Patience::new(PATIENCE));
    let in_cluster = asker.server.config.labels.iter().map(|(label, own)| format!("{label}={}", promql::string(own)));
    let with = |own: &[String]| own.iter().cloned().chain(in_cluster.clone()).collect::<Vec<_>>().join(",");
    let mut search = async |matchers: &str, range: Duration| loop {
        match selection::present(asker, &families, matchers, range).await {
            Ok(found) => break anyhow::Ok(found.into_iter().next()),
            Err(error) => patience.wait_after(error).await?,
        }
    };
    let namespaces = TARGET_NAMESPACE_LABELS.map(|label| format!("{label}={}", promql::string(request.namespace)));
    let pods = TARGET_POD_LABELS.map(|label| format!("{label}=~{}", promql::string(&pod_pattern(request.target))));
    for range in [RECENT.min(request.since), request.since] {
        for matchers in namespaces.iter().flat_map(|own| pods.iter().map(|pod| with(&[own.clone(), pod.clone()]))) {
            if let Some(family) = search(&matchers, range).await? {
                return Ok(Found { matchers, names: needed(family) });
            }
        }
    }
    let (target, since) = (request.target, format_duration(request.since));
    if search(&with(&[]), RECENT).await?.is_some() {
        bail!(
            "Prometheus has inference engines' series, but none in the last {since} for the pods of {target} in the \
             namespace {}; check the name and -n, and that a PodMonitor gives its pods' series the labels namespace and pod",
            request.namespace
        );
    }
    bail!(
        "Prometheus has no series of vLLM or SGLang, such as vllm:num_requests_running; have it scrape the pods of {target}, \
         or install gpu-scaler and let that watch them, with the annotation {}",
        crate::model::preview::ANNOTATION
    )
}

/// The names of the pods that the workload has had.
fn pod_pattern(target: &ScaleTarget) -> String {
    let stem = format!("{}-", target.name);
    if target.kind == "StatefulSet" {
        return format!("{}[0-9]+", regex_lite::escape(&stem));
    }
    let cut = regex_lite::escape(stem.get(..MAX_STEM).unwrap_or(&stem));
    // A hash has up to 10 characters, and may be cut with the dash after it.
    match stem.len() + 11 > MAX_STEM {
        true => format!("{cut}{GENERATED}{{0,10}}-?{GENERATED}{{5}}"),
        false => format!("{cut}{GENERATED}{{6,10}}-{GENERATED}{{5}}"),
    }
}

/// Without the series that no goal reads.
fn needed(family: Family) -> Vec<SeriesName> {
    let is_unread = |name: &str| {
        ENGINES.iter().any(|engine| {
            let requests = engine.requests.iter().copied().flatten().map(|(own, _)| *own);
            let waits = engine.wait.into_iter().flat_map(|(time, _, count)| [time, count]);
            requests.chain(waits).chain(engine.durations.iter().flat_map(|own| own.parts(true))).any(|own| own == name)
        })
    };
    let mut names: Vec<SeriesName> = Vec::new();
    for name in family.0.into_iter().filter(|name| !is_unread(&name.listed)) {
        if names.iter().all(|known| known.stored != name.stored) {
            names.push(name);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workloads_pods_are_told_from_those_of_one_with_a_longer_name() {
        let owns = |kind, name: &str, pod: &str| {
            let pattern = pod_pattern(&ScaleTarget::apps(kind, name));
            regex_lite::Regex::new(&format!("^(?:{pattern})$")).unwrap().is_match(pod)
        };
        assert!(owns("Deployment", "chat", "chat-84c45f8d4f-x2dht") && owns("StatefulSet", "chat", "chat-12"));
        for pod in ["chat-api-84c45f8d4f-x2dht", "chat-0", "chat-v2-x2dht"] {
            assert!(!owns("Deployment", "chat", pod), "{pod}");
        }
        assert!(!owns("StatefulSet", "chat", "chat-api-0") && !owns("StatefulSet", "a.b", "axb-0"));
        for length in [50, 60] {
            let name = "m".repeat(length);
            assert!(owns("Deployment", &name, &format!("{}x2dht", &format!("{name}-84c45f8d4f-")[..MAX_STEM])));
        }
    }
}

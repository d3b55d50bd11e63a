//! Checks of prefill and decode pools, and of the objects that share a gateway.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Section, some_of};
use crate::{
    model::trigger::Trigger,
    status::survey::{json::Json, object::Object},
};

#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Prefill,
    Decode,
}

/// What gives a pool away in a container's arguments, once all but letters has been taken out of them.
const ARGUMENTS: [(&str, Pool); 6] = [
    ("disaggregationmodeprefill", Pool::Prefill),
    ("isprefillworker", Pool::Prefill),
    ("kvrolekvproducer", Pool::Prefill),
    ("disaggregationmodedecode", Pool::Decode),
    ("isdecodeworker", Pool::Decode),
    ("kvrolekvconsumer", Pool::Decode),
];
const ROLE_LABELS: [&str; 3] =
    ["llm-d.ai/role", "disaggregatedset.x-k8s.io/role", "nvidia.com/dynamo-sub-component-type"];

fn pool_of(template: &Value) -> Option<Pool> {
    let words = template
        .containers("/spec")
        .into_iter()
        .map(|container| format!("{}{}", container["command"], container["args"]));
    let letters: String = words.collect::<String>().to_lowercase().matches(char::is_alphabetic).collect();
    let labels = template.labels("/metadata/labels");
    let is_kserves = labels.get("app.kubernetes.io/part-of").is_some_and(|own| own == "llminferenceservice");
    let by_label = match ROLE_LABELS.iter().find_map(|label| labels.get(*label)).map(String::as_str) {
        Some("prefill") => Some(Pool::Prefill),
        // A server that does both is often labelled as decode too, though not by KServe.
        Some("decode") if is_kserves || letters.contains("kvtransferconfig") => Some(Pool::Decode),
        _ => None,
    };
    ARGUMENTS.iter().find(|(argument, _)| letters.contains(argument)).map(|(_, pool)| *pool).or(by_label)
}

pub fn goal_fits_pool(section: &mut Section, at: &str, trigger: &Trigger, template: &Value) {
    let Some((goal, pool)) = trigger.signal.goal().zip(pool_of(template)) else { return };
    let cause = match pool {
        Pool::Prefill if goal.itl.is_some() => "this is a prefill pool, which has no time between tokens",
        Pool::Decode if goal.ttft.is_some() => {
            "this is a decode pool, and more of its replicas do not speed up a first token"
        }
        Pool::Prefill | Pool::Decode => return,
    };
    let fix = "give the decode pool itl alone, and the prefill pool ttft alone";
    section.fail("pools", format!("{at} states a latency goal, but {cause}"), fix);
}

/// A namespace, a Service, a model or series, and whether the goal is a decode pool's. A held request needs both pools,
/// so a decode pool rightly counts it beside its prefill pool.
type Counted<'a> = (&'a str, String, Option<String>, bool);

/// The objects that count each gateway's held requests.
pub struct GatewayUsers<'a>(BTreeMap<Counted<'a>, Vec<&'a str>>);

fn counted_gateways(object: &Object) -> impl Iterator<Item = Counted<'_>> {
    let counting = object
        .triggers()
        .filter_map(|trigger| trigger.parsed())
        .filter(|trigger| trigger.signal.counts_waiting_requests());
    counting.filter_map(|trigger| {
        let gateway = trigger.optional_keys().gateway()?.clone();
        Some((
            object.json.namespace(),
            gateway.service,
            gateway.models.first().cloned().or(gateway.series.map(|series| series.text)),
            trigger.signal.goal().is_some_and(|goal| goal.ttft.is_none()),
        ))
    })
}

impl<'a> GatewayUsers<'a> {
    pub fn among(objects: &[&'a Object]) -> Self {
        let mut users: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for object in objects {
            counted_gateways(object).for_each(|gateway| users.entry(gateway).or_default().push(object.json.name()));
        }
        Self(users)
    }

    pub fn check(&self, section: &mut Section, object: &'a Object) {
        let users = counted_gateways(object).filter_map(|gateway| self.0.get(&gateway)).flatten().copied();
        let others: Vec<&str> = users.filter(|name| *name != object.json.name()).take(100).collect();
        if !others.is_empty() {
            let cause = format!(
                "{} counts the same requests at the gateway, so each held request adds replicas twice",
                some_of(&others)
            );
            section.warn(
                "gateway",
                cause,
                "give each model its gatewayModel; of two pools, give the prefill pool ttft alone and the decode pool itl alone",
            );
        }
    }
}

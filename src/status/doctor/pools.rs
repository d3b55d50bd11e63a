//! Checks of prefill and decode pools, and of the objects that share a gateway.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::{Section, some_of};
use crate::{
    model::{scaled_object::ObjectName, trigger::Trigger},
    status::survey::{json::Json, object::Object},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

/// A namespace, a Service, a model or series, and a pool. What llm-d's picker holds counts only for the pool that is
/// full, so a prefill pool and a decode pool may both name it.
type Counted = (String, String, Option<String>, Option<Pool>);

/// The objects that count each gateway's held requests.
#[derive(Default)]
pub struct GatewayUsers {
    users: BTreeMap<Counted, BTreeSet<String>>,
    /// With whether its pods are Dynamo's workers of one pool.
    counted: HashMap<ObjectName, (Vec<Counted>, bool)>,
}

impl GatewayUsers {
    /// `template` is that of the object's pods, or null.
    pub fn add(&mut self, object: &Object, template: &Value) {
        let triggers = object.triggers().filter_map(|trigger| trigger.parsed());
        for trigger in triggers.filter(|trigger| trigger.signal.counts_waiting_requests()) {
            let Some(gateway) = trigger.optional_keys().gateway().cloned() else { continue };
            let (target, known) = (object.target().name, pool_of(template));
            // Dynamo's frontend does not tell at which pool a request is.
            let is_dynamos = known.is_some() && template.to_string().contains("dynamo");
            let pool = known.filter(|_| !is_dynamos).or(match () {
                _ if known.is_some() => None,
                _ if target.contains("prefill") => Some(Pool::Prefill),
                _ if trigger.signal.goal().is_some_and(|goal| goal.ttft.is_none()) => Some(Pool::Decode),
                _ => target.contains("decode").then_some(Pool::Decode),
            });
            let mut names: Vec<_> = gateway.models.into_iter().map(Some).collect();
            if names.is_empty() {
                names.push(gateway.series.map(|series| series.text));
            }
            for name in names {
                let key = (object.json.namespace().into(), gateway.service.clone(), name, pool);
                self.users.entry(key.clone()).or_default().insert(object.json.name().into());
                self.counted.entry(object.name()).or_insert((Vec::new(), is_dynamos)).0.push(key);
            }
        }
    }

    pub fn check(&self, section: &mut Section, object: &Object) {
        let Some((counted, is_dynamos)) = self.counted.get(&object.name()) else { return };
        let users = counted.iter().flat_map(|key| &self.users[key]);
        let others: BTreeSet<_> = users.filter(|name| *name != object.json.name()).take(100).collect();
        if !others.is_empty() {
            let cause = format!(
                "{} counts the same requests at the gateway, so each held request adds replicas twice",
                some_of(&Vec::from_iter(others))
            );
            let fix = match is_dynamos {
                true => "remove gateway from both pools",
                false => "give each of them a gatewayModel of its own",
            };
            section.warn("gateway", cause, fix);
        }
    }
}

//! Who holds the cluster's GPUs. The pods are listed with the user's own rights, so nobody learns more than kubectl tells them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kube::api::ListParams;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{json::Json, session::list_and_keep};
use crate::{
    kube::{
        api::client::Api,
        cluster::kinds::{Item, Pods},
    },
    model::{
        replica,
        text::{counted, printable, some_of},
    },
    status::{shortage::HOLDERS, trigger::TriggerStatus},
};

/// For all the pods of a large cluster. After that, the workloads' own namespaces have to do.
const TIME_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone, Default, Serialize)]
pub struct Holders {
    /// The largest comes first.
    pub workloads: Vec<Holder>,
    /// The pods that are left out, and why.
    pub unseen: Option<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub namespace: String,
    pub name: String,
    pub priority_class: Option<String>,
    pub gpus: u64,
}

impl Holders {
    /// Of the whole cluster, or else of these namespaces.
    pub async fn read(api: &Api, namespaces: BTreeSet<&str>) -> Self {
        let list = async |namespace| {
            let placed = ListParams::default().fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed");
            list_and_keep(api, "/api/v1", namespace, "pods", placed, Holder::of_pod).await
        };
        let why = match tokio::time::timeout(TIME_LIMIT, list("")).await {
            Ok(Ok(pods)) => return Self { workloads: add_up(pods), unseen: None },
            Ok(Err(failure)) if failure.code == Some(403) => "you may not list".into(),
            Ok(Err(failure)) => format!("could not be listed ({failure})"),
            Err(_) => "take too long to list".into(),
        };
        let mut pods = Vec::new();
        for namespace in namespaces {
            pods.extend(list(namespace).await.unwrap_or_default());
        }
        Self { workloads: add_up(pods), unseen: Some(format!("pods of other namespaces, which {why}")) }
    }

    /// Whether the workload's advice is about them.
    pub fn matter_to(workload: &TriggerStatus) -> bool {
        workload.conditions.iter().any(|condition| condition.fix.contains(HOLDERS))
    }

    /// `target` is the name of the workload's own pods' owner, which is left out.
    pub fn name_in(&self, workload: &mut TriggerStatus, target: &str) {
        let describe = |holder: &Holder| {
            let class = holder.priority_class.as_ref().map(|class| format!(", priority {class}")).unwrap_or_default();
            format!("{}/{} ({}{class})", holder.namespace, holder.name, counted(holder.gpus, "GPU"))
        };
        let others = self.workloads.iter().filter(|own| own.namespace != workload.namespace || own.name != target);
        let seen = some_of(&others.map(describe).collect::<Vec<_>>());
        let names = match (seen.is_empty(), &self.unseen) {
            (true, None) => "other workloads, though none holds one now".into(),
            (true, Some(unseen)) => unseen.clone(),
            (false, None) => seen,
            (false, Some(unseen)) => format!("{seen} or by {unseen}"),
        };
        let of_conditions = workload.conditions.iter_mut().flat_map(|own| [&mut own.message, &mut own.fix]);
        let texts = of_conditions.chain(workload.findings.iter_mut().filter_map(|finding| finding.fix.as_mut()));
        texts.for_each(|text| *text = text.replace(HOLDERS, &names));
    }
}

impl Holder {
    fn of_pod(pod: &Value) -> Option<Self> {
        let gpus = Some(Item::<Pods>::deserialize(pod).ok()?.spec.gpus()).filter(|gpus| *gpus > 0)?;
        let labels = pod.labels("/metadata/labels").into_iter().collect();
        let owner = pod.list("/metadata/ownerReferences").iter().find(|owner| owner["controller"] == true);
        let name = match (replica::labels::group(&labels), owner) {
            (Some((set, _)), _) => set,
            // Its name is a Deployment's or a Rollout's, and a hash.
            (_, Some(owner)) if owner["kind"] == "ReplicaSet" => {
                owner.text("/name").rsplit_once('-').map_or(owner.text("/name"), |(name, _)| name)
            }
            (_, Some(owner)) => owner.text("/name"),
            (_, None) => pod.name(),
        };
        Some(Self {
            namespace: pod.namespace().into(),
            name: printable(name, 100),
            priority_class: pod.at("/spec/priorityClassName").as_str().map(Into::into),
            gpus: gpus.into(),
        })
    }
}

fn add_up(pods: Vec<Holder>) -> Vec<Holder> {
    let mut totals = BTreeMap::new();
    for Holder { namespace, name, priority_class, gpus } in pods {
        *totals.entry((namespace, name, priority_class)).or_default() += gpus;
    }
    let holder = |((namespace, name, priority_class), gpus)| Holder { namespace, name, priority_class, gpus };
    let mut holders: Vec<_> = totals.into_iter().map(holder).collect();
    holders.sort_by_key(|holder| Reverse(holder.gpus));
    holders
}

//! Gathers what the checks look at. What cannot be read is noted, and the rest goes on.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    json::Json,
    object::{Declared, Object},
    scalers,
    scalers::Scalers,
    session::{Session, get_or_list, list},
};
use crate::{
    kube::{
        api::{
            access::{Right, is_allowed},
            client::Api,
            failure::Failure,
        },
        cluster::scales,
    },
    model::{
        scaled_object::{self, ObjectName},
        selector::Selector,
    },
};

pub type Fact<T> = Result<T, Failure>;

const KEDA: &str = "/apis/keda.sh/v1alpha1";
const AT_ONCE: usize = 8;

/// The cluster as a whole.
pub struct Platform {
    pub keda_crds: Fact<Value>,
    pub keda_operator: Option<Value>,
    pub metrics_api: Fact<Value>,
    pub autoscaling: Fact<Value>,
    pub nodes: Fact<Vec<Value>>,
    pub agents: Vec<Value>,
    /// The Deployments of scalers.
    pub installs: Vec<Value>,
    /// Of those that they are told to watch.
    pub deleted_namespaces: BTreeSet<String>,
    /// The agents' DaemonSets that have nodes to run on and name a RuntimeClass that does not exist, with its name.
    pub missing_runtime_classes: Vec<(Value, String)>,
    /// What each scaler's service account may not do.
    pub denied: Fact<Vec<String>>,
    /// The same for deletion costs, without which everything else works.
    pub denied_costs: Vec<String>,
}

/// What surrounds one ScaledObject.
pub struct Surroundings {
    /// `None` when the target does not exist.
    pub scale: Fact<Option<Value>>,
    /// The target itself, or null.
    pub workload: Value,
    pub pods: Vec<Value>,
    /// Every HPA on the same target.
    pub hpas: Fact<Vec<Value>>,
    pub rollouts: Vec<Value>,
    /// The HPA's own requests, made again.
    pub raw: Vec<(String, Fact<Value>)>,
}

/// `name` is a ScaledObject's or a ScaledJob's, or else that of the workload which a ScaledObject scales.
pub async fn objects(session: &Session, name: Option<&str>) -> Fact<Vec<Object>> {
    let Some(api) = &session.api else { return Ok(Vec::new()) };
    let mut all = get_or_list(api, KEDA, &session.namespace, "scaledobjects", name).await?;
    all.extend(get_or_list(api, KEDA, &session.namespace, "scaledjobs", name).await.unwrap_or_default());
    if let Some(name) = name.filter(|_| all.is_empty()) {
        all = get_or_list(api, KEDA, &session.namespace, "scaledobjects", None).await?;
        all.retain(|object| object.text("/spec/scaleTargetRef/name") == name);
    }
    Ok(all.into_iter().map(|json| Object::new(json, None)).collect())
}

pub async fn keda_operator(api: &Api) -> Option<Value> {
    for selector in ["app=keda-operator", "app.kubernetes.io/name=keda-operator"] {
        let found = list(api, "/apis/apps/v1", "", "deployments", selector).await.unwrap_or_default();
        if let Some(operator) = found.into_iter().find(|deployment| deployment.name().ends_with("operator")) {
            return Some(operator);
        }
    }
    None
}

impl Scalers {
    /// Whether the trigger is meant for a gpu-scaler: by the pods behind its address, or else by its looks.
    pub fn own(&self, trigger: &Declared<'_>) -> bool {
        let service = trigger.service().and_then(|name| self.services.get(&name)?.as_ref().ok()?.as_ref());
        match service.filter(|service| !service.pods.is_empty()) {
            Some(service) if service.pods.iter().any(|pod| scalers::container(pod).is_some()) => {
                trigger.record.is_external()
            }
            Some(_) => trigger.looks_ours() && trigger.address().contains("gpu-scaler"),
            None => trigger.looks_ours(),
        }
    }
}

impl Platform {
    pub async fn gather(api: &Api, keda_operator: Option<Value>, scalers: &Scalers) -> Self {
        let agents = "app.kubernetes.io/name=gpu-scaler,app.kubernetes.io/component=agent";
        let (keda_crds, metrics_api, autoscaling, nodes, daemon_sets, agents, installs, denied) = tokio::join!(
            api.get(KEDA),
            api.get("/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.external.metrics.k8s.io"),
            api.get("/apis/autoscaling"),
            list(api, "/api/v1", "", "nodes", ""),
            list(api, "/apis/apps/v1", "", "daemonsets", agents),
            list(api, "/api/v1", "", "pods", agents),
            list(api, "/apis/apps/v1", "", "deployments", scalers::LABELS),
            denied(api, scalers),
        );
        let (denied, denied_costs) = match denied {
            Ok(all) => {
                let (costs, others) = all.into_iter().partition(|right| right.starts_with("patch pods"));
                (Ok(others), costs)
            }
            failure => (failure, Vec::new()),
        };
        let installs = installs.unwrap_or_default();
        Self {
            deleted_namespaces: deleted_namespaces(api, &installs).await,
            missing_runtime_classes: missing_runtime_classes(api, daemon_sets.unwrap_or_default()).await,
            installs,
            denied_costs,
            keda_crds,
            keda_operator,
            metrics_api,
            autoscaling,
            nodes,
            agents: agents.unwrap_or_default(),
            denied,
        }
    }
}

async fn is_gone(api: &Api, path: String) -> bool {
    match api.get::<Value>(&path).await {
        Ok(object) => !object["metadata"]["deletionTimestamp"].is_null(),
        Err(failure) => failure.code == Some(404),
    }
}

async fn deleted_namespaces(api: &Api, installs: &[Value]) -> BTreeSet<String> {
    let watched = installs.iter().flat_map(|own| scalers::watched_namespaces(own.pod_template()));
    let names = watched.filter_map(|own| scaled_object::name(own).ok());
    let each =
        stream::iter(names).map(async |name| is_gone(api, format!("/api/v1/namespaces/{name}")).await.then_some(name));
    each.buffered(AT_ONCE).filter_map(std::future::ready).collect().await
}

async fn missing_runtime_classes(api: &Api, daemon_sets: Vec<Value>) -> Vec<(Value, String)> {
    let mut missing = Vec::new();
    for own in daemon_sets.into_iter().filter(|own| own.at("/status/desiredNumberScheduled").as_u64() > Some(0)) {
        let class = own.pod_template().text("/spec/runtimeClassName").to_owned();
        if !class.is_empty() && is_gone(api, format!("/apis/node.k8s.io/v1/runtimeclasses/{class}")).await {
            missing.push((own, class));
        }
    }
    missing
}

async fn denied(api: &Api, scalers: &Scalers) -> Fact<Vec<String>> {
    let needs: BTreeSet<_> = scalers.all.iter().flat_map(|scaler| needed_rights(&scaler.pod)).collect();
    let mut denied = Vec::new();
    for (account, right @ Right { namespace, verb, resource, .. }) in needs {
        if !is_allowed(api, &account, right).await? {
            denied.push(format!("{verb} {resource}{}{namespace}", if namespace.is_empty() { "" } else { " in " }));
        }
    }
    Ok(denied)
}

/// What a pod's flags call for, with its service account.
fn needed_rights(pod: &Value) -> Vec<(ObjectName, Right<'_>)> {
    let Some(container) = scalers::container(pod).filter(|own| own.list("/args").contains(&"serve".into())) else {
        return Vec::new();
    };
    let [heals, reports, costs] =
        ["heal-hpa", "reports", "deletion-costs"].map(|flag| container.settings(flag).contains(&"true"));
    let watched = Some(scalers::watched_namespaces(pod)).filter(|named| !named.is_empty()).unwrap_or(vec![""]);
    let lease = container.settings("lease").first().and_then(|lease| lease.split_once('/'));
    let (home, lease) = lease.unwrap_or_default();
    let has_agents = !container.settings("agent-service-account").is_empty();
    let rules = [
        (true, &watched[..], "list watch", "keda.sh", "scaledobjects", ""),
        (true, &watched, "list watch", "", "pods", ""),
        (true, &watched, "list watch", "apps", "deployments", ""),
        (true, &watched, "list watch", "apps", "statefulsets", ""),
        (heals, &watched, "list watch patch", "autoscaling", "horizontalpodautoscalers", ""),
        (costs, &watched, "patch", "", "pods", ""),
        (heals || reports, &watched, "create", "", "events", ""),
        (reports, &watched, "get create update", "gpu-scaler.dev", "scalingreports", ""),
        (!lease.is_empty(), &[home], "get create update", "coordination.k8s.io", "leases", lease),
        (has_agents, &[""], "create", "authentication.k8s.io", "tokenreviews", ""),
    ];
    let account = ObjectName::new(pod.namespace(), pod.at("/spec/serviceAccountName").as_str().unwrap_or("default"));
    let mut rights = Vec::new();
    for (_, namespaces, verbs, group, resource, name) in rules.into_iter().filter(|rule| rule.0) {
        for &namespace in namespaces {
            rights.extend(
                verbs.split(' ').map(|verb| (account.clone(), Right { namespace, verb, group, resource, name })),
            );
        }
    }
    rights
}

/// A namespace's HPAs and Rollouts, by the name of the workload that each refers to. They are listed once for all objects.
struct Referrers {
    hpas: Fact<HashMap<String, Vec<Value>>>,
    rollouts: HashMap<String, Vec<Value>>,
}

impl Referrers {
    async fn list(api: &Api, namespace: &str) -> Self {
        let (hpas, rollouts) = tokio::join!(
            list(api, "/apis/autoscaling/v2", namespace, "horizontalpodautoscalers", ""),
            list(api, "/apis/argoproj.io/v1alpha1", namespace, "rollouts", ""),
        );
        let group = |objects: Vec<Value>, name_path: &str| {
            let mut groups: HashMap<String, Vec<Value>> = HashMap::new();
            for object in objects {
                groups.entry(object.text(name_path).into()).or_default().push(object);
            }
            groups
        };
        Self {
            hpas: hpas.map(|hpas| group(hpas, "/spec/scaleTargetRef/name")),
            rollouts: group(rollouts.unwrap_or_default(), "/spec/workloadRef/name"),
        }
    }
}

impl Surroundings {
    pub async fn of_all(api: &Api, objects: &[&Object]) -> Vec<Self> {
        let namespaces: BTreeSet<&str> = objects.iter().map(|object| object.json.namespace()).collect();
        let listing =
            stream::iter(namespaces).map(async |namespace| (namespace, Referrers::list(api, namespace).await));
        let referrers: HashMap<_, _> = listing.buffered(AT_ONCE).collect().await;
        let each = stream::iter(objects).map(|object| Self::of(api, object, &referrers[object.json.namespace()]));
        each.buffered(AT_ONCE).collect().await
    }

    async fn of(api: &Api, object: &Object, referrers: &Referrers) -> Self {
        let (namespace, target) = (object.json.namespace(), object.target());
        let (mut workload, mut pods) = (Value::Null, Vec::new());
        let scale = async {
            let path = scales::find_path(api, &(namespace.into(), target.clone())).await?;
            let scale: Value = match api.get(&path).await {
                Err(Failure { code: Some(404), .. }) => return Ok(None),
                other => other?,
            };
            workload = api.get(path.trim_end_matches("/scale")).await.unwrap_or_default();
            if scale.text("/status/selector").parse::<Selector>().is_ok() {
                pods =
                    list(api, "/api/v1", namespace, "pods", scale.text("/status/selector")).await.unwrap_or_default();
            }
            Ok(Some(scale))
        };
        let scale = scale.await;
        let on_target = |hpas: &HashMap<String, Vec<Value>>| {
            let named = hpas.get(&target.name).into_iter().flatten();
            named.filter(|hpa| hpa.text("/spec/scaleTargetRef/kind") == target.kind).cloned().collect()
        };
        let hpas = referrers.hpas.as_ref().map(on_target).map_err(Clone::clone);
        let rollouts = referrers.rollouts.get(&target.name).cloned().unwrap_or_default();
        let mut around = Self { scale, workload, pods, hpas, rollouts, raw: Vec::new() };
        for metric in around.own_hpa(object).map(super::hpa::external_metrics).unwrap_or_default() {
            // KEDA tries a failing scaler twice, and each try waits at the gate.
            let request = http::Request::get(object.raw_path(&metric)).body(Vec::new());
            around.raw.push((metric, api.send(request, std::time::Duration::from_secs(10)).await));
        }
        around
    }

    pub fn own_hpa(&self, object: &Object) -> Option<&Value> {
        self.hpas.iter().flatten().find(|hpa| hpa.name() == object.json.text("/status/hpaName"))
    }
}

//! Gathers what the checks look at. What cannot be read is noted, and the rest goes on.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    json::Json,
    object::{Declared, Object},
    scalers,
    scalers::Scalers,
    session::{Session, get_or_list, list},
};
use crate::{
    kube::{
        api::{client::Api, failure::Failure},
        cluster::scales,
    },
    model::selector::Selector,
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
    /// What each scaler's service account may not do.
    pub denied: Fact<Vec<String>>,
}

/// What surrounds one ScaledObject.
pub struct Surroundings {
    /// `None` when the target does not exist.
    pub scale: Fact<Option<Value>>,
    pub template: Value,
    pub pods: Vec<Value>,
    /// Every HPA on the same target.
    pub hpas: Fact<Vec<Value>>,
    pub rollouts: Vec<Value>,
    /// The HPA's own requests, made again.
    pub raw: Vec<(String, Fact<Value>)>,
}

pub async fn objects(session: &Session, name: Option<&str>) -> Fact<Vec<Object>> {
    let Some(api) = &session.api else { return Ok(Vec::new()) };
    let mut all = get_or_list(api, KEDA, &session.namespace, "scaledobjects", name).await?;
    all.extend(get_or_list(api, KEDA, &session.namespace, "scaledjobs", name).await.unwrap_or_default());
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
        let (keda_crds, metrics_api, autoscaling, nodes, agents, denied) = tokio::join!(
            api.get(KEDA),
            api.get("/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.external.metrics.k8s.io"),
            api.get("/apis/autoscaling"),
            list(api, "/api/v1", "", "nodes", ""),
            list(api, "/api/v1", "", "pods", agents),
            denied(api, scalers),
        );
        Self { keda_crds, keda_operator, metrics_api, autoscaling, nodes, agents: agents.unwrap_or_default(), denied }
    }
}

/// A SubjectAccessReview is a question, and nothing is stored.
async fn denied(api: &Api, scalers: &Scalers) -> Fact<Vec<String>> {
    let mut needs = BTreeSet::new();
    for pod in scalers.all.iter().map(|scaler| &scaler.pod) {
        let Some(container) =
            scalers::container(pod).filter(|container| container.list("/args").contains(&json!("serve")))
        else {
            continue;
        };
        let account = (pod.namespace(), pod.at("/spec/serviceAccountName").as_str().unwrap_or("default"));
        let mut rights =
            vec![("keda.sh", "scaledobjects"), ("", "pods"), ("apps", "deployments"), ("apps", "statefulsets")];
        let heals = container.settings("heal-hpa").contains(&"true");
        rights.extend(heals.then_some(("autoscaling", "horizontalpodautoscalers")));
        let mut rights: Vec<_> = rights
            .into_iter()
            .flat_map(|(group, resource)| ["list", "watch"].map(|verb| (verb, group, resource)))
            .collect();
        let reports = container.settings("reports").contains(&"true");
        rights.extend(heals.then_some(("patch", "autoscaling", "horizontalpodautoscalers")));
        rights.extend((heals || reports).then_some(("create", "", "events")));
        rights.extend(
            ["get", "create", "update"]
                .map(|verb| (verb, "gpu-scaler.dev", "scalingreports"))
                .into_iter()
                .filter(|_| reports),
        );
        let namespaces = Some(container.settings("namespace")).filter(|named| !named.is_empty()).unwrap_or(vec![""]);
        needs.extend(
            namespaces
                .into_iter()
                .flat_map(|namespace| rights.clone().into_iter().map(move |right| (account, namespace, right))),
        );
        if !container.settings("agent-service-account").is_empty() {
            needs.insert((account, "", ("create", "authentication.k8s.io", "tokenreviews")));
        }
    }
    let mut denied = Vec::new();
    for ((home, account), namespace, (verb, group, resource)) in needs {
        let spec = json!({
            "user": format!("system:serviceaccount:{home}:{account}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{home}"), "system:authenticated"],
            "resourceAttributes": {"namespace": namespace, "verb": verb, "group": group, "resource": resource},
        });
        let review: Value =
            api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec})).await?;
        if review["status"]["allowed"] != true {
            denied.push(format!("{verb} {resource}{}{namespace}", if namespace.is_empty() { "" } else { " in " }));
        }
    }
    Ok(denied)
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
        let (mut template, mut pods) = (Value::Null, Vec::new());
        let scale = async {
            let path = scales::find_path(api, &(namespace.into(), target.clone())).await?;
            let scale: Value = match api.get(&path).await {
                Err(Failure { code: Some(404), .. }) => return Ok(None),
                other => other?,
            };
            let whole: Value = api.get(path.trim_end_matches("/scale")).await.unwrap_or_default();
            template = whole.pod_template().clone();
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
        let mut around = Self { scale, template, pods, hpas, rollouts, raw: Vec::new() };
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

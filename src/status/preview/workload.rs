//! What a preview needs to know of a workload, from what the `view` role shows.

use std::{num::NonZeroU32, time::Duration};

use anyhow::{Context, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    kube::{
        api::{client::Api, failure::Failure},
        cluster::{
            index::Namespace,
            kinds::{Item, Kind, Pods},
        },
    },
    model::{
        drain::Shutdown,
        observation::{Observation, ObservedPod, PodReadings, Replicas},
        pod::{Pod, made_from},
        preview::ANNOTATION,
        scaled_object::{self, ScaleTarget},
        time::Moment,
    },
    status::survey::{
        json::Json,
        session::{Session, list},
    },
};

/// What the command line says, in place of the cluster.
#[derive(Default)]
pub struct Overrides {
    pub start_up: Option<Duration>,
    pub min_replicas: Option<u32>,
    pub max_replicas: Option<u32>,
    pub gpus: Option<NonZeroU32>,
    pub batch_limit: Option<NonZeroU32>,
}

#[derive(Default)]
pub struct Workload {
    pub namespace: String,
    pub target: ScaleTarget,
    pub annotation: Option<String>,
    /// `None` where no pod tells.
    pub start_up: Option<Duration>,
    pub min_replicas: u32,
    pub max_replicas: Option<u32>,
    pub gpus: u32,
    pub batch_limit: Option<NonZeroU32>,
    pub shutdown: Option<Shutdown>,
    /// The kind of the object from which an operator makes it.
    pub made_from: Option<&'static str>,
    /// What scales it now. A ScaledObject has an HPA too, but then only the first is set.
    pub scaled_object: Option<String>,
    pub hpa: Option<String>,
}

impl Workload {
    /// With no cluster, it has only the overrides.
    pub async fn read(session: &Session, target: ScaleTarget, overrides: &Overrides) -> anyhow::Result<Self> {
        ensure!(!session.namespace.is_empty(), "a preview is of one workload; give its namespace with -n");
        let mut found = Self { namespace: session.namespace.clone(), target, ..Self::default() };
        if let Some(api) = &session.api {
            found.read_cluster(api).await?;
        }
        let min_replicas = overrides.min_replicas.unwrap_or(found.min_replicas).max(1);
        let max_replicas = overrides.max_replicas.or(found.max_replicas);
        if let Some(most) = max_replicas.filter(|most| *most < min_replicas) {
            bail!(
                "its minimum of {min_replicas} is above its maximum of {most}; give --min-replicas or --max-replicas"
            );
        }
        Ok(Self {
            start_up: overrides.start_up.or(found.start_up),
            gpus: overrides.gpus.map_or(found.gpus.max(1), NonZeroU32::get),
            batch_limit: overrides.batch_limit.or(found.batch_limit),
            min_replicas,
            max_replicas,
            ..found
        })
    }

    async fn read_cluster(&mut self, api: &Api) -> anyhow::Result<()> {
        let Self { namespace, target, .. } = &*self;
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{}s/{}", target.kind.to_lowercase(), target.name);
        let own: Value = match api.get(&path).await {
            Err(Failure { code: Some(404), .. }) => {
                bail!("there is no {target} in the namespace {namespace}; check the name and -n")
            }
            other => other.with_context(|| format!("cannot read {target}"))?,
        };
        let selector = kube::core::Selector::try_from(LabelSelector::deserialize(own.at("/spec/selector"))?)?;
        let pods =
            list(api, "/api/v1", namespace, "pods", &selector.to_string()).await.context("cannot list its pods")?;
        let hpas = list(api, "/apis/autoscaling/v2", namespace, "horizontalpodautoscalers", "").await;
        let hpas = hpas.context("cannot list the HPAs")?;
        let scales_it = |hpa: &&Value| {
            hpa.text("/spec/scaleTargetRef/kind") == target.kind && hpa.text("/spec/scaleTargetRef/name") == target.name
        };
        if let Some(hpa) = hpas.iter().find(scales_it) {
            let count = |path| hpa.at(path).as_u64().and_then(|count| u32::try_from(count).ok());
            let (least, most) = (count("/spec/minReplicas").unwrap_or(1), count("/spec/maxReplicas"));
            // Bounds that fix the count are not the goal's.
            if most > Some(least) {
                (self.min_replicas, self.max_replicas) = (least, most);
            }
            let owner = hpa.list("/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "ScaledObject");
            self.scaled_object = owner.and_then(|owner| scaled_object::name(owner.text("/name")).ok());
            self.hpa = scaled_object::name(hpa.name()).ok().filter(|_| owner.is_none());
        }

        let observed = |record| ObservedPod { record, readings: PodReadings::default() };
        let pods: Vec<_> = pods.iter().filter_map(record).filter(|pod| pod.start_up.is_some()).map(observed).collect();
        self.start_up = (!pods.is_empty())
            .then(|| Observation { pods, ..Observation::of_nothing(Moment(0), Replicas::Alone) }.start_up());
        let template = record(own.pod_template());
        let details = template.as_ref().and_then(|pod| pod.kubernetes());
        (self.gpus, self.batch_limit) = details.map_or((0, None), |own| (own.gpus.into(), own.batch_limit));
        self.shutdown = details.and_then(|own| own.shutdown.as_deref().cloned());
        self.made_from = details.and_then(|own| made_from(&own.labels));
        self.annotation = own["metadata"]["annotations"][ANNOTATION].as_str().map(Into::into);
        Ok(())
    }

    /// For commands that are printed.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.target.kind.to_lowercase(), self.target.name)
    }
}

/// A pod or a template, as the scaler would read it.
fn record(pod: &Value) -> Option<std::sync::Arc<Pod>> {
    let mut namespace = Namespace::default();
    Pods::apply(&mut namespace, Item::<Pods>::deserialize(pod).ok()?, Moment(0));
    namespace.pods.all().next().cloned()
}

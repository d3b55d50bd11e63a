//! Deployments and StatefulSets. They are watched, which is both fresher and cheaper than polling `/scale`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{Item, Kind, Meta};
use crate::{
    kube::cluster::index::{Namespace, Scale},
    model::{preview::Annotated, scaled_object::ScaleTarget, time::Moment},
};

pub struct Apps<const STATEFUL: bool>;
pub type Deployments = Apps<false>;
pub type StatefulSets = Apps<true>;

impl<const STATEFUL: bool> Apps<STATEFUL> {
    pub const KIND: &str = if STATEFUL { "StatefulSet" } else { "Deployment" };
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    replicas: u32,
    selector: LabelSelector,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    replicas: u32,
}

impl<const STATEFUL: bool> Kind for Apps<STATEFUL> {
    const API: &str = "/apis/apps/v1";
    const RESOURCE: &str = if STATEFUL { "statefulsets" } else { "deployments" };
    type Spec = Spec;
    type Status = Status;

    fn apply(namespace: &mut Namespace, object: Item<Self>, _now: Moment) {
        let selector =
            kube::core::Selector::try_from(object.spec.selector).ok().and_then(|s| s.to_string().parse().ok());
        let scale = Scale { spec: object.spec.replicas, status: object.status.replicas, selector };
        let Meta { name, namespace: own, uid, annotations, .. } = object.metadata;
        let target = ScaleTarget::apps(Self::KIND, name);
        match annotations.preview {
            Some(text) => namespace.previews.insert(target.clone(), Annotated::new(own, target.clone(), uid, &text)),
            None => namespace.previews.remove(&target),
        };
        namespace.scales.insert(target, scale);
    }

    fn remove(namespace: &mut Namespace, name: &str, _now: Moment) {
        let target = ScaleTarget::apps(Self::KIND, name);
        namespace.previews.remove(&target);
        namespace.scales.remove(&target);
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        let own = namespace.scales.keys().filter(|target| target.apps_kind() == Some(Self::KIND));
        own.map(|target| target.name.clone()).collect()
    }
}

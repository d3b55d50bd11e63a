//! Deployments and StatefulSets. They are watched, which is both fresher and cheaper than polling `/scale`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{Item, Kind};
use crate::{
    kube::cluster::index::{Namespace, Scale},
    model::{scaled_object::ScaleTarget, time::Moment},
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
        namespace.scales.insert(ScaleTarget::apps(Self::KIND, object.metadata.name), scale);
    }

    fn remove(namespace: &mut Namespace, name: &str, _now: Moment) {
        namespace.scales.remove(&ScaleTarget::apps(Self::KIND, name));
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        let own = namespace.scales.keys().filter(|target| target.apps_kind() == Some(Self::KIND));
        own.map(|target| target.name.clone()).collect()
    }
}

//! Services, of which a gateway's is needed for its selector. Its EndpointSlices are never read, since a tenant can
//! put any address into those.

use serde::Deserialize;

use super::{Item, Kind};
use crate::{
    kube::cluster::index::Namespace,
    model::{selector::Labels, time::Moment},
};

pub struct Services;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    selector: Labels,
}

#[derive(Clone, Default, Deserialize)]
pub struct Status {}

impl Kind for Services {
    const API: &str = "/api/v1";
    const RESOURCE: &str = "services";
    type Spec = Spec;
    type Status = Status;

    fn apply(namespace: &mut Namespace, service: Item<Self>, _now: Moment) {
        let requirements: Vec<_> = service.spec.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        namespace.services.insert(service.metadata.name, requirements.join(",").parse().ok());
    }

    fn remove(namespace: &mut Namespace, name: &str, _now: Moment) {
        namespace.services.remove(name);
    }

    fn keys(namespace: &Namespace) -> Vec<String> {
        namespace.services.keys().cloned().collect()
    }
}
